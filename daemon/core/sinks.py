"""Runs the sinks that a config asks for. One that fails raises an alarm, and stops nothing else."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from pkgutil import resolve_name
from typing import Any

from config.schema import Config
from daemon.core.alarms import INTERNAL, STORAGE, SYSTEM, AlarmRule
from daemon.core.messages import Message
from daemon.core.pipeline import Subject
from daemon.core.sink import Sink, SinkPorts
from daemon.core.tasks import cancel
from daemon.core.worker import WORKER
from daemon.errors import USER_ERRORS
from drivers.reading import Instant

RETRY_S = 3.0


class Sinks:
    def __init__(self, kinds: Mapping[str, str], ports: SinkPorts) -> None:
        """`kinds` names each sink's class, by its key in the config. One that is not configured is never imported."""
        self._kinds, self._ports = kinds, ports
        self.active: dict[str, Sink] = {}
        self._wanted: dict[str, object] = {}  # what each configured sink's task should rest on
        self._tasks: dict[str, tuple[object, asyncio.Task[None]]] = {}

    def configure(self, config: Config) -> None:
        """Raises one of USER_ERRORS if a sink refuses the config. From here on, new sinks take messages."""
        self._wanted = {}
        for key, kind, settings in _configured(self._kinds, config):
            sink = self.active.get(key) or kind(self._ports)
            self._wanted[key] = sink.configure(settings, config)
            self.active[key] = sink

    async def start(self, subjects: Sequence[Subject]) -> None:
        """Start, stop and restart their tasks, as the last `configure` asks."""
        self._ports.values.on_subjects(subjects)
        outdated = [key for key, (basis, _) in self._tasks.items() if (key, basis) not in self._wanted.items()]
        await cancel(*(self._tasks.pop(key)[1] for key in outdated))
        for key in self.active.keys() - self._wanted.keys():
            await self.active.pop(key).close()
        for key, sink in self.active.items():
            sink.on_subjects(subjects)
            if key not in self._tasks:
                self._tasks[key] = self._wanted[key], asyncio.create_task(self._keep_running(key, sink))

    def on_subjects(self, subjects: Sequence[Subject]) -> None:
        """Some have come or gone while the sinks run."""
        self._ports.values.on_subjects(subjects)
        for key, sink in self.active.items():
            try:
                sink.on_subjects(subjects)
            except Exception as error:
                self._ports.system.crashed(error, key)

    async def stop(self) -> None:
        self._wanted = {}
        await self.start(())

    def publish(self, name: str, message: Message, at: Instant) -> None:
        self._ports.values.take(name, message, at)
        for key, sink in self.active.items():
            try:
                sink.take(name, message, at)
            except Exception as error:
                self._ports.system.crashed(error, key)

    def tick(self, now: Instant) -> None:
        for key, sink in self.active.items():
            try:
                sink.tick(now)
            except Exception as error:
                self._ports.system.crashed(error, key)

    async def _keep_running(self, key: str, sink: Sink) -> None:
        system, rule = self._ports.system, _failure_of(key)
        while True:
            system.check(rule, None)
            try:
                return await sink.run()
            except USER_ERRORS as error:
                system.check(rule, f"{error}. It is tried again every few seconds")
            except Exception as error:
                system.crashed(error, key)
            await asyncio.sleep(RETRY_S)


def system_subject(kinds: Mapping[str, str], config: Config) -> Subject:
    """The daemon itself, with the alarms of the sinks that the config asks for."""
    group, _, name = SYSTEM.partition("/")
    rules = (rule for key, kind, _ in _configured(kinds, config) for rule in (*kind.alarms, _failure_of(key)))
    return Subject(group, name, name, (), (STORAGE, WORKER, INTERNAL, *rules))


def _configured(kinds: Mapping[str, str], config: Config) -> Iterator[tuple[str, type[Sink], Any]]:
    """Each sink's key, class and section. `enabled = false` also turns off the sections within."""
    for key, target in kinds.items():
        settings: Any = config
        for name in key.split("."):
            settings = getattr(settings, name, None)
            if settings is None or not getattr(settings, "enabled", True):
                break
        else:
            yield key, resolve_name(target), settings


def _failure_of(key: str) -> AlarmRule:
    return AlarmRule(key.replace(".", "_"), "fault", f"[{key}] is not working", clear_after_s=RETRY_S)
