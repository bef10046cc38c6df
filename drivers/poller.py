"""Polling the devices of one link, one exchange at a time."""

import asyncio
import logging
import math
from collections.abc import Mapping
from functools import cached_property
from operator import attrgetter

import msgspec

from config.devices import Device, Link
from drivers.device import DeviceState
from drivers.errors import LinkError
from drivers.health import DeviceHealth
from drivers.modbus.reader import ModbusReader
from drivers.probe import build_report
from drivers.reader import Trace
from drivers.reading import Instant
from drivers.report import ProbeReport
from drivers.source import Listener
from drivers.text.reader import PushReader
from drivers.wiring import Wiring, connect_readers

log = logging.getLogger(__name__)

EARLY_S = 0.0005  # the event loop sleeps in whole milliseconds, which would overrun a period of one
STUCK_AFTER_S = 10.0  # past the end of any wait that the poller chose


class LinkPoller:
    def __init__(
        self,
        name: str,
        link: Link,
        devices: Mapping[str, Device],
        listener: Listener,
        writable: frozenset[str] = frozenset(),
    ) -> None:
        self.name = name
        self._link = link
        self._now = listener.now
        self._on_readings = listener.on_readings
        self._writable = writable
        self._states = {name: DeviceState(name, device, link, listener.on_health) for name, device in devices.items()}
        self._turn = asyncio.Lock()
        self._running = False
        self._stopped = False
        self._resting_until = math.inf  # loop time
        self._alarm: asyncio.Future[None] | None = None
        self._mistakes: set[tuple[str, type]] = set()

    @cached_property
    def _wiring(self) -> Wiring:
        """Made on first use, inside the event loop."""
        devices = {name: state.device for name, state in self._states.items()}
        return connect_readers(self._link, devices, self._on_late_reply)

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        if not self._states:
            await loop.create_future()
        states, due = list(self._states.values()), attrgetter("due")
        for state in states:
            state.due = loop.time()
        self._running, self._stopped = True, False
        try:
            while True:
                state = min(states, key=due)
                self._resting_until = max(state.due, loop.time())
                if state.due - loop.time() > EARLY_S:
                    await self._rest(loop, state.due - EARLY_S)
                    continue
                async with self._turn:
                    await self._poll(state, loop)
        finally:
            self._running, self._stopped = False, True
            self._wiring.port.close()

    async def write(self, point_ref: str, value: float) -> float:
        device, _, name = point_ref.partition(".")
        if point_ref not in self._writable or device not in self._states:
            raise LinkError(f"writing to {point_ref} is not enabled")
        state, reader = self._states[device], self._wiring.readers[device]
        if not isinstance(reader, ModbusReader) or not state.device.points[name].can_be_written:
            raise LinkError(f"{point_ref} is not a whole holding register")
        if state.device.unit_id == 0 and self._link.endpoint.protocol != "tcp":
            raise LinkError("on a serial line, a write to unit 0 would reach every device")
        async with self._turn:
            if self._stopped:
                raise LinkError(f"link {self.name} is closed")
            if self._running and not state.health.online:
                raise LinkError(f"{device} is offline: {state.health.reason}")
            try:
                result = await reader.write(name, value)
            finally:
                self._close_if_idle()
        read_back = state.rules.points[name].apply(result.raw[name])
        if isinstance(read_back, str):
            raise LinkError(f"written, but read back as no value: {read_back}")
        return read_back

    async def probe(self, device: str) -> ProbeReport:
        """Read a device once, between the polls if they are running, and report all that came back."""
        state, reader, trace = self._states[device], self._wiring.readers[device], Trace()
        try:
            if self._running and isinstance(reader, PushReader):
                result = await reader.recall(trace)
            else:
                async with self._turn:
                    try:
                        result = await reader.read(trace)
                    finally:
                        self._close_if_idle()
        except LinkError as error:
            return build_report(state, self._link, trace, error)
        return build_report(state, self._link, trace, result)

    def health(self) -> list[DeviceHealth]:
        return [
            msgspec.structs.replace(state.health, discarded=self._wiring.readers[name].discarded)
            if state.health.polls
            else state.health
            for name, state in self._states.items()
        ]

    def stuck(self, mono: float) -> bool:
        if self._resting_until == math.inf:
            return False
        port = self._wiring.port
        overdue_s = port.loop.time() - max(self._resting_until, port.deadline)
        return overdue_s + mono - self._now().mono > STUCK_AFTER_S

    async def _poll(self, state: DeviceState, loop: asyncio.AbstractEventLoop) -> None:
        state.begin_poll(loop.time())
        try:
            try:
                result = await self._wiring.readers[state.name].read()
            except Exception as error:
                failure = error if isinstance(error, LinkError) else self._reader_mistake(state, error)
                poll = state.failed(failure, self._now(), loop.time())
            else:
                # The device measured somewhere between our first request and its last reply.
                age_s, now = loop.time() - (result.asked_at + result.answered_at) / 2, self._now()
                poll = state.succeeded(result, Instant(now.wall - age_s, now.mono - age_s))
            self._on_readings(poll)
        except Exception as error:
            self._log_mistake(state, error)

    def _reader_mistake(self, state: DeviceState, error: Exception) -> LinkError:
        self._log_mistake(state, error)
        self._wiring.port.close()
        return LinkError(f"internal error: {type(error).__name__}")

    def _log_mistake(self, state: DeviceState, error: Exception) -> None:
        """A mistake of ours must not end polling, nor fill the journal."""
        if (state.name, type(error)) not in self._mistakes:
            self._mistakes.add((state.name, type(error)))
            log.error("unexpected error in a poll of %s; polling goes on", state.name, exc_info=error)

    async def _rest(self, loop: asyncio.AbstractEventLoop, until: float) -> None:
        self._alarm = loop.create_future()
        timer = loop.call_at(until, self._wake)
        try:
            await self._alarm
        finally:
            timer.cancel()

    def _wake(self) -> None:
        if self._alarm and not self._alarm.done():
            self._alarm.set_result(None)

    def _on_late_reply(self, unit: int) -> None:
        for state in self._states.values():
            if state.device.unit_id == unit:
                state.hurry(self._wiring.port.loop.time())
        self._wake()

    def _close_if_idle(self) -> None:
        if not self._running:
            self._wiring.port.close()
