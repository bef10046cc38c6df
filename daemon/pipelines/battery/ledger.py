"""The last cell and cycle number that each channel has given out, kept outside the history.

A channel's slot is written in place, which needs no free space. So the numbers outlive a full disk, as they do damage
to the history, and none is given out twice.
"""

import logging
import os
import struct
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from daemon.core.ports import Executor
from daemon.errors import InputError

FILE_NAME = "issued-numbers"
FORMAT_VERSION = 1
_SLOT_BYTES = 256  # it lies within one sector
_HEAD = struct.Struct("<IBB")  # of a slot: the checksum of the rest, the format and the length of its content

log = logging.getLogger(__name__)


class Issued(NamedTuple):
    channel: str
    serial: int
    cell_id: str
    cycle: int = 0
    wall: float = 0.0  # of that cycle


class IssuedNumbers:
    def __init__(self, state_dir: Path, disk: Executor) -> None:
        self._path, self._disk = state_dir / FILE_NAME, disk
        self._slots: dict[str, tuple[int, Issued]] = {}
        self._needs_sync = self._is_failing = False
        stored = b""
        with suppress(OSError):
            stored = self._path.read_bytes()
        self._end = len(stored) - len(stored) % _SLOT_BYTES
        for offset in range(0, self._end, _SLOT_BYTES):
            checksum, version, size = _HEAD.unpack_from(stored, offset)
            if checksum == zlib.crc32(stored[offset + 4 : offset + _SLOT_BYTES]):
                if version > FORMAT_VERSION:
                    raise InputError(f"{self._path} has format {version}, from a newer prognosd")
                issued = msgspec.msgpack.decode(stored[offset + _HEAD.size : offset + _HEAD.size + size], type=Issued)
                self._slots[issued.channel] = offset, issued

    def get(self, channel: str) -> Issued | None:
        return self._slots[channel][1] if channel in self._slots else None

    def note(self, issued: Issued, is_only_copy: bool = False) -> None:
        """The next cycle of the same cell is not worth a sync, unless the history has refused it."""
        offset, before = self._slots.get(issued.channel, (self._end, None))
        if issued == before and not self._is_failing:
            return
        self._slots[issued.channel], self._end = (offset, issued), max(self._end, offset + _SLOT_BYTES)
        content = msgspec.msgpack.encode(issued)
        rest = (bytes((FORMAT_VERSION, len(content))) + content).ljust(_SLOT_BYTES - 4, b"\0")
        try:
            self._path.touch()
            with self._path.open("r+b", buffering=0) as file:
                os.pwrite(file.fileno(), struct.pack("<I", zlib.crc32(rest)) + rest, offset)
        except OSError as error:
            self._failed(error)
            return
        self._is_failing = False
        is_routine = before and before.serial == issued.serial and before.cycle <= issued.cycle
        if (is_only_copy or not is_routine) and not self._needs_sync:
            self._needs_sync = True
            self._disk(self._sync, lambda _: None, self._failed)

    def _sync(self) -> None:
        self._needs_sync = False
        with self._path.open("rb") as file:
            os.fsync(file.fileno())

    def _failed(self, error: Exception) -> None:
        if not self._is_failing:
            log.error("cannot write %s: %s", self._path, error)
        self._is_failing = True
