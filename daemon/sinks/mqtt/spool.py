"""The outbox's file. Every method blocks, and is for the outbox's own thread.

Messages are stored in compressed chunks: that spares the SD card, and zlib's checksum catches a flipped byte.
"""

import sqlite3
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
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
FORMAT_VERSION = 1
CHUNK_BYTES = 32_768
PAGE_ENTRIES = 250
# The rest of the cap is for SQLite's log.
DATA_SHARE = 0.8
SCHEMA = """
CREATE TABLE IF NOT EXISTS chunks (last_number INTEGER PRIMARY KEY, lowest_delivery INTEGER, entries BLOB);
CREATE TABLE IF NOT EXISTS notes (slot INTEGER PRIMARY KEY, note BLOB);
"""
PROGRESS_SLOT, STREAM_SLOT = 1, 2


class Entry(msgspec.Struct, array_like=True, gc=False):
    number: int  # its place in the queue
    wall: float
    topic: str
    payload: bytes
    retained: bool
    delivery: Delivery


class Progress(msgspec.Struct, array_like=True):
    """Where the queue stands. The counts run for the life of the file."""

    newest: int = 0
    settled: int = 0  # every entry up to this one was accepted, refused or dropped
    backlog: int = 0
    dropped: int = 0
    refused: int = 0
    last_durable: int = 0  # the id of the newest message that came by way of the history

    def count_dropped(self, count: int) -> None:
        self.backlog -= count
        self.dropped += max(count, 0)


class Spool:
    def __init__(self, path: Path, cap_bytes: int) -> None:
        self.path = path
        self.cap_bytes = cap_bytes
        self.losses: deque[str] = deque()
        self._connection: sqlite3.Connection | None = None
        self._shed_up_to = dict.fromkeys(Delivery, 0)

    def progress(self) -> Progress:
        def read(database: sqlite3.Connection) -> Progress:
            progress = _get_note(database, PROGRESS_SLOT, Progress) or Progress()
            if _last_number(database) > progress.newest:
                raise DamagedRecord("its progress is behind its messages")
            return progress

        return self._transact(read)

    def note(self, slot: int, kind: type[T]) -> T | None:
        return self._transact(lambda database: _get_note(database, slot, kind))

    def save_note(self, slot: int, note: msgspec.Struct) -> None:
        self._transact(lambda database: _put_note(database, slot, note))

    def save(self, entries: Sequence[Entry], progress: Progress, keep_up_to: int) -> int:
        """Add `entries` and remove the settled ones. Returns how many after `keep_up_to` were dropped for room."""

        def write(database: sqlite3.Connection) -> int:
            database.execute("DELETE FROM chunks WHERE last_number <= ?", (progress.settled,))
            dropped = 0
            shed_up_to = dict(self._shed_up_to)
            for chunk in _chunks(entries):
                _put_chunk(database, chunk[-1].number, chunk)
                dropped += self._make_room(database, keep_up_to, shed_up_to)
            after = msgspec.structs.replace(progress)
            after.count_dropped(dropped)
            _put_note(database, PROGRESS_SLOT, after)
            database.commit()
            self._shed_up_to = shed_up_to
            return dropped

        return self._transact(write)

    def load(self, after: int) -> list[Entry]:
        """The next page of entries, in order."""

        def read(database: sqlite3.Connection) -> list[Entry]:
            page: list[Entry] = []
            size, previous = 0, after
            for row in database.execute("SELECT * FROM chunks WHERE last_number > ? ORDER BY last_number", (after,)):
                if row[0] <= previous:
                    raise DamagedRecord("chunks are out of order")
                page += [entry for entry in _entries(row) if entry.number > previous]
                size, previous = size + len(row[2]), row[0]
                if len(page) >= PAGE_ENTRIES or (page and size >= CHUNK_BYTES * 4):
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

    def _make_room(self, database: sqlite3.Connection, keep_up_to: int, shed_up_to: dict[Delivery, int]) -> int:
        """Drop the oldest entries of the lowest delivery until the file fits."""
        dropped = 0
        for delivery in (Delivery.RAW, Delivery.ESTIMATE, Delivery.RESULT):
            while _used_bytes(database) > self.cap_bytes * DATA_SHARE:
                row = database.execute(
                    "SELECT * FROM chunks WHERE last_number > ? AND lowest_delivery <= ? ORDER BY last_number LIMIT 1",
                    (max(keep_up_to, shed_up_to[delivery]), delivery),
                ).fetchone()
                if row is None:
                    shed_up_to[delivery] = _last_number(database)
                    break
                shed_up_to[delivery] = row[0]
                entries = _entries(row)
                kept = [entry for entry in entries if entry.delivery > delivery or entry.number <= keep_up_to]
                dropped += len(entries) - len(kept)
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
        counts = {}
        with self._open() as database:
            for row in readable_rows(aside, "chunks"):
                with suppress(DamagedRecord):
                    entries = _entries(row)
                    _put_chunk(database, row[0], entries)
                    counts[row[0]] = sum(entry.number > progress.settled for entry in entries)
            saved = sum(counts.values())
            progress.newest = max([progress.newest, *counts])
            progress.backlog = max(progress.backlog, saved)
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


def _put_chunk(database: sqlite3.Connection, last_number: int, entries: Sequence[Entry]) -> None:
    lowest = min(entry.delivery for entry in entries)
    row = (last_number, lowest, _pack((last_number, entries)))
    database.execute("INSERT OR REPLACE INTO chunks VALUES (?, ?, ?)", row)


def _entries(row: tuple[int, int, bytes]) -> list[Entry]:
    last_number, entries = _unpack(row[-1], tuple[int, list[Entry]])
    if last_number != row[0]:
        raise DamagedRecord("a chunk is filed under the wrong number")
    return entries


def _last_number(database: sqlite3.Connection) -> int:
    return database.execute("SELECT max(last_number) FROM chunks").fetchone()[0] or 0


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
