"""When control raises its alarms."""

from daemon.core.ports import Reporter
from daemon.pipelines.ozone.alarms import CEILING, CONTROL_HELD, OUTPUT_LOSS
from daemon.pipelines.ozone.messages import Advice
from models.control.phases import Phase

_HELD_AT_ONCE = CONTROL_HELD._replace(raise_after_s=0)
_LASTING_LOSS = OUTPUT_LOSS._replace(raise_after_s=CONTROL_HELD.raise_after_s)
_CAUSE = "control"


class ControlAlarms:
    def __init__(self, reporter: Reporter, loss_limit: float, take_over_s: float) -> None:
        self._held = CONTROL_HELD._replace(raise_after_s=max(CONTROL_HELD.raise_after_s, take_over_s))
        self._reporter, self._loss_limit = reporter, loss_limit
        self._had_departed = self._has_told_of_loss = False

    @property
    def is_loss_acknowledged(self) -> bool:
        alarm = self._reporter.alarm(OUTPUT_LOSS)
        return alarm is not None and alarm.acknowledged

    def check_ceiling(self, ceiling: str | None, guard: str | None) -> None:
        if ceiling:
            problem = f"{ceiling}. Lower the target or the gas flow, or check the cooling and the cell"
            self._reporter.check(CEILING, f"{guard}; {problem}" if guard else problem)
        else:
            self._reporter.check(CEILING, guard and f"{guard}. The output is not raised until that is mended")

    def check_hold(self, advice: Advice, latch: str | None, has_departed: bool) -> None:
        check, phase = self._reporter.check, advice.phase
        if phase is Phase.WAITING:
            check(_HELD_AT_ONCE, f"control has stopped: {latch}. Check the plant, then send resume_control")
        elif phase and advice.hold and phase is not Phase.STANDING_BY:
            problem = (
                f"control has stopped: {advice.hold}. Watch the concentration; control goes on once that is mended"
            )
            if phase is Phase.DISTRUSTING:
                problem += ". Until then the output is kept from rising, and the PLC has it only without the permit"
            check(_HELD_AT_ONCE if has_departed else self._held, problem)
            if has_departed and not self._had_departed:
                self._reporter.event("control held", advice.hold)
        else:
            check(CONTROL_HELD, None)
        self._had_departed = has_departed

    def check_loss(self, loss: float, is_sole_witness: bool) -> None:
        """A loss that limits control must be there to acknowledge, also where the soft sensor cannot state it."""
        is_active = self._reporter.alarm(OUTPUT_LOSS) is not None
        is_lost = loss > (self._loss_limit / 2 if is_active else self._loss_limit)
        if self._has_told_of_loss or (is_lost != is_active and (is_sole_witness or is_active)):
            problem = f"the analyser reads {loss:.0%} below the commissioning model: check its sample line and the cell"
            self._reporter.check(_LASTING_LOSS, problem if is_lost else None, _CAUSE)
            self._has_told_of_loss = is_lost
