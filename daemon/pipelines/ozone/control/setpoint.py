"""One setpoint register: what it should hold, whether it still does, and what became of our last write."""

import numpy as np

from config.control import Output
from config.devices import Point
from config.units import Conversion

_MOST_FAILURES = 3
_MOST_OFFSET = 0.1  # share of the setpoint
_WEIGHT_WHILE_SETTLING = 0.1


class Setpoint:
    """Its methods return a sentence when an operator must look before control goes on, and otherwise None."""

    def __init__(self, output: Output, point: Point, to_input: Conversion) -> None:
        self.output, self.to_input = output, to_input
        self.origin, self.resolution = point.offset, _resolution(output, point)
        self.value: float | None = None  # as last read or read back
        self.failure: str | None = None  # of the last write, until a later poll shows what the register holds
        self.is_writing = False
        self.offset = 0.0  # measured input - setpoint, in the input's unit
        self.follows = True
        self._tolerance = max(self.resolution / 2, 1e-4 * (output.max - output.min))
        self._unconfirmed: float | None = None  # sent, and not known to have arrived
        self._replaced: float | None = None  # what a poll that began before the write may still show
        self._polls_since_write = 2
        self._failures = 0
        self._written_mono = -np.inf
        self._compared_mono: float | None = None

    @property
    def limits(self) -> tuple[float, float, float, float, float]:
        """In the order of `Registers`."""
        return self.output.min, self.output.max, self.output.max_step, self.resolution, self.origin

    def polled(self, value: float) -> str | None:
        if self.is_writing:
            return None
        self._polls_since_write += 1
        if self._polls_since_write == 1 and self._is_near(value, self._replaced):
            return None
        self.failure = None
        before, self.value = self.value, value
        if before is None or self._is_near(value, before):
            return None
        arrived, self._unconfirmed = self._is_near(value, self._unconfirmed), None
        if arrived:
            self._failures = 0
            return None
        return f"someone else moved {self.output.point} from {before:.6g} to {value:.6g}"

    def differs_from(self, value: float) -> bool:
        return not self._is_near(value, self.value)

    def begin_write(self, value: float, mono: float) -> None:
        self.is_writing, self._unconfirmed, self._replaced, self._written_mono = True, value, self.value, mono

    def end_write(self, read_back: float | None, error: str | None) -> str | None:
        sent, before = self._unconfirmed, self._replaced
        assert sent is not None
        assert before is not None
        self.is_writing, self._polls_since_write = False, 0
        if read_back is None or self._is_near(read_back, before):
            self._failures += 1
            self.failure = f"writing {self.output.point} failed: {error or f'it still holds {before:.6g}'}"
            return f"{self.failure} ({self._failures} times in a row)" if self._failures >= _MOST_FAILURES else None
        self.value, self._unconfirmed, self._failures = read_back, None, 0
        # A device may round a little more coarsely than its register does.
        if abs(read_back - sent) > max(self._tolerance, self.output.max_step / 4):
            return f"{self.output.point} read back {read_back:.6g} after {sent:.6g} was written"
        return None

    def forgive_failures(self) -> None:
        self._failures = 0

    def compare(self, measured: float, mono: float, smoothing_s: float) -> None:
        """Learn how far the measured input stands from its setpoint, mostly from when it has had time to follow."""
        if self.value is None or self.is_writing:
            return
        offset, per_unit = measured - self.to_input(self.value), self.to_input.scale
        most = _MOST_OFFSET * max(abs(self.value), self.output.max - self.output.min) * per_unit
        share = 1.0 if self._compared_mono is None else min((mono - self._compared_mono) / smoothing_s, 0.5)
        if mono - self._written_mono < smoothing_s / 2:
            share *= _WEIGHT_WHILE_SETTLING
        # A supply that is stopped or in local mode has no offset to learn, and would overshoot by it on its return.
        is_plausible = abs(offset) <= most + self.output.max_step * per_unit
        if is_plausible:
            self.offset += (offset - self.offset) * share
        self.follows, self._compared_mono = is_plausible and abs(self.offset) <= most, mono

    def fault(self) -> str | None:
        """Why it cannot be written now."""
        output, value = self.output, self.value
        if value is None:
            return f"{output.point} has not been read yet"
        outside = max(output.min - value, value - output.max)
        if outside > max(output.max_step - self.resolution, self._tolerance):
            return f"{output.point} is at {value:.6g}, too far outside {output.min:g} to {output.max:g} to step in"
        return self.failure

    def _is_near(self, value: float, other: float | None) -> bool:
        return other is not None and abs(value - other) <= self._tolerance


def _resolution(output: Output, point: Point) -> float:
    """The register's step. Floats get the step at their largest value, so that rounding never passes a limit."""
    if point.address is not None and not point.is_float:
        return abs(point.scale)
    largest = max(abs(output.min - point.offset), abs(output.max - point.offset)) / abs(point.scale)
    stored = np.float16(min(largest, 6e4)) if point.type == "float16" else np.float32(min(largest, 1e38))
    return abs(point.scale) * float(np.spacing(stored))
