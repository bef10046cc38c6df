"""What is known of one cell, discharge by discharge."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models.arrays import Floats


@dataclass(frozen=True)
class CellHistory:
    """Columns of equal length. Cycle numbers rise, and may have gaps. An unknown value is NaN.

    `valid` says that the capacity is that of a full, regular discharge. The window time of a discharge that is not
    valid still stands in for its capacity, so it should be NaN where the current or temperature was unusual.
    """

    cycle: NDArray[np.int64]
    capacity_ah: Floats
    window_time_s: Floats
    valid: NDArray[np.bool_]
    judged: bool = False  # whether `valid` rests on the samples; a table may hold odd cycles that nothing flagged

    @property
    def columns(self) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any], NDArray[Any]]:
        return self.cycle, self.capacity_ah, self.window_time_s, self.valid

    @property
    def last_cycle(self) -> int:
        return int(self.cycle[-1]) if len(self.cycle) else 0

    @property
    def fingerprint(self) -> bytes:
        """Equal for two copies of one record."""
        return self.cycle.tobytes() + self.capacity_ah.tobytes()

    def begins_with(self, start: "CellHistory") -> bool:
        return self.until(start.last_cycle).fingerprint == start.fingerprint

    def until(self, cycle: int) -> "CellHistory":
        end = np.searchsorted(self.cycle, cycle, side="right")
        return CellHistory(
            self.cycle[:end], self.capacity_ah[:end], self.window_time_s[:end], self.valid[:end], self.judged
        )


@dataclass(frozen=True)
class Series:
    """One health indicator over the cycles on which it can be trusted."""

    cycle: Floats
    value: Floats

    def __len__(self) -> int:
        return len(self.cycle)

    def __getitem__(self, which: slice | NDArray[np.bool_]) -> "Series":
        return Series(self.cycle[which], self.value[which])
