"""What a sink may look up about one subject, without paying for the status of them all."""

from collections.abc import Callable, Sequence
from pathlib import Path

from daemon.core.alarms import SYSTEM
from daemon.core.display import ChartWork, Display, Span
from daemon.core.engine import Engine
from daemon.core.pipeline import PipelineKind
from daemon.core.sources import DEVICE_DISPLAY, Sources
from daemon.core.status import PartStatus, RecentEvent


class SubjectViews:
    """A subject is named by its source, such as `ozone/gen1`. One that is not running has nothing to show."""

    def __init__(self, engine: Engine, sources: Sources, own: Callable[[], Sequence[PartStatus]]) -> None:
        """`own` gives the statuses of the daemon itself, which are those of its sinks."""
        self._own = own
        self._engine, self._pipelines, self._sources = engine, engine.pipelines, sources

    def kind(self, group: str) -> PipelineKind | None:
        return self._pipelines.kinds.get(group)

    def display(self, group: str) -> Display:
        return kind.display if (kind := self.kind(group)) else DEVICE_DISPLAY if group == "devices" else Display()

    def instruments(self) -> Sequence[PartStatus]:
        return self._sources.status()

    def statuses(self, source: str) -> Sequence[PartStatus]:
        if pipeline := self._pipelines.running.get(source):
            return pipeline.status()
        if source == SYSTEM:
            return self._own()
        return [each for each in self._sources.status() if source == f"devices/{each.name}"]

    def devices(self, source: str) -> list[str]:
        """The instruments that it reads."""
        return sorted(pipeline.devices) if (pipeline := self._pipelines.running.get(source)) else []

    def charts(self, source: str, span: Span) -> ChartWork:
        if pipeline := self._pipelines.running.get(source):
            return pipeline.charts(span)
        return self._sources.charts(source.removeprefix("devices/"), span)

    def library(self, source: str) -> Path | None:
        return pipeline.library() if (pipeline := self._pipelines.running.get(source)) else None

    def recent_events(self) -> list[RecentEvent]:
        """Newest first. The newest may not be in the history file yet."""
        return list(self._engine.events)
