"""What a sink offers, and what it is handed. It takes messages and alarms, and knows no pipeline."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

from config.base import Section
from config.schema import Config
from daemon.core.alarms import AlarmBoard, AlarmRule
from daemon.core.clock import Clock
from daemon.core.current import CurrentValues
from daemon.core.dispatch import Dispatcher
from daemon.core.messages import Message
from daemon.core.pipeline import Subject
from daemon.core.ports import Reporter
from daemon.core.status import PartStatus, Status
from daemon.core.views import SubjectViews
from daemon.storage.history import History
from drivers.reading import Instant


class SinkPorts(NamedTuple):
    clock: Clock
    history: History
    alarms: AlarmBoard
    system: Reporter  # for the sink's own alarms and events
    commands: Dispatcher
    status: Callable[[], Status]
    views: SubjectViews
    values: CurrentValues  # up to date before a sink hears of a message or of subjects


class Sink:
    section: ClassVar[type[Section]]
    alarms: ClassVar[tuple[AlarmRule, ...]] = ()
    statuses: ClassVar[tuple[type[PartStatus], ...]] = ()

    def __init__(self, ports: SinkPorts) -> None:
        self.ports = ports

    def configure(self, settings: Any, config: Config) -> object:
        """Take up a config, or raise InputError. Returns all that `run` rests on: it starts again when that changes."""
        self.settings, self.config = settings, config
        return settings, config.site

    def on_subjects(self, subjects: Sequence[Subject]) -> None:
        """Called before `run` first starts, and whenever devices or pipelines may have come or gone."""

    def take(self, name: str, message: Message, at: Instant) -> None:
        """It must not block."""

    async def run(self) -> None:
        """Until cancelled. If it raises, that is an alarm, and it is started again after a pause."""

    def tick(self, now: Instant) -> None:
        """Called about once a second."""

    def status(self) -> Sequence[PartStatus]:
        return ()

    async def close(self) -> None:
        """After `run` has ended for the last time."""
