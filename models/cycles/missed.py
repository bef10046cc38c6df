"""How many cycles a cell went through while nothing was watching."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

import numpy as np

from models.cycles.conditions import pairwise_slope
from models.cycles.cycle import Discharge
from models.cycles.history import CellHistory
from models.cycles.verdicts import LASTING_CYCLES, LEAST_CYCLES

# The capacity can contradict the clock once the missed cycles should have cost this many times its usual scatter.
_SCATTERS = 3.0
_LEAST_LOSS = 0.002


class Outage(NamedTuple):
    seconds: float
    middle_s: float  # on the scale of `Discharge.started_s`


def missed_cycles(
    seen: Sequence[tuple[int, Discharge]], new: Discharge, outages: Sequence[Outage], stood_idle: Callable[[int], bool]
) -> int | None:
    """The whole discharges between the last of `seen` and `new`. None if some may be missing, but not how many.

    A silence in the instrument's own record is no outage: a test may stand idle for days.
    """
    if not seen:
        return 0
    last, length_s = seen[-1][1], median(discharge.seconds for _, discharge in seen)
    since = [each.seconds for each in outages if last.started_s < each.middle_s < new.started_s]
    blind = max(since, default=0.0) > length_s
    period_s = _per_cycle([(number, _began_s(discharge, length_s)) for number, discharge in seen])
    periods = (_began_s(new, length_s) - _began_s(last, length_s)) / period_s if period_s else 0.0
    if (since or periods > 1.5) and last.counter_cycle is not None and new.counter_cycle is not None:
        step = _per_cycle([(number, each.counter_cycle) for number, each in seen if each.counter_cycle is not None])
        if (counted := round((new.counter_cycle - last.counter_cycle) / (step or 1))) >= 0:
            return max(counted - 1, 0)
    if not blind:
        return 0
    if not period_s:
        return None
    missed = max(min(round(periods) - 1, int(sum(since) / period_s) + 1), 0)
    return None if stood_idle(missed) else missed


def _began_s(discharge: Discharge, length_s: float) -> float:
    return discharge.started_s - (0.0 if discharge.start_seen else max(length_s - discharge.seconds, 0.0))


def _per_cycle(marks: list[tuple[int, float]]) -> float:
    steps = [(later - mark) / (after - before) for (before, mark), (after, later) in pairwise(marks) if later > mark]
    return median(steps) if steps else 0.0


def has_not_aged(history: CellHistory, capacity_ah: float, missed: int) -> bool:
    """Whether the cell has aged far less than that many cycles would have aged it, as when the cycler was off too."""
    recent = history.trend[-LEAST_CYCLES:]
    if len(recent) < LASTING_CYCLES:
        return False
    last, logs = np.flatnonzero(history.valid)[-1], np.log(recent.value)
    fade = -pairwise_slope(recent.cycle, logs)
    scatter = np.median(np.abs(np.diff(logs) + fade))
    level = (
        np.log(capacity_ah * history.capacity[last] / history.measured.capacity[last]) if capacity_ah > 0 else -np.inf
    )
    lost = np.median(logs - level - fade * (history.last_age + 1 - recent.cycle))
    return bool(missed * fade > max(_SCATTERS * scatter, _LEAST_LOSS) and lost < missed * fade / 3)
