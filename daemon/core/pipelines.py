"""Builds the pipelines that a config asks for, and feeds each its polls."""

import asyncio
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from config.schema import Config
from daemon.core.ports import Pipeline, Publish, WritePoint
from daemon.core.worker import Worker
from daemon.errors import InputError
from daemon.pipelines.battery.status import BatteryChart
from daemon.pipelines.ozone.status import OzoneChart
from daemon.storage.disk import Disk
from daemon.storage.history import History
from drivers.reading import Instant, Readings

if TYPE_CHECKING:
    from daemon.pipelines.battery.pipeline import BatteryPipeline
    from daemon.pipelines.ozone.control.pipeline import ControlPipeline
    from daemon.pipelines.ozone.pipeline import OzonePipeline

P = TypeVar("P")
V = TypeVar("V")
# Generous, for a Raspberry Pi: these only end a job that is stuck.
FORECAST_TIMEOUT_S, TRAINING_TIMEOUT_S = 300.0, 600.0
FAULT_SHOWN_S = 600.0
TICK_SLICE_S = 0.0003

log = logging.getLogger(__name__)


class Pipelines:
    """Each is keyed by its source, such as `batteries/cell1`. A generator's control has the generator's key."""

    def __init__(self, publish: Publish, write: WritePoint, worker: Worker, disk: Disk, history: History) -> None:
        self.batteries: dict[str, BatteryPipeline] = {}
        self.ozone: dict[str, OzonePipeline] = {}
        self.control: dict[str, ControlPipeline] = {}
        self._publish, self._write, self._worker, self._disk, self._history = publish, write, worker, disk, history
        self._config: Config | None = None
        self._by_device: dict[str, list[tuple[str, Pipeline]]] = {}
        self._faults: dict[str, tuple[float, str]] = {}

    def apply(self, config: Config) -> None:
        """Keep those that the new config leaves as they are. The others save their state, for their successors."""
        if old := self._config:
            outdated = {
                source for source, each in self._all() if _basis(old, source, each) != _basis(config, source, each)
            }
            self._close(outdated)
        self._config = config
        try:
            self._build(config)
        finally:
            self._by_device = {}
            for source, pipeline in self._all():
                for device in pipeline.devices:
                    self._by_device.setdefault(device, []).append((source, pipeline))

    def on_readings(self, poll: Readings) -> None:
        for source, pipeline in self._by_device.get(poll.device, ()):
            try:
                pipeline.on_readings(poll)
            except Exception as error:
                self._note_fault(source, error, poll.at)

    async def tick(self, clock: Callable[[], Instant]) -> None:
        """Lets the polls through every so often: when every cell ends a cycle at once, this takes a while."""
        routes, now = self._by_device, clock()
        for source, pipeline in self._all():
            if clock().mono - now.mono > TICK_SLICE_S:
                await asyncio.sleep(0)
                if self._by_device is not routes:  # a reload or a stop may have closed the rest
                    return
                now = clock()
            try:
                pipeline.tick(now)
            except Exception as error:
                self._note_fault(source, error, now)
        self._faults = {source: fault for source, fault in self._faults.items() if now.mono - fault[0] < FAULT_SHOWN_S}

    def faults(self) -> list[str]:
        return [text for _, text in self._faults.values()]

    def source_named(self, name: str) -> str:
        known = self.batteries.keys() | self.ozone.keys()
        found = sorted(known & {name, f"batteries/{name}", f"ozone/{name}"})
        if not found:
            raise InputError(f"there is no battery or generator named {name!r}")
        if len(found) > 1:
            raise InputError(f"{name} is ambiguous: write {' or '.join(found)}")
        return found[0]

    def learner(self, source: str) -> "BatteryPipeline | OzonePipeline":
        return self.batteries[source] if source in self.batteries else self.ozone[source]

    def battery_chart(self, name: str) -> BatteryChart | None:
        pipeline = self.batteries.get(f"batteries/{name}")
        return pipeline.chart() if pipeline else None

    def ozone_chart(self, name: str) -> OzoneChart | None:
        pipeline = self.ozone.get(f"ozone/{name}")
        return pipeline.chart() if pipeline else None

    def close(self) -> None:
        self._close({source for source, _ in self._all()})
        self._by_device = {}

    def _all(self) -> list[tuple[str, Pipeline]]:
        """A generator comes before its control, which acts on the estimate of the same poll."""
        return [*self.batteries.items(), *self.ozone.items(), *self.control.items()]

    def _close(self, sources: set[str]) -> None:
        for group in (self.control, self.ozone, self.batteries):
            for source in sources & group.keys():
                try:
                    group.pop(source).close()
                except Exception:
                    log.exception("%s could not save its state", source)
        if sources:
            self._disk.wait_until_idle()
            self._history.commit()

    def _build(self, config: Config) -> None:
        """Imports are made here, so that a box without a model does not pay for numpy."""
        publish, disk, history = self._publish, self._disk.submit, self._history
        if names := [name for name in config.batteries if f"batteries/{name}" not in self.batteries]:
            from daemon.pipelines.battery.pipeline import build_batteries

            worker = self._worker.executor(0, FORECAST_TIMEOUT_S)
            running = by_name(self.batteries, lambda pipeline: pipeline)
            built = build_batteries(
                names, config, publish=publish, worker=worker, disk=disk, history=history, running=running
            )
            self.batteries |= {f"batteries/{name}": pipeline for name, pipeline in built.items()}
        for name, section in config.ozone.items():
            source = f"ozone/{name}"
            if source not in self.ozone:
                from daemon.pipelines.ozone.pipeline import OzonePipeline

                worker = self._worker.executor(1, TRAINING_TIMEOUT_S)
                self.ozone[source] = OzonePipeline(
                    name, config, publish=publish, worker=worker, disk=disk, history=history
                )
            if section.control and source not in self.control:
                from daemon.pipelines.ozone.control.pipeline import ControlPipeline

                self.control[source] = ControlPipeline(
                    name, config, self.ozone[source], publish=publish, write=self._write, disk=disk, history=history
                )

    def _note_fault(self, source: str, error: Exception, now: Instant) -> None:
        """A mistake of ours in one pipeline must not stop the others, nor fill the journal."""
        if source not in self._faults:
            log.error("%s failed", source, exc_info=error)
        self._faults[source] = now.mono, f"{source} failed: {error!r}"


def by_name(by_source: dict[str, P], view: Callable[[P], V]) -> dict[str, V]:
    return {source.partition("/")[2]: view(pipeline) for source, pipeline in by_source.items()}


def _basis(config: Config, source: str, pipeline: Pipeline) -> object:
    """All that a pipeline was built from."""
    group, _, name = source.partition("/")
    devices = [config.devices.get(device) for device in sorted(pipeline.devices)]
    return getattr(config, group).get(name), devices, config.storage.library_mb, config.site
