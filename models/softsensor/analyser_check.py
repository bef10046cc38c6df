"""What is odd about one analyser reading. Whether that is the analyser's fault is for the diagnosis to say."""

import math
from collections.abc import Sequence
from enum import StrEnum

_CONFIRMING = 6  # this many large errors in a row, on one side, are a step in the plant
_OUTLIER_MEDIANS = 10.0
_SMALLEST_OUTLIER = 0.01  # as a share of the usual reading; an analyser without noise has no other scale
_LOWEST, _HIGHEST = 0.25, 3.0  # shares of the expected reading that drift can explain
_RECOVERY = 1.4  # by which readings must pass the lowest share again
_LOWEST_OUTSIDE = 0.1  # the same however far the inputs are out of range, as when the supply is off
_COARSEST = 0.03  # as a share of the reading
_INPUT_MOVE = 0.02  # with no model yet, the relative move of an input that the analyser should answer


class Doubt(StrEnum):
    """Why a reading is not learned from."""

    SETTLING = "the sample line is still filling"
    HELD = "the analyser has no new reading"
    FROZEN = "the analyser is frozen"
    SPIKE = "the analyser reading is a spike"
    NEAR_ZERO = "the analyser reads near zero: it may be zeroing, or in another unit"
    TOO_HIGH = "the analyser reads far above the expected range"
    UNANSWERED = "an input has jumped, and the analyser has yet to answer"
    UNSOUND = "the plant is not running well"


class RepeatGuard:
    """A repeated reading is sound while nothing says that it should have changed.

    That keeps a steady plant with a coarse analyser learning, and skips the polls between a slow analyser's updates.
    """

    def __init__(self) -> None:
        self._resolution = math.inf  # the smallest change seen
        self._value = math.nan
        self._change = 0.0
        self._expected = math.nan  # what the model said, and the inputs, when the value first came
        self._inputs: Sequence[float] = ()
        self._repeats = self._unanswered = self._outrun = 0
        self._usual_repeats = self._longest_repeats = 0.0
        self._noisy = 0.0  # the share of recent readings that jumped to and fro with no cause
        self._slow = 0.0  # the share of recent readings that the plant had outrun long before the next one came
        self._frozen = False

    @property
    def step(self) -> float:
        """The analyser's resolution. Until it has shown a small change, it is taken to be coarse."""
        return min(self._resolution, _COARSEST * abs(self._value))

    @property
    def is_noisy(self) -> bool:
        """Whether it changes with no cause, so that a run of repeats cannot be a steady plant."""
        return self._noisy > 0.25

    @property
    def _most_repeats(self) -> float:
        """That chance explains. A log on change, or a coarse display, repeats itself for long."""
        return 6 + 5 * self._longest_repeats

    def judge(self, value: float, inputs: Sequence[float], expected: float, tolerance: float) -> Doubt | None:
        """`expected` is the stored model's value, or NaN while there is no model."""
        if value != self._value:
            self._note_change(value, inputs, expected)
            return None
        self._repeats += 1
        if math.isnan(self._expected):
            self._expected = expected
        if math.isnan(expected):
            moved = plainly = any(abs(a - b) > _INPUT_MOVE * abs(b) for a, b in zip(inputs, self._inputs, strict=True))
        else:
            slack = max(self.step, 0.1 * tolerance)
            move = abs(expected - self._expected)
            moved, plainly = move > slack, move > 2 * slack + tolerance
        self._unanswered = self._unanswered + 1 if plainly else 0
        if self._repeats > 10 + 3 * self._usual_repeats:
            self._frozen |= self._unanswered > 5
        self._frozen |= self.is_noisy and self._repeats > self._most_repeats
        if self._frozen:
            return Doubt.FROZEN
        self._outrun += moved
        # From a slow analyser between its updates, or a noisy one, a run of repeats is one reading over again.
        is_waiting = self._slow > 0.5 and self._repeats <= 2 * self._usual_repeats
        return Doubt.HELD if moved or is_waiting or (self.is_noisy and self._repeats > 2) else None

    def rebase(self, shift: float) -> None:
        """A new model version expects another value for the same inputs, which is no move of the plant."""
        self._expected += shift

    @property
    def inputs(self) -> Sequence[float]:
        return self._inputs

    def _note_change(self, value: float, inputs: Sequence[float], expected: float) -> None:
        change = value - self._value
        if not math.isnan(change):
            self._resolution = min(self._resolution, abs(change))
            if abs(expected - self._expected) < 0.5 * abs(change):
                jumped = change * self._change < 0 and abs(change) > 1.5 * self._resolution
                self._noisy += 0.03 * (jumped - self._noisy)
            # One long freeze must not become the usual, but an analyser that is always slow soon does.
            self._usual_repeats += 0.3 * (min(self._repeats, 10 + 3 * self._usual_repeats) - self._usual_repeats)
            self._longest_repeats = max(0.99 * self._longest_repeats, min(self._repeats, self._most_repeats))
            self._slow += 0.2 * ((3 * self._outrun > self._repeats) - self._slow)
            self._change = change
        self._value, self._inputs, self._expected = value, inputs, expected
        self._repeats = self._unanswered = self._outrun = 0
        self._frozen = False


class OutlierGuard:
    """Holds back readings far from the estimate, until enough of them agree that the plant has changed."""

    def __init__(self, typical_error: float, level: float, scalable: bool) -> None:
        self._smallest = _SMALLEST_OUTLIER * level
        self._median = max(typical_error, self._smallest / _OUTLIER_MEDIANS)
        self._scalable, self._low_level = scalable, _LOWEST * level
        self._run = 0  # large errors in a row, negative when they are below the estimate
        self._lowest = _LOWEST

    def judge(self, value: float, estimate: float, expected: float, widening: float, step: float) -> Doubt | None:
        """`expected` is the stored model's value, `widening` is above 1 outside its range, `step` is the display's."""
        error = (value - estimate) / widening
        limit = _OUTLIER_MEDIANS * self._median + step
        if max(abs(error), expected - value) > limit and (
            doubt := self.implausible(value, estimate, expected, widening)
        ):
            self._lowest = _LOWEST * (_RECOVERY if doubt is Doubt.NEAR_ZERO else 1)
            return doubt
        self._lowest = _LOWEST
        factor = 1.02 if abs(error) > self._median else 1 / 1.02
        self._median = max(self._median * factor, self._smallest / _OUTLIER_MEDIANS)
        side = 1 if error > 0 else -1
        run = self._run + side if self._run * side > 0 else side
        self._run = run if abs(error) > limit / 2 else 0
        return Doubt.SPIKE if abs(error) > limit and abs(run) < _CONFIRMING else None

    def implausible(self, value: float, estimate: float, expected: float, widening: float) -> Doubt | None:
        """Readings that no drift explains are never learned, however long they last."""
        # Not against the estimate, which follows a reading that slides to zero through the analyser's lag.
        if self._scalable and value < max(self._lowest / widening**2, _LOWEST_OUTSIDE) * expected:
            return Doubt.NEAR_ZERO
        if self._scalable and value > _HIGHEST * widening**2 * max(expected, estimate, self._low_level):
            return Doubt.TOO_HIGH
        return None
