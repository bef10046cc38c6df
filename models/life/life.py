"""What a life forecast is asked, and what it answers."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from models.arrays import Floats

Method = Literal["auto", "gaaa-elm", "ga-elm", "elm", "bp"]
Indicator = Literal["capacity", "window-time"]


@dataclass(frozen=True)
class ForecastSettings:
    eol_ah: float
    nominal_ah: float | None = None
    method: Method = "auto"
    indicator: Indicator = "capacity"
    seed: int = 0


class Lives(NamedTuple):
    """The cycle at which life ends: the best guess, between the bounds of its 90% interval."""

    low: float
    best: float
    high: float

    def holding(self, *lives: float) -> "Lives":
        return Lives(min(self.low, *lives), self.best, max(self.high, *lives))


@dataclass(frozen=True)
class CapacityBand:
    """The capacity expected from now until past the end of life. Its edges cross the threshold at the 90% interval."""

    cycle: Floats
    capacity_ah: Floats
    low_ah: Floats
    high_ah: Floats

    def expected_ah(self, cycle: int) -> float:
        return float(np.interp(cycle, self.cycle, self.capacity_ah))


@dataclass(frozen=True, kw_only=True)
class Forecast:
    """`reason` says why a value is None. `method` names what gave the answer."""

    cycle: int
    eol_cycle: int | None = None
    rul_cycles: int | None = None
    rul_low: int | None = None
    rul_high: int | None = None
    soh: float | None = None
    method: str
    reason: str | None = None
    band: CapacityBand | None = None
