"""Builds the pipelines that a config asks for, and feeds each its readings."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future

from config.schema import Config
from daemon.core.commands import Command
from daemon.core.messages import DeviceValues
from daemon.core.pipeline import Pipeline, PipelineKind, Subject
from daemon.core.ports import Ports, Reporter
from daemon.errors import InputError
from drivers.reading import Readings


class Pipelines:
    def __init__(self, kinds: Mapping[str, PipelineKind], ports: Ports, settle: Callable[[], None]) -> None:
        """`settle` returns once all that was queued for the disk is there."""
        self.kinds, self._ports, self._settle = kinds, ports, settle
        self.running: dict[str, Pipeline] = {}  # by source, such as `batteries/cell1`
        self.on_members: Callable[[], None] = lambda: None  # told when pipelines came or went with no reload
        self._configured: dict[str, Pipeline] = {}
        self._members: dict[str, dict[str, Pipeline]] = {}  # by the source of the one that found them
        self._config: Config | None = None
        self._by_device: dict[str, list[tuple[str, Pipeline]]] = {}

    def apply(self, config: Config) -> None:
        """Keep those that the new config leaves as they are. The others save their state, for their successors."""
        if old := self._config:
            # A device may have thousands of points, and as many pipelines, so each is compared once.
            changed = {name for name in old.devices if _device_basis(old, name) != _device_basis(config, name)}
            running = self._configured.items()
            self._close(
                [key for key, each in running if each.devices & changed or _basis(old, key) != _basis(config, key)]
            )
        self._config = config
        self._ports.latest.configure(config)
        try:
            for group, kind in self.kinds.items():
                kept = {
                    key.partition("/")[2]: each for key, each in self.running.items() if key.startswith(f"{group}/")
                }
                if names := [name for name in getattr(config, group) if f"{group}/{name}" not in self._configured]:
                    if taken := [name for name in names if name in kept]:
                        raise InputError(f"{group}.{taken[0]}: a {kind.noun} that was found has this name already")
                    built = kind.build(names, config, self._ports, kept)
                    self._configured |= {f"{group}/{name}": pipeline for name, pipeline in built.items()}
        finally:
            self.running |= self._configured
            self._adopt_members()
            self._by_device = {}
            for source, pipeline in self.running.items():
                for device in pipeline.devices:
                    self._by_device.setdefault(device, []).append((source, pipeline))

    def on_readings(self, readings: Readings) -> None:
        self._ports.latest.add(readings)
        self._ports.publish(readings.device, DeviceValues(readings.values, readings.faults), readings.at)
        for source, pipeline in self._by_device.get(readings.device, ()):
            try:
                pipeline.on_readings(readings)
            except Exception as error:
                Reporter(self._ports, source).crashed(error)

    def on_scan(self, source: str, outcome: Future[object]) -> None:
        try:
            if pipeline := self.running.get(source):
                pipeline.on_scan(outcome.result())
        except Exception as error:
            Reporter(self._ports, source).crashed(error)
        if self._adopt_members():
            self.on_members()

    def ticks(self) -> Iterator[None]:
        """Tick each in turn. The caller may let other work through in between, a reload included."""
        for source, pipeline in list(self.running.items()):
            if self.running.get(source) is pipeline:
                try:
                    pipeline.tick(self._ports.now())
                except Exception as error:
                    Reporter(self._ports, source).crashed(error)
                yield
        if self._adopt_members():
            self.on_members()
        self._ports.alarms.tick(self._ports.now())

    def taking(self, command: Command) -> tuple[str, Pipeline]:
        """The source that a command names, and its pipeline."""
        name = command.name
        found = sorted(self.running.keys() & {name, *(f"{group}/{name}" for group in self.kinds)})
        if not found:
            raise InputError(f"there is no {' or '.join(kind.noun for kind in self.kinds.values())} named {name!r}")
        if len(found) > 1:
            raise InputError(f"{name} is ambiguous: write {' or '.join(found)}")
        kind = self.kinds[found[0].partition("/")[0]]
        if type(command) not in kind.commands:
            raise InputError(f"{found[0]} is a {kind.noun}, which does not take {command.__struct_config__.tag}")
        return found[0], self.running[found[0]]

    def subjects(self) -> Iterator[Subject]:
        for source, pipeline in self.running.items():
            group, _, name = source.partition("/")
            assert self._config
            yield pipeline.subject(self.kinds[group].subject(group, name, self._config))

    def close(self) -> None:
        self._close(list(self._configured))
        self._by_device = {}

    def _adopt_members(self) -> bool:
        """Returns whether any came or went."""
        has_changed = False
        for source, pipeline in self._configured.items():
            group, old = source.partition("/")[0], self._members.get(source, {})
            if pipeline.members != old:
                self._close([f"{group}/{name}" for name in old.keys() - pipeline.members.keys()])
                self._members[source], has_changed = dict(pipeline.members), True
                self.running |= {f"{group}/{name}": member for name, member in pipeline.members.items()}
        return has_changed

    def _close(self, sources: list[str]) -> None:
        members = [f"{each.partition('/')[0]}/{name}" for each in sources for name in self._members.pop(each, ())]
        for source in (*sources, *members):
            self._configured.pop(source, None)
            try:
                self.running.pop(source).close()
            except Exception as error:
                Reporter(self._ports, source).crashed(error)
        if sources:
            self._settle()


def _basis(config: Config, source: str) -> object:
    """All that a pipeline may have been built from, but for its devices."""
    group, _, name = source.partition("/")
    return getattr(config, group).get(name), config.storage.library_mb, config.site


def _device_basis(config: Config, name: str) -> object:
    return (device := config.devices.get(name)), device and config.links[device.link]
