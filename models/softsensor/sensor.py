"""The soft sensor: an estimate from the inputs, corrected by the analyser readings that can be believed.

For each poll, `observe` the inputs. For each reading of the analyser, `judge` it against what was seen at its time,
and then `learn` from it. The estimate is always made first.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from models.arrays import Floats
from models.library.version import Arrays
from models.softsensor.estimator import SPARSE_GAP, Estimate, Estimator
from models.softsensor.features import InputHistory
from models.softsensor.guards import Doubt, OutlierGuard, RepeatGuard
from models.softsensor.lag import SampleLine, find_lag
from models.softsensor.learner import RECENT_ROWS, Columns, Learner, LearnerOwner, LearningSettings
from models.softsensor.loss import LossMonitor, Sums
from models.softsensor.model import Lag, OzoneModel, Prediction
from models.softsensor.ring import Ring
from models.softsensor.stored import checked

_FIRST_LAG_SEARCH, _LONGEST_LAG_WAIT = 150, 4096  # in readings; the wait doubles while the lag stays the same
_PATIENCE = 30  # estimates by which a reading may be late, before the analyser counts as absent
_AT_ZERO = 3  # implausible readings in a row
_LASTING = 100  # so many implausible readings in a row are no zeroing, and the generator may really have failed
_LONG_SILENCE = 200  # estimates, after which quick corrections have faded
_ERROR_RATE = 0.02
# What is worth a save: so many readings, a move of the gain, or a few readings before the analyser falls quiet.
_ROUTINE_READINGS, _GAIN_MOVE, _FEW_READINGS = 3600, 0.01, 50
_QUIET_S, _SLOW_S = 3.0, 60.0


class View(NamedTuple):
    """The plant as the analyser sees it at one time."""

    time: float
    inputs: Sequence[float]
    estimate: Estimate | None
    settled: bool


class SoftSensor:
    def __init__(
        self, columns: Columns, settings: LearningSettings, owner: LearnerOwner, lag: Lag | None = None
    ) -> None:
        self.columns, self._settings, self._owner = columns, settings, owner
        self.warm_up_s = settings.warm_up_s or 0.0
        self.is_confirmed_by_laboratory = False
        self.extra_power: float | None = None
        self.learner = Learner(columns, settings, owner)
        self.estimator: Estimator | None = None
        self.monitor: LossMonitor | None = None
        self.learning = True
        self.samples = 0
        self.recent_error: float | None = None
        self.stored_error: float | None = None  # the same before drift correction
        self._line = SampleLine(lag or Lag(settings.lag or 0.0))
        self._present, self._seen = InputHistory(), InputHistory()
        self._repeats = RepeatGuard()
        self._outliers: OutlierGuard | None = None
        self._trace, self._readings = Ring(RECENT_ROWS, 1 + len(columns.inputs)), Ring(RECENT_ROWS, 2)
        self._lag_wait = self._lag_due = _FIRST_LAG_SEARCH
        self._silence = 0  # estimates since the last reading that was learned from
        self._usual_silence = 1.0
        self._has_analyser = False
        self._dispute = 0.0  # the share of the estimate by which a lasting disagreement widens its interval
        self._learned_at = -math.inf
        self.mark_saved()

    @property
    def lag(self) -> Lag:
        return self._line.lag

    @property
    def loss(self) -> float | None:
        return self.monitor.loss if self.monitor else None

    @property
    def loss_obstacle(self) -> str | None:
        """Why more readings like the latest will not tell the loss."""
        if self.estimator and not self.learner.commissioning:
            return "the commissioning model is damaged or gone"
        if self.monitor and self.monitor.is_out_of_reach:
            return "the plant runs in conditions that the commissioning model has not seen"
        return None

    @property
    def is_disputed(self) -> bool:
        """Whether the analyser has long read what no drift explains."""
        return self._dispute > 0

    def install(self, model: OzoneModel, commissioning: OzoneModel | None, *, retrained: bool) -> None:
        """A version that was not `retrained` from the one before, such as a rollback, starts with no correction."""
        if self.estimator and retrained:
            before = self.estimator.model
            self.estimator.replace_model(model)
            if self._repeats.inputs:
                x = np.array(self._repeats.inputs)
                self._repeats.rebase(float(model.predict(x) - before.predict(x)))
            self.stored_error = model.mae
        else:
            self.estimator = Estimator(model)
            self._repeats, self._dispute = RepeatGuard(), 0.0
            self._outliers = OutlierGuard(model.mae, model.level, model.is_scalable)
            self.monitor = LossMonitor(commissioning) if commissioning and commissioning.is_proportional else None
            self.recent_error = self.stored_error = None
        self.learner.install(model, commissioning)

    def interrupt(self) -> None:
        """The generator was off, or out of sight for long enough that the gas in the sample line is unknown."""
        self._line.flush()
        self._present.forget()
        self._seen.forget()

    def observe(self, time: float, x: Sequence[float]) -> tuple[Estimate | None, View]:
        """The estimate of the concentration now, and the view to which a reading taken now belongs."""
        line, estimator = self._line, self.estimator
        self._trace.add((time, *x))
        seen = line.push(time, x)
        present = lagging = None
        if estimator:
            self._silence += 1
            if self._silence % 8 == 0 and (overdue := self._silence - _PATIENCE - 3 * self._usual_silence) > 0:
                estimator.set_silence(overdue)
            present = estimator.estimate(x, self._present)
            lagging = estimator.estimate(seen, self._seen) if line.lag.total else present
            if self._dispute:
                present = present._replace(reach=self.widened(present.value, present.reach))
                lagging = lagging._replace(reach=self.widened(lagging.value, lagging.reach))
        return present, View(time, seen, lagging, line.is_settled(time))

    def widened(self, value: float, reach: float) -> float:
        """While it cannot be told whether the analyser or the generator has failed, an interval allows for both."""
        return reach + self._dispute * abs(value)

    def steady(self, x: Floats) -> Floats:
        """The settled concentration at each row of `x`. Drift enters as one gain, so it cannot bend the response."""
        assert self.estimator
        return self.estimator.model.predict(x) * self.estimator.gain

    def predict_at(self, x: Floats) -> Prediction:
        assert self.estimator
        model, value = self.estimator.model, float(self.steady(x))
        widening = float(model.widening(x))
        reach = self.widened(value, self.estimator.reach * widening)
        return Prediction(value, value - reach, value + reach, widening == 1, model.version)

    def judge(self, view: View, value: float) -> Doubt | None:
        if not view.settled:
            return Doubt.SETTLING
        outliers = self._outliers
        if self.estimator is None or outliers is None:
            return self._repeats.judge(value, view.inputs, math.nan, math.inf)
        estimate = self._estimate_of(view, self.estimator)
        compared = value, estimate.value, estimate.stored, estimate.widening
        repeat = self._repeats.judge(value, view.inputs, estimate.stored, self.learner.tolerance)
        # Many displays stop at zero, so a dead generator can look like a frozen analyser.
        if repeat and not (value == 0 and outliers.implausible(*compared)):
            return repeat
        doubt = outliers.judge(*compared, self._repeats.step)
        is_lasting = outliers.implausible_run > _LASTING
        self._dispute = max(1.0, value / max(estimate.value, 0.01 * estimate.model.level)) if is_lasting else 0.0
        return doubt

    def learn(self, view: View, value: float, doubt: Doubt | None) -> None:
        """A doubted reading is not learned from, but an outlier may still tell of the interval, the lag or the loss."""
        if doubt in (Doubt.SETTLING, Doubt.HELD, Doubt.FROZEN):
            return
        if self.estimator and view.estimate and doubt in (None, Doubt.SPIKE):
            self.estimator.score(view.estimate, value)
        if doubt is None:
            self._usual_silence += 0.1 * (min(self._silence, 10 * self._usual_silence + 10) - self._usual_silence)
            self._accept(view, value, min(self._silence, self._usual_silence))
            if self.estimator and self._silence > _PATIENCE:
                self.estimator.set_silence(0)
            self._silence, self._has_analyser = 0, True
        elif self.monitor and self._dispute:
            self.monitor.add_disputed(view.inputs, value)
        elif self.estimator and self._outliers and self._outliers.implausible_run > _AT_ZERO:
            self.estimator.take_back_slide()
        if self.learning and self._settings.lag != 0:
            self._follow_lag(view.time, value)

    def inputs_at(self, time: float, within: float) -> list[float] | None:
        """The inputs observed nearest to that time, if it is recent enough to be remembered."""
        trace = self._trace.rows()
        distance = np.abs(trace[:, 0] - time)
        if not len(trace) or distance.min() > within or time < trace[0, 0]:
            return None
        inputs: list[float] = trace[distance.argmin(), 1:].tolist()
        return inputs

    def learn_laboratory(self, time: float, x: Sequence[float], value: float) -> Doubt | None:
        """Learn from a sample drawn at settled inputs `x`. It may be the only news for days, so it is no spike."""
        estimate = self.estimator.estimate(x, InputHistory()) if self.estimator else None
        if self.estimator and estimate and self._outliers:
            if doubt := self._outliers.implausible(value, estimate.value, estimate.stored, estimate.widening):
                return doubt
            self.estimator.score(estimate, value)
        if len(readings := self._readings.rows()):
            nearest = readings[np.abs(readings[:, 0] - time).argmin(), 1]
            self.is_confirmed_by_laboratory = bool(abs(value - nearest) < 0.05 * value)
        alone = self._silence > _PATIENCE or not self._has_analyser
        self._accept(View(time, x, estimate, True), value, math.inf if alone else 1.0)
        return None

    def unsaved(self, time: float) -> float:
        """How much has been learned since `mark_saved`, where 1 is worth a save."""
        (samples, misses, gain), (saved_samples, saved_misses, saved_gain) = self._progress(), self._saved
        readings = samples - saved_samples
        if readings >= _FEW_READINGS and time - self._learned_at > _QUIET_S:
            return 1.0
        is_ripe = readings >= _FEW_READINGS or (readings > 0 and time - self._saved_at >= _SLOW_S)
        moved = max(abs(gain - saved_gain) / _GAIN_MOVE, 2 * (misses - saved_misses)) if is_ripe else 0.0
        return max(readings / _ROUTINE_READINGS, moved)

    def mark_saved(self) -> None:
        self._saved, self._saved_at = self._progress(), self._learned_at

    def snapshot(self) -> dict[str, Floats]:
        learner, monitor = self.learner, self.monitor
        return {
            **(self.estimator.snapshot() if self.estimator else {}),
            "recent": learner.recent.rows(),
            "missed": learner.missed.rows(),
            "counts": np.array([self.samples, learner.misses], dtype=float),
            "lag": np.array(self.lag),
            "loss": np.array(monitor.sums if monitor else Sums()),
        }

    def restore(self, arrays: Arrays, *, same_version: bool) -> None:
        """Samples, lag and loss hold for any version; the correction only for its own. Raises ValueError."""
        learner = self.learner
        for name, ring in (("recent", learner.recent), ("missed", learner.missed)):
            ring.extend(checked(arrays, name, range(RECENT_ROWS + 1), len(self.columns.inputs) + 2, blanks=True))
        lag = Lag(*checked(arrays, "lag", 2).tolist())
        if self._settings.lag is None or math.isclose(lag.total, self._settings.lag):
            self._line = SampleLine(lag)
        if self.monitor:
            self.monitor.sums = Sums(*checked(arrays, "loss", 3).tolist())
        self.samples, misses = map(int, checked(arrays, "counts", 2))
        if same_version:
            learner.misses = misses
            if self.estimator and self._settings.method == "auto":
                self.estimator.restore(arrays)
                # Quick corrections suit the moment at which they were saved, so they wait for a reading.
                self._silence = _LONG_SILENCE
                self.estimator.set_silence(_LONG_SILENCE)
        self.mark_saved()

    def _progress(self) -> tuple[int, float, float]:
        misses = min(1.0, self.learner.misses / self.learner.needed)
        return self.samples, misses, self.estimator.gain if self.estimator else 1.0

    def _estimate_of(self, view: View, estimator: Estimator) -> Estimate:
        return estimator.current(view.estimate) if view.estimate else estimator.estimate(view.inputs, InputHistory())

    def _accept(self, view: View, value: float, gap: float) -> None:
        stored = math.nan
        if self.estimator:
            estimate = self._estimate_of(view, self.estimator)
            stored = estimate.stored
            self.recent_error = _faded(self.recent_error, abs(value - (view.estimate or estimate).value))
            self.stored_error = _faded(self.stored_error, abs(value - stored))
            if self.monitor:
                self.monitor.add(view.inputs, value, sparse=gap > SPARSE_GAP)
            if self.learning and self._settings.method == "auto":
                self.estimator.learn(estimate, value, gap)
        if self.learning:
            self.samples, self._learned_at = self.samples + 1, view.time
            self.learner.add(view.time, view.inputs, value, stored)

    def _follow_lag(self, time: float, value: float) -> None:
        self._readings.add((time, value))
        self._lag_due -= 1
        if self._lag_due == 0:
            trace, readings = self._trace.rows(), self._readings.rows()
            job = partial(find_lag, trace, readings, self.learner.model, self.lag, self._settings.lag)
            self._owner.run(job, self._on_lag)

    def _on_lag(self, lag: Lag | None) -> None:
        if lag is None or lag == self.lag:
            self._lag_due = self._lag_wait
            self._lag_wait = min(2 * self._lag_wait, _LONGEST_LAG_WAIT)
            return
        if abs(lag.total - self.lag.total) > 0.3 * lag.total:
            self.learner.forget()
            if self.estimator:
                self.estimator.forget()
        self._line = self._line.with_lag(lag, self._trace.rows())
        self._lag_due = self._lag_wait = 2 * _FIRST_LAG_SEARCH


def _faded(mean: float | None, value: float) -> float:
    return value if mean is None else mean + _ERROR_RATE * (value - mean)
