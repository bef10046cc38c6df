"""Real ptys and loopback sockets, on an event loop whose clock jumps over idle time.

Minutes of timeouts and backoff pass in milliseconds, and a busy machine cannot make a reply late.
"""

import asyncio
import functools
import os
import selectors
import socket
import threading
import tty
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import tomli

from config.loader import build_config
from drivers.reading import Instant
from drivers.source import Listener, source_for

WALL_OFFSET = 1.8e9
TO_GET_IN_STEP = {"tcp": 2, "rtu": 1, "ascii": 1}  # requests before the first poll


class SkippingSelector(selectors.PollSelector):
    """Unlike epoll, poll() makes the kernel hand over what is on its way through a pty."""

    now = 1000.0

    def select(self, timeout=None):
        for thread in threading.enumerate() if timeout != 0 else []:
            while thread.name.startswith("open ") and thread.is_alive():  # opening a port takes no time
                thread.join(0.01)
        events = super().select(0)
        if not events and timeout != 0:
            events = super().select(0.002 if timeout is None or timeout > 0.1 else 0)  # for a busy kernel
            if not events:
                assert timeout is not None, "nothing is left to wait for"
                self.now += timeout + 1e-9
        return events


class SkippingLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._clock = SkippingSelector()
        super().__init__(self._clock)

    def time(self):
        return self._clock.now


def in_skipped_time(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        errors = []
        with asyncio.Runner(loop_factory=SkippingLoop) as runner:
            runner.get_loop().set_exception_handler(lambda _, context: errors.append(context))
            runner.run(test(*args, **kwargs))
        assert not errors

    return run


def clock():
    return asyncio.get_running_loop().time()


class Wire:
    """The instrument's end of a link. What arrives goes to `instrument.receive(data, send)`."""

    def __init__(self, instrument):
        self.instrument = instrument
        self.loop = asyncio.get_running_loop()
        self.descriptor = None

    def send(self, data):
        if self.descriptor is not None:
            with suppress(OSError):
                os.write(self.descriptor, data)

    def attach(self, descriptor):
        self.hang_up()
        self.descriptor = descriptor
        self.loop.add_reader(descriptor, self.read)

    def read(self):
        data = b""
        with suppress(OSError):
            data = os.read(self.descriptor, 4096)
        if data:
            self.instrument.receive(data, self.send)
        else:
            self.hang_up()

    def hang_up(self):
        if self.descriptor is not None:
            self.loop.remove_reader(self.descriptor)
            os.close(self.descriptor)
            self.descriptor = None


class Pty(Wire):
    def __init__(self, instrument):
        super().__init__(instrument)
        master, self.slave = os.openpty()
        tty.setraw(self.slave)
        self.path = os.ttyname(self.slave)
        self.attach(master)

    def url(self, scheme):
        return f"{scheme}://{self.path}?baud=115200"

    def close(self):
        self.hang_up()
        if self.slave is not None:
            os.close(self.slave)
            self.slave = None


class Server(Wire):
    """Keeps its port while it is down, so that no other test can take it."""

    def __init__(self, instrument, up=True):
        super().__init__(instrument)
        self.holder = self.bound(0)
        self.port = self.holder.getsockname()[1]
        self.listener = None
        self.accepted = []
        self.slams_door = False
        if up:
            self.start()

    @staticmethod
    def bound(port):
        bound = socket.socket()
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        bound.bind(("127.0.0.1", port))
        return bound

    def url(self, scheme):
        return f"{scheme}://127.0.0.1:{self.port}"

    def start(self):
        self.listener = self.bound(self.port)
        self.listener.listen()
        self.loop.add_reader(self.listener, self.accept)

    def accept(self):
        connection, _ = self.listener.accept()
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.accepted.append(clock())
        self.attach(connection.detach())
        if self.slams_door:
            self.hang_up()

    def stop(self):
        self.hang_up()
        if self.listener:
            self.loop.remove_reader(self.listener)
            self.listener.close()
            self.listener = None

    def close(self):
        self.stop()
        self.holder.close()


def wire_for(scheme, instrument):
    return Server(instrument) if "tcp" in scheme else Pty(instrument)


class Watch:
    """A poller on link `line`, and all that it reports. `devices` maps each name to the TOML of its section."""

    def __init__(self, url, devices, writable=(), **link):
        devices = {"d": devices} if isinstance(devices, str) else devices
        self.config = build_config(
            {
                "site": "test",
                "links": {"line": {"url": url, "timeout_s": 0.2, **link}},
                "devices": {name: {"link": "line", **tomli.loads(text)} for name, text in devices.items()},
            },
            Path("/"),
        )
        self.polls = []
        self.changes = []
        listener = Listener(
            now=lambda: Instant(clock() + WALL_OFFSET, clock()),
            on_readings=lambda poll: self.polls.append(poll),
            on_health=lambda *change: self.changes.append(change[:3]),
        )
        self.poller = source_for("line", self.config.links["line"], self.config.devices, listener, frozenset(writable))

    def values(self, point, device="d"):
        return [poll.values[point] for poll in self.polls if poll.device == device]

    def good_times(self, device="d"):
        return [poll.at.mono for poll in self.polls if poll.device == device and not poll.faults]

    def health(self, device="d"):
        return next(health for health in self.poller.health() if health.name == device)

    @asynccontextmanager
    async def running(self):
        task = asyncio.create_task(self.poller.run())
        try:
            yield self
        finally:
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task


@asynccontextmanager
async def polling(scheme, instrument, devices, **options):
    """Poll `instrument` over a new wire, which the watch offers as `wire`."""
    wire = wire_for(scheme, instrument)
    try:
        async with Watch(wire.url(scheme), devices, **options).running() as watch:
            watch.wire = wire
            yield watch
    finally:
        wire.close()


async def last_poll(scheme, instrument, devices, seconds=1.5, **options):
    async with polling(scheme, instrument, devices, **options) as watch:
        await asyncio.sleep(seconds)
    return watch.polls[-1]
