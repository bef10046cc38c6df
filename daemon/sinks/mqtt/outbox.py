"""The messages that the broker has not accepted yet.

Results, estimates and raw values each have a lane, and drain in that order. A topic that is held gets a lane of its
own: each of its entries moves there on reaching the front of the shared one, so that it keeps its order.

A message goes out from memory at once. It is written to the spool only if it is still unaccepted half a second later,
so a healthy link costs the SD card nothing.
"""

import asyncio
import itertools
import logging
import math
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
from daemon.sinks.mqtt.lane import MOST_READY, Lane
from daemon.sinks.mqtt.refused import keep_refused
from daemon.sinks.mqtt.spool import Entry, LaneMark, Progress, Spool
from daemon.sinks.mqtt.status import OutboxStatus
from daemon.sinks.mqtt.stream import Stream, StreamRecord
from daemon.storage.database import PAGE_BYTES, STORAGE_ERRORS

T = TypeVar("T")
TICK_S = 0.25
SAVE_AFTER_S = 0.5
SYNC_EVERY_S = 30.0
# What may wait in memory while the disk refuses.
MOST_UNSAVED_BYTES = 8 << 20

log = logging.getLogger(__name__)


class Outbox:
    def __init__(self, state_dir: Path, cap_bytes: int, monotonic: Callable[[], float] = time.monotonic) -> None:
        self.spool = Spool(state_dir / spool.FILE_NAME, cap_bytes)
        self.on_ready: Callable[[], None] = lambda: None
        self.fault: str | None = None
        self.delivered = 0
        self._monotonic = monotonic
        self._thread = ThreadPoolExecutor(1, "outbox")
        self._wake = asyncio.Event()
        self._stepping: asyncio.Future[None] | None = None
        self._refused: list[tuple[Entry, str]] = []
        self._newest_retained: dict[str, Entry] = {}
        self._online = False
        self._unsynced_since: float | None = None
        self._moved_unsynced: deque[int] = deque()  # results that are settled in their shared lane, yet not safe
        self.progress, self.stream = self._open(state_dir)
        self._saved = msgspec.structs.replace(self.progress)
        self._synced_up_to = self.progress.newest
        marks = {lane_id: LaneMark(delivery) for delivery, lane_id in spool.LANE_OF.items()} | self.progress.lanes
        self._lanes = {lane_id: Lane(lane_id, mark) for lane_id, mark in sorted(marks.items())}
        self._shared = {delivery: self._lanes[lane_id] for delivery, lane_id in spool.LANE_OF.items()}
        self._of_topic = {lane.topic: lane for lane in self._lanes.values() if lane.topic}
        self._diverted = dict(self._of_topic)  # the topics whose entries go by way of their own lane
        self._arrange()

    @property
    def backlog(self) -> int:
        return sum(lane.backlog for lane in self._lanes.values())

    @property
    def has_flowing_backlog(self) -> bool:
        return any(lane.backlog for lane in self._flowing)

    def put(self, topic: str, payload: bytes, wall: float, retained: bool, delivery: Delivery) -> None:
        self.progress.newest += 1
        entry = Entry(self.progress.newest, wall, topic, payload, retained, delivery)
        if retained:
            self._newest_retained[topic] = entry
        if self._shared[delivery].append(entry, self._monotonic()):
            self.on_ready()

    def take(self) -> tuple[Lane, Entry, bool] | None:
        """The next entry to send, and whether to retain it: a replay must not leave an old value retained."""
        for lane in self._flowing:
            while lane.ready and lane.allowance and len(lane.taken) < MOST_READY:
                entry = lane.ready.popleft()
                lane.taken.append(entry)
                if not lane.caught_up and len(lane.ready) < spool.PAGE_ENTRIES:
                    self._wake.set()
                if entry.topic in self._diverted and not lane.topic:
                    self._advance(lane)
                    continue
                lane.allowance -= 1
                superseded = not lane.caught_up and self._newest_retained.get(entry.topic, entry).number > entry.number
                return lane, entry, entry.retained and not superseded
        # An entry that has just moved may be ready in a lane that was passed.
        return self.take() if self._diverted and any(map(_can_give, self._flowing)) else None

    def settle(self, lane: Lane, entry: Entry, refusal: str | None = None) -> None:
        """The broker accepted the entry, or can never do so. One that has moved or been rewound is sent again."""
        if not (lane.taken and lane.taken[0].number <= entry.number <= lane.taken[-1].number):
            return
        if refusal:
            self.progress.refused += 1
            self._refused.append((entry, refusal))
        else:
            self.delivered += 1
        if entry is lane.taken[0] and not (self._diverted or lane.answered):
            lane.settle_oldest()
        else:
            lane.answered.add(entry.number)
            self._advance(lane)

    def hold(self, topic: str) -> None:
        """Let the topic's entries wait, with those that are taken and not settled."""
        if not (lane := self._of_topic.get(topic)):
            lane_id = next(each for each in itertools.count(spool.FIRST_TOPIC_LANE) if each not in self._lanes)
            lane = self._lanes[lane_id] = self._of_topic[topic] = Lane(lane_id, LaneMark(Delivery.RESULT, topic))
        self._diverted[topic], lane.allowance = lane, 0
        lane.rewind()
        for shared in self._flowing:
            self._advance(shared)
        self._arrange()

    def hold_again(self) -> list[str]:
        """Hold, and return, the topics that still have messages from when they were last held."""
        waiting = [topic for topic, lane in self._diverted.items() if lane.backlog]
        self._diverted.clear()
        for topic in waiting:
            self.hold(topic)
        self._arrange()
        return waiting

    def release(self, topic: str, most: float = math.inf) -> None:
        if lane := self._diverted.get(topic):
            lane.allowance = most
            self._arrange()
            self._wake.set()

    def holds_messages(self, topic: str) -> bool:
        return topic in self._diverted and self._diverted[topic].backlog > 0

    def standing_results(self) -> list[Entry]:
        """The retained results that the broker has had already. One that restarted may have forgotten them."""
        settled = self._shared[Delivery.RESULT].settled
        return [
            entry
            for topic, entry in self._newest_retained.items()
            if entry.delivery is Delivery.RESULT and entry.number <= settled and not self.holds_messages(topic)
        ]

    def forget_retained_outside(self, stems: Container[str]) -> None:
        """What has left the config must not come back at each connect, after someone has cleared it."""
        newest = self._newest_retained.items()
        self._newest_retained = {topic: entry for topic, entry in newest if topic.rpartition("/")[0] in stems}

    def has_retained(self, topic: str) -> bool:
        return topic in self._newest_retained

    @property
    def safe_up_to(self) -> int:
        """Not even a power cut can lose the results up to this one."""
        accepted = self._moved_unsynced[0] - 1 if self._moved_unsynced else self._shared[Delivery.RESULT].settled
        return max(accepted, self._synced_up_to)

    def set_online(self, online: bool) -> None:
        """Start again from the first entries that are not settled."""
        self._online = online
        for lane in self._lanes.values():
            lane.rewind()
        self._wake.set()

    def status(self, wall: float) -> OutboxStatus:
        walls = [oldest for lane in self._lanes.values() if (oldest := lane.oldest()) is not None]
        age_s = max(0.0, wall - min(walls)) if walls else None
        return OutboxStatus(self.backlog, age_s, self.delivered, self.progress.dropped, self.progress.refused)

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
                self._note_synced()
        except STORAGE_ERRORS as error:
            self._fail(error)
            self._shed_unsaved()
        try:
            for lane in [lane for lane in self._lanes.values() if not lane.caught_up]:
                await self._load(lane)
        except STORAGE_ERRORS as error:
            self._fail(error)
        self._merge_lanes()

    async def close(self) -> None:
        if self._stepping:
            await asyncio.wait([self._stepping])
        try:
            await self._save()
            await self._off_loop(keep_refused, self.spool.path.parent, self._refused)
            await self._off_loop(self._save_stream, self.stream.record(stopping=True))
            self._note_synced()
        except STORAGE_ERRORS as error:
            self._fail(error)
            if lost := sum(len(lane.unsaved) for lane in self._lanes.values()):
                log.error("%d messages are lost: %s", lost, self.fault)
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

    def _arrange(self) -> None:
        """A queue of format 1 holds older messages of any topic, so the shared lanes wait for it."""
        old = self._lanes.get(spool.FORMAT_1_LANE)
        own = [lane for lane in self._diverted.values() if lane.allowance]
        shared = [old] if old and old.backlog else list(self._shared.values())
        self._flowing = sorted(shared + own, key=lambda lane: -lane.delivery)

    def _advance(self, lane: Lane) -> None:
        """Settle from the front of the lane, as far as the entries are answered or belong in another."""
        while lane.taken:
            entry = lane.taken[0]
            own = None if lane.topic else self._diverted.get(entry.topic)
            # One that overtook a refused message of its topic goes again after it, so that the newest comes last.
            if own and (own.backlog or entry.number not in lane.answered):
                self._move(entry, own, lane)
            elif entry.number not in lane.answered:
                break
            lane.answered.discard(entry.number)
            lane.settle_oldest()
            if lane.topic and self._moved_unsynced and entry.number in self._moved_unsynced:
                self._moved_unsynced.remove(entry.number)

    def _move(self, entry: Entry, own: Lane, shared: Lane) -> None:
        """One transaction saves both lanes, so a kill finds the entry in one or the other."""
        if entry.number > own.newest:  # a damaged file may have it in both
            own.delivery, own.smallest_payload = entry.delivery, min(own.smallest_payload, len(entry.payload))
            own.append(entry, self._monotonic())
        if shared is self._shared[Delivery.RESULT]:
            self._moved_unsynced.append(entry.number)

    def _merge_lanes(self) -> None:
        """A topic that has caught up goes straight from its shared lane again."""
        drained = {topic for topic, lane in self._diverted.items() if lane.allowance > 1 and not lane.backlog}
        if drained:
            drained -= {entry.topic for lane in self._lanes.values() for entry in lane.taken}
        for topic in drained:
            del self._diverted[topic]
        if drained or spool.FORMAT_1_LANE in self._lanes:
            self._arrange()
            self.on_ready()

    def _note_synced(self) -> None:
        self._synced_up_to = self._saved.newest
        while self._moved_unsynced and self._moved_unsynced[0] <= self._synced_up_to:
            self._moved_unsynced.popleft()

    def _save_is_due(self) -> bool:
        progress, saved, due_at = self.progress, self._saved, self._monotonic() - SAVE_AFTER_S
        return (
            any(lane.unsaved and lane.unsaved_at[0] <= due_at for lane in self._lanes.values())
            or any(self._lanes[lane_id].settled > mark.settled for lane_id, mark in saved.lanes.items())
            or (progress.dropped, progress.refused) != (saved.dropped, saved.refused)
            or self.fault is not None
        )

    async def _save(self) -> None:
        lanes = [lane for lane in self._lanes.values() if lane.backlog]
        progress = msgspec.structs.replace(self.progress, lanes={lane.id: lane.mark() for lane in lanes})
        entries = {lane.id: list(lane.unsaved) for lane in lanes}
        loaded = {lane.id: lane.loaded_up_to for lane in lanes}
        dropped = await self._off_loop(self.spool.save, entries, progress, loaded)
        for lane in lanes:
            lane.release_unsaved(progress.lanes[lane.id].newest)
            self._count_dropped(lane, dropped[lane.id])
        progress.dropped += dropped.total()
        self._saved = progress
        if self._unsynced_since is None:
            self._unsynced_since = self._monotonic()
        if self.fault:
            log.info("%s can be written again", self.spool.path)
            self.fault = None

    async def _load(self, lane: Lane) -> None:
        """A lane that cannot send loads nothing, since what is loaded cannot be dropped. It only finds its age."""

        def can_send() -> bool:
            return self._online and lane.allowance > 0

        if len(lane.ready) >= spool.PAGE_ENTRIES if can_send() else (not lane.backlog or lane.oldest() is not None):
            return
        after, saved = lane.loaded_up_to, self._saved.lanes.get(lane.id)
        wanted = int(min(lane.allowance, spool.PAGE_ENTRIES)) if can_send() else 1
        page = await self._off_loop(self.spool.load, lane.id, after, wanted) if saved and after < saved.newest else []
        if after != lane.loaded_up_to:  # it was rewound meanwhile
            return
        from_memory = not page
        if from_memory:
            page = [entry for entry in lane.unsaved if entry.number > after]
        lane.oldest_wall = page[0].wall if page and not can_send() else None
        if not can_send():
            return
        lane.ready.extend(page)
        lane.loaded_up_to = page[-1].number if page else after
        if from_memory:
            lane.caught_up = True
            # Whatever is still owed and did not turn up was lost to damage.
            self._count_dropped(lane, lane.backlog - len(lane.ready) - len(lane.taken))
        self.on_ready()

    def _count_dropped(self, lane: Lane, count: int) -> None:
        if count:
            lane.backlog -= count
            lane.oldest_wall = None
            self.progress.dropped += max(count, 0)

    def _fail(self, error: Exception) -> None:
        if not self.fault:
            log.error("cannot write %s: %s", self.spool.path, error)
        self.fault = f"cannot write {self.spool.path.name}: {error}"

    def _shed_unsaved(self) -> None:
        unsaved = [(entry, lane) for lane in self._lanes.values() for entry in lane.unsaved]
        excess = sum(len(entry.payload) for entry, _ in unsaved) - MOST_UNSAVED_BYTES
        if excess <= 0:
            return
        shed = set()
        for entry, lane in sorted(unsaved, key=lambda each: (each[0].delivery, each[0].number)):
            if excess > 0 and entry.number > lane.loaded_up_to:
                excess -= len(entry.payload)
                shed.add(entry.number)
        for lane in self._lanes.values():
            self._count_dropped(lane, lane.shed_unsaved(shed))

    def _off_loop(self, work: Callable[..., T], *args: object) -> "asyncio.Future[T]":
        return asyncio.get_running_loop().run_in_executor(self._thread, work, *args)


def _can_give(lane: Lane) -> bool:
    return bool(lane.ready and lane.allowance) and len(lane.taken) < MOST_READY
