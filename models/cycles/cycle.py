"""What cycle accounting is given, and what it gives: samples, and the record of each discharge."""

import math
import struct
from dataclasses import dataclass
from typing import Literal, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from models.arrays import Floats
from models.errors import ModelError

DischargeSign = Literal["negative", "positive"]

# Bin n holds what lies above LEVELS_V[n - 1], up to LEVELS_V[n]. Stored curves depend on these values.
_MILLIVOLTS = ((0, 100, 5), (100, 5_000, 10), (5_000, 20_000, 50), (20_000, 100_000, 250), (100_000, 1_500_001, 2_500))
LEVELS_V = np.concatenate([np.arange(*band) for band in _MILLIVOLTS]) / 1000
# A constant-voltage tail is held this closely at the cutoff, and belongs to the capacity.
_HELD_V = 0.001
# Smaller differences are rounding, as when 2.7 V comes as a float32.
_ROUNDING_V = 1e-6
# Every level is a whole number of these, so a table finds a bin, several times faster than a search.
_STEPS_PER_V = 200
_STEPS_IN_BIN = np.diff((LEVELS_V * _STEPS_PER_V).round().astype(int), prepend=-1)
_BIN_OF_STEP = np.arange(len(LEVELS_V), dtype=np.int16).repeat(_STEPS_IN_BIN)
_FIRST_BIN = struct.Struct("<H")

# regular: full, and under the usual conditions    faulty: its data cannot be trusted
# partial: began or ended early                    unusual: another rate, temperature or depth
# jump: regular but for a leap in capacity, which may be another cell or a sudden fade
CycleKind = Literal["regular", "faulty", "partial", "unusual", "jump"]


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


class DischargeCurve(msgspec.Struct, eq=False):
    """A discharge as the charge and the time that it spent at each voltage.

    Sums over voltage bins do not depend on the order or the chunking of the samples, stay small however long the
    discharge lasts, and give the capacity to any cutoff and the time through any window, at once or years later.
    """

    first: int
    bins: Floats  # two rows from bin `first` on: ampere-hours and seconds

    @classmethod
    def of(cls, voltage_v: Floats, charge_ah: Floats, seconds: Floats) -> "DischargeCurve":
        """From n + 1 voltages, and the charge and length of the n intervals between them."""
        start, end = voltage_v[:-1], voltage_v[1:]
        at = _bins_of(voltage_v)
        # An interval's charge goes where it starts, so a capacity runs through the first sample at or below its cutoff.
        charge_at = _bins_of(np.maximum(start, end + _HELD_V))
        first = int(at.min())
        size = int(max(at.max(), charge_at.max())) - first + 1
        at -= first
        bins = np.empty((2, size))
        bins[0] = np.bincount(charge_at - first, charge_ah, size)
        crosses = at[:-1] != at[1:]
        bins[1] = np.bincount(at[:-1], seconds * ~crosses, size)
        # Time is spread evenly over the voltages that an interval crosses. The time below a level is then a sum of
        # ramps, each of which starts at one end of an interval and is cancelled from the other.
        index = crosses.nonzero()[0]
        pace = seconds[index] / (start[index] - end[index])
        corners, pace = np.concatenate((index + 1, index)), np.concatenate((pace, -pace))
        slope = np.bincount(at[corners], pace, size).cumsum()
        offset = np.bincount(at[corners], pace * voltage_v[corners], size).cumsum()
        below = (LEVELS_V[first : first + size] + _ROUNDING_V) * slope - offset
        bins[1] += below
        bins[1, 1:] -= below[:-1]
        return cls(first, bins)

    def __add__(self, other: "DischargeCurve") -> "DischargeCurve":
        first = min(self.first, other.first)
        bins = np.zeros((2, max(self._end, other._end) - first))
        for curve in self, other:
            bins[:, curve.first - first : curve._end - first] += curve.bins
        return DischargeCurve(first, bins)

    def add_charge(self, voltage_v: float, charge_ah: float) -> None:
        """Add to the bin of a voltage that the curve has passed through."""
        self.bins[0, _bin_of(voltage_v) - self.first] += charge_ah

    def scaled(self, factor: float) -> "DischargeCurve":
        return DischargeCurve(self.first, self.bins * [[factor], [1.0]])

    def capacity_ah(self, cutoff_v: float | None = None) -> float:
        return float(self.bins[0].sum()) if cutoff_v is None else self._above(0, cutoff_v)

    def seconds_between(self, high_v: float, low_v: float) -> float:
        return self._above(1, low_v) - self._above(1, high_v)

    def to_bytes(self) -> bytes:
        return _FIRST_BIN.pack(self.first) + self.bins.astype("<f4").tobytes()

    @classmethod
    def from_bytes(cls, stored: bytes) -> "DischargeCurve":
        bins = np.frombuffer(stored, "<f4", offset=_FIRST_BIN.size)
        return cls(_FIRST_BIN.unpack_from(stored)[0], bins.astype(float).reshape(2, -1))

    @property
    def _end(self) -> int:
        return int(self.first + self.bins.shape[1])

    def _above(self, row: int, voltage_v: float) -> float:
        at = _bin_of(voltage_v)
        whole = float(self.bins[row, max(at + 1 - self.first, 0) :].sum())
        if not max(self.first, 1) <= at < self._end:
            return whole
        share = (LEVELS_V[at] - voltage_v) / (LEVELS_V[at] - LEVELS_V[at - 1])
        return whole + float(self.bins[row, at - self.first] * share)


def _bins_of(voltage_v: Floats) -> NDArray[np.int16]:
    return _BIN_OF_STEP.take(np.ceil((voltage_v - _ROUNDING_V) * _STEPS_PER_V).astype(np.intp), mode="clip")


def _bin_of(voltage_v: float) -> int:
    return int(_BIN_OF_STEP[math.ceil(min(max((voltage_v - _ROUNDING_V) * _STEPS_PER_V, 0), len(_BIN_OF_STEP) - 1))])


class Discharge(msgspec.Struct, frozen=True, gc=False):
    """What was seen of a finished discharge, whatever the cutoff and window. Voltages are under load."""

    started_s: float
    seconds: float
    current_a: float
    temperature_c: float | None
    start_v: float
    end_v: float
    end_ah_per_v: float
    end_doubt_ah: float  # what it may have given after its last sample
    lead_s: float  # the silence before its first sample, and after its last
    trail_s: float
    start_seen: bool
    end_seen: bool
    longest_pause_s: float
    has_gap: bool
    charge_is_known: bool  # despite any gap
    counter_ratio: float | None  # the cycler's counter over the integral, where they disagree
    counter_cycle: float | None


class FinishedDischarge(NamedTuple):
    discharge: Discharge
    curve: DischargeCurve


class Cycle(msgspec.Struct, gc=False):
    """One numbered discharge, measured to a cutoff and through a window, with the verdict on it."""

    cycle: int
    capacity_ah: float
    window_time_s: float | None
    discharge: Discharge | None = None  # None for one imported from a table
    missed_before: int = 0
    kind: CycleKind = "regular"
    reason: str | None = None
    # These put it on the footing of the cell's first conditions. A window time without one is not comparable.
    capacity_scale: float = 1.0
    window_scale: float | None = 1.0
    peak_ah: float = 0.0  # the best of the cell's regular cycles before it
    starts_new_cell: bool = False

    @classmethod
    def measure(
        cls, number: int, finished: FinishedDischarge, settings: CycleSettings, missed_before: int = 0
    ) -> "Cycle":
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
