"""Working a stored history out again: to another cutoff or window, or after cycles that went before it."""

import math
from collections.abc import Sequence

import msgspec

from daemon.pipelines.battery.store import StoredCycle
from models.cycles.cycle import Cycle, CycleSettings, FinishedDischarge
from models.cycles.history import CellHistory
from models.cycles.judging import CycleJudge
from models.errors import ModelError


def rejudged(stored: Sequence[StoredCycle], settings: CycleSettings) -> list[StoredCycle]:
    """Cycles without a curve, such as imported ones, stay as they are."""
    judge, result = CycleJudge(settings.cutoff_v), []
    for cycle, curve, wall in stored:
        if curve and cycle.discharge:
            cycle = Cycle.measure(cycle.cycle, FinishedDischarge(cycle.discharge, curve), settings, cycle.missed_before)
            judge.add(cycle)
        else:
            judge.recent.append(cycle)
        result.append(StoredCycle(cycle, curve, wall))
    return result


def remeasured(stored: Sequence[StoredCycle], settings: CycleSettings) -> list[StoredCycle]:
    """The same cell to new settings. Imported cycles that no longer join up with the others leave the trend."""
    result = rejudged(stored, settings)
    for index, each in enumerate(result):
        if each.cycle.starts_new_cell:
            each.cycle.starts_new_cell = False
            for earlier, _, _ in result[:index]:
                earlier.kind, earlier.window_scale = "unusual", None
                earlier.reason = "does not join the later cycles at the present cutoff"
    return result


def after_import(earlier: CellHistory, stored: Sequence[StoredCycle], settings: CycleSettings) -> list[StoredCycle]:
    """`earlier` takes the place of any earlier import, and the measured cycles are numbered on from it."""
    measured = [each for each in stored if each.wall is not None]
    shift = earlier.last_cycle + 1 - measured[0].cycle.cycle if measured else 0
    renumbered = [
        each._replace(cycle=msgspec.structs.replace(each.cycle, cycle=each.cycle.cycle + shift)) for each in measured
    ]
    rows = zip(*(column.tolist() for column in earlier.columns), strict=True)
    imported = [StoredCycle(_imported(*row), None, None) for row in rows if math.isfinite(row[1])]
    result = rejudged([*imported, *renumbered], settings)
    if jump := next((each.cycle for each in result if each.cycle.starts_new_cell), None):
        raise ModelError(f"it does not lead up to this cell's {jump.capacity_ah:.4g} Ah: is it another cell's history?")
    return result


def _imported(number: int, capacity_ah: float, window_time_s: float, valid: bool) -> Cycle:
    cycle = Cycle(number, capacity_ah, None if math.isnan(window_time_s) else window_time_s)
    if not (valid and capacity_ah > 0):
        cycle.kind, cycle.reason = "partial", "imported as not valid"
    return cycle
