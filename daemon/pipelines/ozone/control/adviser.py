"""Follows a generator's inputs and analyser, and says what the setpoints would give now."""

from collections.abc import Sequence

import numpy as np

from config.control import Control
from daemon.pipelines.ozone.control.setpoint import Setpoint
from daemon.pipelines.ozone.live_model import LiveModel
from models.arrays import Floats
from models.control.advice import Response
from models.control.checks import check_steerable, is_bent
from models.control.inputs import InputFilter
from models.control.trim import AnalyserReading, Trim
from models.errors import ModelError
from models.softsensor.guards import Doubt
from models.softsensor.model import OzoneModel, Prediction
from models.softsensor.online import PlantSample

NOT_READ = "the inputs have not been read yet"
_LAGS_TO_SETTLE = 3.0
_TRIM_LIFE = 10.0  # smoothing times; after that the soft sensor, which also takes laboratory values, knows better


class Adviser:
    def __init__(self, control: Control, live: LiveModel, setpoints: Sequence[Setpoint]) -> None:
        self.trim = Trim(control.period_s, control.max_departure)
        self.departure_text = f"the analyser departs from the commissioning model by over {control.max_departure:.0%}"
        self._control, self._live, self._setpoints = control, live, setpoints
        self._inputs: InputFilter | None = None
        self._followed: OzoneModel | None = None
        self._model: OzoneModel | None = None
        self._refusal: str | None = None
        self._is_trimmed = False
        self._reading_mono: float | None = None
        self._off_mono = self._accepted_mono = -np.inf

    def observe(self, sample: PlantSample) -> bool:
        """Returns whether an input has stepped."""
        model, live, mono = self._current_model(), self._live, sample.time
        if sample.is_off:
            self._off_mono = mono
            self.trim.restart()
        if model is None or sample.inputs is None:
            self._inputs = None
            return False
        x = np.array(sample.inputs)
        self._inputs = self._inputs or InputFilter(x, model.span)
        has_stepped = self._inputs.add(x)
        # Only our own writes can show that a register drives its input. Advice alone is in terms of the input.
        if self._control.mode == "write":
            for column, setpoint in zip(self._columns(model), self._setpoints, strict=True):
                setpoint.compare(sample.inputs[column], mono, self.trim.smoothing_s)

        judged = None if sample.measured is None or self._doubt() else live.loop.judged
        read_at, lag_s = judged.view.time if judged else sample.measured_at, live.sensor.lag.total
        is_new, self._reading_mono = read_at != self._reading_mono, read_at
        # After a start, the sample line still holds the gas from before it.
        if judged and is_new and mono - self._off_mono > _LAGS_TO_SETTLE * lag_s:
            reading = AnalyserReading(mono, judged.value, lag_s, np.array(judged.view.inputs), x)
            self.trim.observe(reading, model, live.commissioning or model)
            self._accepted_mono = mono
        return has_stepped

    def response(self, sample: PlantSample) -> Response:
        """Raises ModelError, saying why, when there can be no advice."""
        model = self._current_model()
        if model is None:
            raise ModelError(self._live.slot.refusal or sample.input_fault or self._live.sensor.learner.progress)
        if fault := sample.input_fault or self._refusal:
            raise ModelError(fault)
        if self.trim.has_departed:
            # Advice that believed a leaking sample line would send whoever follows it to the maximum.
            raise ModelError(self.departure_text)
        if self._inputs is None:
            raise ModelError(NOT_READ)
        gain = self.trim.gain
        self._is_trimmed = self.trim.is_ready and sample.time - self._accepted_mono < _TRIM_LIFE * self.trim.smoothing_s
        return Response(
            model,
            (lambda x: gain * model.predict(x)) if self._is_trimmed else self._live.sensor.steady,
            self._inputs.value,
            self._columns(model),
            np.array([setpoint.to_input.scale for setpoint in self._setpoints]),
            np.array([setpoint.to_input.offset + setpoint.offset for setpoint in self._setpoints]),
        )

    def prediction(self, response: Response, setpoints: Floats) -> Prediction:
        """The soft sensor's interval, around the estimate that the advice rests on."""
        sensor = self._live.sensor.predict_at(response.inputs(setpoints[None])[0])
        shift = response.ozone_at(setpoints) - sensor.estimate
        version = response.model.version if self._is_trimmed else sensor.model_version
        low = max(sensor.low + shift, 0.0)
        return Prediction(sensor.estimate + shift, low, sensor.high + shift, sensor.in_range, version)

    def feedback_fault(self, sample: PlantSample) -> str | None:
        """Why the analyser cannot close the loop now."""
        doubt = self._doubt()
        if sample.measured is None or doubt is Doubt.SETTLING:
            return f"no analyser reading: {sample.analyser_fault or doubt}"
        # A spike never reaches the trim, so a brief one is no reason to stop the feed-forward and the heartbeat.
        if doubt and not (doubt is Doubt.SPIKE and sample.time - self._accepted_mono < self.trim.smoothing_s):
            return str(doubt)
        if self._live.commissioning is None:
            return "there is no commissioning model to check the analyser against"
        return None if self.trim.is_ready else "waiting for analyser readings"

    def _doubt(self) -> Doubt | None:
        """A reading that is only held, or that departs steadily from the model, still serves control."""
        loop = self._live.loop
        return Doubt.SETTLING if loop.judged is None else None if loop.doubt is Doubt.HELD else loop.doubt

    def _current_model(self) -> OzoneModel | None:
        """The model to steer by: the live one, unless retraining has bent its response."""
        live, commissioning = self._live.model, self._live.commissioning
        if live is self._followed:
            return self._model
        if not (live and self._followed and live.inputs == self._followed.inputs):
            self._inputs = None
        self._followed = self._model = live
        if live is None:
            return None
        self._refusal = self._why_not(live)
        if (
            commissioning
            and not self._why_not(commissioning)
            and is_bent(live, commissioning, self._columns(commissioning))
        ):
            self._model, self._refusal = commissioning, None
        self.trim.follow(self._model or live)
        return self._model

    def _why_not(self, model: OzoneModel) -> str | None:
        try:
            check_steerable(model, self._live.commissioning, self._columns(model))
        except ModelError as error:
            return str(error)
        return None

    def _columns(self, model: OzoneModel) -> list[int]:
        return [model.inputs.index(name) for name in self._control.outputs]
