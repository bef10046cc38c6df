"""Sequence numbers that are never reused within a stream, without a disk write for each."""

import secrets
from pathlib import Path

import msgspec

MARKER_NAME = "outbox.marker"
# After a kill, every topic resumes this far past its last saved number.
RESERVE = 1_000_000


class StreamRecord(msgspec.Struct):
    name: str
    floor: int  # where a topic that is not in `last` starts from
    last: dict[str, int]
    stopped_cleanly: bool
    marker: int


class Stream:
    """A record is trusted only if the marker file is just as it was when that record was made.

    The kernel sets a file's change time and no tool can restore it. So a record that came from a backup, or that a
    failed write left behind, does not match, and a new stream starts.
    """

    def __init__(self, state_dir: Path, record: StreamRecord | None) -> None:
        self._marker = state_dir / MARKER_NAME
        self.ran_before = self._marker.exists()
        self.was_killed = record is not None and not record.stopped_cleanly
        if record and self.ran_before and record.marker == self._marker.stat().st_ctime_ns:
            jump = RESERVE if self.was_killed else 0
            self.name, self._floor = record.name, record.floor + jump
            self._last = {topic: seq + jump for topic, seq in record.last.items()}
        else:
            self.name, self._floor, self._last = secrets.token_hex(6), 0, {}
        self._issued = 0

    def next_seq(self, topic: str) -> int:
        self._issued += 1
        seq = self._last[topic] = self._last.get(topic, self._floor) + 1
        return seq

    @property
    def needs_saving(self) -> bool:
        return self._issued > RESERVE // 2

    def record(self, *, stopping: bool = False) -> StreamRecord:
        """A record to save. Making it voids every earlier one."""
        self._issued = 0
        self._marker.touch()
        return StreamRecord(self.name, self._floor, dict(self._last), stopping, self._marker.stat().st_ctime_ns)
