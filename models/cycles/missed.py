"""How many cycles a cell went through while nothing was watching."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from models.cycles.cycle import Cycle, Discharge
from models.cycles.judging import LASTING_CYCLES, fade_per_cycle

# The capacity can contradict the clock once the missed cycles should have cost this many times its usual scatter.
_SCATTERS = 3.0
_LEAST_LOSS = 0.002


class Outage(NamedTuple):
    seconds: float
    middle_s: float  # on the scale of `Discharge.started_s`


def missed_cycles(recent: Sequence[Cycle], new: Cycle, outages: Sequence[Outage]) -> int | None:
    """The whole discharges between the last of `recent` and `new`. None if some may be missing, but not how many.

    A silence in the instrument's own record is no outage: a test may stand idle for days.
    """
    seen = [(cycle.cycle, cycle.discharge) for cycle in recent if cycle.discharge]
    if not (seen and new.discharge):
        return 0
    last, length_s = seen[-1][1], median(discharge.seconds for _, discharge in seen)
    since = [each.seconds for each in outages if last.started_s < each.middle_s < new.discharge.started_s]
    blind = max(since, default=0.0) > length_s
    period_s = _per_cycle([(number, _began_s(discharge, length_s)) for number, discharge in seen])
    periods = (_began_s(new.discharge, length_s) - _began_s(last, length_s)) / period_s if period_s else 0.0
    if (since or periods > 1.5) and last.counter_cycle is not None and new.discharge.counter_cycle is not None:
        step = _per_cycle([(number, each.counter_cycle) for number, each in seen if each.counter_cycle is not None])
        if (counted := round((new.discharge.counter_cycle - last.counter_cycle) / (step or 1))) >= 0:
            return max(counted - 1, 0)
    if not blind:
        return 0
    if not period_s:
        return None
    missed = max(min(round(periods) - 1, int(sum(since) / period_s) + 1), 0)
    return None if _stood_idle([cycle for cycle in recent if cycle.valid], new, missed) else missed


def _began_s(discharge: Discharge, length_s: float) -> float:
    return discharge.started_s - (0.0 if discharge.start_seen else max(length_s - discharge.seconds, 0.0))


def _per_cycle(marks: list[tuple[int, float]]) -> float:
    steps = [(later - mark) / (after - before) for (before, mark), (after, later) in pairwise(marks) if later > mark]
    return median(steps) if steps else 0.0


def _stood_idle(regular: Sequence[Cycle], new: Cycle, missed: int) -> bool:
    """Whether the cell has aged far less than that many cycles would have aged it, as when the cycler was off too."""
    if len(regular) < LASTING_CYCLES:
        return False
    fade = fade_per_cycle(regular)
    scatter = median(abs(1 - later.trend_ah / each.trend_ah - fade) for each, later in pairwise(regular))
    scale = regular[-1].capacity_scale
    lost = median(1 - new.capacity_ah * scale / each.trend_ah - fade * (new.cycle - each.cycle) for each in regular)
    return missed * fade > max(_SCATTERS * scatter, _LEAST_LOSS) and lost < missed * fade / 3
