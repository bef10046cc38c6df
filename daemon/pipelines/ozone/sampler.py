"""Takes a generator's polls through its soft sensor, and pairs each analyser reading with the inputs behind it."""

from bisect import bisect
from typing import NamedTuple

import numpy as np

from daemon.pipelines.ozone.feed import OFF, Feed
from drivers.reading import Readings
from models.arrays import Floats
from models.softsensor.estimator import Estimate
from models.softsensor.guards import Doubt
from models.softsensor.sensor import SoftSensor, View

_PLACES = 0.15, 0.85  # shares of the time between two polls: up to them is beside the earlier, and midway
_SHARE_RATE, _LEAST_SHARE = 0.05, 0.02


class Sample(NamedTuple):
    inputs: list[float] | str  # or the reason why there can be no estimate
    measured: float | None
    estimate: Estimate | None = None
    power: float | None = None
    doubt: str | None = None  # why the analyser is not learned from


class Conditions(NamedTuple):
    """What control acts on. A reading that departs steadily from the model is no fault."""

    inputs: dict[str, float] | None
    input_fault: str | None
    reading: float | None
    reading_mono: float
    reading_fault: str | None
    seen_inputs: Floats | None  # as the analyser sees them, in the model's order
    power: float | None


class _Judged(NamedTuple):
    view: View
    value: float
    doubt: Doubt | None


class Sampler:
    def __init__(self, sensor: SoftSensor, feed: Feed) -> None:
        self._sensor, self._feed = sensor, feed
        self._view: View | None = None
        self._unjudged = self._stopped = False
        # For each place between two polls, the share of readings there that fitted the later.
        self._later_shares = [0.0, 0.5, 1.0]
        # A reading is learned from only once it is superseded, so no estimate is compared with a reading it has seen.
        self._judged: _Judged | None = None

    def add(self, poll: Readings) -> None:
        self._feed.add(poll)
        self._unjudged |= poll.device == self._feed.analyser_device

    def step(self, mono: float) -> Sample:
        sensor, feed = self._sensor, self._feed
        x, reading = feed.inputs(sensor.columns.inputs, mono), feed.analyser(mono)
        is_new, self._unjudged = self._unjudged, False
        if self._judged and (is_new or reading.fault):
            judged, self._judged = self._judged, None
            sensor.learn(*judged)
        if isinstance(x, str):
            self._stopped |= x == OFF
            return Sample(x, reading.value)

        previous = self._view
        if previous and (self._stopped or mono - previous.time > feed.valid_for_s + sensor.lag.total / 4):
            sensor.interrupt()
            previous = None
        self._stopped = False
        estimate, self._view = sensor.observe(mono, x)
        if is_new and reading.value is not None:
            view = self._view_behind(reading.value, reading.mono, previous, self._view)
            self._judged = _Judged(view, reading.value, sensor.judge(view, reading.value))
        power = feed.power(mono)
        if power is not None and sensor.learning:
            sensor.learner.add_power(x, power)
        return Sample(x, reading.value, estimate, power, reading.fault or (self._judged and self._judged.doubt))

    def conditions(self, mono: float) -> Conditions:
        names, judged = self._sensor.columns.inputs, self._judged
        x = self._feed.inputs(names, mono)
        value, fault, read_at = self._feed.analyser(mono)
        if fault is None and not isinstance(x, str):
            if judged is None:
                fault = Doubt.SETTLING
            elif judged.doubt not in (None, Doubt.HELD):
                fault = judged.doubt
            else:
                value, read_at = judged.value, judged.view.time
        seen = np.array(judged.view.inputs) if judged else None
        inputs, input_fault = (None, x) if isinstance(x, str) else (dict(zip(names, x, strict=True)), None)
        return Conditions(inputs, input_fault, None if fault else value, read_at, fault, seen, self._feed.power(mono))

    def _view_behind(self, value: float, mono: float, earlier: View | None, later: View) -> View:
        """Which of the two polls of the inputs around a reading it belongs to.

        An analyser never leads its plant, so one in between belongs to the earlier. But where the inputs jumped, time
        cannot tell on which side of the reading they did. Then the nearer estimate decides, weighed by how such
        readings have fallen before.
        """
        if earlier is None or mono >= later.time:
            return later
        place = bisect(_PLACES, (mono - earlier.time) / (later.time - earlier.time))
        by_time = later if place == len(_PLACES) else earlier
        first, second, share = earlier.estimate, later.estimate, self._later_shares[place]
        if not (first and second) or abs(first.value - second.value) < first.reach:
            return by_time
        odds = (share + _LEAST_SHARE) / (1 - share + _LEAST_SHARE)
        is_later = abs(value - second.value) < odds * abs(value - first.value)
        self._later_shares[place] += _SHARE_RATE * (is_later - share)
        # The search for the lag must not see times that the reading itself chose.
        return (later if is_later else earlier)._replace(time=by_time.time)
