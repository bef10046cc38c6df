"""Looks after the stored files: commits, retention, and telling of whatever was lost."""

import asyncio
import math
from collections.abc import Callable

from daemon.core.messages import Event
from daemon.core.ports import Publish
from daemon.sinks.mqtt.outbox import Outbox
from daemon.storage.disk import Disk
from daemon.storage.history import History
from daemon.storage.retention import Retention
from drivers.reading import Instant

PERIOD_S = 0.25
EXPIRE_EVERY_S = 300.0
REPORT_EVERY_S = 60.0


class Upkeep:
    def __init__(
        self, history: History, outbox: Outbox, disk: Disk, publish: Publish, now: Callable[[], Instant]
    ) -> None:
        self.history_days = math.inf
        self._history, self._outbox, self._disk, self._publish, self._now = history, outbox, disk, publish, now
        self._reported = self._lost_so_far()
        self._reported_at = -math.inf
        self._failing, self._failing_told_at = False, -math.inf
        self._retention = Retention(history)
        self._expired_at = now().mono

    def faults(self) -> list[str]:
        return [fault for fault in (self._history.fault, self._outbox.fault) if fault]

    async def run(self) -> None:
        while True:
            self.step()
            if self._history.commit_is_due():
                await self._disk.run(self._history.commit)
            await asyncio.sleep(PERIOD_S)

    def report_drops(self) -> None:
        now, lost = self._now(), self._lost_so_far()
        for (source, what), total in lost.items():
            if count := total - self._reported[source, what]:
                self._publish("", Event("data dropped", source, f"{count} {what} ({total} in all)"), now)
                self._reported_at = now.mono
        self._reported = lost

    def step(self) -> None:
        now = self._now()
        for source, losses in (("outbox", self._outbox.spool.losses), ("history", self._history.losses)):
            while losses:
                self._publish("", Event("data dropped", source, losses.popleft()), now)
        if now.mono - self._reported_at >= REPORT_EVERY_S:
            self.report_drops()
        faults = self.faults()
        if bool(faults) != self._failing and now.mono - self._failing_told_at >= REPORT_EVERY_S:
            self._failing, self._failing_told_at = bool(faults), now.mono
            kind = "storage failing" if faults else "storage restored"
            self._publish("", Event(kind, "daemon", "; ".join(faults) or "the state folder can be written again"), now)
        if now.mono - self._expired_at >= EXPIRE_EVERY_S:
            self._retention.advance(now.mono - self._expired_at, now.wall, self.history_days * 86400)
            self._expired_at = now.mono

    def _lost_so_far(self) -> dict[tuple[str, str], int]:
        return {
            ("outbox", "messages dropped, for lack of room or through damage"): self._outbox.progress.dropped,
            ("outbox", "messages refused by the broker and set aside"): self._outbox.progress.refused,
            ("history", "rows could not be written"): self._history.dropped,
        }
