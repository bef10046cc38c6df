"""A thinned record of what was published, for the history file and the status page."""

import math
from collections import deque

from daemon.pipelines.ozone.messages import Concentration
from daemon.pipelines.ozone.status import OzoneChart
from daemon.pipelines.ozone.store import OzoneStore
from drivers.reading import Instant

_EVERY_POLLS, _LONGEST_GAP_S = 10, 10.0
_CHART_POINTS = 600


class Record:
    """Keeps one poll in ten, at least one each 10 s, and each poll at which the estimate comes or goes."""

    def __init__(self, store: OzoneStore, period_s: float) -> None:
        self._store, self._period_s = store, period_s
        self._gap_s = max(min(_EVERY_POLLS * period_s, _LONGEST_GAP_S), period_s)
        self._due = -math.inf
        self._chart: deque[tuple[float, Concentration]] = deque(maxlen=_CHART_POINTS)
        self._versions: deque[tuple[float, int]] = deque(maxlen=_CHART_POINTS)

    def add(self, message: Concentration, names: tuple[str, ...], x: list[float] | None, now: Instant) -> None:
        if self._chart:
            before = self._chart[-1][1]
            if message.model_version and message.model_version != before.model_version:
                self._versions.append((now.wall, message.model_version))
            elif now.mono < self._due and (message.estimate is None) == (before.estimate is None):
                return
        self._due = now.mono + self._gap_s - self._period_s / 2
        self._chart.append((now.wall, message))
        self._store.add_concentration(now.wall, message, dict(zip(names, x, strict=True)) if x else None)

    def inputs_at(self, wall: float, names: tuple[str, ...]) -> list[float] | None:
        stored = self._store.inputs_at(wall, self._gap_s) or {}
        return [stored[name] for name in names] if stored.keys() == set(names) else None

    def chart(self, unit: str | None) -> OzoneChart:
        times = [wall for wall, _ in self._chart]
        series = ([getattr(each, name) for _, each in self._chart] for name in ("estimate", "low", "high", "measured"))
        estimate, low, high, measured = series
        versions = [(wall, version) for wall, version in self._versions if wall >= times[0]]
        return OzoneChart(unit, times, estimate, low, high, measured, versions)
