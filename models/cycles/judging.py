"""Which of a cell's discharges belong to its ageing trend, judged in turn against the ones before."""

import math
from collections.abc import Iterable, Sequence
from itertools import combinations, pairwise, takewhile
from statistics import median
from typing import NamedTuple

from models.cycles.cycle import Cycle, CycleKind, Discharge
from models.cycles.detector import MOVED
from models.cycles.history import CONFIRMING_CYCLES

WRONG_SIGN = "check the sign of the current (discharge_sign in the config, --discharge-sign on the command line)"
# Conditions are unusual beyond these.
CURRENT_RATIO = 1.2
TEMPERATURE_K = 6.0
# A discharge has reached a voltage if going on to it would add less than this share, or it is this near.
_NEGLIGIBLE = 0.015
_NEAR_V = 0.01
# A capacity this much out of line bears out what the voltages suggest.
_SHORT = 0.02
# A cell that starts lower by this share was not fully charged. Less will do where the start was not seen.
_LOW_START = 0.03
_LOW_UNSEEN_START = 0.01
_SAME_START = 0.001
# Lost samples may cost a valid cycle this share of its capacity.
_LOST = 0.01
# Past the knee, a volt yields less than this share of what it does on average.
_KNEE = 0.2

# Other conditions become the usual ones after this many cycles: more than a block of check-ups has.
LASTING_CYCLES = 5
# A history is established by this many regular cycles. No verdict looks further back.
ESTABLISHED_CYCLES = 10
# A capacity has jumped if it lies this far outside all the recent ones, and this many of their usual steps.
JUMP = 0.08
_YOUNG_JUMP = 0.2
_JUMP_STEPS = 4
# Cells do fail suddenly. A fall is another cell only from this size, and from above this share of the cell's best.
_SWAP_FALL = 0.2
_WORN = 0.85
# A knee can come on this fast per cycle, while cycles go unseen.
_FASTEST_FADE = 0.005
# A lasting narrower voltage range is the new normal if it costs less than this. Otherwise the discharges are partial.
_NARROWER_RANGE = 0.1
# Discharges between the same limits follow each other this closely.
_REPEATABLE = 0.02
# A new cell's first discharge, from its rest voltage, can give this much more than the ones that follow.
_FORMATION_LOSS = 0.25
# No gentler rate or temperature gives more than this.
_MOST_GAIN = 1.35


class UsualDischarge(NamedTuple):
    capacity_ah: float
    current_a: float
    temperature_c: float | None
    start_v: float
    end_v: float
    end_ah_per_v: float
    lead_s: float
    trail_s: float

    @classmethod
    def of(cls, cycles: Sequence[Cycle]) -> "UsualDischarge | None":
        seen = [cycle.discharge for cycle in cycles if cycle.discharge]
        if not seen:
            return None
        temperatures = [discharge.temperature_c for discharge in seen if discharge.temperature_c is not None]
        return cls(
            cycles[-1].capacity_ah,
            median([discharge.current_a for discharge in seen]),
            median(temperatures) if temperatures else None,
            median([discharge.start_v for discharge in seen]),
            median([discharge.end_v for discharge in seen]),
            median([discharge.end_ah_per_v for discharge in seen]),
            median([discharge.lead_s for discharge in seen]),
            median([discharge.trail_s for discharge in seen]),
        )


class CycleJudge:
    """Sets the verdict of each cycle added, and revises recent ones once a change proves to last.

    It goes on from `earlier`, which must hold the last ESTABLISHED_CYCLES cycles and as many regular ones.
    """

    def __init__(self, cutoff_v: float | None, earlier: Iterable[Cycle] = ()) -> None:
        self._cutoff_v = cutoff_v
        self.recent = list(earlier)

    @property
    def regular(self) -> list[Cycle]:
        return [cycle for cycle in self.recent if cycle.valid][-ESTABLISHED_CYCLES:]

    def add(self, cycle: Cycle, trust_start: bool = False) -> None:
        """With `trust_start`, a discharge that opens the data is taken as whole until a later one shows otherwise."""
        assert cycle.discharge
        if len(self.regular) < CONFIRMING_CYCLES:
            self._review_first_cycles(cycle, cycle.discharge)
        regular = self.regular
        if regular:
            cycle.capacity_scale, cycle.window_scale = regular[-1].capacity_scale, regular[-1].window_scale
            cycle.peak_ah = max(regular[-1].peak_ah, regular[-1].trend_ah)
        cycle.kind, cycle.reason = self._verdict(cycle, cycle.discharge, regular, trust_start)
        self.recent.append(cycle)
        if regular and cycle.kind not in ("regular", "faulty"):
            self._accept_if_lasting(cycle.kind, regular)
        if len(self.recent) > 2 * ESTABLISHED_CYCLES:
            older = [cycle for cycle in self.recent[:-ESTABLISHED_CYCLES] if cycle.valid]
            self.recent[:-ESTABLISHED_CYCLES] = older[-ESTABLISHED_CYCLES:]

    def _verdict(
        self, cycle: Cycle, discharge: Discharge, regular: Sequence[Cycle], trust_start: bool
    ) -> tuple[CycleKind, str | None]:
        usual, capacity_ah = UsualDischarge.of(regular[-LASTING_CYCLES:]), cycle.capacity_ah
        fault = _fault(discharge, capacity_ah)
        unusual = usual and other_conditions(discharge, usual)
        if fault or unusual:
            cycle.window_scale = None
        if fault:
            return "faulty", fault
        if reason := early_end(discharge, capacity_ah, usual, self._cutoff_v):
            return "partial", reason
        if unusual:
            return "unusual", unusual
        if usual is None:
            if not discharge.start_seen and not (trust_start and not self.recent):
                return "partial", "partial: its start was not seen"
        elif reason := late_start(discharge, capacity_ah, usual):
            return "partial", reason
        elif reason := lost_edge(discharge, capacity_ah, usual, self._cutoff_v):
            return "faulty", reason
        elif self._cutoff_v is None and (reason := late_end(discharge, capacity_ah, usual)):
            return "unusual", reason
        if _has_jumped(cycle, regular):
            cycle.window_scale = None
            return "jump", f"the capacity jumped by {cycle.trend_ah / regular[-1].trend_ah - 1:+.0%}"
        return "regular", None

    def _review_first_cycles(self, cycle: Cycle, discharge: Discharge) -> None:
        """The first discharges had nothing to be compared with. A later one shows them up, or bears them out."""
        like_this = UsualDischarge.of([cycle])
        if not like_this or _fault(discharge, cycle.capacity_ah):
            return
        for earlier in self.recent:
            seen = earlier.discharge
            if not seen or other_conditions(seen, like_this):
                continue
            reason = early_end(seen, earlier.capacity_ah, like_this, self._cutoff_v)
            reason = reason or late_start(seen, earlier.capacity_ah, like_this)
            reason = reason or lost_edge(seen, earlier.capacity_ah, like_this, self._cutoff_v)
            unseen = not (seen.start_seen and seen.end_seen)
            if earlier.valid and reason:
                earlier.kind, earlier.reason = "partial", reason
            elif earlier.kind == "partial" and unseen and not reason and _same_range(earlier, cycle):
                earlier.kind, earlier.reason = "regular", None

    def _accept_if_lasting(self, kind: CycleKind, regular: Sequence[Cycle]) -> None:
        since = list(takewhile(lambda cycle: not cycle.valid, reversed(self.recent[-ESTABLISHED_CYCLES:])))[::-1]
        of_kind = [cycle for cycle in since if cycle.kind == kind]
        if kind == "jump" and _is_sudden_fade(regular, of_kind[-CONFIRMING_CYCLES:]):
            _accept(of_kind[-CONFIRMING_CYCLES:], regular[-1].capacity_scale, regular[-1].window_scale)
            return
        alike = [cycle for cycle in of_kind if self._are_alike(cycle, since[-1])]
        if len(alike) < (CONFIRMING_CYCLES if kind == "jump" else min(LASTING_CYCLES, len(regular) + 1)):
            return
        if kind == "partial" and not _is_narrower_range(regular, alike):
            return
        if len(regular) < LASTING_CYCLES or (kind == "jump" and len(regular) < ESTABLISHED_CYCLES):
            # Formation cycles, or an opening check-up: too few to be the cell's footing.
            for cycle in regular:
                cycle.kind, cycle.window_scale = "unusual", None
                cycle.reason = "diagnostic or formation: unlike the cycles that follow"
        elif kind == "jump" or (kind == "unusual" and not _conditions_explain(alike[0], regular)):
            alike[0].starts_new_cell = True
            self.recent = [cycle for cycle in self.recent if cycle.cycle >= alike[0].cycle]
        else:
            _accept(alike, *_scales(regular, alike))
            return
        _accept(alike, 1.0, 1.0)
        for cycle in alike:
            cycle.peak_ah = 0.0

    def _are_alike(self, cycle: Cycle, last: Cycle) -> bool:
        seen, like_last = cycle.discharge, UsualDischarge.of([last])
        if not (seen and like_last and _same_range(cycle, last)):
            return False
        reached = self._cutoff_v is None or has_reached(seen, cycle.capacity_ah, self._cutoff_v)
        return reached and not other_conditions(seen, like_last)


def fade_per_cycle(regular: Sequence[Cycle]) -> float:
    """The share of its capacity lately lost in a cycle, from every pair: neighbours alone scatter too much."""
    pairs = combinations(regular, 2)
    losses = [(1 - later.trend_ah / each.trend_ah) / (later.cycle - each.cycle) for each, later in pairs]
    return median(losses) if losses else 0.0


def _same_range(cycle: Cycle, other: Cycle) -> bool:
    return math.isclose(cycle.capacity_ah, other.capacity_ah, rel_tol=JUMP)


def _has_jumped(cycle: Cycle, regular: Sequence[Cycle]) -> bool:
    if len(regular) < CONFIRMING_CYCLES:
        return False
    levels = [each.trend_ah for each in regular]
    rise, fall = cycle.trend_ah / max(levels) - 1, 1 - cycle.trend_ah / min(levels)
    least = JUMP if len(regular) >= ESTABLISHED_CYCLES else _YOUNG_JUMP
    if max(rise, fall) < least:
        return False
    fall -= (cycle.cycle - regular[-1].cycle - 1) * max(fade_per_cycle(regular), _FASTEST_FADE)
    # In a knee, each fall is expected to be as steep as the last two.
    fall -= max(min(1 - later / level for level, later in pairwise(levels[-3:])), 0)
    return max(rise, fall) > max(least, _JUMP_STEPS * median(abs(b / a - 1) for a, b in pairwise(levels)))


def _is_sudden_fade(regular: Sequence[Cycle], jumps: Sequence[Cycle]) -> bool:
    """Whether falls that have lasted are the same cell's. Only a healthy cell's deep step to a new level is a swap."""
    last = regular[-1]
    levels = [cycle.trend_ah for cycle in jumps]
    if len(levels) < CONFIRMING_CYCLES or levels[0] > last.trend_ah:
        return False
    if any(later > (1 + JUMP) * level for level, later in pairwise(levels)):
        return False
    if not _same_range(jumps[0], jumps[-1]):
        return True
    # An imported history may be another cell's, or measured another way.
    is_measured = last.discharge is not None
    return is_measured and (levels[0] > (1 - _SWAP_FALL) * last.trend_ah or last.trend_ah < _WORN * last.peak_ah)


def _is_narrower_range(regular: Sequence[Cycle], partial: Sequence[Cycle]) -> bool:
    """Whether discharges that keep falling short are full ones between new voltage limits."""
    first, before, now = partial[0], regular[-1], partial[-1]
    assert now.discharge
    if any(not math.isclose(a.capacity_ah, b.capacity_ah, rel_tol=_REPEATABLE) for a, b in pairwise(partial)):
        return False
    ran_empty = before.discharge and is_past_the_knee(before.discharge, before.capacity_ah)
    if ran_empty and now.window_time_s and not is_past_the_knee(now.discharge, now.capacity_ah):
        # They leave charge in the cell, and their window time can carry the forecast.
        return False
    return first.capacity_ah > (1 - (_FORMATION_LOSS if len(regular) == 1 else _NARROWER_RANGE)) * before.capacity_ah


def _conditions_explain(cycle: Cycle, regular: Sequence[Cycle]) -> bool:
    """Whether the same cell could give this capacity at its changed rate, temperature or depth."""
    seen, usual = cycle.discharge, UsualDischarge.of(regular[-LASTING_CYCLES:])
    assert seen and usual
    rate, warmer_k = seen.current_a / usual.current_a, _warmer_k(seen, usual)
    gentler = rate * CURRENT_RATIO < 1 or warmer_k > TEMPERATURE_K
    harsher = rate > 1 + JUMP or warmer_k < -TEMPERATURE_K
    most = _MOST_GAIN if gentler or late_end(seen, cycle.capacity_ah, usual) else 1 + JUMP
    return (0 if harsher else 1 - _SWAP_FALL) < cycle.capacity_ah / usual.capacity_ah <= most


def _accept(cycles: Iterable[Cycle], capacity_scale: float, window_scale: float | None) -> None:
    for cycle in cycles:
        cycle.kind, cycle.reason = "regular", None
        cycle.capacity_scale, cycle.window_scale = capacity_scale, window_scale


def _scales(before: Sequence[Cycle], after: Sequence[Cycle]) -> tuple[float, float]:
    """The factors that make the capacities and window times after a change continue the trend before it."""
    fade, before = fade_per_cycle(before), before[-CONFIRMING_CYCLES:]
    pairs = [(old, new, (1 - fade) ** (new.cycle - old.cycle)) for old in before for new in after]
    capacities = [old.trend_ah * left / new.capacity_ah for old, new, left in pairs]
    windows = [old.trend_window_s * left / (new.window_time_s or math.nan) for old, new, left in pairs]
    windows = [ratio for ratio in windows if not math.isnan(ratio)]
    return median(capacities), median(windows) if windows else 1.0


def voltage_rose(discharge: Discharge) -> bool:
    return discharge.end_v - discharge.start_v > MOVED * abs(discharge.end_v)


def _fault(discharge: Discharge, capacity_ah: float) -> str | None:
    if voltage_rose(discharge):
        return f"the voltage rose during this discharge: {WRONG_SIGN}"
    if not discharge.charge_is_known:
        return "a gap in the data during the discharge"
    if capacity_ah <= 0:
        return f"it gave no charge above the cutoff: it started at {discharge.start_v:.3f} V"
    if discharge.counter_ratio is not None:
        return f"the cycler's capacity counter gives {discharge.counter_ratio:.2f} times the charge measured"
    return None


def early_end(
    discharge: Discharge, capacity_ah: float, usual: UsualDischarge | None, cutoff_v: float | None
) -> str | None:
    ended = f"partial: {'it stopped' if discharge.end_seen else 'the data ends'} at {discharge.end_v:.3f} V"
    if cutoff_v is not None:
        return None if has_reached(discharge, capacity_ah, cutoff_v) else f"{ended}, above the {cutoff_v:g} V cutoff"
    if usual is None:
        return None if discharge.end_seen or is_past_the_knee(discharge, capacity_ah) else f"{ended}, still under load"
    if has_reached(discharge, capacity_ah, usual.end_v) or capacity_ah > (1 - _SHORT) * usual.capacity_ah:
        return None
    return f"{ended}, above the usual {usual.end_v:.3f} V"


def late_start(discharge: Discharge, capacity_ah: float, usual: UsualDischarge) -> str | None:
    low = 1 - discharge.start_v / usual.start_v if usual.start_v > 0 else 0.0
    short = capacity_ah < (1 - _SHORT) * usual.capacity_ah
    if not discharge.start_seen and low > (_SAME_START if short else _LOW_UNSEEN_START):
        return "partial: its start was not seen"
    if low > _LOW_START and short:
        return f"partial: it started at {discharge.start_v:.3f} V, below the usual {usual.start_v:.3f} V"
    return None


def lost_edge(discharge: Discharge, capacity_ah: float, usual: UsualDischarge, cutoff_v: float | None) -> str | None:
    """A silence beside a discharge may be only a rest, so the capacity and the voltage must both show a loss."""
    if capacity_ah > (1 - _LOST) * usual.capacity_ah:
        return None
    least_s = _LOST * discharge.seconds
    starts_low = discharge.start_v < (1 - _SAME_START) * usual.start_v
    if starts_low and discharge.lead_s > usual.lead_s + least_s:
        return "a gap in the data at the start of the discharge"
    left_ah = (discharge.end_v - (cutoff_v or usual.end_v)) * discharge.end_ah_per_v
    if left_ah > _LOST * capacity_ah and discharge.trail_s > usual.trail_s + least_s:
        return "a gap in the data at the end of the discharge"
    return None


def other_conditions(discharge: Discharge, usual: UsualDischarge) -> str | None:
    if not 1 / CURRENT_RATIO < discharge.current_a / usual.current_a < CURRENT_RATIO:
        return f"diagnostic or changed rate: {discharge.current_a:.3g} A, against the usual {usual.current_a:.3g} A"
    if abs(_warmer_k(discharge, usual)) > TEMPERATURE_K:
        return f"changed temperature: {discharge.temperature_c:.1f} degC, against the usual {usual.temperature_c:.1f}"
    return None


def late_end(discharge: Discharge, capacity_ah: float, usual: UsualDischarge) -> str | None:
    extra_ah = min((usual.end_v - discharge.end_v - _NEAR_V) * usual.end_ah_per_v, capacity_ah - usual.capacity_ah)
    if extra_ah > _SHORT * capacity_ah:
        return f"diagnostic or changed depth: down to {discharge.end_v:.3f} V, below the usual {usual.end_v:.3f} V"
    return None


def _warmer_k(discharge: Discharge, usual: UsualDischarge) -> float:
    if discharge.temperature_c is None or usual.temperature_c is None:
        return 0.0
    return discharge.temperature_c - usual.temperature_c


def has_reached(discharge: Discharge, capacity_ah: float, voltage_v: float) -> bool:
    """A cycler stops between two samples, so the last one under load may lie a little above its limit."""
    short_v = discharge.end_v - voltage_v
    allowed_ah = _NEGLIGIBLE * capacity_ah + discharge.end_doubt_ah * discharge.end_seen
    return short_v < _NEAR_V or short_v * discharge.end_ah_per_v < allowed_ah


def is_past_the_knee(discharge: Discharge, capacity_ah: float) -> bool:
    """Whether its voltage was plunging at the end, as that of an empty cell does."""
    return discharge.end_ah_per_v * (discharge.start_v - discharge.end_v) < _KNEE * capacity_ah
