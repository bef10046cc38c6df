"""Runs one source for each link of the config, and tells of its devices' health."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from config.devices import Device
from config.schema import Config
from daemon.core.alarms import SYSTEM, AlarmRule
from daemon.core.display import Chart, ChartLine, ChartWork, Display, Figure, Glance, Span
from daemon.core.messages import DeviceStatus, DeviceValues
from daemon.core.pipeline import Subject
from daemon.core.ports import Ports, Reporter
from daemon.core.status import PartStatus
from daemon.core.tasks import Tasks, cancel
from daemon.errors import USER_ERRORS, InputError
from daemon.storage.history import History
from drivers.errors import LinkError
from drivers.health import DeviceHealth
from drivers.reading import Instant, Readings
from drivers.source import Listener, Source, source_for

OFFLINE = AlarmRule("offline", "fault", "Instrument offline", raise_after_s=2, clear_after_s=2)
RETRY_S = 3.0
_MOST_CHANGES = 5000


class DeviceSummary(DeviceHealth, PartStatus, kw_only=True):
    section, shape, metric_prefix, metric_label = "devices", "list", "device", "device"

    def row(self) -> dict[str, object]:
        counts = {"polls": self.polls, "failed": self.failures, "skipped": self.skipped, "discarded": self.discarded}
        return {"device": self.name, "state": "online" if self.online else "OFFLINE", **counts, "reason": self.reason}

    def urgency(self) -> float:
        return self.online

    def is_well(self) -> bool:
        return self.online


def _glance(parts: Mapping[str, Any]) -> Glance:
    device = parts["devices"]
    if device.online:
        return Glance("Online", order=(True,))
    return Glance("Offline", device.reason, is_well=False, order=(False,), withheld=frozenset({"devices.latency_s"}))


DEVICE_DISPLAY = Display(
    "Instruments",
    (
        Figure("devices.last_good", "Last reading"),
        Figure("devices.latency_s", "Reply time"),
        Figure("devices.polls", "Polls"),
        Figure("devices.failures", "Failed polls"),
    ),
    _glance,
    {
        "devices": "Connection",
        "values": "Readings",
        "devices.reason": "Offline because",
        "devices.skipped": "Skipped polls",
        "devices.discarded": "Discarded replies",
    },
)


def _outages(path: Path, device: str, span: Span, wall: float) -> list[Chart]:
    """Readings are not stored, so an instrument's past is that of its alarm."""
    sql = """SELECT wall, change = 'raised' FROM alarms
        WHERE "group" = 'devices' AND name = ? AND code = ? AND change != 'acknowledged' ORDER BY wall"""
    changes, end = History.read_only(path).query(sql, (device, OFFLINE.code)), min(span.end, wall)
    start = span.start if span.start > 0 else min([end, *(at for at, _ in changes)]) - 60
    states = [(start, next((state for at, state in reversed(changes) if at <= start), 0))]
    states += [(at, state) for at, state in changes if start < at < end][-_MOST_CHANGES:]
    x, y = zip(*states, (end, states[-1][1]), strict=True)
    return [Chart(title="Outages", unit=None, lines={"state": ChartLine(x, y)} if start < end else {})]


def device_subject(name: str, device: Device) -> Subject:
    units = tuple((f"values.{key}", point.unit) for key, point in device.points.items())
    return Subject("devices", name, "instrument", (DeviceStatus, DeviceValues), (OFFLINE,), point_units=units)


@dataclass
class _RunningSource:
    basis: object  # with the site, so that a new one hears each device's status
    make: Callable[[], Source]
    source: Source
    failure: str | None = None  # while it waits to be started again


class Sources:
    def __init__(self, tasks: Tasks, ports: Ports, on_readings: Callable[[Readings], None]) -> None:
        self._tasks, self._ports = tasks, ports
        self._listener = Listener(ports.now, on_readings, self._on_health)
        self._links: dict[str, _RunningSource] = {}
        self._runs: dict[str, asyncio.Task[None]] = {}
        self._link_of: dict[str, str] = {}
        self._devices: dict[str, Device] = {}
        self._stuck: set[str] = set()

    async def apply(self, config: Config, writable: set[str]) -> None:
        """Start, stop and restart sources. A link whose settings and devices are unchanged is not disturbed."""
        wanted = {}
        for name, link in config.links.items():
            if devices := {key: device for key, device in config.devices.items() if device.link == name}:
                wanted[name] = link, devices, frozenset(ref for ref in writable if ref.partition(".")[0] in devices)
        outdated = [name for name, running in self._links.items() if running.basis != (config.site, wanted.get(name))]
        fresh = {}
        for name, (link, devices, points) in wanted.items():  # first, as a source may refuse its config
            if name in outdated or name not in self._links:
                make = partial(source_for, name, link, devices, self._listener, points)
                fresh[name] = _RunningSource((config.site, wanted[name]), make, make())
        for name in outdated:
            del self._links[name]
        await cancel(*(self._runs.pop(name) for name in outdated))
        for device in self._link_of.keys() - config.devices.keys():
            self._ports.publish(device, DeviceStatus(False, "removed from the config"), self._ports.now())
        self._devices = config.devices
        self._link_of = {name: device.link for name, device in config.devices.items()}
        self._links |= fresh
        self._runs |= {name: self._tasks.start(self._keep_running(name, running)) for name, running in fresh.items()}

    async def stop(self) -> None:
        runs, self._runs = self._runs, {}
        await cancel(*runs.values())

    def source_of(self, device: str) -> Source:
        if running := self._links.get(self._link_of.get(device, "")):
            return running.source
        raise InputError(f"the running daemon has no device named {device!r}; reload it if the config has changed")

    def write(self, point: str, value: float, done: Callable[[float | None, str | None], None]) -> None:
        async def write_once() -> None:
            try:
                read_back = await self.source_of(point.partition(".")[0]).write(point, value)
            except (LinkError, InputError) as error:
                done(None, str(error))
            except Exception as error:
                Reporter(self._ports, SYSTEM).crashed(error, f"the write to {point}")
                done(None, f"internal error: {type(error).__name__}; the write may or may not have taken effect")
            else:
                done(read_back, None)

        self._tasks.start(write_once())

    def subjects(self) -> Iterator[Subject]:
        return (device_subject(name, device) for name, device in self._devices.items())

    def status(self) -> list[DeviceSummary]:
        health = (
            replace(each, online=False, reason=running.failure) if running.failure else each
            for running in self._links.values()
            for each in running.source.health()
        )
        return [DeviceSummary(**{field: getattr(each, field) for field in each.__struct_fields__}) for each in health]

    def charts(self, device: str, span: Span) -> ChartWork:
        if device not in self._devices:
            return list
        return partial(_outages, self._ports.history.path, device, span, self._ports.now().wall)

    def are_turning(self, mono: float) -> bool:
        """Whether every source still makes progress. One whose devices are merely offline does."""
        stuck = {name for name, running in self._links.items() if running.source.stuck(mono)}
        if stuck != self._stuck:
            self._stuck = stuck
            for device, link in self._link_of.items():
                problem = f"Polling of link {link} is stuck: restart the service" if link in stuck else None
                Reporter(self._ports, f"devices/{device}").check(OFFLINE, problem, cause="stuck")
        return not stuck

    async def _keep_running(self, name: str, running: _RunningSource) -> None:
        """A source that fails takes only its own devices offline, until a new one takes its place."""
        while True:
            try:
                if running.failure:
                    running.source, running.failure = running.make(), None
                await running.source.run()
                raise RuntimeError("the source ended by itself")
            except (Exception, asyncio.CancelledError) as error:  # a library may let a cancel of its own escape
                if name not in self._runs or self._links.get(name) is not running:  # it is being stopped
                    return
                if running.failure and isinstance(error, USER_ERRORS):
                    running.failure = str(error)
                else:
                    running.failure = f"internal error: {type(error).__name__}"
                    mistake = error if isinstance(error, Exception) else RuntimeError("it was cancelled")
                    Reporter(self._ports, SYSTEM).crashed(mistake, f"link {name}")
            self._take_offline(name, running.failure)
            await asyncio.sleep(RETRY_S)

    def _take_offline(self, link: str, reason: str) -> None:
        now = self._ports.now()
        for name, device in self._devices.items():
            if device.link == link:
                self._on_health(name, False, reason, now)
                nulls = Readings(name, now, dict.fromkeys(device.points), dict.fromkeys(device.points, reason))
                self._listener.on_readings(nulls)

    def _on_health(self, device: str, online: bool, reason: str | None, at: Instant) -> None:
        reporter = Reporter(self._ports, f"devices/{device}")
        reporter.publish(DeviceStatus(online, reason), at)
        advice = "Check its power and wiring; `prognosd probe` shows what it answers"
        reporter.check(OFFLINE, None if online else f"{device} gives no readings: {reason}. {advice}")
