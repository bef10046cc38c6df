"""One stored version with its drift correction and its interval."""

import math
from collections import deque
from collections.abc import Sequence
from operator import mul
from typing import NamedTuple

import numpy as np

from models.arrays import Floats
from models.library.version import Arrays
from models.softsensor.features import HISTORY_ROWS, Features, InputHistory, group_sizes, units_of_filters
from models.softsensor.interval import AdaptiveInterval
from models.softsensor.model import TARGET, OzoneModel, Prediction
from models.softsensor.ring import Ring
from models.softsensor.stored import checked
from models.softsensor.tracking import BLOCK, FILTERS, Fusion, KalmanBank

_OFFSET_RATES = (1.0, 0.2, 0.03)  # of the running means of what the slowest filter still misses
_GAIN_RATE = 0.02
SPARSE_GAP = 15  # estimates between readings, beyond which each reading stands alone
_SPARSE_SHARE = 0.5  # of a lone reading's error that is put down to a change of gain
_CARRIED_ROWS, _LATEST_ROWS = 512, 100
_CHECKPOINT_READINGS, _SLIDE = 150, 0.02
_ONE = 30.0  # a unit with this bias and no weights gives exactly 1
_DOUBT_SAMPLES = 10_000  # after this many estimates with no reading, the interval is wider by the root of two


class Estimate(NamedTuple):
    """An estimate, with what is needed to learn from the reading that it will be compared with."""

    value: float
    reach: float  # half the width of its interval
    widening: float  # above 1 outside the trained range
    model: OzoneModel
    state: Floats
    units: Floats
    parts: list[float]  # the stored version, the fusion, the slowest filter, and how the other filters differ from it
    offsets: list[float]

    @property
    def stored(self) -> float:
        return self.parts[0]

    def prediction(self) -> Prediction:
        value, reach = self.value, self.reach
        return Prediction(value, value - reach, value + reach, self.widening == 1, self.model.version)


class Estimator:
    """The networks and the features are one hidden layer, and every correction is linear in it: two products in all."""

    def __init__(self, model: OzoneModel) -> None:
        self._least_error = 1e-5 * model.level
        self.interval = AdaptiveInterval(model.mae, model.half_width, self._least_error)
        self._features = Features.for_model(model)
        self._bank = KalmanBank(group_sizes(len(model.inputs)), max(model.mae, 1e-3 * model.level))
        self._used = 1 + units_of_filters(len(model.inputs))
        self._fusion = Fusion(FILTERS - 1 + len(_OFFSET_RATES))
        self._offsets = [0.0] * len(_OFFSET_RATES)
        self._pending: list[tuple[Estimate, float]] = []
        self._learned = Ring(_CARRIED_ROWS, len(model.inputs) * HISTORY_ROWS + 1)
        self._slow_error = self._scaled_error = self.interval.error  # of the slowest filter; of the gain alone
        self._trust = self._doubt = 1.0
        self._offset = 0.0
        self._adopt(model)
        self._start_checkpoints()

    @property
    def gain(self) -> float:
        """The recent ratio of the analyser to the stored version."""
        return self._measured / self._stored if self.model.is_proportional and self._stored > 0 else 1.0

    def estimate(self, x: Sequence[float], history: InputHistory) -> Estimate:
        model = self.model
        if model.covers(x):
            return self._evaluate(history.push(x), 1.0)
        row = np.array(x)
        return self._evaluate(history.push(model.confined(row)), float(model.widening(row)))

    def current(self, estimate: Estimate) -> Estimate:
        """An estimate from before a change of version, made again."""
        return estimate if estimate.model is self.model else self._evaluate(estimate.state, estimate.widening)

    def score(self, estimate: Estimate, value: float) -> None:
        error = abs(value - estimate.value)
        self.interval.score(error / estimate.widening, error <= estimate.reach)
        self._slow_error = self._faded(self._slow_error, value - estimate.parts[2])
        self._scaled_error = self._faded(self._scaled_error, value - estimate.stored * self.gain)
        self.reach = self.interval.half_width * self._doubt

    def learn(self, estimate: Estimate, value: float, gap: float) -> None:
        """`estimate` must be `current`. Readings come every `gap` estimates: the rarer, the more each one counts."""
        sparse = gap > SPARSE_GAP
        missed = value - float(self._outputs[2].dot(estimate.units))
        rate = _SPARSE_SHARE if sparse else _GAIN_RATE
        self._measured += rate * (value - self._measured)
        self._stored += rate * (estimate.stored - self._stored)
        self._pending.append((estimate, value))
        if sparse:
            self._bank.coefficients[:, 0] += _SPARSE_SHARE * missed / max(self._leading[0].dot(estimate.units), 0.25)
        else:
            self._offsets = [
                old + rate * (missed - old) for old, rate in zip(self._offsets, _OFFSET_RATES, strict=True)
            ]
            self._offset = sum(map(mul, self._offset_weights, self._offsets))
        if sparse or len(self._pending) * max(gap / 4, 1) >= BLOCK:
            self._learn_pending()
        self._since_checkpoint += 1
        if self._since_checkpoint % _CHECKPOINT_READINGS == 0:
            self._checkpoints.append((self.snapshot(), self.gain))

    def set_silence(self, overdue: float) -> None:
        """With the analyser `overdue` by that many samples, quick corrections fade and the interval widens."""
        self._trust = math.exp(-overdue / 30)
        self._doubt = 1 + (1 - self._trust) * max(0.0, self._slow_error / self.interval.error - 1)
        self._doubt *= min(math.sqrt(1 + overdue / _DOUBT_SAMPLES), 4.0)
        self._refresh()

    def replace_model(self, model: OzoneModel) -> None:
        """Go on with a retrained version, keeping as much of the correction as the latest samples still bear out."""
        if self._pending:
            self._learn_pending()
        learned = self._learned.rows()
        remembered = model.memory[::2]
        states = np.vstack([np.tile(remembered[:, :TARGET], HISTORY_ROWS), learned[:, :-1]])
        values = np.append(remembered[:, TARGET], learned[:, -1])
        before = self._outputs @ self._units(states).T
        if (model.span > 1.5 * self._features.span).any():
            self._features = Features.for_model(model)
            self._bank = KalmanBank(group_sizes(len(model.inputs)), self.interval.error)
        self._adopt(model)
        units = self._units(states)
        stored = units @ self._outputs[0]
        corrections = np.vstack([before[2], before[2] + before[3:]]) - stored
        first = max(len(remembered), len(values) - _LATEST_ROWS)
        latest, wanted = corrections[:, first:], (values - stored)[first:]
        borne_out = np.clip(latest @ wanted / ((latest**2).sum(axis=1) + self._least_error**2), 0, 1)
        self._bank.refit(self._regressors(units), corrections, borne_out[:, None])
        self._offsets = [0.0] * len(_OFFSET_RATES)
        self._scaled_error = min(self._scaled_error, self._slow_error)
        self._refresh()
        self._start_checkpoints()

    def forget(self) -> None:
        """What was learned so far was lined up with the wrong inputs."""
        self._bank = KalmanBank(group_sizes(len(self.model.inputs)), self.interval.error)
        self._fusion = Fusion(len(self._fusion.weights))
        self._pending.clear()
        self._learned.clear()
        self._refresh()
        self._start_checkpoints()

    def snapshot(self) -> dict[str, Floats]:
        errors = self.interval.error, self.interval.multiple, self._slow_error, self._scaled_error
        return {
            **self._features._asdict(),
            "coefficients": self._bank.coefficients.copy(),
            "fusion_weights": self._fusion.weights,
            "fusion_moments": self._fusion.moments.copy(),
            "errors": np.array(errors),
            "gain": np.array([self._measured, self._stored]),
        }

    def restore(self, arrays: Arrays) -> None:
        """Raises ValueError, and changes nothing, if the arrays do not fit."""
        saved = {name: checked(arrays, name, *array.shape) for name, array in self.snapshot().items()}
        self._features = Features(*(saved[name] for name in Features._fields))
        self._bank.coefficients = saved["coefficients"]
        self._fusion.weights, self._fusion.moments = saved["fusion_weights"], saved["fusion_moments"]
        self.interval.error, self.interval.multiple, self._slow_error, self._scaled_error = saved["errors"].tolist()
        self._adopt(self.model)
        self._measured, self._stored = saved["gain"].tolist()
        self._start_checkpoints()

    def take_back_slide(self) -> None:
        """The readings have reached zero. If they dragged the correction down on their way, that was no drift."""
        before, gain = self._checkpoints[0]
        if self.gain < (1 - _SLIDE) * gain:
            self._pending.clear()
            self._learned.clear()
            self._offsets = [0.0] * len(_OFFSET_RATES)
            self.restore(before)

    def _start_checkpoints(self) -> None:
        self._checkpoints = deque([(self.snapshot(), self.gain)], maxlen=2)
        self._since_checkpoint = 0

    def _faded(self, mean: float, error: float) -> float:
        return max(mean + 0.01 * (min(abs(error), 10 * mean) - mean), self._least_error)

    def _evaluate(self, state: Floats, widening: float) -> Estimate:
        units = self._weights.dot(state)
        units += self._biases
        np.tanh(units, units)
        parts = self._outputs.dot(units).tolist()
        value = parts[1] + self._offset
        return Estimate(value, self.reach * widening, widening, self.model, state, units, parts, self._offsets)

    def _adopt(self, model: OzoneModel) -> None:
        """Lay out the units: a constant, the features, then the networks' sigmoids, as (1 + tanh(z / 2)) / 2."""
        self.model = model
        (first, second), features = model.fused, self._features
        width = features.weights.shape[1]
        slopes = np.pad(first[:-1].T / 2, ((0, 0), (0, width - len(model.inputs))))
        self._weights = np.vstack([np.zeros(width), features.weights, slopes])
        self._biases = np.concatenate([[_ONE], features.biases, first[-1] / 2])
        stored = np.concatenate([[second[-1] + second[:-1].sum() / 2], np.zeros(len(features.biases)), second[:-1] / 2])
        # The two leading regressors, as weights on the units. The first is the plant's level: a gain where the model
        # is good enough to be scaled, else an offset. The second is the stored version's output, standardised.
        constant, targets = np.eye(1, len(stored))[0], model.memory[:, TARGET]
        level = stored / model.level if model.is_scalable else constant
        standard = (stored - targets.mean() * constant) / max(float(targets.std()), 1e-3 * model.level)
        self._stored_row, self._leading = stored, np.array([level, standard])
        self._measured = self._stored = 0.5 * model.level  # fading sums, which start at a gain of 1
        self._refresh()

    def _refresh(self) -> None:
        coefficients = self._bank.coefficients
        filters = coefficients[:, :2] @ self._leading
        filters[np.arange(FILTERS)[:, None], self._used] += coefficients[:, 2:]
        slowest, others = filters[0] + self._stored_row, filters[1:] - filters[0]
        weights = self._fusion.weights * self._trust
        fused = slowest + weights[: FILTERS - 1] @ others
        if self._trust < 1:
            # Unchecked, a filter may be wrong wherever the plant has not lately run. A gain alone is safe everywhere,
            # so it takes over unless the filter was plainly the better.
            simple = 1 - min(max((self._scaled_error / self._slow_error - 1.1) / 0.3, 0.0), 1.0)
            fused += (1 - self._trust) * simple * (self.gain * self._stored_row - slowest)
        self._outputs = np.array([self._stored_row, fused, slowest, *others])
        self._offset_weights = weights[FILTERS - 1 :].tolist()
        self._offset = sum(map(mul, self._offset_weights, self._offsets))
        self.reach = self.interval.half_width * self._doubt

    def _units(self, states: Floats) -> Floats:
        result: Floats = np.tanh(states @ self._weights.T + self._biases)
        return result

    def _regressors(self, units: Floats) -> Floats:
        regressors = np.empty((FILTERS, len(units), 2 + self._used.shape[1]))
        regressors[..., :2] = units @ self._leading.T
        regressors[..., 2:] = units.take(self._used, axis=1).transpose(1, 0, 2)
        return regressors

    def _learn_pending(self) -> None:
        pending, self._pending = self._pending, []
        units = np.array([estimate.units for estimate, _ in pending])
        table = np.array([[value, *estimate.parts, *estimate.offsets] for estimate, value in pending])
        values = table[:, 0]
        self._learned.extend(np.column_stack([[estimate.state for estimate, _ in pending], values]))
        regressors = self._regressors(units)
        before = self._bank.coefficients[0].copy()
        self._bank.learn(regressors, values - table[:, 1])
        self._fusion.learn(table[:, 4:], values - table[:, 3], self.interval.error)
        # What the slowest filter has just learned must not be counted again in the offsets.
        learned = float((regressors[0] @ (self._bank.coefficients[0] - before)).sum()) / len(values)
        self._offsets = [offset - learned for offset in self._offsets]
        self._refresh()
