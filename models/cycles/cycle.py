"""One numbered discharge, measured to a cutoff and through a window, with the verdict on it."""

import math
from typing import Literal

import msgspec

from models.cycles.discharge import Discharge, Finished
from models.cycles.inputs import CycleSettings

# regular: full, and under the usual conditions    faulty: its data cannot be trusted
# partial: began or ended early                    unusual: another rate, temperature or depth
# jump: regular but for a leap in capacity, which may be another cell or a sudden fade
Kind = Literal["regular", "faulty", "partial", "unusual", "jump"]


class Cycle(msgspec.Struct, gc=False):
    cycle: int
    capacity_ah: float
    window_time_s: float | None
    discharge: Discharge | None = None  # None for one imported from a table
    missed_before: int = 0
    kind: Kind = "regular"
    reason: str | None = None
    # These put it on the footing of the cell's first conditions. A window time without one is not comparable.
    capacity_scale: float = 1.0
    window_scale: float | None = 1.0
    peak_ah: float = 0.0  # the best of the cell's regular cycles before it
    starts_new_cell: bool = False

    @classmethod
    def measure(cls, number: int, finished: Finished, settings: CycleSettings, missed_before: int = 0) -> "Cycle":
        discharge, curve = finished
        high_v, low_v = settings.window_v
        crosses = discharge.start_v >= high_v and discharge.end_v <= low_v and not discharge.has_gap
        window_time_s = curve.seconds_between(high_v, low_v) if crosses else None
        return cls(number, curve.capacity_ah(settings.cutoff_v), window_time_s, discharge, missed_before)

    @property
    def valid(self) -> bool:
        return self.kind == "regular"

    @property
    def current_a(self) -> float | None:
        return self.discharge.current_a if self.discharge else None

    @property
    def temperature_c(self) -> float | None:
        return self.discharge.temperature_c if self.discharge else None

    @property
    def trend_ah(self) -> float:
        return self.capacity_ah * self.capacity_scale

    @property
    def trend_window_s(self) -> float:
        return self.window_time_s * self.window_scale if self.window_time_s and self.window_scale else math.nan
