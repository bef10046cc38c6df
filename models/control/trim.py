"""Feedback for the controller: how the analyser compares with the model, on the inputs that the analyser has seen.

This is internal model control. The comparison does not depend on what the controller does about it, so there is no
integrator, and nothing winds up while it holds or stands at a limit.
"""

import math
from collections import deque
from collections.abc import Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from models.arrays import Floats
from models.softsensor.model import OzoneModel

_READINGS_TO_JUDGE = 5
_QUIET = 0.007  # a model output that has lately moved by this share halves a reading's weight
_LEAST_GAIN = 0.01
_RETURN_SHARE = 0.9  # of the limit, to end a departure
_NOISE_SMOOTHING, _JITTER_SMOOTHING = 0.02, 0.05
_AGREEMENT = 0.03  # a reading within this share of the usual level bears the inputs out
_USUAL_SMOOTHINGS = 30.0  # the usual level follows the readings this much more slowly than the gain
_JITTER_LEFT = 0.25  # after the inputs have been smoothed


class _Boldness(NamedTuple):
    least_weight: float  # of a reading taken in mid-move
    haste: float  # times the usual pull, for a change that is plainly real


# With no lag known, boldness would make the loop oscillate.
_WITH_LAG, _WITHOUT_LAG = _Boldness(0.3, 1.5), _Boldness(0.1, 0.5)


class AnalyserReading(NamedTuple):
    time_s: float
    value: float
    lag_s: float
    seen: Floats  # the inputs as the analyser sees them
    present: Floats  # and as they are now
    is_warming: bool = False  # so a low reading will mend itself
    is_guessed: bool = False  # one of the inputs is not measured


class BorneOut(NamedTuple):
    """The plant when the analyser last agreed with its inputs."""

    inputs: Floats
    gain: float


class Trim:
    def __init__(self, period_s: float, max_departure: float) -> None:
        self.gain = 1.0  # analyser / live model
        self.departure: float | None = None  # analyser / commissioning model - 1
        self.has_departed = False
        self.borne_out: BorneOut | None = None
        self._usual: float | None = None  # the gain, smoothed far more slowly
        self._earlier_gain = 1.0  # the highest of late
        self.smoothing_s = 2 * period_s
        self._period_s, self._max_departure = period_s, max_departure
        self._times: deque[float] = deque(maxlen=_READINGS_TO_JUDGE + 1)
        self._departures: deque[float] = deque(maxlen=_READINGS_TO_JUDGE)
        self._readings = 0
        self._weights = 0.0
        self._within_s = -math.inf  # when it had last not departed
        self._settled_output = self._last_coming = self._last_ratio = 0.0
        self._jitter = 0.0  # usual change of the model's output between readings, from noise on its inputs
        self._noise = 0.0  # usual change of the ratio between readings, which is 1.13 standard deviations of one
        self._noise_left = 1.0  # the share of it that smoothing leaves in the gain
        self._last: tuple[OzoneModel, Floats] | None = None

    @property
    def is_ready(self) -> bool:
        return self._readings >= _READINGS_TO_JUDGE and not self.has_departed

    @property
    def uncertainty(self) -> float:
        """The standard error of the trimmed model's output, as a share of it."""
        of_gain = self._noise / 1.13 * self._noise_left / self.gain
        return math.hypot(of_gain, _JITTER_LEFT * self._jitter)

    def restart(self) -> None:
        """Forget the readings so far: the plant may have changed unseen."""
        self._readings, self._weights = 0, 0.0
        self._departures.clear()
        self.has_departed, self._usual = False, None

    def silence_s(self, time_s: float) -> float:
        return time_s - self._times[-1] if self._times else math.inf

    def assume(self, output: float, model: OzoneModel, inputs: Floats) -> None:
        """With no readings, take the level from elsewhere."""
        self.gain = self._earlier_gain = max(output / _output(model, inputs), _LEAST_GAIN)
        self._last = model, inputs

    def take_back(self) -> None:
        """The analyser has gone. What it read on its way down must not raise the output while it is away."""
        self.gain = max(self.gain, self._earlier_gain)
        if self._times and self._times[-1] - self._within_s < self.smoothing_s:
            self.has_departed = False
            self._departures.clear()

    def rewind(self) -> None:
        """An input has turned out wrong, or right after all, so what was learned since the last agreement is void."""
        if self.borne_out:
            self.gain = self._earlier_gain = self.borne_out.gain
        self._weights, self.has_departed = 0.0, False
        self._departures.clear()

    def follow(self, model: OzoneModel) -> None:
        """Carry the correction over to a new version, which has already learned part of it, without a bump."""
        if self._last is not None and self._last[0] is not model:
            old, seen = self._last
            if old.inputs == model.inputs:
                change = _output(model, seen) / _output(old, seen)
                self.gain /= change
                self._earlier_gain /= change
                self._usual = self._usual and self._usual / change
                self.borne_out = self.borne_out and self.borne_out._replace(gain=self.borne_out.gain / change)
                self._last_ratio /= change
                self._last_coming *= change
                self._settled_output *= change
                self._last = model, seen
            else:
                self._last = self.borne_out = None
                self.restart()

    def observe(self, reading: AnalyserReading, model: OzoneModel, commissioning: OzoneModel) -> None:
        self.follow(model)
        share = self._share_of_reading(reading.time_s, reading.lag_s)
        expected, coming = _output(model, reading.seen), _output(model, reading.present)
        if not self._readings:
            self._settled_output, self._last_coming = expected, coming
            self._noise = math.sqrt(2) * min(model.mae, commissioning.mae) / expected
        # The lag is never known exactly. Around a move, the analyser may rightly show anything from the output before
        # it to the output to come, so such a reading is no departure and says little of the gain.
        moves = (1.0, self._settled_output / expected, coming / expected)
        ratio = reading.value / _output(commissioning, reading.seen)
        departure, ratio = ratio / min(max(ratio, min(moves)), max(moves)) - 1, reading.value / expected
        if reading.is_warming:
            departure = max(departure, 0.0)
        if reading.is_guessed:  # then a high reading is the only news of too much ozone
            departure = min(departure, 0.0)
        self._judge(departure)
        if self.has_departed:
            self._readings, self._weights = 0, 0.0
        else:
            self._within_s = reading.time_s
        if self.has_departed or abs(departure) > self._max_departure:
            return
        self._learn(ratio, moves, share, _WITH_LAG if reading.lag_s else _WITHOUT_LAG)
        if reading.is_warming:
            self.gain = max(self.gain, self._earlier_gain)
        else:
            self._earlier_gain = max(self.gain, self._earlier_gain + (self.gain - self._earlier_gain) * share)
            if not reading.is_guessed:
                self._note_agreement(reading.seen, ratio, share)
        self._jitter = _scatter(self._jitter, coming / self._last_coming - 1, _JITTER_SMOOTHING)
        self._settled_output += (expected - self._settled_output) * min(2 * share, 1.0)
        self._last, self._last_coming = (model, reading.seen), coming

    def _learn(self, ratio: float, moves: Sequence[float], share: float, boldness: _Boldness) -> None:
        """A running mean at first, and then an exponential one."""
        movement = max(abs(move - 1) for move in moves) / (_QUIET + self._jitter)
        weight = max(1 / (1 + movement**2), boldness.least_weight)
        self._weights += weight
        pull = weight * max(share, 1 / self._weights)
        surprise = ratio - self.gain
        if self._readings:
            # What neither noise nor a wrong lag can explain is news, however much is moving.
            slack = 1.5 * self._noise
            plausible = min(max(ratio, self.gain * min(moves) - slack), self.gain * max(moves) + slack)
            self.gain += (ratio - plausible) * max(min(boldness.haste * share, 0.5) - pull, 0.0)
            self._noise = _scatter(self._noise, ratio - self._last_ratio, _NOISE_SMOOTHING)
        self.gain += surprise * pull
        self._noise_left = math.hypot((1 - pull) * self._noise_left, pull)
        self._last_ratio = ratio
        self._readings += 1

    def _note_agreement(self, seen: Floats, ratio: float, share: float) -> None:
        if self._usual is None or self._readings <= _READINGS_TO_JUDGE:
            self._usual = self.gain
        self._usual += (ratio - self._usual) * share / _USUAL_SMOOTHINGS
        if max(abs(ratio / self._usual - 1), abs(self.gain / self._usual - 1)) < _AGREEMENT:
            self.borne_out = BorneOut(seen, self.gain)

    def _share_of_reading(self, time_s: float, lag_s: float) -> float:
        """Smooth over 20 readings against noise if that is quick enough, and always over the lag."""
        self._times.append(time_s)
        gaps = [later - earlier for earlier, later in pairwise(self._times)] or [0.0]
        usual_s = median(gaps)
        self.smoothing_s = max(lag_s, 2 * self._period_s, 3 * usual_s, min(20 * usual_s, 12 * self._period_s))
        if gaps[-1] > 2 * self.smoothing_s:
            self._readings, self._weights = 0, 0.0
        return usual_s / self.smoothing_s

    def _judge(self, departure: float) -> None:
        self._departures.append(departure)
        self.departure = median(self._departures)
        if self.has_departed:
            self.has_departed = max(map(abs, self._departures)) > _RETURN_SHARE * self._max_departure
        elif len(self._departures) > _READINGS_TO_JUDGE // 2:
            self.has_departed = abs(self.departure) > self._max_departure


def _output(model: OzoneModel, seen: Floats) -> float:
    return max(float(model.predict(seen[None])[0]), 0.01 * model.level)


def _scatter(usual: float, deviation: float, share: float) -> float:
    """A fading mean of absolute deviations, which one step can hardly raise."""
    return usual + (min(abs(deviation), 3 * usual + 1e-3) - usual) * share
