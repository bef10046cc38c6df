"""What cycle accounting is given."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from models.arrays import Floats
from models.errors import ModelError

DischargeSign = Literal["negative", "positive"]


class Samples(NamedTuple):
    """Columns of equal length. A row that lacks its time, voltage or current is passed over."""

    time_s: Floats
    voltage_v: Floats
    current_a: Floats
    temperature_c: Floats | None = None
    counter_ah: Floats | None = None  # the cycler's own count of discharged capacity, whenever it is reset
    counter_cycle: Floats | None = None  # the cycler's own cycle number


@dataclass(frozen=True)
class CycleSettings:
    cutoff_v: float | None = None
    window_v: tuple[float, float] = (3.8, 3.5)
    discharge_sign: DischargeSign = "negative"

    def __post_init__(self) -> None:
        high, low = self.window_v
        if not 0 < low < high < float("inf"):
            raise ModelError(f"the voltage window must fall from high to low, above 0 V: got {high:g} to {low:g}")
        if self.cutoff_v is not None and not 0 < self.cutoff_v < float("inf"):
            raise ModelError(f"the cutoff must be above 0 V: got {self.cutoff_v:g}")
