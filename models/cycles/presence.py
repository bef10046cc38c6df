"""Whether a cell is in its holder. When it is taken out, the instrument goes on answering, and the voltage vanishes."""

import math

import msgspec
import numpy as np

from models.arrays import Floats

# The voltage has vanished if it falls at once from above the first of these to under the second,
_PRESENT_V, _ABSENT_V = 0.5, 0.2
# and stays away for longer than a dropout does.
_LEAST_SAMPLES, _LEAST_S = 3, 2.0
# An empty holder carries less than this share of the current that the cell did.
_NO_CURRENT = 0.02
# A voltage can be compared once the cell has rested this long. It is another cell's if it differs by this share.
_RESTED_S = 60.0
OTHER_VOLTAGE = 0.05


class CellPresence(msgspec.Struct):
    """The same however the samples are chunked."""

    last_v: float = 0.0
    peak_a: float = 0.0
    loaded_s: float = -math.inf  # when the cell last carried a current
    # While the voltage is away:
    left_v: float = 0.0
    left_s: float = 0.0
    samples: int = 0

    def returns(self, time_s: Floats, voltage_v: Floats, current_a: Floats) -> list[tuple[int, float]]:
        """Where a voltage comes back, and the share by which it then differs: 0 where that cannot be told."""
        if not len(time_s):
            return []
        size_v, size_a = np.append(self.last_v, np.abs(voltage_v)), np.abs(current_a)
        peak_a = max(self.peak_a, float(size_a.max()))
        found = []
        if self.left_v or size_v.min() < _ABSENT_V:
            loaded = size_a > _NO_CURRENT * np.maximum(np.maximum.accumulate(size_a), self.peak_a)
            found = self._follow(time_s, size_v, loaded)
        else:
            loaded = size_a > _NO_CURRENT * peak_a
        self.last_v, self.peak_a = float(size_v[-1]), peak_a
        self.loaded_s = self._last_load_s(time_s, loaded)
        return found

    def _follow(self, time_s: Floats, size_v: Floats, loaded: np.ndarray) -> list[tuple[int, float]]:
        absent, found, since = (size_v[1:] < _ABSENT_V) & ~loaded, [], 0
        for at in np.flatnonzero(np.diff(absent, prepend=bool(self.left_v))).tolist():
            if absent[at] and size_v[at] > _PRESENT_V:
                self.left_v, self.left_s, self.samples, since = float(size_v[at]), float(time_s[at]), 0, at
            elif not absent[at] and self.left_v:
                # A cycler that ends its test may stop its clock, or reset it.
                if self.samples + at - since >= _LEAST_SAMPLES and not 0 < time_s[at] - self.left_s < _LEAST_S:
                    rested = self.left_s - self._last_load_s(time_s[:at], loaded[:at]) > _RESTED_S and not loaded[at]
                    found.append((at, float(size_v[at + 1] / self.left_v - 1) if rested else 0.0))
                self.left_v = 0.0
        self.samples += len(absent) - since if self.left_v else 0
        return found

    def _last_load_s(self, time_s: Floats, loaded: np.ndarray) -> float:
        return float(time_s[-1 - loaded[::-1].argmax()]) if loaded.any() else self.loaded_s
