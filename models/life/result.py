"""A forecast as users get it: in the cell's own unit of age, with dates, and with the capacity to come."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

import numpy as np

from models.arrays import Floats
from models.cycles.history import CellHistory
from models.cycles.measurements import AgeUnit
from models.life.distribution import LifeInterval

# What commands print and messages carry, in that order.
FIELDS = (
    *("cycle", "eol_cycle", "rul_cycles", "rul_low", "rul_high", "soh", "method", "reason"),
    *("age", "eol_age", "age_unit", "eol_date", "eol_date_low", "eol_date_high", "warnings", "basis"),
)
# The present pace is that of the last quarter of the measurements, and of at least this many cycles or check-ups.
PACE_CYCLES, PACE_CHECKUPS = 20, 4
_LAST_WALL = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


@dataclass(frozen=True)
class CapacityBand:
    """The capacity expected from now until past the end of life. Its edges cross the threshold at the 90% interval."""

    age: Floats
    capacity: Floats
    low: Floats
    high: Floats

    def expected(self, age: float) -> float:
        return float(np.interp(age, self.age, self.capacity))


@dataclass(frozen=True, kw_only=True)
class Forecast:
    """Ages are in `age_unit`, and cycles are whole. `reason` says why a value is None."""

    age: float
    age_unit: AgeUnit = "cycles"
    eol_age: float | None = None
    rul: float | None = None
    rul_low: float | None = None
    rul_high: float | None = None
    eol_date: str | None = None
    eol_date_low: str | None = None
    eol_date_high: str | None = None
    soh: float | None = None
    threshold: float | None = None
    method: str  # what gave the answer
    reason: str | None = None
    basis: str | None = None  # what it rests on, as a sentence
    alarms: Mapping[str, str] = field(default_factory=dict)  # for each code that holds, what is wrong and what to do
    band: CapacityBand | None = None
    track: Floats | None = None  # the cell's fade so far, for comparing it with its batch

    @classmethod
    def blank(cls, history: CellHistory, method: str) -> "Forecast":
        age, unit = _rounded(history.last_age, history.age_unit), history.age_unit
        return cls(age=age, age_unit=unit, soh=history.soh, threshold=history.threshold, method=method)

    def with_lives(self, lives: LifeInterval, history: CellHistory) -> "Forecast":
        ends = [_rounded(life, self.age_unit) for life in lives]
        low, rul, high = (_rounded(max(end - self.age, 0), self.age_unit) for end in ends)
        first, date, last = _dates(history, np.array(ends))
        dated = replace(self, eol_date=date, eol_date_low=first, eol_date_high=last)
        return replace(dated, eol_age=ends[1], rul=rul, rul_low=low, rul_high=high)

    @property
    def cycle(self) -> int | None:
        return self._as_cycles(self.age)

    @property
    def eol_cycle(self) -> int | None:
        return self._as_cycles(self.eol_age)

    @property
    def rul_cycles(self) -> int | None:
        return self._as_cycles(self.rul)

    @property
    def warnings(self) -> list[str]:
        return list(self.alarms)

    def fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in FIELDS}

    def _as_cycles(self, age: float | None) -> int | None:
        return round(age) if age is not None and self.age_unit == "cycles" else None


def _rounded(age: float, unit: AgeUnit) -> float:
    return round(age) if unit == "cycles" else float(f"{age:.6g}")


def _dates(history: CellHistory, ages: Floats) -> list[str | None]:
    """When the cell was that old, or will be at its present pace. A single pause does not count toward that."""
    wall = history.measured.wall
    if wall is None or not (dated := np.isfinite(wall)).any():
        return [None] * len(ages)
    age, wall = history.age[dated], wall[dated]
    count = min(max(len(age) // 4, PACE_CHECKUPS if history.is_sparse else PACE_CYCLES), len(age))
    lag = max(count // 4, 1)
    aged, waited = (column[len(age) - count + lag :] - column[len(age) - count : -lag] for column in (age, wall))
    paces = waited[aged > 0] / aged[aged > 0]
    pace = np.median(paces) if len(paces) else np.nan
    ahead = (ages - age[-1]) * (pace if pace > 0 else np.nan)
    walls = np.where(ages <= age[-1], np.interp(ages, age, wall, left=np.nan), wall[-1] + ahead)
    return [datetime.fromtimestamp(at, UTC).date().isoformat() if 0 <= at < _LAST_WALL else None for at in walls]
