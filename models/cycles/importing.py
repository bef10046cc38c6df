"""Cycles that were measured elsewhere, put in front of those that a channel has measured."""

import numpy as np

from models.arrays import Floats
from models.cycles.accounting import AT, measurements_of, rows_of
from models.cycles.conditions import step_at
from models.cycles.history import judge, judge_cells
from models.cycles.measurements import CellMeasurements
from models.cycles.steps import RECOVERY
from models.errors import ModelError


def after_import(earlier: CellMeasurements, stored: Floats, cutoff_v: float | None) -> Floats:
    """`earlier` takes the place of any earlier import, and the measured cycles are numbered on from it.

    An imported cycle has no date. Of samples it keeps only the verdict, since they were measured to other limits.
    """
    if (earlier.age_unit, earlier.capacity_unit) != ("cycles", "Ah") or (earlier.age % 1).any():
        raise ModelError("a channel's history must be in Ah, by whole cycles")
    if not (valid := judge(earlier).valid).any():
        raise ModelError("it holds no valid cycle")
    flags = valid if earlier.seen else earlier.valid
    plain = CellMeasurements(earlier.age, earlier.capacity, earlier.window_time_s, flags, columns=earlier.columns)
    imported = rows_of(plain[np.isfinite(earlier.capacity)])
    imported = imported[np.diff(imported[:, AT["cycle"]], append=np.inf) > 0]
    measured = stored[np.isfinite(stored[:, AT["wall"]])]
    measured[:, AT["cycle"]] += earlier.age[-1] + 1 - measured[:1, AT["cycle"]]
    rows = np.concatenate((imported, measured))
    if not joins_up(rows, cutoff_v):
        capacity_ah = measured[0, AT["capacity_ah"]]
        raise ModelError(f"it does not lead up to this cell's {capacity_ah:.4g} Ah: is it another cell's history?")
    return rows


def joins_up(rows: Floats, cutoff_v: float | None) -> bool:
    """Whether the imported cycles lead up to the measured ones."""
    is_imported = np.isnan(rows[:, AT["wall"]])
    if is_imported.all() or not is_imported.any():
        return True
    whole = judge_cells(measurements_of(rows, cutoff_v))
    if len(whole) > 1:
        return False
    valid = np.concatenate([judge(measurements_of(rows[each], cutoff_v)).valid for each in (is_imported, ~is_imported)])
    at = np.count_nonzero(valid & is_imported)
    return abs(step_at(whole[0].age[valid], np.log(whole[0].capacity[valid]), int(at))) < RECOVERY
