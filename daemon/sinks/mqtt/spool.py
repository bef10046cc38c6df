"""The outbox's file. Every method blocks, and is for the outbox's own thread.

Messages are stored in compressed chunks: that spares the SD card, and zlib's checksum catches a flipped byte. A chunk
is filed under its lane and the number of its last entry, packed into one key.
"""

import heapq
import sqlite3
import zlib
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from daemon.core.messages import Delivery
from daemon.storage.database import (
    PAGE_BYTES,
    DamagedRecord,
    check_header,
    connect,
    is_damage,
    readable_rows,
    set_aside,
)
from daemon.storage.repair import check_tables

T = TypeVar("T")
FILE_NAME = "outbox.sqlite"
FORMAT_VERSION = 2
CHUNK_BYTES = 32_768
PAGE_ENTRIES = 250
# The rest of the cap is for SQLite's log.
DATA_SHARE = 0.8
SCHEMA = """
CREATE TABLE IF NOT EXISTS chunks (last_number INTEGER PRIMARY KEY, lowest_delivery INTEGER, entries BLOB);
CREATE TABLE IF NOT EXISTS notes (slot INTEGER PRIMARY KEY, note BLOB);
"""
_DELETE_BETWEEN = "DELETE FROM chunks WHERE last_number BETWEEN ? AND ?"
_NEXT_TO_SHED = """SELECT * FROM chunks WHERE last_number > ? AND last_number <= ? AND lowest_delivery <= ?
    ORDER BY last_number LIMIT 1"""
PROGRESS_SLOT, STREAM_SLOT = 1, 2
NUMBER_BITS = 44
LAST_NUMBER = (1 << NUMBER_BITS) - 1
# Format 1 had one queue for everything. Its keys read as this lane, so no chunk has to be rewritten.
FORMAT_1_LANE = 0
LANE_OF = {Delivery.RESULT: 1, Delivery.ESTIMATE: 2, Delivery.RAW: 3}
FIRST_TOPIC_LANE = 4


class Entry(msgspec.Struct, array_like=True, gc=False):
    number: int  # rises across all lanes
    wall: float
    topic: str
    payload: bytes
    retained: bool
    delivery: Delivery


class LaneMark(msgspec.Struct, array_like=True):
    """Where a lane stands."""

    delivery: Delivery
    topic: str | None = None  # set for a topic that has, or had, to wait by itself
    settled: int = 0  # every entry up to this one was accepted, set aside, moved or dropped
    backlog: int = 0
    newest: int = 0


class Progress(msgspec.Struct, array_like=True):
    """Where the outbox stands. The counts run for the life of the file."""

    newest: int = 0
    format_1_settled: int = 0
    format_1_backlog: int = 0
    dropped: int = 0
    refused: int = 0
    last_durable: int = 0  # the id of the newest message that came by way of the history
    lanes: dict[int, LaneMark] = {}  # those with a backlog, as last saved

    def __post_init__(self) -> None:
        if self.format_1_backlog:
            mark = LaneMark(Delivery.RAW, None, self.format_1_settled, self.format_1_backlog, self.newest)
            self.lanes = {FORMAT_1_LANE: mark}
        self.format_1_settled = self.format_1_backlog = 0


class Spool:
    def __init__(self, path: Path, cap_bytes: int) -> None:
        self.path = path
        self.cap_bytes = cap_bytes
        self.losses: deque[str] = deque()
        self._connection: sqlite3.Connection | None = None
        self._shed_up_to = dict[tuple[int, Delivery], int]()  # for each lane: the key up to which none is left

    def progress(self) -> Progress:
        def read(database: sqlite3.Connection) -> Progress:
            progress = _get_note(database, PROGRESS_SLOT, Progress) or Progress()
            if _last_key(database, 0, (1 << 63) - 1) & LAST_NUMBER > progress.newest:
                raise DamagedRecord("its progress is behind its messages")
            return progress

        return self._transact(read)

    def note(self, slot: int, kind: type[T]) -> T | None:
        return self._transact(lambda database: _get_note(database, slot, kind))

    def save_note(self, slot: int, note: msgspec.Struct) -> None:
        self._transact(lambda database: _put_note(database, slot, note))

    def save(
        self, entries: Mapping[int, Sequence[Entry]], progress: Progress, keep_up_to: Mapping[int, int]
    ) -> Counter[int]:
        """Add `entries` and remove the settled ones. Returns how many after `keep_up_to` were dropped for room.

        All three are by lane.
        """

        def write(database: sqlite3.Connection) -> Counter[int]:
            start = 0
            for lane, mark in sorted(progress.lanes.items()):
                database.execute(_DELETE_BETWEEN, (start, _key(lane, mark.settled)))
                start = _key(lane + 1, 0)
            database.execute(_DELETE_BETWEEN, (start, (1 << 63) - 1))
            dropped, shed_up_to, unchecked = Counter[int](), dict(self._shed_up_to), 0
            chunks = [(lane, chunk) for lane, each in entries.items() for chunk in _chunks(each)]
            for count, (lane, chunk) in enumerate(sorted(chunks, key=lambda each: each[1][-1].number), 1):
                unchecked += _put_chunk(database, _key(lane, chunk[-1].number), chunk)
                if unchecked >= PAGE_BYTES * 4 or count == len(chunks):
                    dropped += self._make_room(database, progress.lanes, keep_up_to, shed_up_to)
                    unchecked = 0
            lanes = {
                lane: msgspec.structs.replace(mark, backlog=mark.backlog - dropped[lane])
                for lane, mark in progress.lanes.items()
            }
            if database.execute("PRAGMA user_version").fetchone()[0] < FORMAT_VERSION:
                database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")  # in the transaction that makes it so
            after = msgspec.structs.replace(progress, lanes=lanes, dropped=progress.dropped + dropped.total())
            _put_note(database, PROGRESS_SLOT, after)
            database.commit()
            self._shed_up_to = shed_up_to
            return dropped

        return self._transact(write)

    def load(self, lane: int, after: int, wanted: int) -> list[Entry]:
        """The lane's next chunks, in order, until they hold the number of entries wanted."""

        def read(database: sqlite3.Connection) -> list[Entry]:
            page: list[Entry] = []
            size, previous = 0, _key(lane, after)
            query = "SELECT * FROM chunks WHERE last_number > ? AND last_number <= ? ORDER BY last_number"
            for row in database.execute(query, (previous, _key(lane, LAST_NUMBER))):
                if row[0] <= previous:
                    raise DamagedRecord("chunks are out of order")
                page += [entry for entry in _entries(row) if entry.number > previous & LAST_NUMBER]
                size, previous = size + len(row[2]), row[0]
                if len(page) >= wanted or (page and size >= CHUNK_BYTES * 4):
                    break
            return page

        return self._transact(read)

    def sync(self) -> None:
        """Make all that was saved safe from a power cut, and hand back the space of a drained backlog."""

        def checkpoint(database: sqlite3.Connection) -> None:
            if _used_bytes(database) * 100 < self.path.stat().st_size:
                database.execute("VACUUM")
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")

        self._transact(checkpoint)

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _make_room(
        self,
        database: sqlite3.Connection,
        lanes: Mapping[int, LaneMark],
        keep_up_to: Mapping[int, int],
        shed_up_to: dict[tuple[int, Delivery], int],
    ) -> Counter[int]:
        """Drop the oldest entries of the lowest delivery until the file fits."""

        def rows(lane: int, delivery: Delivery) -> Iterator[tuple[int, int, bytes]]:
            after, end = max(_key(lane, keep_up_to[lane]), shed_up_to.get((lane, delivery), 0)), _key(lane, LAST_NUMBER)
            while row := database.execute(_NEXT_TO_SHED, (after, end, delivery)).fetchone():
                yield row
                after = row[0]
            shed_up_to[lane, delivery] = _last_key(database, after, end) or after

        dropped = Counter[int]()
        for delivery in (Delivery.RAW, Delivery.ESTIMATE, Delivery.RESULT):
            sources = (rows(lane, delivery) for lane, mark in lanes.items() if mark.delivery <= delivery)
            oldest_first = heapq.merge(*sources, key=lambda row: row[0] & LAST_NUMBER)
            while _used_bytes(database) > self.cap_bytes * DATA_SHARE and (row := next(oldest_first, None)):
                lane, entries = row[0] >> NUMBER_BITS, _entries(row)
                shed_up_to[lane, delivery] = row[0]
                kept = [entry for entry in entries if entry.delivery > delivery or entry.number <= keep_up_to[lane]]
                dropped[lane] += len(entries) - len(kept)
                database.execute("DELETE FROM chunks WHERE last_number = ?", (row[0],))
                if kept:
                    _put_chunk(database, row[0], kept)
        return dropped

    def _open(self) -> sqlite3.Connection:
        if self._connection is None:
            check_header(self.path)
            connection = connect(self.path, FORMAT_VERSION, exclusive=True)
            try:
                log_bytes = min(self.cap_bytes // 20, 1 << 20)
                connection.execute(f"PRAGMA wal_autocheckpoint = {log_bytes // PAGE_BYTES}")
                connection.execute(f"PRAGMA journal_size_limit = {log_bytes}")
                connection.executescript(SCHEMA)
                check_tables(connection, SCHEMA)
            except sqlite3.Error:
                connection.close()
                raise
            self._connection = connection
        return self._connection

    def _transact(self, work: Callable[[sqlite3.Connection], T]) -> T:
        try:
            with self._open() as database:
                return work(database)
        except (sqlite3.DatabaseError, UnicodeError) as error:
            if not is_damage(error):
                raise
            self._salvage(error)
        with self._open() as database:
            return work(database)

    def _salvage(self, error: Exception) -> None:
        """Move what can still be read to a fresh file. The stream is not carried over: its promise is in doubt."""
        self.close()
        aside = set_aside(self.path)
        progress = Progress()
        for row in readable_rows(aside, "notes"):
            with suppress(DamagedRecord):
                progress = _unpack(row[-1], Progress) if row[0] == PROGRESS_SLOT else progress
        counts = Counter[int]()
        with self._open() as database:
            for row in readable_rows(aside, "chunks"):
                with suppress(DamagedRecord):
                    entries = _entries(row)
                    _put_chunk(database, row[0], entries)
                    lane, first = row[0] >> NUMBER_BITS, entries[0]
                    fresh = LaneMark(
                        first.delivery if lane != FORMAT_1_LANE else Delivery.RAW,
                        first.topic if lane >= FIRST_TOPIC_LANE else None,
                    )
                    mark = progress.lanes.setdefault(lane, fresh)
                    counts[lane] += sum(entry.number > mark.settled for entry in entries)
                    mark.newest, mark.backlog = max(mark.newest, row[0] & LAST_NUMBER), max(mark.backlog, counts[lane])
                    progress.newest = max(progress.newest, mark.newest)
            saved = counts.total()
            _put_note(database, PROGRESS_SLOT, progress)
        self.losses.append(f"{self.path.name} was damaged ({error}): kept as {aside.name}, {saved} messages recovered")


def _used_bytes(database: sqlite3.Connection) -> int:
    pages, free = (database.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "freelist_count"))
    return int(pages - free) * PAGE_BYTES


def _chunks(entries: Sequence[Entry]) -> Iterator[Sequence[Entry]]:
    start = size = 0
    for end, entry in enumerate(entries, 1):
        size += len(entry.payload)
        if size >= CHUNK_BYTES or end == len(entries):
            yield entries[start:end]
            start, size = end, 0


def _key(lane: int, number: int) -> int:
    return lane << NUMBER_BITS | number


def _put_chunk(database: sqlite3.Connection, key: int, entries: Sequence[Entry]) -> int:
    """Returns its size."""
    lowest, blob = min(entry.delivery for entry in entries), _pack((key, entries))
    database.execute("INSERT OR REPLACE INTO chunks VALUES (?, ?, ?)", (key, lowest, blob))
    return len(blob)


def _entries(row: tuple[int, int, bytes]) -> list[Entry]:
    key, entries = _unpack(row[-1], tuple[int, list[Entry]])
    if key != row[0]:
        raise DamagedRecord("a chunk is filed under the wrong number")
    return entries


def _last_key(database: sqlite3.Connection, lowest: int, highest: int) -> int:
    query = "SELECT max(last_number) FROM chunks WHERE last_number BETWEEN ? AND ?"
    return database.execute(query, (lowest, highest)).fetchone()[0] or 0


def _get_note(database: sqlite3.Connection, slot: int, kind: type[T]) -> T | None:
    row = database.execute("SELECT note FROM notes WHERE slot = ?", (slot,)).fetchone()
    return _unpack(row[0], kind) if row else None


def _put_note(database: sqlite3.Connection, slot: int, note: msgspec.Struct) -> None:
    database.execute("INSERT OR REPLACE INTO notes VALUES (?, ?)", (slot, _pack(note)))


def _pack(value: object) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(value), 1)


def _unpack(blob: bytes, kind: type[T]) -> T:
    try:
        return msgspec.msgpack.decode(zlib.decompress(blob), type=kind)
    except (zlib.error, msgspec.DecodeError, TypeError) as error:
        raise DamagedRecord("a record fails its checksum") from error
