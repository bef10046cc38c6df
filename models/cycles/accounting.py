"""Discharges become numbered, judged cycles. A file and a live channel both count here."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from models.cycles.cycle import Cycle, CycleSettings, DischargeCurve, FinishedDischarge, Samples
from models.cycles.detector import CycleDetector
from models.cycles.history import CellHistory
from models.cycles.judging import LASTING_CYCLES, WRONG_SIGN, CycleJudge, UsualDischarge, has_reached, voltage_rose
from models.cycles.missed import Outage, missed_cycles
from models.errors import ModelError

# With no cutoff and no earlier cycle, a discharge that lost this share of its voltage is probably complete.
_FULL_FALL = 0.2
# A test clock that reads no more than this at the first sample says that nothing went before.
TEST_START_S = 1.0


class WrongSignError(ModelError):
    """The current has the other sign convention."""


class CountedCycle(NamedTuple):
    """A cycle, and what it showed of those before it."""

    cycle: Cycle
    revised: list[Cycle]  # earlier ones whose verdict or number has changed
    may_follow_unseen: bool = False  # cycles may have gone unseen before it, and could not be counted
    is_new_normal: bool = False  # the conditions of the revised ones have lasted
    swapped_at: int | None = None  # the old number of the first revised one, which is now cycle 1 of another cell


class StoredCycle(NamedTuple):
    """All that it takes to measure and judge a cycle again."""

    cycle: Cycle
    curve: DischargeCurve | None
    wall: float | None  # None for an imported cycle


class CycleAccounting:
    """Counts for one channel or file. It goes on from `earlier`, as `CycleJudge` does."""

    def __init__(self, settings: CycleSettings, earlier: Iterable[Cycle] = ()) -> None:
        self._settings, self._judge = settings, CycleJudge(settings.cutoff_v, earlier)

    @property
    def last(self) -> Cycle | None:
        return self._judge.recent[-1] if self._judge.recent else None

    @property
    def last_valid(self) -> Cycle | None:
        return next(reversed(self._judge.regular), None)

    def looks_finished(self, finished: FinishedDischarge) -> bool:
        discharge = finished.discharge
        usual = UsualDischarge.of(self._judge.regular[-LASTING_CYCLES:])
        end_v = self._settings.cutoff_v or (usual and usual.end_v)
        if end_v is None:
            return discharge.end_v < (1 - _FULL_FALL) * discharge.start_v
        return has_reached(discharge, finished.curve.capacity_ah(), end_v)

    def add(
        self, finished: FinishedDischarge, outages: Sequence[Outage] = (), from_start: bool = False
    ) -> CountedCycle:
        """`from_start` says that the samples began with the test."""
        cycle = Cycle.measure(self.last.cycle + 1 if self.last else 1, finished, self._settings)
        missed = missed_cycles(self._judge.recent, cycle, outages)
        if missed:
            cycle.cycle, cycle.missed_before = cycle.cycle + missed, missed
        return self._judged(cycle, from_start)._replace(may_follow_unseen=missed is None)

    def correct(self, finished: FinishedDischarge, from_start: bool = False) -> CountedCycle | None:
        """Count the last discharge again, now that it is certainly over. None if nothing is new."""
        early, discharge = self.last, finished.discharge
        seen = early.discharge if early else None
        if not (early and seen and math.isclose(seen.started_s, discharge.started_s, rel_tol=1e-12)):
            return None
        if seen.seconds == discharge.seconds and seen.end_seen:
            return None
        self._judge.recent.pop()
        return self._judged(Cycle.measure(early.cycle, finished, self._settings, early.missed_before), from_start)

    def _judged(self, cycle: Cycle, from_start: bool) -> CountedCycle:
        before = [(each, (each.kind, each.reason), each.capacity_scale) for each in self._judge.recent]
        self._judge.add(cycle, trust_start=from_start)
        recent = self._judge.recent
        if recent[0].starts_new_cell and (first := recent[0].cycle) > 1:
            for each in recent:
                each.cycle -= first - 1
            return CountedCycle(cycle, recent[:-1], swapped_at=first)
        revised = [each for each, verdict, _ in before if (each.kind, each.reason) != verdict]
        rescaled = any(each.valid and each.capacity_scale != scale for each, _, scale in before)
        return CountedCycle(cycle, revised, is_new_normal=cycle.valid and rescaled)


def find_cycles(chunks: Iterable[Samples], settings: CycleSettings, last_cycle: int | None = None) -> list[Cycle]:
    """Every discharge of a recording, judged with hindsight, until a cell reaches `last_cycle`."""
    chunks = (chunk for chunk in chunks if len(chunk.time_s))
    if (first := next(chunks, None)) is None:
        return []
    detector, accounting, cycles = CycleDetector(settings.discharge_sign), CycleAccounting(settings), []
    for finished in _discharges(detector, chain([first], chunks)):
        cycle = accounting.add(finished, from_start=abs(first.time_s[0]) <= TEST_START_S).cycle
        if last_cycle is None or cycle.cycle <= last_cycle:
            cycles.append(cycle)
        if last_cycle is not None and cycle.cycle >= last_cycle:
            break
    if sum(voltage_rose(cycle.discharge) for cycle in cycles if cycle.discharge) > len(cycles) / 2:
        raise WrongSignError(f"the voltage rises while the current is {settings.discharge_sign}: {WRONG_SIGN}")
    if detector.falling_charges and not cycles:
        raise WrongSignError(f"the voltage falls while the current is not {settings.discharge_sign}: {WRONG_SIGN}")
    return cycles


def after_import(earlier: CellHistory, stored: Sequence[StoredCycle], settings: CycleSettings) -> list[StoredCycle]:
    """`earlier` takes the place of any earlier import, and the measured cycles are numbered on from it."""
    if not earlier.valid.any():
        raise ModelError("it holds no valid cycle")
    measured = [each for each in stored if each.wall is not None]
    shift = earlier.last_cycle + 1 - measured[0].cycle.cycle if measured else 0
    renumbered = [each._replace(cycle=replace(each.cycle, cycle=each.cycle.cycle + shift)) for each in measured]
    rows = zip(*(column.tolist() for column in earlier.columns), strict=True)
    imported = [StoredCycle(_imported(*row), None, None) for row in rows if math.isfinite(row[1])]
    result = _rejudged([*imported, *renumbered], settings)
    if jump := next((each.cycle for each in result if each.cycle.starts_new_cell), None):
        raise ModelError(f"it does not lead up to this cell's {jump.capacity_ah:.4g} Ah: is it another cell's history?")
    return result


def remeasured(stored: Sequence[StoredCycle], settings: CycleSettings) -> list[StoredCycle]:
    """The same cell to new settings. Imported cycles that no longer join up with the others leave the trend."""
    result = _rejudged(stored, settings)
    for index, each in enumerate(result):
        if each.cycle.starts_new_cell:
            each.cycle.starts_new_cell = False
            for earlier, _, _ in result[:index]:
                earlier.kind, earlier.window_scale = "unusual", None
                earlier.reason = "does not join the later cycles at the present cutoff"
    return result


def _rejudged(stored: Sequence[StoredCycle], settings: CycleSettings) -> list[StoredCycle]:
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


def _imported(number: int, capacity_ah: float, window_time_s: float, valid: bool) -> Cycle:
    cycle = Cycle(number, capacity_ah, None if math.isnan(window_time_s) else window_time_s)
    if not (valid and capacity_ah > 0):
        cycle.kind, cycle.reason = "partial", "imported as not valid"
    return cycle


def _discharges(detector: CycleDetector, chunks: Iterable[Samples]) -> Iterator[FinishedDischarge]:
    for chunk in chunks:
        yield from detector.feed(chunk)
    yield from detector.finish()
