"""Commits the history off the event loop, applies its retention limit, and tells of whatever was lost."""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from daemon.core.alarms import STORAGE
from daemon.core.messages import Event
from daemon.core.ports import Reporter
from daemon.storage.disk import DiskThread
from daemon.storage.history import History
from daemon.storage.retention import Retention
from drivers.reading import Instant

PERIOD_S = 1.0
# After an urgent write, so that those of a busy moment share one sync.
GATHER_S = 0.02
EXPIRE_EVERY_S = 300.0
REPORT_EVERY_S = 60.0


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

    def _step(self, now: Instant) -> None:
        self.drops.tell(now.mono)
        self._system.check(STORAGE, self._history.fault, cause="history")
        if now.mono - self._expired_at >= EXPIRE_EVERY_S:
            self._retention.advance(now.mono - self._expired_at, now.wall, self.history_days * 86400)
            self._expired_at = now.mono
