"""Follows a generator's inputs and analyser, and says what the setpoints would give now."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from config.control import Control
from daemon.pipelines.ozone.control.setpoint import Setpoint
from drivers.reading import Instant
from models.arrays import Floats
from models.control.advice import Response
from models.control.checks import check_steerable, is_bent
from models.control.inputs import InputFilter
from models.control.trim import Reading, Trim
from models.errors import ModelError
from models.softsensor.guards import Doubt
from models.softsensor.model import OzoneModel, Prediction

if TYPE_CHECKING:
    from daemon.pipelines.ozone.pipeline import OzonePipeline

NOT_READ = "the inputs have not been read yet"
_LAGS_TO_SETTLE = 3.0
_TRIM_LIFE = 10.0  # smoothing times; after that the soft sensor, which also takes laboratory values, knows better


class Adviser:
    def __init__(self, control: Control, ozone: "OzonePipeline", setpoints: Sequence[Setpoint]) -> None:
        self.trim = Trim(control.period_s, control.max_departure)
        self.departure_text = f"the analyser departs from the commissioning model by over {control.max_departure:.0%}"
        self._control, self._ozone, self._setpoints = control, ozone, setpoints
        self._inputs: InputFilter | None = None
        self._live: OzoneModel | None = None
        self._model: OzoneModel | None = None
        self._refusal: str | None = None
        self._is_trimmed = False
        self._reading_mono: float | None = None
        self._off_mono = self._accepted_mono = -np.inf

    def observe(self, now: Instant, is_off: bool) -> bool:
        """Returns whether an input has stepped."""
        model = self._current_model()
        conditions = self._ozone.conditions(now)
        if is_off:
            self._off_mono = now.mono
            self.trim.restart()
        if model is None or conditions.inputs is None:
            self._inputs = None
            return False
        x = np.array([conditions.inputs[name] for name in model.inputs])
        self._inputs = self._inputs or InputFilter(x, model.span)
        has_stepped = self._inputs.add(x)
        # Only our own writes can show that a register drives its input. Advice alone is in terms of the input.
        if self._control.mode == "write":
            for name, setpoint in zip(self._control.outputs, self._setpoints, strict=True):
                setpoint.compare(conditions.inputs[name], now.mono, self.trim.smoothing_s)

        reading, seen, lag_s = conditions.reading, conditions.seen_inputs, self._ozone.lag.total
        is_new = conditions.reading_mono != self._reading_mono
        self._reading_mono = conditions.reading_mono
        # After a start, the sample line still holds the gas from before it.
        is_settled = now.mono - self._off_mono > _LAGS_TO_SETTLE * lag_s
        if is_new and is_settled and reading is not None and seen is not None:
            self.trim.observe(Reading(now.mono, reading, lag_s, seen, x), model, self._ozone.commissioning or model)
            self._accepted_mono = now.mono
        return has_stepped

    def response(self, now: Instant) -> Response:
        """Raises ModelError, saying why, when there can be no advice."""
        model = self._current_model()
        if model is None:
            raise ModelError(self._ozone.status().reason or "there is no model yet")
        if fault := self._ozone.conditions(now).input_fault or self._refusal:
            raise ModelError(fault)
        if self.trim.has_departed:
            # Advice that believed a leaking sample line would send whoever follows it to the maximum.
            raise ModelError(self.departure_text)
        if self._inputs is None:
            raise ModelError(NOT_READ)
        gain = self.trim.gain
        self._is_trimmed = self.trim.is_ready and now.mono - self._accepted_mono < _TRIM_LIFE * self.trim.smoothing_s
        return Response(
            model,
            (lambda x: gain * model.predict(x)) if self._is_trimmed else self._ozone.steady,
            self._inputs.value,
            self._columns(model),
            np.array([setpoint.to_input.scale for setpoint in self._setpoints]),
            np.array([setpoint.to_input.offset + setpoint.offset for setpoint in self._setpoints]),
        )

    def prediction(self, response: Response, setpoints: Floats) -> Prediction:
        """The soft sensor's interval, around the estimate that the advice rests on."""
        sensor = self._ozone.predict_at(response.inputs(setpoints[None])[0])
        shift = response.ozone_at(setpoints) - sensor.estimate
        version = response.model.version if self._is_trimmed else sensor.model_version
        low = max(sensor.low + shift, 0.0)
        return Prediction(sensor.estimate + shift, low, sensor.high + shift, sensor.in_range, version)

    def feedback_fault(self, now: Instant) -> str | None:
        """Why the analyser cannot close the loop now."""
        fault = self._ozone.conditions(now).reading_fault
        # A spike never reaches the trim, so a brief one is no reason to stop the feed-forward and the heartbeat.
        if fault and not (fault == Doubt.SPIKE and now.mono - self._accepted_mono < self.trim.smoothing_s):
            return str(fault) if "analyser" in fault else f"no analyser reading: {fault}"
        if self._ozone.commissioning is None:
            return "there is no commissioning model to check the analyser against"
        return None if self.trim.is_ready else "waiting for analyser readings"

    def _current_model(self) -> OzoneModel | None:
        """The model to steer by: the live one, unless retraining has bent its response."""
        live, commissioning = self._ozone.model, self._ozone.commissioning
        if live is self._live:
            return self._model
        if not (live and self._live and live.inputs == self._live.inputs):
            self._inputs = None
        self._live = self._model = live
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
            check_steerable(model, self._ozone.commissioning, self._columns(model))
        except ModelError as error:
            return str(error)
        return None

    def _columns(self, model: OzoneModel) -> list[int]:
        if missing := [name for name in self._control.outputs if name not in model.inputs]:
            raise ModelError(f"{missing[0]} is not an input of model version {model.version}")
        return [model.inputs.index(name) for name in self._control.outputs]
