"""Runs one poller for each link of the config."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from config.schema import Config
from daemon.core.messages import DeviceStatus, DeviceValues
from daemon.core.ports import Publish
from daemon.core.tasks import Tasks, cancel
from daemon.errors import InputError
from drivers.errors import LinkError
from drivers.health import DeviceHealth
from drivers.poller import LinkPoller
from drivers.reading import Instant, Readings


class _Running(NamedTuple):
    basis: object  # with the site, so that a new one hears each device's status
    poller: LinkPoller
    task: asyncio.Task[None]


class Polling:
    def __init__(
        self, tasks: Tasks, publish: Publish, on_readings: Callable[[Readings], None], now: Callable[[], Instant]
    ) -> None:
        self._tasks, self._publish, self._feed, self._now = tasks, publish, on_readings, now
        self._links: dict[str, _Running] = {}
        self._link_of: dict[str, str] = {}

    async def apply(self, config: Config) -> None:
        """Start, stop and restart pollers. A link whose settings and devices are unchanged is not disturbed."""
        writable = {point for each in config.ozone.values() if each.control for point in each.control.writable()}
        wanted = {}
        for name, link in config.links.items():
            if devices := {key: device for key, device in config.devices.items() if device.link == name}:
                wanted[name] = link, devices, frozenset(ref for ref in writable if ref.partition(".")[0] in devices)
        outdated = [name for name, running in self._links.items() if running.basis != (config.site, wanted.get(name))]
        await cancel(*(self._links.pop(name).task for name in outdated))
        for device in self._link_of.keys() - config.devices.keys():
            self._on_health(device, False, "removed from the config", self._now())
        self._link_of = {name: device.link for name, device in config.devices.items()}
        for name, basis in wanted.items():
            if name not in self._links:
                link, devices, points = basis
                poller = LinkPoller(
                    name,
                    link,
                    devices,
                    now=self._now,
                    on_readings=self._on_readings,
                    on_health=self._on_health,
                    writable=points,
                )
                self._links[name] = _Running((config.site, basis), poller, self._tasks.start(poller.run()))

    async def stop(self) -> None:
        await cancel(*(running.task for running in self._links.values()))

    def poller_of(self, device: str) -> LinkPoller:
        if running := self._links.get(self._link_of.get(device, "")):
            return running.poller
        raise InputError(f"the running daemon has no device named {device!r}; reload it if the config has changed")

    def write(self, point: str, value: float, done: Callable[[float | None, str | None], None]) -> None:
        async def write_once() -> None:
            try:
                read_back = await self.poller_of(point.partition(".")[0]).write(point, value)
            except (LinkError, InputError) as error:
                done(None, str(error))
            else:
                done(read_back, None)

        self._tasks.start(write_once())

    def health(self) -> list[DeviceHealth]:
        return [health for running in self._links.values() for health in running.poller.health()]

    def stuck_links(self, mono: float) -> list[str]:
        return [name for name, running in self._links.items() if running.poller.stuck(mono)]

    def _on_readings(self, poll: Readings) -> None:
        self._publish(poll.device, DeviceValues(poll.values, poll.faults), poll.at)
        self._feed(poll)

    def _on_health(self, device: str, online: bool, reason: str | None, at: Instant) -> None:
        self._publish(device, DeviceStatus(online, reason), at)
