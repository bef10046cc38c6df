"""Tells when a cell on test has gone quiet: no cycle came when one was due."""

import math
from itertools import pairwise
from statistics import median

import msgspec

from daemon.core.ports import Ports, Reporter
from daemon.pipelines.battery.kind import STALLED
from drivers.reading import Instant

_KEPT, _LEAST_GAPS = 12, 3
# A cycle is overdue after this many usual gaps, and this many times the longest of late, such as a check-up's.
_USUAL_GAPS, _LONGEST_GAPS = 3.0, 1.5
LEAST_QUIET_S = 30.0


class CycleArrivals(msgspec.Struct):
    walls: list[float] = []  # when the last cycles came. Exports may bring a day's cycles at once
    pace_s: float | None = None  # from one cycle to the next, by the files' own clock
    is_real_time: bool = False  # whether that clock keeps up with ours, as it does not in a replay


class StallCheck:
    def __init__(self, reporter: Reporter, ports: Ports, delay_s: float = 0.0) -> None:
        """`delay_s` is how late a cycle may be noticed."""
        self._reporter, self._state, self._delay_s = reporter, ports.state, delay_s
        self._key = f"arrivals {reporter.name}"
        self._arrivals = ports.state.get(self._key, CycleArrivals) or CycleArrivals()
        # Cycles may have gone unseen while the daemon was stopped.
        self._due_mono = ports.now().mono + self._allowed_s()

    def on_cycle(self, at: Instant, pace_s: float | None = None, is_real_time: bool = False) -> None:
        walls = self._arrivals.walls
        self._arrivals = CycleArrivals([*walls[1 - _KEPT :], at.wall], pace_s, is_real_time)
        self._state.put(self._key, self._arrivals, urgent=False)
        self._due_mono = at.mono + self._allowed_s()
        self._reporter.check(STALLED, None)

    def stop(self) -> None:
        """The cell is no longer on test."""
        if self._arrivals.walls:
            self._arrivals, self._due_mono = CycleArrivals(), math.inf
            self._state.delete(self._key)
        self._reporter.check(STALLED, None)

    def tick(self, now: Instant, has_ended: bool) -> None:
        if has_ended:
            self._reporter.check(STALLED, None)
        elif now.mono >= self._due_mono and not self._reporter.alarm(STALLED):
            problem = (
                f"{self._reporter.name} has given no cycle for over {_span(self._allowed_s())}, though one was due. "
                "Check its channel on the cycler. If its test is over, send new_cell, or archive its files"
            )
            self._reporter.check(STALLED, problem)

    def _allowed_s(self) -> float:
        walls, pace_s = self._arrivals.walls, self._arrivals.pace_s
        gaps = [later - earlier for earlier, later in pairwise(walls) if later > earlier]
        usual_s = [median(gaps)] if len(gaps) >= _LEAST_GAPS else []
        usual_s += [pace_s] if pace_s and (self._arrivals.is_real_time or not usual_s) else []
        if not usual_s:
            return math.inf
        return max(_USUAL_GAPS * max(usual_s), _LONGEST_GAPS * max(gaps, default=0), LEAST_QUIET_S) + self._delay_s


def _span(seconds: float) -> str:
    size, unit = next(
        (each for each in ((86_400, "days"), (3600, "h"), (60, "min")) if seconds >= 2 * each[0]), (1, "s")
    )
    return f"{seconds // size:.0f} {unit}"
