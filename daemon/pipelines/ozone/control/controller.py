"""Publishes advice each period and, in write mode and with no reason to hold, steps the setpoints toward it."""

from typing import Any

import msgspec
import numpy as np
from msgspec.structs import asdict, replace

from config.control import input_conversion
from config.schema import Config
from daemon.core.ports import Ports, Reporter
from daemon.errors import InputError
from daemon.pipelines.ozone.alarms import CEILING, CONTROL_HELD
from daemon.pipelines.ozone.control.adviser import NOT_READ, Adviser
from daemon.pipelines.ozone.control.ceilings import restraint_now
from daemon.pipelines.ozone.control.planner import Plan, Planner
from daemon.pipelines.ozone.control.schedule import ControlSchedule
from daemon.pipelines.ozone.control.setpoint import Setpoint
from daemon.pipelines.ozone.control.writer import SetpointWriter
from daemon.pipelines.ozone.live_model import LiveModel
from daemon.pipelines.ozone.messages import Advice, ControlStatus
from daemon.pipelines.ozone.store import GeneratorLog
from drivers.reading import Instant, Readings
from models.control.step import Stepper
from models.errors import ModelError

_TICK_S = 1.0
_HELD_AT_ONCE = CONTROL_HELD._replace(raise_after_s=0)


class ControlState(msgspec.Struct, frozen=True):
    """What must outlive a restart."""

    hold: str | None = None  # lasts until an operator resumes
    target: float | None = None  # set by a command
    configured_target: float | None = None  # when that command came: a later edit of the config wins


class Controller:
    def __init__(self, config: Config, ports: Ports, reporter: Reporter, live: LiveModel, rows: GeneratorLog) -> None:
        section = self._section = config.ozone[reporter.name]
        assert section.control is not None
        control = self._control = section.control
        self._ports, self._reporter, self._live, self._writes = ports, reporter, live, control.mode == "write"
        self._setpoints = []
        for key, output in control.outputs.items():
            point = config.point(output.point)
            self._setpoints.append(Setpoint(output, point, input_conversion(point, config.point(section.inputs[key]))))
        self._adviser = Adviser(control, live, self._setpoints)
        self._planner = Planner(control, self._setpoints)
        self._stepper = Stepper(self._planner.registers, control.max_power)
        self._writer = SetpointWriter(ports.write, rows, self._hold_until_resumed)

        # Acting on this device's poll leaves an operator's move the least time in which to go unseen.
        first_point = self._setpoints[0].output.point
        self._pacing_device = first_point.partition(".")[0]
        self._longest_gap_s = control.period_s + 2 * config.device_of(first_point).period_s
        self._schedule = ControlSchedule(control.period_s, may_hurry=self._writes)
        self._advised_mono = -np.inf
        self._has_departed = self._is_closed = False

        self._key = f"control {reporter.source}"
        lost = ControlState(hold="an earlier hold or target may have been lost")
        self._state = ports.state.get(self._key, ControlState, if_damaged=lost) or ControlState()
        if self._state.configured_target not in (None, control.target):
            self._remember(target=None, configured_target=None)
        self._advice = self._new_advice(self._hold(ports.now(), NOT_READ), reason=NOT_READ)

    @property
    def target(self) -> float:
        commanded, limits = self._state.target, self._control.target_range
        if commanded is None or limits is None:
            return self._control.target
        return min(max(commanded, limits[0]), limits[1])

    def on_readings(self, poll: Readings) -> None:
        for setpoint in self._setpoints:
            device, _, point = setpoint.output.point.partition(".")
            if device == poll.device and (value := poll.values[point]) is not None:
                alarm = setpoint.polled(value)
                # With no model there is no control to override, and the sweep for the first model may be under way.
                if alarm and self._live.model is not None:
                    self._hold_until_resumed(alarm)
        if self._adviser.observe(self._live.sample(poll.at.mono)):
            self._schedule.hurry()
        if poll.device == self._pacing_device and self._schedule.take_turn(poll.at.mono):
            self._act(poll.at, may_write=True)

    def tick(self, now: Instant) -> None:
        if now.mono - self._advised_mono > self._longest_gap_s:
            self._act(now, may_write=False)

    def close(self) -> None:
        self._is_closed = True

    def set_target(self, value: float) -> str:
        limits, name = self._control.target_range, self._reporter.name
        if limits is None:
            raise InputError(f"the target of {name} is fixed: set control.target_range to let commands change it")
        if not limits[0] <= value <= limits[1]:
            raise InputError(f"{value:g} is outside the target_range of {name}, {limits[0]:g} to {limits[1]:g}")
        self._reporter.event("target changed", f"from {self.target:g} to {value:g}")
        self._remember(target=value, configured_target=self._control.target)
        self._schedule.hurry()
        return f"the target of {name} is {value:g}"

    def resume(self) -> str:
        if self._state.hold is None:
            return f"{self._reporter.name} was not waiting to be resumed"
        self._reporter.event("control resumed", f"after: {self._state.hold}")
        self._remember(hold=None)
        for setpoint in self._setpoints:
            setpoint.forgive_failures()
        return f"control of {self._reporter.name} resumes from the present setpoints"

    def status(self) -> ControlStatus:
        return ControlStatus(
            **asdict(replace(self._advice, target=self.target)),
            name=self._reporter.name,
            needs_resume=self._writes and self._state.hold is not None,
            present={name: each.value for name, each in zip(self._control.outputs, self._setpoints, strict=True)},
            departure=self._adviser.trim.departure,
            writes=self._writer.moves,
        )

    def _act(self, now: Instant, may_write: bool) -> None:
        adviser, ceiling = self._adviser, None
        try:
            response = adviser.response(self._live.sample(now.mono))
            restraint = restraint_now(self._section, self._ports.latest, now.mono, response.model.power is not None)
            plan = self._planner.plan(response, self.target, adviser.trim.departure, restraint)
        except ModelError as refusal:
            advice = self._new_advice(self._hold(now, str(refusal)), reason=str(refusal))
        else:
            prediction = adviser.prediction(response, plan.setpoints)
            x, power = response.inputs(plan.setpoints[None])[0].tolist(), plan.power
            advice = self._new_advice(
                self._hold(now, None),
                setpoints={name: float(f"{plan.setpoints[at]:.7g}") for at, name in enumerate(self._control.outputs)},
                reachable=plan.shortfall is None,
                reason=plan.shortfall,
                power=power,
                kwh_per_kg=power and self._live.kwh_per_kg(x, prediction.estimate, power),
                **prediction._asdict(),
            )
            ceiling = plan.shortfall if plan.is_capped else None
            if advice.hold is None and may_write:
                self._drive(plan, now)
        self._advice, self._advised_mono = advice, now.mono
        self._reporter.publish(advice, now)
        if adviser.trim.has_departed and not self._has_departed and self._writes:
            self._reporter.event("control held", adviser.departure_text)
        self._has_departed = adviser.trim.has_departed
        self._check_alarms(now, ceiling)

    def _hold(self, now: Instant, refusal: str | None) -> str | None:
        if not self._writes:
            return 'mode is "advise"'
        if self._state.hold:
            return f"{self._state.hold}; waiting for the resume_control command"
        faults = (
            refusal,
            *(self._ports.latest.read(point, now.mono).fault for point in self._section.control_points()),
            f"the permit {self._control.permit} is off" if self._is_zero(self._control.permit, now) else None,
            *(setpoint.fault() for setpoint in self._setpoints),
        )
        return next(filter(None, faults), None) or self._adviser.feedback_fault(self._live.sample(now.mono))

    def _check_alarms(self, now: Instant, ceiling: str | None) -> None:
        check, hold = self._reporter.check, self._advice.hold
        restraint = restraint_now(self._section, self._ports.latest, now.mono, has_power_model=True)
        if restraint and restraint.share < 1:  # which counts during a hold too
            ceiling = restraint.reason
        check(CEILING, ceiling and f"{ceiling}. Lower the target or the gas flow, or check the cooling and the cell")

        # The plant stops the generator and takes the permit away as a matter of course.
        is_wanted = not (self._is_zero(self._section.running, now) or self._is_zero(self._control.permit, now))
        if self._writes and self._state.hold:
            check(_HELD_AT_ONCE, f"control has stopped: {self._state.hold}. Check the plant, then send resume_control")
        elif self._writes and hold and is_wanted:
            problem = f"control has stopped: {hold}. Watch the concentration; control goes on once that is mended"
            check(_HELD_AT_ONCE if self._has_departed else CONTROL_HELD, problem)
        else:
            check(CONTROL_HELD, None)

    def _is_zero(self, point: str | None, now: Instant) -> bool:
        return point is not None and self._ports.latest.read(point, now.mono).value == 0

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
        if self._writes and self._state.hold is None and not self._is_closed:
            self._remember(hold=reason)
            self._reporter.event("control held", reason)

    def _remember(self, **changes: object) -> None:
        self._state = replace(self._state, **changes)
        self._ports.state.put(self._key, self._state)
