"""Takes control through its phases: keeps their time, and tells the plant's right to a setpoint from an override."""

import math

from config.control import Control
from daemon.core.ports import Reporter
from daemon.pipelines.ozone.control.saved import SavedControl
from models.control.phases import BEATING, LATCHED, TRANSITIONS, Cue, Phase

_BEATS_TO_BE_HEARD = 2  # the first may equal what the register already held


class Handover:
    def __init__(
        self, control: Control, reporter: Reporter, saved: SavedControl, mono: float, lapse_s: float, permit_s: float
    ) -> None:
        """After `lapse_s` with no turn the heartbeat has stopped. A release may take `permit_s` to be read."""
        self._control, self._reporter, self._saved = control, reporter, saved
        self._is_shared = bool(control.permit or control.heartbeat)
        self._lapse_s, self._yield_s = lapse_s, permit_s if self._is_shared else 0.0
        self.phase = Phase.WAITING if saved.state.hold else Phase.HOLDING
        self._since = self._moved_mono = mono  # what moved before the start is not known
        self._beats, self._turn_mono = 0, -math.inf

    @property
    def latch(self) -> str | None:
        """Why it waits for an operator."""
        return self._saved.state.hold

    def take_turn(self, cue: Cue, is_over_ceiling: bool, mono: float) -> None:
        """The heartbeat is to be sent if this ends in a phase that beats."""
        self._beats = self._beats if self._is_beating(mono) else 0
        self.follow(cue, mono)
        if is_over_ceiling and self._is_left_alone(mono):
            self.follow(Cue.OVER_CEILING, mono)
        self._beats, self._turn_mono = self._beats + 1 if self.phase in BEATING else 0, mono

    def follow(self, cue: Cue, mono: float) -> None:
        self._move(cue, mono)
        self.keep_time(mono)

    def keep_time(self, mono: float) -> None:
        match self.phase:
            case Phase.TAKING_OVER:
                is_up = self._is_left_alone(mono) and (self._is_heard(mono) or not self._control.heartbeat)
            case Phase.RIDING_THROUGH:
                is_up = mono - self._since >= self._control.ride_through_s
            case _:
                is_up = mono - self._since >= self._yield_s
        if is_up:
            self._move(Cue.TIME_UP, mono)

    def overruled(self, how: str, mono: float, is_by_right: bool = False) -> None:
        """A setpoint does not hold what we left in it."""
        self._moved_mono = mono
        is_released = self._is_shared and self.phase in (Phase.STANDING_BY, Phase.TAKING_OVER)
        if is_by_right or is_released or (self._control.heartbeat and not self._is_heard(mono)):
            self._move(Cue.PLANT_MOVED, mono)
        elif self.phase not in LATCHED:
            self._saved.update(hold=how)  # at once, since a kill must not lose it
            self.follow(Cue.OVERRULED, mono)

    def resume(self, mono: float) -> bool:
        """Returns whether it was waiting."""
        if not self.latch:
            return False
        self._reporter.event("control resumed", f"after: {self.latch}")
        self._move(Cue.RESUMED, mono)
        return True

    def _move(self, cue: Cue, mono: float) -> None:
        phase = TRANSITIONS[self.phase].get(cue, self.phase)
        if phase is self.phase:
            return
        self.phase, self._since = phase, mono
        if phase is Phase.WAITING:
            self._reporter.event("control held", str(self.latch))
        elif self.latch and phase not in LATCHED:
            self._saved.update(hold=None)

    def _is_beating(self, mono: float) -> bool:
        return self.phase in BEATING and mono - self._turn_mono <= self._lapse_s

    def _is_heard(self, mono: float) -> bool:
        """Whether the PLC has had a period in which to act on the heartbeat."""
        return self._is_beating(mono) and self._beats >= _BEATS_TO_BE_HEARD

    def _is_left_alone(self, mono: float) -> bool:
        return mono - self._moved_mono >= self._control.period_s
