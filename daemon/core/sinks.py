"""Runs the sinks that a config asks for. One that fails raises an alarm, and stops nothing else."""

import asyncio
from collections.abc import Mapping, Sequence
from functools import reduce
from pkgutil import resolve_name

from config.schema import Config
from daemon.core.alarms import AlarmRule
from daemon.core.messages import Message
from daemon.core.pipeline import Subject
from daemon.core.sink import Sink, SinkPorts
from daemon.core.tasks import cancel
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
        for key, target in self._kinds.items():
            settings = reduce(lambda section, name: getattr(section, name, None), key.split("."), config)  # type: ignore[arg-type, return-value]
            if settings is not None and getattr(settings, "enabled", True):
                sink = self.active.get(key) or resolve_name(target)(self._ports)
                self._wanted[key] = sink.configure(settings, config)
                self.active[key] = sink

    async def start(self, subjects: Sequence[Subject]) -> None:
        """Start, stop and restart their tasks, as the last `configure` asks."""
        outdated = [key for key, (basis, _) in self._tasks.items() if (key, basis) not in self._wanted.items()]
        await cancel(*(self._tasks.pop(key)[1] for key in outdated))
        for key in self.active.keys() - self._wanted.keys():
            await self.active.pop(key).close()
        for key, sink in self.active.items():
            sink.on_subjects(subjects)
            if key not in self._tasks:
                self._tasks[key] = self._wanted[key], asyncio.create_task(self._keep_running(key, sink))

    async def stop(self) -> None:
        self._wanted = {}
        await self.start(())

    def alarm_rules(self) -> list[AlarmRule]:
        return [rule for key in self._wanted for rule in (*self.active[key].alarms, _failure_of(key))]

    def publish(self, name: str, message: Message, at: Instant) -> None:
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


def _failure_of(key: str) -> AlarmRule:
    return AlarmRule(key.replace(".", "_"), "fault", f"[{key}] is not working", clear_after_s=RETRY_S)
