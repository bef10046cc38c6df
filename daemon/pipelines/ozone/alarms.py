"""A generator's alarms, and when its soft sensor raises them. Nothing here needs a config, a device or a library."""

from typing import TYPE_CHECKING

from daemon.core.alarms import AlarmRule
from daemon.core.ports import Reporter

if TYPE_CHECKING:
    from models.softsensor.online import OnlineLoop, PlantSample

# The time allowed for an analyser to zero itself. Meanwhile it reads zero, holds its reading or is flagged.
_ZEROING_S = 180.0
ANALYSER_FAULT = AlarmRule("analyser_fault", "fault", "Analyser fault", _ZEROING_S, 30)
INPUT_IMPLAUSIBLE = AlarmRule("input_implausible", "fault", "Input implausible", 30, 30)
# Loss is a mean over about 100 readings, which is its delay.
OUTPUT_LOSS = AlarmRule("output_loss", "warning", "Output loss", events=("output loss", "output restored"))
LOSS_UNKNOWN = AlarmRule("loss_unknown", "warning", "Loss unknown", 600, 60)
MODEL_REFUSED = AlarmRule("model_refused", "fault", "Model refused")
CEILING = AlarmRule("ceiling", "warning", "At a ceiling", 60, 120)
CONTROL_HELD = AlarmRule("control_held", "fault", "Control held", _ZEROING_S, 10)
RULES = ANALYSER_FAULT, INPUT_IMPLAUSIBLE, OUTPUT_LOSS, LOSS_UNKNOWN, MODEL_REFUSED, CEILING, CONTROL_HELD

# The same alarms, for causes that need another delay.
_ANALYSER_WRONG = ANALYSER_FAULT._replace(raise_after_s=60)
_INPUT_OUTSIDE = INPUT_IMPLAUSIBLE._replace(raise_after_s=120)
_DISPUTED_LOSS = OUTPUT_LOSS._replace(raise_after_s=_ZEROING_S)


class SensorAlarms:
    def __init__(self, reporter: Reporter, loss_limit: float, has_analyser: bool) -> None:
        self._reporter, self._loss_limit, self._has_analyser = reporter, loss_limit, has_analyser
        self._earlier: PlantSample | None = None

    def check(self, loop: "OnlineLoop", sample: "PlantSample") -> None:
        """`sample` is the one that `loop` took last."""
        self._check_inputs(loop, sample)
        self._check_analyser(loop, sample)
        self._check_loss(loop)
        self._earlier = sample

    def _check_inputs(self, loop: "OnlineLoop", sample: "PlantSample") -> None:
        if sample.is_off:
            self._cannot_tell(INPUT_IMPLAUSIBLE)
        elif sample.inputs is None:
            advice = "There is no estimate: check that instrument and its wiring"
            self._reporter.check(INPUT_IMPLAUSIBLE, f"{sample.input_fault}. {advice}")
        else:
            name = None if loop.is_borne_out else loop.stray_input
            advice = "Check its transmitter; if the value is right, train on a log that covers it"
            self._reporter.check(_INPUT_OUTSIDE, name and f"input {name} is far outside the trained range. {advice}")

    def _check_analyser(self, loop: "OnlineLoop", sample: "PlantSample") -> None:
        check, doubt = self._reporter.check, loop.doubt
        advice = "Drift is not being followed: check the analyser and its sample line"
        if not self._has_analyser:
            check(ANALYSER_FAULT, None)
        elif sample.analyser_fault and not sample.is_off:
            check(ANALYSER_FAULT, f"there is no analyser reading: {sample.analyser_fault}. {advice}")
        elif sample.inputs is None or loop.judged is None or (doubt and loop.stray_input):
            self._cannot_tell(ANALYSER_FAULT)
        elif doubt and doubt.blames_analyser:
            check(ANALYSER_FAULT if doubt.may_be_zeroing else _ANALYSER_WRONG, f"{doubt}. {advice}")
        elif doubt is None and self._earlier and sample.measured != self._earlier.measured:
            # Only a reading that moves ends the alarm: after a restart, a frozen one looks sound at first.
            check(ANALYSER_FAULT, None)

    def _check_loss(self, loop: "OnlineLoop") -> None:
        sensor, limit = loop.sensor, self._loss_limit
        if (loss := sensor.loss) is not None:
            problem = f"output is {loss:.0%} below commissioning, past the {limit:.0%} limit"
            advice = "check the cell, the feed gas and the analyser"
            rule = _DISPUTED_LOSS if sensor.is_disputed else OUTPUT_LOSS
            self._reporter.check_limit(rule, loss, limit, limit / 2, f"{problem}: {advice}")
            self._reporter.check(LOSS_UNKNOWN, None)
        elif cause := sensor.loss_obstacle:
            advice = "Fouling will go unseen: train a commissioning model that covers how the plant runs"
            self._reporter.check(LOSS_UNKNOWN, f"loss of output cannot be told, since {cause}. {advice}")

    def _cannot_tell(self, rule: AlarmRule) -> None:
        """An active alarm stays, and one whose delay is running is called off."""
        if not self._reporter.alarm(rule):
            self._reporter.check(rule, None)
