"""Publishes advice each period and, in write mode and with no reason to hold, steps the setpoints toward it."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec.structs import replace

from config.control import input_conversion
from config.schema import Config
from daemon.core.messages import Event
from daemon.core.ports import Executor, Publish, WritePoint
from daemon.errors import InputError
from daemon.pipelines.ozone.control.adviser import NOT_READ, Adviser
from daemon.pipelines.ozone.control.messages import Advice
from daemon.pipelines.ozone.control.planner import Plan, Planner
from daemon.pipelines.ozone.control.schedule import Schedule
from daemon.pipelines.ozone.control.setpoint import Setpoint
from daemon.pipelines.ozone.control.status import ControlStatus
from daemon.pipelines.ozone.control.store import WriteLog, load_remembered, save_remembered
from daemon.pipelines.ozone.control.watch import Watch
from daemon.pipelines.ozone.control.writer import Writer
from daemon.pipelines.ozone.units import energy_formula
from daemon.storage.history import History
from drivers.reading import Instant, Readings
from models.control.step import Stepper
from models.errors import ModelError

if TYPE_CHECKING:
    from daemon.pipelines.ozone.pipeline import OzonePipeline

ADVISING = 'mode is "advise"'
_TICK_S = 1.0


class ControlPipeline:
    def __init__(
        self,
        name: str,
        config: Config,
        ozone: "OzonePipeline",
        *,
        publish: Publish,
        write: WritePoint,
        disk: Executor,
        history: History,
    ) -> None:
        section = config.ozone[name]
        assert section.control is not None
        self.name, self._control = name, section.control
        self._ozone, self._publish, self._disk = ozone, publish, disk
        self._setpoints = []
        for key, output in self._control.outputs.items():
            point = config.point(output.point)
            self._setpoints.append(Setpoint(output, point, input_conversion(point, config.point(section.inputs[key]))))
        self._adviser = Adviser(self._control, ozone, self._setpoints)
        self._watch = Watch(config, name)
        self._planner = Planner(self._control, self._setpoints, self._watch)
        self._stepper = Stepper(self._planner.registers, self._control.max_power)
        self._writer = Writer(write, WriteLog(history, name), self._hold_until_resumed)
        self.devices = ozone.devices | self._watch.devices

        # Acting on this device's poll leaves an operator's move the least time in which to go unseen.
        first_point = self._setpoints[0].output.point
        self._pacing_device = first_point.partition(".")[0]
        self._longest_gap_s = self._control.period_s + 2 * config.device_of(first_point).period_s
        self._schedule = Schedule(self._control.period_s, may_hurry=self._control.mode == "write")
        self._advised_mono = -np.inf
        self._now = Instant(0.0, 0.0)
        self._has_departed = self._closed = False

        self._file = Path(config.state_dir) / "control" / f"{name}.json"
        self._remembered = load_remembered(self._file)
        self._unsaved = False
        if self._remembered.configured_target not in (None, self._control.target):
            self._remember(target=None, configured_target=None)
        self._advice = self._new_advice(self._hold(self._now, NOT_READ), reason=NOT_READ)

    @property
    def target(self) -> float:
        commanded, limits = self._remembered.target, self._control.target_range
        if commanded is None or limits is None:
            return self._control.target
        return min(max(commanded, limits[0]), limits[1])

    def on_readings(self, poll: Readings) -> None:
        now = self._now = poll.at
        self._watch.on_readings(poll)
        for setpoint in self._setpoints:
            device, _, point = setpoint.output.point.partition(".")
            if device == poll.device and (value := poll.values[point]) is not None:
                alarm = setpoint.polled(value)
                # With no model there is no control to override, and the sweep for the first model may be under way.
                if alarm and self._ozone.model is not None:
                    self._hold_until_resumed(alarm)
        if self._adviser.observe(now, self._watch.is_off):
            self._schedule.hurry()
        if poll.device == self._pacing_device and self._schedule.take_turn(now.mono):
            self._act(now, may_write=True)

    def tick(self, now: Instant) -> None:
        self._now = now
        if now.mono - self._advised_mono > self._longest_gap_s:
            self._act(now, may_write=False)
        if self._unsaved:
            self._save()

    def close(self) -> None:
        self._closed = True

    def set_target(self, value: float, now: Instant) -> str:
        limits = self._control.target_range
        if limits is None:
            raise InputError(f"the target of {self.name} is fixed: set control.target_range to let commands change it")
        if not limits[0] <= value <= limits[1]:
            raise InputError(f"{value:g} is outside the target_range of {self.name}, {limits[0]:g} to {limits[1]:g}")
        self._event("target changed", f"from {self.target:g} to {value:g}", now)
        self._remember(target=value, configured_target=self._control.target)
        self._schedule.hurry()
        return f"the target of {self.name} is {value:g}"

    def resume(self, now: Instant) -> str:
        if self._remembered.hold is None:
            return f"{self.name} was not waiting to be resumed"
        self._event("control resumed", f"after: {self._remembered.hold}", now)
        self._remember(hold=None)
        for setpoint in self._setpoints:
            setpoint.forgive_failures()
        return f"control of {self.name} resumes from the present setpoints"

    def status(self) -> ControlStatus:
        return ControlStatus(
            name=self.name,
            mode=self._control.mode,
            target=self.target,
            hold=self._advice.hold,
            needs_resume=self._control.mode == "write" and self._remembered.hold is not None,
            reachable=self._advice.reachable,
            reason=self._advice.reason,
            setpoints=self._advice.setpoints,
            present={name: each.value for name, each in zip(self._control.outputs, self._setpoints, strict=True)},
            departure=self._adviser.trim.departure,
            writes=self._writer.moves,
        )

    def _act(self, now: Instant, may_write: bool) -> None:
        try:
            plan = self._planner.plan(self._adviser.response(now), self.target, self._adviser.trim.departure)
        except ModelError as refusal:
            advice = self._new_advice(self._hold(now, str(refusal)), reason=str(refusal))
        else:
            prediction = self._adviser.prediction(plan.response, plan.setpoints)
            x, power = plan.response.inputs(plan.setpoints[None])[0].tolist(), plan.power
            advice = self._new_advice(
                self._hold(now, None),
                setpoints={name: float(f"{plan.setpoints[at]:.7g}") for at, name in enumerate(self._control.outputs)},
                reachable=plan.shortfall is None,
                reason=plan.shortfall,
                power=power,
                kwh_per_kg=power and energy_formula(plan.response.model.units)(x, prediction.estimate, power),
                **prediction._asdict(),
            )
            if advice.hold is None and may_write:
                self._drive(plan, now)
        self._advice, self._advised_mono = advice, now.mono
        self._publish(self.name, advice, now)
        if self._adviser.trim.has_departed and not self._has_departed and self._control.mode == "write":
            self._event("control held", self._adviser.departure_text, now)
        self._has_departed = self._adviser.trim.has_departed

    def _hold(self, now: Instant, refusal: str | None) -> str | None:
        if self._control.mode != "write":
            return ADVISING
        if self._remembered.hold:
            return f"{self._remembered.hold}; waiting for the resume_control command"
        setpoint_fault = next(filter(None, (setpoint.fault() for setpoint in self._setpoints)), None)
        return refusal or self._watch.fault(now.mono) or setpoint_fault or self._adviser.feedback_fault(now)

    def _drive(self, plan: Plan, now: Instant) -> None:
        if any(setpoint.is_writing for setpoint in self._setpoints):
            return
        uncertainty = self._adviser.trim.uncertainty
        values = self._stepper.next_setpoints(plan.response, plan.aim, plan.present, plan.setpoints, uncertainty)
        # Falling setpoints go first, so that the power between two writes never exceeds both ends.
        for index in np.argsort(values - plan.present):
            if self._setpoints[index].differs_from(values[index]):
                self._writer.move(self._setpoints[index], float(values[index]), self.target, now)
                self._schedule.moved(now.mono)
        if self._control.heartbeat:
            self._writer.beat(self._control.heartbeat, self.target, now)

    def _new_advice(self, hold: str | None, **fields: Any) -> Advice:
        valid_for_s = 3 * max(self._longest_gap_s, _TICK_S)
        return Advice(target=self.target, mode=self._control.mode, hold=hold, valid_for_s=valid_for_s, **fields)

    def _hold_until_resumed(self, reason: str) -> None:
        if self._control.mode == "write" and self._remembered.hold is None and not self._closed:
            self._remember(hold=reason)
            self._event("control held", reason, self._now)

    def _remember(self, **changes: object) -> None:
        self._remembered = replace(self._remembered, **changes)
        self._save(is_retry=False)

    def _save(self, is_retry: bool = True) -> None:
        def failed(error: Exception) -> None:
            self._unsaved = True
            if not is_retry:
                self._event(
                    "storage failing", f"the hold and target will not survive a restart yet: {error}", self._now
                )

        self._unsaved = False
        self._disk(partial(save_remembered, self._file, self._remembered), lambda _: None, failed)

    def _event(self, kind: str, message: str, now: Instant) -> None:
        if not self._closed:
            self._publish(self.name, Event(kind, f"ozone/{self.name}", message), now)
