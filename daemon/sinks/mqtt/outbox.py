"""The queue of messages that the broker has not accepted yet.

A message goes out from memory at once. It is written to the spool only if it is still unaccepted half a second later,
so a healthy link costs the SD card nothing.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Container
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import msgspec

from daemon.core.messages import Delivery
from daemon.errors import InputError
from daemon.sinks.mqtt import spool
from daemon.sinks.mqtt.refused import keep_refused
from daemon.sinks.mqtt.spool import Entry, Progress, Spool
from daemon.sinks.mqtt.status import OutboxStatus
from daemon.sinks.mqtt.stream import Stream, StreamRecord
from daemon.storage.database import PAGE_BYTES, STORAGE_ERRORS

T = TypeVar("T")
TICK_S = 0.25
SAVE_AFTER_S = 0.5
SYNC_EVERY_S = 30.0
MOST_READY = 1000
# What may wait in memory while the disk refuses.
MOST_UNSAVED_BYTES = 8 << 20

log = logging.getLogger(__name__)


class Outbox:
    """Entries pass from `take` to `settle` in order. Those that are not settled are in the spool or in `_unsaved`."""

    def __init__(self, state_dir: Path, cap_bytes: int, monotonic: Callable[[], float] = time.monotonic) -> None:
        self.spool = Spool(state_dir / spool.FILE_NAME, cap_bytes)
        self.on_ready: Callable[[], None] = lambda: None
        self.fault: str | None = None
        self.delivered = 0
        self._monotonic = monotonic
        self._thread = ThreadPoolExecutor(1, "outbox")
        self._wake = asyncio.Event()
        self._stepping: asyncio.Future[None] | None = None
        self._unsaved: deque[Entry] = deque()
        self._unsaved_at: deque[float] = deque()
        self._ready: deque[Entry] = deque()
        self._taken: deque[Entry] = deque()
        self._refused: list[tuple[Entry, str]] = []
        self._newest_retained: dict[str, Entry] = {}
        self._online = False
        self._caught_up = False  # whether every unsettled entry is in `_ready` or `_taken`
        self._oldest_wall: float | None = None
        self._unsynced_since: float | None = None
        self.progress, self.stream = self._open(state_dir)
        self._saved = msgspec.structs.replace(self.progress)
        self._loaded_up_to = self._synced_up_to = self.progress.settled

    def put(self, topic: str, payload: bytes, wall: float, retained: bool, delivery: Delivery) -> None:
        progress = self.progress
        progress.newest += 1
        progress.backlog += 1
        entry = Entry(progress.newest, wall, topic, payload, retained, delivery)
        self._unsaved.append(entry)
        self._unsaved_at.append(self._monotonic())
        if retained:
            self._newest_retained[topic] = entry
        if self._caught_up and len(self._ready) < MOST_READY:
            self._ready.append(entry)
            self._loaded_up_to = entry.number
            self.on_ready()
        else:
            self._caught_up = False

    def take(self) -> tuple[Entry, bool] | None:
        """The next entry to send, and whether to retain it: a replay must not leave an old value retained."""
        if not self._caught_up and len(self._ready) < spool.PAGE_ENTRIES:
            self._wake.set()
        if not self._ready:
            return None
        entry = self._ready.popleft()
        self._taken.append(entry)
        superseded = not self._caught_up and self._newest_retained.get(entry.topic, entry).number > entry.number
        return entry, entry.retained and not superseded

    def standing_results(self) -> list[Entry]:
        """The retained results that the broker has had already. One that restarted may have forgotten them."""
        newest = self._newest_retained.values()
        return [each for each in newest if each.delivery is Delivery.RESULT and each.number <= self.progress.settled]

    def forget_retained_outside(self, stems: Container[str]) -> None:
        """What has left the config must not come back at each connect, after someone has cleared it."""
        newest = self._newest_retained.items()
        self._newest_retained = {topic: entry for topic, entry in newest if topic.rpartition("/")[0] in stems}

    def has_retained(self, topic: str) -> bool:
        return topic in self._newest_retained

    @property
    def safe_up_to(self) -> int:
        """Not even a power cut can lose the entries up to this one."""
        return max(self.progress.settled, self._synced_up_to)

    @property
    def oldest_taken(self) -> Entry | None:
        return self._taken[0] if self._taken else None

    def settle(self, refusal: str | None = None) -> None:
        """The broker accepted the oldest entry taken, or refused it for good."""
        entry = self._taken.popleft()
        self.progress.settled = entry.number
        self.progress.backlog -= 1
        if refusal:
            self.progress.refused += 1
            self._refused.append((entry, refusal))
        else:
            self.delivered += 1
        self._release_unsaved(entry.number)

    def set_online(self, online: bool) -> None:
        """Start again from the first entry that is not settled."""
        self._online, self._caught_up = online, False
        self._ready.clear()
        self._taken.clear()
        self._loaded_up_to = self.progress.settled
        self._oldest_wall = None
        self._wake.set()

    def status(self, wall: float) -> OutboxStatus:
        head = self._taken or self._ready
        oldest = head[0].wall if head else self._oldest_wall
        backlog = self.progress.backlog
        age_s = max(0.0, wall - oldest) if backlog and oldest is not None else None
        return OutboxStatus(backlog, age_s, self.delivered, self.progress.dropped, self.progress.refused)

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            timer = loop.call_later(TICK_S, self._wake.set)
            await self._wake.wait()
            timer.cancel()
            self._wake.clear()
            # A save that is under way must finish, or closing would store its entries twice.
            self._stepping = asyncio.ensure_future(self.step())
            await asyncio.shield(self._stepping)

    async def step(self) -> None:
        """Save what has waited too long, load what the broker is ready for, and sync now and then."""
        try:
            if self._save_is_due():
                await self._save()
            if self._refused:
                refused, self._refused = self._refused, []
                await self._off_loop(keep_refused, self.spool.path.parent, refused)
            if self.stream.needs_saving:
                await self._off_loop(self._save_stream, self.stream.record())
            if self._unsynced_since is not None and self._monotonic() - self._unsynced_since >= SYNC_EVERY_S:
                self._unsynced_since = None
                await self._off_loop(self.spool.sync)
                self._synced_up_to = self._saved.newest
        except STORAGE_ERRORS as error:
            self._fail(error)
            self._shed_unsaved()
        try:
            await self._load()
        except STORAGE_ERRORS as error:
            self._fail(error)

    async def close(self) -> None:
        if self._stepping:
            await asyncio.wait([self._stepping])
        try:
            await self._save()
            await self._off_loop(keep_refused, self.spool.path.parent, self._refused)
            await self._off_loop(self._save_stream, self.stream.record(stopping=True))
            self._synced_up_to = self._saved.newest
        except STORAGE_ERRORS as error:
            self._fail(error)
            if self._unsaved:
                log.error("%d messages are lost: %s", len(self._unsaved), self.fault)
        await self._off_loop(self.spool.close)
        self._thread.shutdown()

    def _open(self, state_dir: Path) -> tuple[Progress, Stream]:
        path = self.spool.path
        holds_data = path.exists() and path.stat().st_size > PAGE_BYTES
        progress, record = Progress(), None
        try:
            progress = self.spool.progress()
            record = self.spool.note(spool.STREAM_SLOT, StreamRecord)
        except STORAGE_ERRORS as error:
            # Numbering afresh would write over the messages in it.
            if holds_data and not self.spool.losses and path.exists():
                raise InputError(f"cannot open {path}: {error}") from error
        stream = Stream(state_dir, record)
        if stream.ran_before and record is None and not self.spool.losses:
            self.spool.losses.append(f"{path.name} is missing or empty: any messages that it held are lost")
        try:
            self._save_stream(stream.record())
        except STORAGE_ERRORS as error:
            self._fail(error)
        return progress, stream

    def _save_stream(self, record: StreamRecord) -> None:
        self.spool.save_note(spool.STREAM_SLOT, record)
        self.spool.sync()

    def _save_is_due(self) -> bool:
        progress, saved = self.progress, self._saved
        if self._unsaved and self._monotonic() - self._unsaved_at[0] >= SAVE_AFTER_S:
            return True
        spool_has_settled_entries = saved.backlog > 0 and progress.settled > saved.settled
        counts_changed = (progress.dropped, progress.refused) != (saved.dropped, saved.refused)
        return spool_has_settled_entries or counts_changed or self.fault is not None

    async def _save(self) -> None:
        progress = msgspec.structs.replace(self.progress)
        dropped = await self._off_loop(self.spool.save, list(self._unsaved), progress, self._loaded_up_to)
        self._release_unsaved(progress.newest)
        for counts in (progress, self.progress):
            counts.count_dropped(dropped)
        self._saved = progress
        if dropped:
            self._oldest_wall = None
        if self._unsynced_since is None:
            self._unsynced_since = self._monotonic()
        if self.fault:
            log.info("%s can be written again", self.spool.path)
            self.fault = None

    async def _load(self) -> None:
        wants_page = self._online and not self._caught_up and len(self._ready) < spool.PAGE_ENTRIES
        wants_age = not self._online and self._oldest_wall is None and self.progress.backlog > 0
        if not (wants_page or wants_age):
            return
        after = self._loaded_up_to
        spool_has_more = self._saved.backlog > 0 and after < self._saved.newest
        page = await self._off_loop(self.spool.load, after) if spool_has_more else []
        if after != self._loaded_up_to:  # the connection changed meanwhile
            return
        from_memory = not page
        if from_memory:
            page = [entry for entry in self._unsaved if entry.number > after]
        if not self._online:
            self._oldest_wall = page[0].wall if page else None
            return
        self._ready.extend(page)
        self._loaded_up_to = page[-1].number if page else after
        if from_memory:
            self._caught_up = True
            # Whatever is still owed and did not turn up was lost to damage.
            self.progress.count_dropped(self.progress.backlog - len(self._ready) - len(self._taken))
        self.on_ready()

    def _fail(self, error: Exception) -> None:
        if not self.fault:
            log.error("cannot write %s: %s", self.spool.path, error)
        self.fault = f"cannot write {self.spool.path.name}: {error}"

    def _release_unsaved(self, up_to: int) -> None:
        while self._unsaved and self._unsaved[0].number <= up_to:
            self._unsaved.popleft()
            self._unsaved_at.popleft()

    def _shed_unsaved(self) -> None:
        excess = sum(len(entry.payload) for entry in self._unsaved) - MOST_UNSAVED_BYTES
        shed = set()
        for entry in sorted(self._unsaved, key=lambda entry: entry.delivery) if excess > 0 else ():
            if excess > 0 and entry.number > self._loaded_up_to:
                excess -= len(entry.payload)
                shed.add(entry.number)
        if shed:
            kept = [pair for pair in zip(self._unsaved, self._unsaved_at, strict=True) if pair[0].number not in shed]
            self._unsaved, self._unsaved_at = deque(entry for entry, _ in kept), deque(at for _, at in kept)
            self.progress.count_dropped(len(shed))

    def _off_loop(self, work: Callable[..., T], *args: object) -> "asyncio.Future[T]":
        return asyncio.get_running_loop().run_in_executor(self._thread, work, *args)
