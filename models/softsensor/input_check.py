"""Finding a transmitter that reports what is not so.

A wrong flow and a fouled cell can give the same readings, so the proof is in the timing: an input moved and the plant
did not answer, or the plant moved while an input that is never still stood still.
"""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Literal, NamedTuple

import numpy as np

from models.arrays import Floats
from models.softsensor.model import POWER, TARGET, OzoneModel
from models.softsensor.ring import Ring

_READINGS, _MOST_READINGS = 4, 12  # that a verdict rests on: the smaller the effect, the more
_LEAST_EFFECT, _EFFECT_SIGMAS = 0.025, 2.5  # of an input's move, as a share of the output and against the error
_PROOF_SIGMAS = 8.0  # the effect against the error of the readings' mean
_SOON_AGREED, _LONG_AGREED = 8, 120  # readings in a row that end a conviction: after a jump, and without one
_POWER_EFFECT = 0.04
_UNANSWERED, _ANSWERED = 0.3, 0.5  # shares of the effect
_JUMP_STEPS, _LEAST_JUMP = 8.0, 0.02  # times an input's usual step, and of its span
_GROSS = 0.4  # of its value
_STRAY, _FAR = 0.1, 0.25  # in spans outside the trained range
_QUICKER_THAN_A_LOOP_S = 20.0
_SLOWEST_ANSWER_S = 120.0
_CREEP, _CREEP_ROWS, _THINNING = 0.06, (192, 64, 24), (1, 12, 144)
_PRECISE = 0.025  # the most error, as a share of the output, with which a creep can be told from chance
_LONGEST_CREEP_S = 43_200.0

Manner = Literal["jumped", "crept", "froze"]
MANNERS: tuple[Manner, ...] = "jumped", "crept", "froze"


class Yardstick(NamedTuple):
    """How the plant stood when its inputs were last beyond doubt."""

    model: OzoneModel
    gain: float
    error: float  # a standard deviation
    is_faithful: bool  # whether the model leaves little but the analyser's noise unexplained
    # The commissioning model, with its gain from before the latest steps. A transmitter that went wrong unseen made
    # those steps, and it jumps when it is mended.
    before_steps: tuple[OzoneModel, float] | None = None

    def output(self, x: Floats) -> Floats:
        return self.gain * self.model.predict(x)

    def earlier_output(self, x: Floats) -> float:
        return self.before_steps[1] * float(self.before_steps[0].predict(x)) if self.before_steps else math.inf

    def least_effect(self, output: float) -> float:
        return max(_LEAST_EFFECT * abs(output), _EFFECT_SIGMAS * self.error)

    def knows_effect(self, index: int) -> bool:
        return self.is_faithful and self.model.moved_alone[index]


@dataclass
class Suspicion:
    index: int
    manner: Manner
    began: float
    sound: float  # the last value that was not in doubt
    yardstick: Yardstick
    is_stray: bool = False  # outside the trained range
    is_gross: bool = False  # and further than a working plant moves
    power_ratio: float = math.nan  # to the model's, before it began
    # For the latest readings: how far each is from what the inputs give, and what the suspect's move should have done.
    misses: deque[tuple[float, float]] = field(default_factory=lambda: deque(maxlen=_MOST_READINGS))
    power_misses: deque[tuple[float, float]] = field(default_factory=lambda: deque(maxlen=_MOST_READINGS))
    agreements: int = 0
    run: int = 0  # of readings that belie the suspect or, once it is convicted, the verdict
    firm_at: float = -math.inf  # until then, a creep may prove to be a loss that only happened to match a move
    miss: float = 0.0  # a fading mean, once it is convicted
    miss_before_jump: float | None = None  # if it has jumped again since

    def both(self, x: Sequence[float]) -> Floats:
        """The inputs as reported, and as they are if the suspect has not moved."""
        rows = np.array([x, x])
        rows[1, self.index] = self.sound
        return rows


class _Motion:
    """How one input usually moves."""

    __slots__ = "held", "last", "step", "turns", "usual_held"

    def __init__(self) -> None:
        self.step = self.last = self.turns = self.usual_held = 0.0
        self.held = 0


class InputCheck:
    def __init__(self, inputs: int, yardstick: Callable[[], Yardstick | None]) -> None:
        self._yardstick = yardstick
        self._ranges = [(math.inf, -math.inf, math.inf)] * inputs  # the span of each, and what lies far outside it
        self.convicted: Suspicion | None = None
        self.pending: Suspicion | None = None  # an input that has jumped, until the plant has had time to answer
        self.slowest_answer_s = 0.0
        self.can_find_creep = self.is_lag_known = False
        self.last: Sequence[float] | None = None
        self._frozen: Suspicion | None = None
        self._motions = [_Motion() for _ in range(inputs)]
        self._polls, self._time, self._power = 0, -math.inf, math.nan
        self._paths = [Ring(_CREEP_ROWS[0], inputs + 3) for _ in _THINNING]
        self._readings = 0

    @property
    def suspicion(self) -> Suspicion | None:
        return self.convicted or self.pending

    def follow(self, model: OzoneModel, commissioning: OzoneModel) -> None:
        self.can_find_creep = commissioning.error < _PRECISE * commissioning.level
        reach = _FAR * model.span
        self._ranges = np.column_stack([model.span, model.low - reach, model.high + reach]).tolist()

    def watch(self, time: float, x: Sequence[float], power: float, is_gap: bool) -> None:
        """Take a poll of the inputs. After a gap, only a value that is out of range can be told from a change."""
        last, self.last, jumped, froze = self.last, x, [], []
        self._polls += 1
        rate = max(0.05, 1 / self._polls)
        for index, (motion, new, old, (span, low, high)) in enumerate(
            zip(self._motions, x, last or x, self._ranges, strict=True)
        ):
            size = abs(change := new - old)
            if size > _LEAST_JUMP * span and (
                size > _JUMP_STEPS * motion.step or (size > _FAR * span and not low < new < high)
            ):
                jumped.append(index)
            motion.step += rate * (size - motion.step)
            if size:
                motion.turns += 0.05 * ((change * motion.last < 0) - motion.turns)
                motion.usual_held = max(motion.held, 0.99 * motion.usual_held)
                motion.last, motion.held = change, 0
            else:
                motion.held += 1
                if motion.last and motion.held == int(8 + 5 * motion.usual_held):
                    froze.append(index)
        if self._frozen and not self._motions[self._frozen.index].held:
            self.convicted, self._frozen = None if self.convicted is self._frozen else self.convicted, None
        if (jumped or froze or not last) and (yardstick := self._yardstick()):
            if len(froze) == 1 and not self.convicted and yardstick.knows_effect(froze[0]):
                self._frozen = None if self._frozen else Suspicion(froze[0], "froze", time, x[froze[0]], yardstick)
            self._note_jumps(time, x, last, jumped, yardstick, is_gap)
        self._time, self._power = time, power

    def weigh(self, time: float, x: Sequence[float], value: float, power: float, wait_s: float) -> None:
        """Take a reading, with the inputs and the power as the analyser sees them. NaN stands for none."""
        if self.convicted:
            self._review(self.convicted, time, x, value)
        elif self.pending:
            self._hear(self.pending, time, x, value, power, wait_s)
        elif self._frozen and not math.isnan(value):
            self._hear_frozen(self._frozen, x, value, power)

    def trace(self, time: float, x: Sequence[float], value: float, power: float) -> None:
        """Keep a sound reading, so that an input which creeps away can be found."""
        self._readings += 1
        for path, thinning in zip(self._paths, _THINNING, strict=True):
            if self._readings % thinning:
                break
            path.add((time, *x, value, power))

    def find_creep(self, yardstick: Yardstick, wait_s: float) -> None:
        """The level has moved. See whether only one input did, while the analyser and the power went on as before."""
        if self.suspicion or not yardstick.is_faithful:
            return
        for path in self._paths:
            rows = path.rows()
            if len(rows) < _CREEP_ROWS[-1]:
                return
            ratios = rows[:, TARGET] / np.maximum(yardstick.output(rows[:, 1:TARGET]), 1e-30)
            for count in _CREEP_ROWS:
                some, moved = rows[-count:], ratios[-_READINGS:].mean() / ratios[-count:][:_READINGS].mean() - 1
                is_plain = abs(moved) > max(_CREEP, yardstick.least_effect(0) / yardstick.model.level)
                if (
                    is_plain
                    and some[-1, 0] - some[0, 0] < _LONGEST_CREEP_S
                    and (found := _creep(some, yardstick, wait_s))
                ):
                    self.convicted = found
                    return

    def acquit(self) -> None:
        self.convicted = self.pending = self._frozen = None
        for path in self._paths:
            path.clear()

    def _note_jumps(
        self,
        time: float,
        x: Sequence[float],
        last: Sequence[float] | None,
        jumped: list[int],
        yardstick: Yardstick,
        is_gap: bool,
    ) -> None:
        model, known = yardstick.model, self.suspicion
        if known and known.index in jumped and last:
            if abs(x[known.index] - known.sound) < 0.5 * abs(last[known.index] - known.sound):
                self.acquit()
            known.miss_before_jump, known.agreements = known.miss, 0
            return
        if self.convicted or (known and known.is_stray):
            return
        row = np.array(x)
        outside = np.maximum(model.low - row, row - model.high) / model.span
        before = np.array(last) if last else np.clip(row, model.low, model.high)
        strays = [index for index in (jumped if last else np.flatnonzero(outside > _FAR)) if outside[index] > _STRAY]
        # Transmitters fail one at a time. Inputs that jump together were moved on purpose.
        if len(candidates := strays or ([] if is_gap or known else jumped)) != 1:
            return
        index = int(candidates[0])
        found = Suspicion(index, "jumped", time, float(before[index]), yardstick, bool(strays))
        found.is_gross = outside[index] > _FAR and abs(x[index] - found.sound) > _GROSS * abs(found.sound)
        rows = found.both(x)
        if model.power and last and not is_gap:
            found.power_ratio = self._power / float(model.power.predict(model.confined(before)))
        reported, unmoved = yardstick.output(rows).tolist()
        is_telling = yardstick.knows_effect(index) and abs(reported - unmoved) > yardstick.least_effect(unmoved)
        # Where the other inputs have moved as much, a miss says nothing of this one.
        is_telling &= bool(strays) or abs(unmoved - float(yardstick.output(before))) < abs(reported - unmoved) / 2
        # A drive that rose and left the output as it was may be a loop's answer to a loss.
        may_be_loop = _is_raised(found, x, reported - unmoved) and time - self._time > _QUICKER_THAN_A_LOOP_S
        is_telling &= bool(strays) or not (may_be_loop and math.isnan(found.power_ratio))
        if found.is_gross or (is_telling and model.widening(rows[1]) < 2):
            self.pending = found

    def _hear(
        self, case: Suspicion, time: float, x: Sequence[float], value: float, power: float, wait_s: float
    ) -> None:
        rows, model = case.both(x), case.yardstick.model
        reported, unmoved = case.yardstick.output(rows).tolist()
        if not math.isnan(value):
            case.misses.append((value - reported, reported - unmoved))
            is_mended = abs(value - case.yardstick.earlier_output(rows[0])) < case.yardstick.least_effect(value)
            is_mended &= abs(value - case.yardstick.earlier_output(rows[0])) < abs(value - unmoved) / 2
            is_mended &= abs(reported - unmoved) > 0.75 * case.yardstick.least_effect(unmoved)
            case.agreements = case.agreements + 1 if is_mended and not case.is_stray else 0
            # Whatever the true value has done since, the plant behaves as if it were in range.
            edge = float(case.yardstick.output(np.clip(rows[0], model.low, model.high)))
            is_inside = (edge - value) * math.copysign(1, reported - edge) > case.yardstick.least_effect(edge)
            is_inside &= case.is_stray and abs(reported - edge) > case.yardstick.error
            case.run = case.run + 1 if is_inside and case.yardstick.knows_effect(case.index) else 0
        least, error = case.yardstick.least_effect(unmoved), case.yardstick.error
        answers = [_answer(case.misses, least, error)]
        if model.power and math.isfinite(power * case.power_ratio):
            drawn, before = (case.power_ratio * model.power.predict(model.confined(rows))).tolist()
            case.power_misses.append((power - drawn, drawn - before))
            answers.append(_answer(case.power_misses, _POWER_EFFECT * before, _POWER_EFFECT * before / 4))
        shares, waited = [abs(each) for each in answers if each is not None], time - case.began
        # The plant is as it was, though the model cannot say what should have happened.
        latest = list(case.misses)[-_READINGS:]
        is_unmoved = len(latest) == _READINGS and abs(median(map(sum, latest))) < least
        if len(answers) > 1 and answers[1] is not None and answers[1] > _ANSWERED:
            is_unmoved, case.run = False, 0
        is_belied = (case.is_gross and is_unmoved) or case.run >= _READINGS
        # The power answers at once. With the lag unknown, readings are out of step until the analyser has answered too.
        is_early = not self.is_lag_known and waited < wait_s and abs(answers[0] or 0) <= _ANSWERED
        if is_early and not case.agreements:
            return
        if case.agreements >= _READINGS or (shares and max(shares) > _ANSWERED and not (is_belied or case.run)):
            self.pending = None
        elif waited >= wait_s and (is_belied or (shares and max(shares) < _UNANSWERED and not case.agreements)):
            self.convicted, self.pending, case.agreements, case.run = case, None, 0, 0
        elif waited >= 3 * wait_s and (len(case.misses) == _MOST_READINGS or not (case.is_stray or case.misses)):
            self.pending = None

    def _hear_frozen(self, case: Suspicion, x: Sequence[float], value: float, power: float) -> None:
        motion, model = self._motions[case.index], case.yardstick.model
        tried = np.tile(x, (3, 1))
        tried[1:, case.index] = model.low[case.index], model.high[case.index]
        reported, at_low, at_high = case.yardstick.output(tried).tolist()
        case.misses.append((value - reported, 0.0))
        case.agreements += 1
        least, latest = 1.5 * case.yardstick.least_effect(reported), list(case.misses)[-_READINGS:]
        if len(latest) == _READINGS and median(abs(miss) for miss, _ in latest) > least:
            could_explain = min(at_low, at_high) - least < value < max(at_low, at_high) + least
            # A drive rests whenever its loop does. Only the power can show that it has moved unseen.
            is_drive = at_high > at_low and _draws_as_expected(model, x, power)
            self.convicted = case if could_explain and not is_drive else None
            self._frozen = None if is_drive else case
        elif case.agreements > 40 and motion.turns < 0.25:  # it was not noisy, so it may simply have come to rest
            self._frozen = None

    def _review(self, case: Suspicion, time: float, x: Sequence[float], value: float) -> None:
        """A conviction ends when the analyser bears the input out again."""
        if case.manner == "froze" or math.isnan(value):
            return
        rows, model = case.both(x), case.yardstick.model
        reported, unmoved = case.yardstick.output(rows).tolist()
        slack, miss = case.yardstick.least_effect(reported), abs(value - reported)
        miss = min(miss, abs(value - case.yardstick.earlier_output(rows[0])))
        case.miss += 0.2 * (miss - case.miss)
        case.run = case.run + 1 if time < case.firm_at and abs(value - unmoved) > 1.5 * slack else 0
        if case.run >= _READINGS:
            self.acquit()
        agrees = miss < max(0.8 * slack, 0.35 * (case.miss_before_jump or 0))
        if case.is_gross and model.widening(rows[0]) > 1 + 10 * _FAR:
            agrees &= abs(value - unmoved) > 2 * slack
        case.agreements = case.agreements + 1 if agrees else max(case.agreements - 10, 0)
        # A wrong value is right for a moment whenever the true one passes it.
        is_late_answer = time - case.began < _SLOWEST_ANSWER_S and abs(value - unmoved) > max(slack, 3 * miss)
        is_back = case.manner == "crept" and abs(reported - unmoved) < slack / 2 and agrees
        is_soon = is_late_answer or is_back or case.miss_before_jump is not None
        if case.agreements >= (_SOON_AGREED if is_soon else _LONG_AGREED):
            if is_late_answer and case.miss_before_jump is None:
                self.slowest_answer_s = time - case.began  # it was right all along, and the analyser is slow
            self.acquit()


def _answer(misses: deque[tuple[float, float]], least_effect: float, error: float) -> float | None:
    """The share of the expected effect that has come, once that effect is plain."""
    if not misses or abs(misses[-1][1]) < 0.75 * least_effect:
        return None
    needed = min(max(math.ceil((_PROOF_SIGMAS * error / misses[-1][1]) ** 2), 3), _MOST_READINGS)
    latest = list(misses)[-needed:]
    if len(latest) < needed or min(abs(effect) for _, effect in latest) < 0.75 * least_effect:
        return None
    return median(1 + miss / effect for miss, effect in latest)


def _is_raised(case: Suspicion, x: Sequence[float], effect: float) -> bool:
    return effect > 0 and x[case.index] > case.sound


def _draws_as_expected(model: OzoneModel, x: Sequence[float], power: float) -> bool:
    return model.power is None or not abs(power / float(model.power.predict(np.array(x))) - 1) > _POWER_EFFECT


def _creep(rows: Floats, yardstick: Yardstick, wait_s: float) -> Suspicion | None:
    """Rows are (time, inputs..., reading, power). Holding one input where it began must explain all of them."""
    model, x, values, powers = yardstick.model, rows[:, 1:TARGET], rows[:, TARGET], rows[:, POWER]
    noise = float(np.median(np.abs(np.diff(values / np.maximum(model.predict(x), 1e-30))))) / 0.95
    noise, due = (
        min(noise, 1.2 * yardstick.error / model.level),
        max(rows[:, 0].searchsorted(rows[-1, 0] - wait_s) - 1, 0),
    )
    for index, sound in enumerate(np.median(x[:_READINGS], axis=0).tolist()):
        if not yardstick.knows_effect(index):
            continue
        held = x.copy()
        held[:, index] = sound
        expected = np.maximum(model.predict(held), 1e-30)
        gain = float(np.mean(values / expected))
        effect, overdue = (model.predict(x[[-1, due]]) / expected[[-1, due]] - 1).tolist()
        is_fitted = np.std(values / expected) < 1.25 * noise + 0.03 * abs(effect) and model.widening(held[-1]) < 2
        if not (is_fitted and abs(effect) > _CREEP and abs(overdue) > _CREEP / 2):
            continue
        found = Suspicion(index, "crept", -math.inf, sound, yardstick._replace(gain=gain))
        found.firm_at = float(rows[-1, 0] + 4 * (rows[-1, 0] - rows[0, 0]))
        if model.power and np.isfinite(powers).all():
            ratios = powers / model.power.predict(held)
            if abs(ratios[-_READINGS:].mean() / ratios[:_READINGS].mean() - 1) < _POWER_EFFECT / 2:
                return found
        elif not _is_raised(found, x[-1].tolist(), effect):
            return found
    return None
