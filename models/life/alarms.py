"""What a laboratory should be told of a cell before its end."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from models.arrays import Floats
from models.cycles.history import HealthSeries
from models.life.result import Forecast

# The end is near once less than this share of the forecast life remains.
NEAR_END = 0.1

# Cells are compared with their batch at these ages, in any unit.
TRACK_AGES = 1.1 ** np.arange(-50, 170)
LEAST_BATCH = 5
# A cell has left its batch when it has lost more than the median cell by all of these: a multiple of the batch's
# spread, a share of the median loss, and a share of its own first capacity.
BATCH_SPREADS, BATCH_SHARE, BATCH_LEAST = 5.0, 0.5, 0.015
# The median absolute deviation of a normal distribution, in standard deviations.
_MAD = 0.6745


def near_end(result: Forecast) -> dict[str, str]:
    if result.rul is None or result.eol_age is None or result.rul > NEAR_END * result.eol_age:
        return {}
    if result.method == "measured":
        return {"near_end": "The cell has reached its end of life: the channel can be freed"}
    left = (
        f"about {result.rul:g} {result.age_unit} from its end of life (90%: {result.rul_low:g} to {result.rul_high:g})"
    )
    return {"near_end": f"The cell is {left}: plan the next test for this channel"}


def track(capacity: HealthSeries, first: float) -> Floats:
    """The share of its first capacity that a cell had lost at each of TRACK_AGES; NaN where that is unknown."""
    lost: Floats = 1 - np.interp(TRACK_AGES, capacity.cycle, capacity.value, np.nan, np.nan) / first
    return lost


def among_batch(batch: Sequence[Forecast]) -> list[Forecast]:
    """The same forecasts of cells of one type, with `abnormal` for those that fade much faster than the rest."""
    results = list(batch)
    for unit in {each.age_unit for each in batch}:
        tracks = {i: each.track for i, each in enumerate(batch) if each.age_unit == unit and each.track is not None}
        if len(tracks) < LEAST_BATCH:
            continue
        table = np.array(list(tracks.values()))
        table = table[:, np.isfinite(table).sum(axis=0) >= LEAST_BATCH]
        if not table.size:
            continue
        usual = np.nanmedian(table, axis=0)
        spread = np.nanmedian(np.abs(table - usual), axis=0) / _MAD
        limit = usual + np.maximum(np.maximum(BATCH_SPREADS * spread, BATCH_SHARE * usual), BATCH_LEAST)
        for index, lost in zip(tracks, table, strict=True):
            at = np.flatnonzero(np.isfinite(lost))[-1:]
            if (lost[at] > limit[at]).any():
                losses = f"{lost[at[0]]:.1%} of its capacity at an age where its batch had lost {usual[at[0]]:.1%}"
                alarm = {"abnormal": f"The cell had lost {losses}: check the cell, its contacts and its temperature"}
                results[index] = replace(batch[index], alarms={**batch[index].alarms, **alarm})
    return results
