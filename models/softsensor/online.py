"""The one online loop, behind the daemon, `ozone replay` and the benchmarks: a sample in, an estimate out.

It pairs each analyser reading with the inputs behind it, and hands both to the soft sensor.
"""

import math
from bisect import bisect
from collections import deque
from typing import NamedTuple

import numpy as np

from models.softsensor.estimator import Estimate
from models.softsensor.guards import Doubt
from models.softsensor.loss import Sums
from models.softsensor.sensor import SoftSensor, View
from models.softsensor.states import TRANSITIONS, Diagnosis, PlantState, Sign

_PLACES = 0.15, 0.85  # shares of the time between two polls: up to them is beside the earlier, and midway
_SHARE_RATE, _LEAST_SHARE = 0.05, 0.02
ZEROING_S = 180.0
_STRAY_WIDENING = 2.0  # which is a tenth of its span outside the trained range


class PlantSample(NamedTuple):
    """What is known of the plant at one time. The faults are for people, and say why a value is None."""

    time: float
    inputs: list[float] | None  # in the model's order
    measured: float | None  # the analyser's latest reading
    measured_at: float
    power: float | None = None
    is_off: bool = False
    input_fault: str | None = None
    analyser_fault: str | None = None


class JudgedReading(NamedTuple):
    view: View
    value: float
    doubt: Doubt | None


class OnlineLoop:
    def __init__(
        self, sensor: SoftSensor, *, longest_gap: float = math.inf, delay: int = 1, measured_at: float = math.nan
    ) -> None:
        """A reading comes `delay` - 1 samples after it was taken. The one taken at `measured_at` is not news."""
        self.sensor, self._longest_gap, self._measured_at = sensor, longest_gap, measured_at
        self.view: View | None = None  # of the last sample that had inputs
        # A reading is learned from only once it is superseded, so no estimate is compared with a reading it has seen.
        self.judged: JudgedReading | None = None
        self._spans: deque[tuple[View | None, View] | None] = deque(maxlen=delay)  # each view, and the one before it
        self._stopped = False
        self.diagnosis = Diagnosis(PlantState.RUNNING_WELL, -math.inf)
        self.believed: JudgedReading | None = None  # the last reading that the analyser can be trusted for
        # For each place between two polls, the share of readings there that fitted the later.
        self._later_shares = [0.0, 0.5, 1.0]

    @property
    def doubt(self) -> Doubt | None:
        return self.judged.doubt if self.judged else None

    @property
    def is_borne_out(self) -> bool:
        """Whether a sound analyser has lately agreed with the stored version."""
        error, doubt = self.sensor.stored_error, self.doubt
        is_sound = self.judged is not None and not (doubt and doubt.blames_analyser)
        return is_sound and error is not None and error <= self.sensor.learner.tolerance

    @property
    def stray_input(self) -> str | None:
        """The input that lies furthest outside the trained range, if one lies far outside it."""
        if not (self.view and self.view.estimate and self.view.estimate.widening > _STRAY_WIDENING):
            return None
        model, x = self.view.estimate.model, np.array(self.view.inputs)
        return model.inputs[int(np.argmax(np.maximum(model.low - x, x - model.high) / model.span))]

    def step(self, sample: PlantSample) -> Estimate | None:
        """The estimate of the concentration now. None without inputs, or without a model."""
        sensor, (time, x, measured, measured_at, power, is_off, _, _) = self.sensor, sample
        is_new, self._measured_at = measured_at != self._measured_at, measured_at
        if self.judged and (is_new or measured is None):
            judged, self.judged = self.judged, None
            sensor.learn(*judged)

        estimate = span = None
        if x is None:
            self._stopped |= is_off
        else:
            previous = self.view
            if previous and (self._stopped or time - previous.time > self._longest_gap + sensor.lag.total / 4):
                sensor.interrupt()
                previous = None
            estimate, self.view = sensor.observe(time, x)
            span, self._stopped = (previous, self.view), False
        self._spans.append(span)

        if is_new and measured is not None and (span := self._spans[0]):
            view = self._view_behind(measured, measured_at, *span)
            self.judged = JudgedReading(view, measured, sensor.judge(view, measured))
        if x is not None and power is not None and sensor.learning:
            sensor.learner.add_power(x, power)
        self._diagnose(sample)
        return estimate

    def cleaned(self) -> None:
        """The cell has been cleaned, so the loss so far says nothing of the loss now."""
        if self.sensor.monitor:
            self.sensor.monitor.sums = Sums()

    def _diagnose(self, sample: PlantSample) -> None:
        doubt, suspect = self.doubt, None if self.is_borne_out else self.stray_input
        if self.judged and doubt in (None, Doubt.HELD):
            self.believed = self.judged
        sign, reason = Sign.AGREEMENT, None
        if sample.is_off:
            sign, reason, suspect = Sign.STOPPED, sample.input_fault, None
        elif sample.inputs is None or suspect:
            sign, reason = Sign.BAD_INPUT, sample.input_fault or f"input {suspect} is far outside the trained range"
        elif sample.measured is None or (doubt and doubt.may_be_zeroing):
            sign, reason = Sign.NO_READING, sample.analyser_fault or doubt
        elif doubt and doubt.blames_analyser:
            sign, reason = Sign.WILD_READING, doubt
        was, since, _, _ = self.diagnosis
        state = TRANSITIONS[was].get(sign, was)
        if state is was and sample.time - since >= (ZEROING_S if sign is Sign.NO_READING else self.sensor.warm_up_s):
            state = TRANSITIONS[was].get(Sign.TIME_UP, was)
        self.diagnosis = Diagnosis(state, since if state is was else sample.time, reason, suspect)

    def _view_behind(self, value: float, time: float, earlier: View | None, later: View) -> View:
        """Which of the two polls of the inputs around a reading it belongs to.

        An analyser never leads its plant, so one in between belongs to the earlier. But where the inputs jumped, time
        cannot tell on which side of the reading they did. Then the nearer estimate decides, weighed by how such
        readings have fallen before.
        """
        if earlier is None or time >= later.time:
            return later
        place = bisect(_PLACES, (time - earlier.time) / (later.time - earlier.time))
        by_time = later if place == len(_PLACES) else earlier
        first, second, share = earlier.estimate, later.estimate, self._later_shares[place]
        if not (first and second) or abs(first.value - second.value) < first.reach:
            return by_time
        odds = (share + _LEAST_SHARE) / (1 - share + _LEAST_SHARE)
        is_later = abs(value - second.value) < odds * abs(value - first.value)
        self._later_shares[place] += _SHARE_RATE * (is_later - share)
        # The search for the lag must not see times that the reading itself chose.
        return (later if is_later else earlier)._replace(time=by_time.time)
