"""Follows a generator's inputs and analyser, as far as the diagnosis trusts them, to say what setpoints give."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from config.ozone import Ozone
from daemon.pipelines.ozone.control.setpoint import Setpoint
from daemon.pipelines.ozone.live_model import LiveModel
from models.arrays import Floats
from models.control.advice import Response
from models.control.checks import check_steerable, is_bent
from models.control.inputs import InputFilter
from models.control.trim import AnalyserReading, Trim
from models.errors import ModelError
from models.softsensor.model import OzoneModel, Prediction
from models.softsensor.online import PlantSample
from models.softsensor.states import PlantState

NOT_READ = "the inputs have not been read yet"
# In smoothing times without a reading: when the analyser counts as away, and when the soft sensor, which follows the
# trend and takes laboratory values, knows the level better than the trim.
_AWAY, _TRIM_LIFE = 3.0, 10.0
_ZERO = 0.03  # of the usual concentration
_WITHOUT_ANALYSER = PlantState.ANALYSER_ZEROING, PlantState.ANALYSER_WRONG


class Adviser:
    def __init__(self, section: Ozone, live: LiveModel, setpoints: Sequence[Setpoint]) -> None:
        assert section.control
        self._control, self._live, self._setpoints = section.control, live, setpoints
        self.trim = Trim(self._control.period_s, self._control.max_departure)
        self.blindness: str | None = None  # why the analyser cannot close the loop
        self.reads_far_too_low = False  # and yet not zero, so that another loop would chase it
        self._power_input = next((name for name, point in section.inputs.items() if point == section.power), None)
        self._filter: InputFilter | None = None
        self._followed: OzoneModel | None = None
        self._model: OzoneModel | None = None
        self._refusal: str | None = None
        self._suspect: str | None = None
        self._reading_time: float | None = None
        self._reading_mono = self._cleared_mono = -math.inf

    @property
    def inputs(self) -> Floats | None:
        """Smoothed, and with a wrong one replaced."""
        return self._filter.value if self._filter else None

    @property
    def is_off(self) -> bool:
        return self._state is PlantState.OFF

    @property
    def has_power_model(self) -> bool:
        return self._power_input is not None or (self._model is not None and self._model.power is not None)

    @property
    def settling_s(self) -> float:
        """How long a change in the plant takes to reach the trim."""
        return self._live.sensor.lag.total + 3 * self.trim.smoothing_s

    @property
    def is_sole_witness(self) -> bool:
        """Whether the trim sees a loss that the soft sensor cannot state."""
        return self._live.sensor.loss is None and self._suspect is None

    @property
    def misgiving(self) -> str | None:
        """Why no advice should be followed. Believing a leaking sample line would lead to the maximum."""
        if self.trim.has_departed:
            return f"the analyser departs from the commissioning model by over {self._control.max_departure:.0%}"
        return self.blindness if self._state is PlantState.CANNOT_TELL else None

    def observe(self, sample: PlantSample) -> bool:
        """Returns whether there is news that should not wait for the next turn."""
        model, live, trim, mono = self._current_model(), self._live, self.trim, sample.time
        believed, is_new = live.loop.believed, False
        if believed and believed.view.time != self._reading_time:
            self._reading_time, self._reading_mono, is_new = believed.view.time, mono, True
        has_changed = self._follow_diagnosis(sample)
        if model is None or sample.inputs is None:
            self._filter = None
            return False
        x = self._sound(sample.inputs, model)
        self._filter = self._filter or InputFilter(x, model.span)
        has_stepped = self._filter.add(x)
        # Only our own writes can show that a register drives its input. Advice alone is in terms of the input.
        if self._control.mode == "write" and self._suspect not in self._control.outputs and not self.is_off:
            for column, setpoint in zip(self._columns(model), self._setpoints, strict=True):
                setpoint.compare(sample.inputs[column], mono, trim.smoothing_s)

        # Until the sample line has cleared, readings are still paired with what a mended transmitter said before.
        if believed and is_new and not self.is_off and mono - self._cleared_mono > 2 * live.sensor.lag.total:
            seen, is_warming = self._sound(believed.view.inputs, model), self._state is PlantState.WARMING_UP
            reading = AnalyserReading(
                mono, believed.value, live.sensor.lag.total, seen, x, is_warming, bool(self._suspect)
            )
            trim.observe(reading, model, live.commissioning or model)
        elif trim.silence_s(mono) > max(_TRIM_LIFE * trim.smoothing_s, self._control.ride_through_s + self.settling_s):
            trim.assume(float(live.sensor.steady(x)), model, x)
        return has_stepped or has_changed

    def response(self, sample: PlantSample) -> Response:
        """Raises ModelError, saying why, when there can be no advice."""
        model, diagnosis = self._current_model(), self._live.loop.diagnosis
        if model is None:
            raise ModelError(self._live.slot.refusal or sample.input_fault or self._live.sensor.learner.progress)
        if fault := sample.input_fault or self._refusal:
            raise ModelError(fault)
        if self.is_off or (self._suspect and (self._suspect in self._control.outputs or not self.trim.borne_out)):
            raise ModelError(diagnosis.reason or diagnosis.state)
        if self.inputs is None:
            raise ModelError(NOT_READ)
        gain = self.trim.gain
        return Response(
            model,
            lambda x: gain * model.predict(x),
            self.inputs,
            self._columns(model),
            np.array([setpoint.to_input.scale for setpoint in self._setpoints]),
            np.array([setpoint.to_input.offset + setpoint.offset for setpoint in self._setpoints]),
            None if self._power_input is None else model.inputs.index(self._power_input),
        )

    def loss(self, response: Response) -> float:
        """The share by which the level that it steers by lies below the commissioning model."""
        clean, x = self._live.commissioning, response.present[None]
        expected = float(clean.predict(x)[0]) if clean else 0.0
        return min(1 - float(response.predict(x)[0]) / expected, 0.99) if expected > 0 else 0.0

    def if_unmoved(self, response: Response) -> tuple[str, Response] | None:
        """An input that has jumped and is still in question, and the response if it has not really moved."""
        question = self._live.loop.open_question
        if question is None or self._suspect or question.index in response.columns:
            return None
        other = replace(response, present=question.both(response.present.tolist())[1])
        is_usable = min(each.ozone_at(response.setpoints_of(response.present)) for each in (response, other)) > 0
        return (response.model.inputs[question.index], other) if is_usable else None

    def highest(self, response: Response) -> Floats | None:
        """While the evidence conflicts, the last setpoints that the analyser bore out are not passed."""
        if not self.misgiving:
            return None
        return response.setpoints_of(self.trim.borne_out.inputs if self.trim.borne_out else response.present)

    def prediction(self, response: Response, setpoints: Floats) -> Prediction:
        """The soft sensor's interval, around the estimate that the advice rests on."""
        sensor = self._live.sensor.predict_at(response.inputs(setpoints[None])[0])
        shift = response.ozone_at(setpoints) - sensor.estimate
        low = max(sensor.low + shift, 0.0)
        return Prediction(sensor.estimate + shift, low, sensor.high + shift, sensor.in_range, response.model.version)

    @property
    def _state(self) -> PlantState:
        return self._live.loop.diagnosis.state

    def _follow_diagnosis(self, sample: PlantSample) -> bool:
        """Returns whether another input is now the suspect, or none."""
        state, since, reason, suspect = self._live.loop.diagnosis
        is_in_doubt = state is PlantState.CANNOT_TELL and self._reading_mono < since
        was_blind, self.blindness = self.blindness, None
        if sample.measured is None or state in _WITHOUT_ANALYSER or is_in_doubt:
            self.blindness = f"the analyser gives no usable reading: {sample.analyser_fault or reason}"
        elif sample.time - self._reading_mono > _AWAY * self.trim.smoothing_s:
            self.blindness = "waiting for analyser readings"
        least = _ZERO * self._model.level if self._model else math.inf
        self.reads_far_too_low = is_in_doubt and not suspect and (sample.measured or 0.0) > least
        if state is PlantState.OFF:
            self.trim.restart()
        elif self.blindness and not was_blind:
            self.trim.take_back()
        before, self._suspect = self._suspect, None if is_in_doubt or sample.inputs is None else suspect
        if self._suspect != before:
            self.trim.rewind()
            self._cleared_mono = -math.inf if self._suspect else sample.time
        return self._suspect != before

    def _sound(self, inputs: Sequence[float], model: OzoneModel) -> Floats:
        """A wrong input stays at its last good value, and the trim takes up what it has really done since."""
        x = np.array(inputs)
        if self._suspect and self.trim.borne_out:
            column = model.inputs.index(self._suspect)
            x[column] = self.trim.borne_out.inputs[column]
        return x

    def _current_model(self) -> OzoneModel | None:
        """The model to steer by: the live one, unless retraining has bent its response."""
        live, commissioning = self._live.model, self._live.commissioning
        if live is self._followed:
            return self._model
        if not (live and self._followed and live.inputs == self._followed.inputs):
            self._filter = None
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
