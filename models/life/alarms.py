"""What a laboratory should be told of a cell before its end."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from models.arrays import Floats
from models.cycles.history import CellHistory
from models.life.fade import FadeCurve
from models.life.result import Forecast

# The end is near once less than this share of the forecast life remains.
NEAR_END = 0.1
# A knee is a fade that is still speeding up, at this multiple of its pace in mid-life. Within this multiple of the age,
# that pace must use up the headroom and this much more, which scatter near the threshold does not.
KNEE_PACE, KNEE_REACH, KNEE_LEAST = 1.7, 1.3, 0.02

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


def knee(curve: FadeCurve) -> dict[str, str]:
    age = np.array([[curve.age]])
    before, earlier, recent = curve.loss(age, [0.2, 0.7, 0.85], [0.7, 0.85, 1])[0]
    is_faster = min(recent, KNEE_PACE * earlier) > KNEE_PACE * max(before, 0) and recent > earlier
    if not (is_faster and KNEE_REACH * recent > curve.headroom(age).item() + KNEE_LEAST):
        return {}
    return {"knee": "The cell's fade has sped up sharply, and such a knee rarely eases: expect its end of life soon"}


def unlike_references() -> dict[str, str]:
    advice = "check the cell and how it is run, and that the references are of its type"
    return {"abnormal": f"The cell fades unlike any of its references: {advice}"}


def track(cell: CellHistory) -> Floats | None:
    """The share of its first capacity that a cell had lost at each of TRACK_AGES; NaN where that is unknown."""
    if not cell.first_capacity:
        return None
    lost: Floats = 1 - np.interp(TRACK_AGES, cell.trend.cycle, cell.trend.value, np.nan, np.nan) / cell.first_capacity
    return lost


class Batch:
    """Cells of one type that are on test together."""

    def __init__(self, forecasts: Iterable[Forecast], age_unit: str) -> None:
        tracks = [each.track for each in forecasts if each.track is not None and each.age_unit == age_unit]
        self._lost = np.array(tracks).reshape(-1, len(TRACK_AGES))
        self._is_shared = np.isfinite(self._lost).sum(axis=0) >= LEAST_BATCH
        self._usual_and_limit = cache(self._at)

    def checked(self, result: Forecast) -> Forecast:
        """With `abnormal` if it had faded much more than the others, at the last age that enough of them have seen."""
        if result.track is None or not len(shared := np.flatnonzero(np.isfinite(result.track) & self._is_shared)):
            return result
        lost, (usual, limit) = result.track[shared[-1]], self._usual_and_limit(shared[-1])
        if lost <= limit:
            return result
        losses = f"{lost:.1%} of its capacity at an age where its batch had lost {usual:.1%}"
        alarm = {"abnormal": f"The cell had lost {losses}: check the cell, its contacts and its temperature"}
        return replace(result, alarms={**result.alarms, **alarm})

    def _at(self, column: int) -> tuple[float, float]:
        lost = self._lost[np.isfinite(self._lost[:, column]), column]
        usual = float(np.median(lost))
        spread = float(np.median(np.abs(lost - usual))) / _MAD
        return usual, usual + max(BATCH_SPREADS * spread, BATCH_SHARE * usual, BATCH_LEAST)


def among_batch(forecasts: Sequence[Forecast]) -> list[Forecast]:
    batches = {unit: Batch(forecasts, unit) for unit in {each.age_unit for each in forecasts}}
    return [batches[each.age_unit].checked(each) for each in forecasts]
