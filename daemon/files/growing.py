"""One cell's files while a cycler is still writing them. Samples are read on from where the last reading stopped."""

import copy
import os
import re
import zlib
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, NamedTuple

import numpy as np

from daemon.errors import USER_ERRORS, InputError, one_line
from daemon.files.appended import Bookmark, can_read_on, open_appended
from daemon.files.cycle_table import is_cycle_table, table_cells
from daemon.files.cyclers import Naming
from daemon.files.folders import natural_order
from daemon.files.grid import Grid, open_grid, open_grids
from daemon.files.headers import Header
from daemon.files.pattern import FileStamp
from daemon.files.recordings import JoinedSamples, Recording, arrange, dates_at
from daemon.files.samples import SampleReader
from models.arrays import Floats
from models.cycles.accounting import AT, FIELDS, CycleCounter
from models.cycles.cycle import CycleSettings, DischargeCurve
from models.cycles.measurements import CellMeasurements, joined
from models.cycles.unfinished import RECENT_CYCLES, is_over

_SPOOL_BYTES = 1 << 24
_KEPT_PROBES = 500
# A file has only grown if this many stretches of what was read, the first and the last among them, are as they were.
_STRETCHES, _STRETCH_BYTES = 8, 512
_HEAD_BYTES = 1 << 14
_COLUMN_NAMES = re.compile(rb"[,;\t].*(?:volt|curr|cap|cycle|time|date)|(?:cycle|time|date).*[,;\t]", re.IGNORECASE)


class Discharges(NamedTuple):
    """The last of a recording's discharges: those that are new, after a few that were given before."""

    rows: Floats  # of FIELDS
    curves: list[DischargeCurve | None]


@dataclass
class SampleFile:
    stamp: FileStamp
    bookmark: Bookmark | None = None  # None for a file that can be read only as a whole
    check: int = 0
    reader: SampleReader | None = None
    recordings: list[Recording] = field(default_factory=list)  # a workbook may have several
    cells: set[str] = field(default_factory=set)


class _StartAgain(Exception):
    """What has changed cannot be added to the end of what was read."""


class GrowingCell:
    """It is small, and can be pickled between readings."""

    def __init__(self, settings: CycleSettings, naming: Naming) -> None:
        self._settings, self._naming = settings, naming
        self._forget()

    def read(
        self, stamps: Sequence[FileStamp], is_settled: bool
    ) -> tuple[Discharges | CellMeasurements | None, dict[str, Exception]]:
        """What the readable files hold, and why the others cannot be read. After an error, make a new one.

        `is_settled` says that the files have long been as they are, so a last line with no line end is whole.
        """
        stamps = sorted(stamps, key=lambda each: natural_order(Path(each.path)))
        try:
            return self._read(stamps, is_settled)
        except _StartAgain:
            self._forget()
            return self._read(stamps, is_settled)

    def _forget(self) -> None:
        self._files: dict[str, SampleFile] = {}
        self._laid: list[tuple[Recording, float]] = []
        self._line, self._counter, self._is_dated = JoinedSamples(), CycleCounter(self._settings, wall=0.0), False
        self.has_loose_line = False  # whether a table's last line was left out, as it may be half written

    def _read(
        self, stamps: Sequence[FileStamp], is_settled: bool
    ) -> tuple[Discharges | CellMeasurements | None, dict[str, Exception]]:
        if self._files.keys() - {stamp.path for stamp in stamps}:
            raise _StartAgain
        tables: list[CellMeasurements] = []
        problems: dict[str, Exception] = {}
        self.has_loose_line = False
        with SpooledTemporaryFile(_SPOOL_BYTES) as spool:
            for stamp in stamps:
                was_known = stamp.path in self._files
                try:
                    tables += self._read_file(stamp, spool, is_settled)
                except USER_ERRORS as error:
                    if was_known:
                        raise _StartAgain from None
                    self._files.pop(stamp.path, None)
                    if isinstance(error, OSError) or not _awaits_rows(stamp):
                        problems[stamp.path] = error
            pieces = [each for stamp in stamps if stamp.path in self._files for each in self._pieces(stamp.path)]
            # A cycler's summary, exported beside its samples, adds nothing to them.
            found = self._measured(pieces) if pieces else joined(tables) if tables else None
        return found, problems

    def _pieces(self, path: str) -> list[Recording]:
        return [each for each in self._files[path].recordings if each.opening]

    def _read_file(self, stamp: FileStamp, spool: IO[bytes], is_settled: bool) -> list[CellMeasurements]:
        """Returns its tables. Its samples go to the spool."""
        path, file = Path(stamp.path), self._files.get(stamp.path)
        if file and file.stamp == stamp:
            return []
        if file and not (
            file.bookmark and stamp.size > file.stamp.size and _check(path, file.bookmark.offset) == file.check
        ):
            raise _StartAgain
        if not file and not can_read_on(path):
            return self._read_whole(stamp, spool)
        file = file or SampleFile(stamp, Bookmark(), recordings=[Recording()])
        assert file.bookmark
        file.stamp, before = stamp, -1
        while before < file.bookmark.offset < stamp.size:
            before = file.bookmark.offset
            with open_appended(path, file.bookmark) as grid:
                if not file.reader:
                    if is_cycle_table(header := Header(grid, self._naming)):
                        break
                    file.reader = SampleReader(header)
                _spool(grid, file, file.recordings[0], spool)
        if not file.reader:
            with self._open_table(path, stamp.size, is_settled) as grid:
                return _tables(grid, Header(grid, self._naming))
        file.check, self._files[stamp.path] = _check(path, file.bookmark.offset), file
        return []

    def _read_whole(self, stamp: FileStamp, spool: IO[bytes]) -> list[CellMeasurements]:
        file, tables = SampleFile(stamp), []
        with open_grids(Path(stamp.path)) as grids:
            for grid in grids:
                if is_cycle_table(header := Header(grid, self._naming)):
                    tables += _tables(grid, header)
                else:
                    file.reader = SampleReader(header)
                    file.recordings.append(Recording())
                    _spool(grid, file, file.recordings[-1], spool)
        if file.reader:
            file.reader, self._files[stamp.path] = None, file
        return tables

    def _open_table(self, path: Path, size: int, is_settled: bool) -> AbstractContextManager[Grid]:
        with path.open("rb") as file:
            file.seek(max(size - _HEAD_BYTES, 0))
            last = file.read().replace(b"\0", b"").rpartition(b"\n")[2]
        if last.strip() and is_settled:
            return open_grid(path)
        self.has_loose_line |= bool(last.strip())
        return open_appended(path, Bookmark(), size)

    def _measured(self, pieces: list[Recording]) -> Discharges:
        arranged = arrange(pieces)
        line, count = [(pieces[at], shift) for at, shift in arranged.shifts.items()], len(self._laid)
        is_same = [(id(each), shift) for each, shift in line[:count]] == [(id(each), at) for each, at in self._laid]
        if count and not (is_same and self._is_dated == (arranged.dates is not None)):
            raise _StartAgain
        if any(piece.is_spooled for piece, _ in self._laid[:-1]):
            raise _StartAgain
        if count:
            self._counter.feed(self._line.lay_on(*line[count - 1]))
        self._counter.feed(self._line.lay(line[count:]))
        self._laid, self._is_dated = line, arranged.dates is not None
        for piece in pieces:
            piece.release()
        self._line.thin(_KEPT_PROBES)

        rows, curves = self._counter.rows, self._counter.curves
        self._counter.rows, self._counter.curves = rows[-RECENT_CYCLES:], curves[-RECENT_CYCLES:]
        ended = copy.deepcopy(self._counter)
        ended.rows, ended.curves = rows, curves
        is_open, table = ended.finish(), np.reshape(rows, (-1, len(FIELDS)))
        if is_open and not is_over(table, ended.detector.now_s, self._settings.cutoff_v):
            table, curves = table[:-1], curves[:-1]
        dates = dates_at(table[:, AT["wall"]], arranged)
        table[:, AT["wall"]] = np.nan if dates is None else dates
        return Discharges(table, curves)


def problem_text(path: str, error: Exception) -> str:
    text = one_line(error)
    return text if path in text else f"{path}: {text}"


def _spool(grid: Grid, file: SampleFile, recording: Recording, spool: IO[bytes]) -> None:
    assert file.reader
    recording.spool = spool
    try:
        for cell, samples in file.reader.read(grid):
            file.cells.add(cell)
            _refuse_many(len(file.cells))
            recording.add(samples)
    finally:
        recording.spool = spool if recording.is_spooled else None
    recording.stamps = file.reader.stamps(next(iter(file.cells), ""))


def _tables(grid: Grid, header: Header) -> list[CellMeasurements]:
    cells = table_cells(grid, header)
    _refuse_many(len(cells))
    for cell in cells:
        if isinstance(cell.measured, InputError):
            raise cell.measured
    return [cell.measured for cell in cells if isinstance(cell.measured, CellMeasurements)]


def _refuse_many(cells: int) -> None:
    if cells > 1:
        raise InputError("it holds several cells, and a followed file must hold one: export each cell by itself")


def _check(path: Path, length: int) -> int:
    size = min(_STRETCH_BYTES, length)
    with path.open("rb", buffering=0) as file:
        starts = (each * (length - size) // (_STRETCHES - 1) for each in range(_STRETCHES))
        return zlib.crc32(b"".join(os.pread(file.fileno(), size, start) for start in starts))


def _awaits_rows(stamp: FileStamp) -> bool:
    """Whether it is empty, or ends with its header: the first row may be hours away."""
    if stamp.size > _HEAD_BYTES:
        return False
    try:
        lines = Path(stamp.path).read_bytes().replace(b"\0", b"").split(b"\n")
    except OSError:
        return False
    whole = [line for line in lines[:-1] if line.strip()]
    last = whole[-1] if whole else lines[-1]
    return not last.strip() or (bool(_COLUMN_NAMES.search(last)) and not last.startswith((b"PK", b"\x1f\x8b")))
