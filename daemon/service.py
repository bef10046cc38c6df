"""The daemon: wires the parts together, and starts, reloads and stops them."""

import asyncio
import fcntl
import gc
import logging
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from config.loader import load_config
from config.schema import Config
from config.service import Http
from daemon.core import journal
from daemon.core.clock import Clock
from daemon.core.dispatch import Dispatcher
from daemon.core.events import EventLog
from daemon.core.local import SOCKET_NAME, ProbeRequest, StatusRequest
from daemon.core.local_server import Request, serve_local
from daemon.core.messages import Event, Message
from daemon.core.pipelines import Pipelines, by_name
from daemon.core.sources import Polling
from daemon.core.status import Status
from daemon.core.tasks import Tasks, cancel
from daemon.core.worker import Worker
from daemon.errors import USER_ERRORS, InputError
from daemon.sinks.mqtt.outbox import Outbox
from daemon.sinks.mqtt.publisher import Publisher
from daemon.sinks.mqtt.uplink import Uplink
from daemon.storage import history
from daemon.storage.disk import Disk
from daemon.storage.housekeeping import Upkeep
from drivers.reading import Instant

if TYPE_CHECKING:
    from aiohttp.web import AppRunner

SIGNALS = signal.SIGTERM, signal.SIGINT, signal.SIGHUP

log = logging.getLogger(__name__)


async def run_daemon(config_path: Path, config: Config) -> int:
    """Run until SIGTERM or SIGINT. Returns the exit status."""
    with _sole_user_of(Path(config.state_dir)):
        return await Service(config_path, config, Clock()).run()


class Service:
    def __init__(self, config_path: Path, config: Config, clock: Clock) -> None:
        self._config_path, self._config, self._clock = config_path, config, clock
        self._state_dir = Path(config.state_dir)
        self._started = clock.now()
        self._signals: asyncio.Queue[signal.Signals] = asyncio.Queue()
        self._tasks = Tasks(on_failure=lambda: self._signals.put_nowait(signal.SIGTERM))
        self._worker = Worker()
        disk = Disk()
        self._history = history.History(self._state_dir / history.FILE_NAME)
        self._events = EventLog(self._history)
        self._outbox = Outbox(self._state_dir, int(config.storage.outbox_mb * 1e6))
        self._publisher = Publisher(config.site, self._outbox, clock, lambda *message: self._uplink.send_now(*message))
        self._upkeep = Upkeep(self._history, self._outbox, disk, self._publish, clock.now)
        self._pipelines = Pipelines(
            self._publish,
            lambda point, value, done: self._polling.write(point, value, done),
            self._worker,
            disk,
            self._history,
        )
        self._polling: Polling = Polling(self._tasks, self._publish, self._pipelines.on_readings, clock.now)
        self._dispatcher = Dispatcher(self._pipelines, self._history, self._publish, clock.now)
        self._uplink: Uplink = self._uplink_for(config)
        self._uplink_task: asyncio.Task[None] | None = None
        self._page: tuple[Http, AppRunner] | None = None

    async def run(self) -> int:
        loop = asyncio.get_running_loop()
        for number in SIGNALS:
            loop.add_signal_handler(number, self._signals.put_nowait, number)
        local = None
        try:
            await self._apply(self._config, self._uplink)
            for part in (self._outbox, self._upkeep, self._worker, self._dispatcher):
                self._tasks.start(part.run())
            self._tasks.start(self._tick())
            local = await self._serve_local()
            if self._outbox.stream.was_killed:
                self._tell("restarted", "the last run did not stop cleanly: its last messages may be missing")
            gc.freeze()  # what start-up made is never garbage, and scanning it would stall a poll
            journal.notify("READY=1")
            log.info("site %s is running, with state in %s", self._config.site, self._state_dir)
            while await self._signals.get() is signal.SIGHUP:
                await self._reload()
        finally:
            journal.notify("STOPPING=1")
            if local:
                local.close()
                (self._state_dir / SOCKET_NAME).unlink(missing_ok=True)
            await self._stop()
            for number in SIGNALS:  # a repeated one must not turn a clean exit into a kill
                loop.remove_signal_handler(number)
                signal.signal(number, signal.SIG_IGN)
        return int(self._tasks.failed)

    def status(self) -> Status:
        now, pipelines = self._clock.now(), self._pipelines
        stuck = [f"polling of link {name} is stuck" for name in self._polling.stuck_links(now.mono)]
        return Status(
            site=self._config.site,
            wall=now.wall,
            uptime_s=now.mono - self._started.mono,
            clock_synced=self._clock.synced,
            broker=self._uplink.status(),
            outbox=self._outbox.status(now.wall),
            faults=[*self._upkeep.faults(), *pipelines.faults(), *stuck],
            devices=self._polling.health(),
            batteries=by_name(pipelines.batteries, lambda pipeline: pipeline.status()),
            ozone=by_name(pipelines.ozone, lambda pipeline: pipeline.status()),
            control=by_name(pipelines.control, lambda pipeline: pipeline.status()),
            events=list(self._events.recent),
        )

    def _publish(self, name: str, message: Message, at: Instant) -> None:
        if type(message) is Event:
            self._events.record(message, at.wall)
        self._publisher.publish(name, message, at)

    def _tell(self, kind: str, message: str) -> None:
        self._publish("", Event(kind, "daemon", message), self._clock.now())

    async def _tick(self) -> None:
        """The watchdog is fed only while every poll loop turns. A device that is merely offline does not stop one."""
        period_s = journal.watchdog_period_s()
        while True:
            self._clock.refresh()
            await self._pipelines.tick(self._clock.now)
            if not self._polling.stuck_links(self._clock.now().mono):
                journal.notify("WATCHDOG=1")
            await asyncio.sleep(period_s)

    async def _serve_local(self) -> asyncio.Server | None:
        try:
            return await serve_local(self._state_dir, self._answer)
        except OSError as error:  # a full disk must not stop polling
            log.error("cannot make %s, so the command line cannot reach this daemon: %s", SOCKET_NAME, error)
            return None

    async def _answer(self, request: Request) -> object:
        if isinstance(request, StatusRequest):
            return self.status()
        if isinstance(request, ProbeRequest):
            return await self._polling.poller_of(request.device).probe(request.device)
        return await self._dispatcher.execute(request)

    async def _reload(self) -> None:
        old = self._config
        try:
            new = await asyncio.to_thread(load_config, self._config_path)
            if new.state_dir != old.state_dir:
                raise InputError("state_dir: changing it needs a restart")
            try:
                await self._apply(new, self._uplink_for(new))
            except USER_ERRORS:
                await self._apply(old, self._uplink_for(old))
                raise
        except USER_ERRORS as error:
            self._tell("config refused", f"the old config runs on: {error}")
        else:
            self._tell("reloaded", "the new config is in use")

    async def _apply(self, config: Config, uplink: Uplink) -> None:
        """What can be refused comes first, so that a bad config disturbs as little as it can."""
        await self._serve_page(config.http)
        self._publisher.site = config.site
        self._pipelines.apply(config)
        self._config = config
        self._outbox.spool.cap_bytes = int(config.storage.outbox_mb * 1e6)
        self._upkeep.history_days = config.storage.history_days
        await self._polling.apply(config)
        self._outbox.forget_retained_outside(_topic_stems(config))
        if self._uplink_task and uplink.is_like(self._uplink):
            self._uplink.credentials = uplink.credentials  # a renewed certificate or password serves the next connect
            return
        if self._uplink_task:
            await cancel(self._uplink_task)
        self._uplink, self._uplink_task = uplink, self._tasks.start(uplink.run())

    def _uplink_for(self, config: Config) -> Uplink:
        greetings: list[tuple[str, bytes]] = []
        if config.mqtt.home_assistant:
            from daemon.sinks.mqtt.discovery import discovery_messages

            greetings += discovery_messages(config)
        return Uplink(config.mqtt, config.site, self._outbox, greetings, self._dispatcher.receive)

    async def _serve_page(self, http: Http | None) -> None:
        if self._page and self._page[0] != http:
            await self._page[1].cleanup()
            self._page = None
        if http and not self._page:
            from daemon.sinks.web.server import serve

            self._page = (
                http,
                await serve(http, self.status, self._pipelines.battery_chart, self._pipelines.ozone_chart),
            )

    async def _stop(self) -> None:
        """Stop the sources first, so that all they produced is sent or saved."""
        await self._serve_page(None)
        await self._polling.stop()
        self._pipelines.close()
        self._upkeep.report_drops()  # the next run takes them as told
        if self._uplink_task:
            await cancel(self._uplink_task)
        await self._tasks.cancel_all()
        await self._outbox.close()
        self._history.close()
        log.info("stopped")


def _topic_stems(config: Config) -> set[str]:
    groups = "devices", "batteries", "ozone"
    return {f"prognosd/{config.site}/{group}/{name}" for group in groups for name in getattr(config, group)}


@contextmanager
def _sole_user_of(state_dir: Path) -> Iterator[None]:
    try:
        state_dir.mkdir(mode=0o750, parents=True, exist_ok=True)
        lock = (state_dir / "prognosd.lock").open("a")
    except OSError as error:
        raise InputError(f"state_dir: cannot use {state_dir} as a folder to write in: {error.strerror}") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another prognosd is already using {state_dir}") from None
        yield
