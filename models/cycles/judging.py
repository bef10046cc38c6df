"""Which of a cell's discharges belong to its ageing trend, judged in turn against the ones before."""

import math
from collections.abc import Iterable, Sequence
from itertools import combinations, pairwise, takewhile
from statistics import median

import numpy as np

from models.cycles import comparing
from models.cycles.comparing import Usual
from models.cycles.cycle import Cycle, Kind
from models.cycles.discharge import Discharge
from models.cycles.history import CellHistory
from models.cycles.screening import CONFIRMING_CYCLES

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


class Judge:
    """Sets the verdict of each cycle added, and revises recent ones once a change proves to last.

    It goes on from `earlier`, which must hold the last ESTABLISHED_CYCLES cycles and as many regular ones. With
    `trust_start`, a discharge that opens the data is taken as whole until a later one shows otherwise.
    """

    def __init__(self, cutoff_v: float | None, earlier: Iterable[Cycle] = (), trust_start: bool = False) -> None:
        self._cutoff_v = cutoff_v
        self._trust_start = trust_start
        self.recent = list(earlier)

    @property
    def regular(self) -> list[Cycle]:
        return [cycle for cycle in self.recent if cycle.valid][-ESTABLISHED_CYCLES:]

    def add(self, cycle: Cycle) -> None:
        assert cycle.discharge
        if len(self.regular) < CONFIRMING_CYCLES:
            self._review_first_cycles(cycle, cycle.discharge)
        regular = self.regular
        if regular:
            cycle.capacity_scale, cycle.window_scale = regular[-1].capacity_scale, regular[-1].window_scale
            cycle.peak_ah = max(regular[-1].peak_ah, regular[-1].trend_ah)
        cycle.kind, cycle.reason = self._verdict(cycle, cycle.discharge, regular)
        self.recent.append(cycle)
        if regular and cycle.kind not in ("regular", "faulty"):
            self._accept_if_lasting(cycle.kind, regular)
        if len(self.recent) > 2 * ESTABLISHED_CYCLES:
            older = [cycle for cycle in self.recent[:-ESTABLISHED_CYCLES] if cycle.valid]
            self.recent[:-ESTABLISHED_CYCLES] = older[-ESTABLISHED_CYCLES:]

    def _verdict(self, cycle: Cycle, discharge: Discharge, regular: Sequence[Cycle]) -> tuple[Kind, str | None]:
        usual, capacity_ah = Usual.of(regular[-LASTING_CYCLES:]), cycle.capacity_ah
        fault = comparing.fault(discharge, capacity_ah)
        unusual = usual and comparing.other_conditions(discharge, usual)
        if fault or unusual:
            cycle.window_scale = None
        if fault:
            return "faulty", fault
        if reason := comparing.early_end(discharge, capacity_ah, usual, self._cutoff_v):
            return "partial", reason
        if unusual:
            return "unusual", unusual
        if usual is None:
            if not discharge.start_seen and not (self._trust_start and not self.recent):
                return "partial", "partial: its start was not seen"
        elif reason := comparing.late_start(discharge, capacity_ah, usual):
            return "partial", reason
        elif reason := comparing.lost_edge(discharge, capacity_ah, usual, self._cutoff_v):
            return "faulty", reason
        elif self._cutoff_v is None and (reason := comparing.late_end(discharge, capacity_ah, usual)):
            return "unusual", reason
        if _has_jumped(cycle, regular):
            cycle.window_scale = None
            return "jump", f"the capacity jumped by {cycle.trend_ah / regular[-1].trend_ah - 1:+.0%}"
        return "regular", None

    def _review_first_cycles(self, cycle: Cycle, discharge: Discharge) -> None:
        """The first discharges had nothing to be compared with. A later one shows them up, or bears them out."""
        like_this = Usual.of([cycle])
        if not like_this or comparing.fault(discharge, cycle.capacity_ah):
            return
        for earlier in self.recent:
            seen = earlier.discharge
            if not seen or comparing.other_conditions(seen, like_this):
                continue
            reason = comparing.early_end(seen, earlier.capacity_ah, like_this, self._cutoff_v)
            reason = reason or comparing.late_start(seen, earlier.capacity_ah, like_this)
            reason = reason or comparing.lost_edge(seen, earlier.capacity_ah, like_this, self._cutoff_v)
            unseen = not (seen.start_seen and seen.end_seen)
            if earlier.valid and reason:
                earlier.kind, earlier.reason = "partial", reason
            elif earlier.kind == "partial" and unseen and not reason and _same_range(earlier, cycle):
                earlier.kind, earlier.reason = "regular", None

    def _accept_if_lasting(self, kind: Kind, regular: Sequence[Cycle]) -> None:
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
        seen, like_last = cycle.discharge, Usual.of([last])
        if not (seen and like_last and _same_range(cycle, last)):
            return False
        reached = self._cutoff_v is None or comparing.has_reached(seen, cycle.capacity_ah, self._cutoff_v)
        return reached and not comparing.other_conditions(seen, like_last)


def trend(cycles: Sequence[Cycle]) -> CellHistory:
    """What a forecast should see: the last cell's cycles, on one footing."""
    first = max((index for index, cycle in enumerate(cycles) if cycle.starts_new_cell), default=0)
    return history_of([(cycle.cycle, cycle.trend_ah, cycle.trend_window_s, cycle.valid) for cycle in cycles[first:]])


def history_of(rows: Sequence[tuple[int, float | None, float | None, bool]]) -> CellHistory:
    number, capacity_ah, window_time_s, valid = np.array(rows, dtype=float).reshape(-1, 4).T
    return CellHistory(
        number.astype(np.int64), capacity_ah.copy(), window_time_s.copy(), valid.astype(bool), judged=True
    )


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
    ran_empty = before.discharge and comparing.is_past_the_knee(before.discharge, before.capacity_ah)
    if ran_empty and now.window_time_s and not comparing.is_past_the_knee(now.discharge, now.capacity_ah):
        # They leave charge in the cell, and their window time can carry the forecast.
        return False
    return first.capacity_ah > (1 - (_FORMATION_LOSS if len(regular) == 1 else _NARROWER_RANGE)) * before.capacity_ah


def _conditions_explain(cycle: Cycle, regular: Sequence[Cycle]) -> bool:
    """Whether the same cell could give this capacity at its changed rate, temperature or depth."""
    seen, usual = cycle.discharge, Usual.of(regular[-LASTING_CYCLES:])
    assert seen and usual
    rate, warmer_k = seen.current_a / usual.current_a, comparing.warmer_k(seen, usual)
    gentler = rate * comparing.CURRENT_RATIO < 1 or warmer_k > comparing.TEMPERATURE_K
    harsher = rate > 1 + JUMP or warmer_k < -comparing.TEMPERATURE_K
    most = _MOST_GAIN if gentler or comparing.late_end(seen, cycle.capacity_ah, usual) else 1 + JUMP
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
