"""Commits the history off the event loop, applies its retention limit, backs it up, and tells of whatever was lost."""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from daemon.core.alarms import STORAGE
from daemon.core.messages import Event
from daemon.core.ports import Reporter
from daemon.errors import InputError
from daemon.storage import mirror
from daemon.storage.database import STORAGE_ERRORS
from daemon.storage.disk import DiskThread
from daemon.storage.history import FORMAT_VERSION, History
from daemon.storage.retention import Retention
from drivers.reading import Instant

PERIOD_S = 1.0
# After an urgent write, so that those of a busy moment share one sync.
GATHER_S = 0.02
EXPIRE_EVERY_S = 300.0
REPORT_EVERY_S = 60.0
FIRST_MIRROR_S, MIRROR_EVERY_S, MIRROR_RETRY_S = 5.0, 600.0, 20.0


class DropReport:
    """Tells of a store's damage at once, and of its running counts of losses at most once a minute."""

    def __init__(self, system: Reporter, store: str, damage: deque[str], counts: Callable[[], dict[str, int]]) -> None:
        self._system, self._store, self._damage, self._counts = system, store, damage, counts
        self._told, self.told_at = counts(), -math.inf

    def tell(self, mono: float, is_last: bool = False) -> None:
        while self._damage:
            self._system.publish(Event("data dropped", self._store, self._damage.popleft()))
        if is_last or mono - self.told_at >= REPORT_EVERY_S:
            told, self._told = self._told, self._counts()
            for what, total in self._told.items():
                if count := total - told[what]:
                    self._system.publish(Event("data dropped", self._store, f"{count} {what} ({total} in all)"))
                    self.told_at = mono


class Housekeeping:
    def __init__(self, history: History, disk: DiskThread, system: Reporter, now: Callable[[], Instant]) -> None:
        self.history_days = math.inf
        self.drops = DropReport(
            system, "history", history.losses, lambda: {"rows could not be written": history.dropped}
        )
        self._history, self._disk, self._system, self._now = history, disk, system, now
        self._retention = Retention(history)
        self._expired_at = now().mono
        history.create(mirror.TABLES)

    async def run(self) -> None:
        history, urgent = self._history, asyncio.Event()
        history.on_urgent = urgent.set
        while True:
            self._step(self._now())
            urgent.clear()
            if history.commit_is_due():
                history.seal()
                await self._disk.run(history.flush)
                history.release()
            with suppress(TimeoutError):
                async with asyncio.timeout(PERIOD_S):
                    await urgent.wait()
                await asyncio.sleep(GATHER_S)

    async def keep_mirror(self) -> None:
        history, pause_s = self._history, FIRST_MIRROR_S
        while True:
            await asyncio.sleep(pause_s)
            tables, committed = history.mirrored_tables(), asyncio.Event()
            for statement in (each for table in tables for each in mirror.triggers(table)):
                history.write(statement)
            history.after_commit(committed.set)
            await committed.wait()
            pause_s, problem = MIRROR_RETRY_S, None
            if not history.fault:
                try:
                    step = await asyncio.to_thread(mirror.advance, history.path, FORMAT_VERSION, tables)
                except (*STORAGE_ERRORS, InputError) as error:
                    problem = f"cannot back the history up to {mirror.FILE_NAME}: {error}"
                else:
                    for write in step.bookkeeping():
                        history.write(*write, urgent=True)
                    pause_s = PERIOD_S if step.has_more else MIRROR_EVERY_S
            self._system.check(STORAGE, problem, cause="mirror")

    def _step(self, now: Instant) -> None:
        self.drops.tell(now.mono)
        self._system.check(STORAGE, self._history.fault, cause="history")
        if now.mono - self._expired_at >= EXPIRE_EVERY_S:
            self._retention.advance(now.mono - self._expired_at, now.wall, self.history_days * 86400)
            self._expired_at = now.mono
