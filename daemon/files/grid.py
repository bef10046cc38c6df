"""The rows of a delimited file, in chunks of columns. Every reader of users' files stands on this."""

import contextlib
import csv
import io
import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from daemon.errors import InputError
from daemon.files.layout import find_layout, indent, split_line
from daemon.files.numbers import is_missing, is_number, to_number
from daemon.files.text import BLOCK_CHARS, MAX_LINE_CHARS, MAX_LINES_IN_A_CELL, TextBlock, read_blocks
from daemon.files.times import is_time
from models.arrays import Floats

MAX_EMPTY_LINES = 1_100_000  # a spreadsheet may save every one of its 1,048,576 rows
_SUMMARY = re.compile(
    r"\W*(?:(?:grand |sub)?totals?|sum|summe|gesamt|average|avg|mean|mittelwert|median|min|max|st\.?d(?:ev)?|count)\b",
    re.IGNORECASE,
)
_MOST_CELLS_IN_A_BLOCK = 4 * BLOCK_CHARS  # more than it has characters: only filling up short rows gets there
_SWAPPED_MARKS = str.maketrans(",.", ".,")


class Field(NamedTuple):
    """A column to read. `convert` is for one that holds something other than numbers, and may raise ValueError."""

    column: int
    convert: Callable[[str], float] | None = None
    strict: bool = False  # whether a cell that cannot be read refuses the file, or only becomes NaN


class Chunk(NamedTuple):
    lines: NDArray[np.int64]
    columns: list[Floats]


class Tally:
    """How often something happened, and its first instance."""

    def __init__(self) -> None:
        self.count = 0
        self.first = ""

    def add(self, instance: str) -> None:
        self.count += 1
        self.first = self.first or instance


class Grid:
    def __init__(self, blocks: Iterator[TextBlock]) -> None:
        first = next(blocks, TextBlock(1, ""))
        self.layout = layout = find_layout(first.text)
        body = first.text.split("\n", layout.header_lines)[-1]
        self._blocks = chain([TextBlock(layout.header_lines + 1, body)], blocks)
        # The records of a nested export gain the columns of the step that they belong to.
        self._step_names = layout.outer_names[1] if layout.outer_names else ()
        self._step: list[str] = []
        self.names = layout.names + self._step_names
        self.skipped_rows = Tally()
        self.unreadable: dict[int, Tally] = {}
        self._empty_lines = 0

    def chunks(self, fields: Sequence[Field]) -> Iterator[Chunk]:
        numeric = [field.column for field in fields if not field.convert]
        for block in self._blocks:
            # One column of plain numbers shows that every row is data. The others may then have gaps or remarks.
            chunk = self._read_regular(block, fields, numeric) or self._read_regular(block, fields, numeric[:1])
            chunk = chunk or self._read_any(block, fields)
            if len(chunk.lines):
                yield chunk

    def _read_regular(self, block: TextBlock, fields: Sequence[Field], plain: Sequence[int]) -> Chunk | None:
        """None unless all lines have the same number of cells, with a number in each of the `plain` columns."""
        layout, first = self.layout, block.text[:MAX_LINE_CHARS].partition("\n")[0]
        if layout.outer_names or layout.delimiter == " " or not plain or _has_remarks(block.text):
            return None
        width = len(split_line(first, layout.delimiter))
        if not max(field.column for field in fields) < width <= len(layout.names) + 1:
            return None
        # Columns that are not wanted are read too, to one character, so that a row of another width is noticed.
        kinds = {field.column: "O" for field in fields} | dict.fromkeys(plain, "f8")
        dtype = [(str(column), kinds.get(column, "U1")) for column in range(width)]
        swap = _SWAPPED_MARKS if layout.mark == "," else {}
        rows = block.text.translate(swap).removesuffix("\n").split("\n")
        try:
            table = np.loadtxt(rows, dtype, None, layout.delimiter.translate(swap), quotechar='"', ndmin=1)
        except ValueError:
            return None
        overflows = width > len(layout.names) and (table[str(width - 1)] != "").any()
        if len(table) != len(rows) or overflows or not all(np.isfinite(table[str(each)]).all() for each in plain):
            return None
        lines, columns = block.first_line + np.arange(len(rows)), []
        for field in fields:
            cells = table[str(field.column)]
            if field.column in plain:
                columns.append(cells.copy())
            else:
                columns.append(
                    self._convert([cell.translate(swap) for cell in cells] if swap else list(cells), field, lines)
                )
        self._empty_lines = 0
        return Chunk(lines, columns)

    def _read_any(self, block: TextBlock, fields: Sequence[Field]) -> Chunk:
        most = _MOST_CELLS_IN_A_BLOCK // len(self.names)
        records = list(islice(self._records(block), most))
        if len(records) == most:
            raise InputError(f"the rows before line {records[-1][0]} have far fewer cells than the header")
        numbers = np.array([line for line, _ in records], dtype=np.int64)
        columns = [self._convert([row[field.column] for _, row in records], field, numbers) for field in fields]
        return Chunk(numbers, columns)

    def _records(self, block: TextBlock) -> Iterator[tuple[int, list[str]]]:
        """The rows that hold data, each with its line number and a cell for every name."""
        width = len(self.layout.names)
        last_line = None if block.text.endswith("\n") else block.first_line + block.text.count("\n")
        previous_width = 0
        for line, row in self._rows(block):
            if self.layout.outer_names and indent(row) < 2:
                self._enter_step(row)
            elif self._is_summary(row[0]) or not _holds_data(row) or (line == last_line and len(row) < previous_width):
                self._skip(line, row)
            elif len(row) > width and "".join(row[width:]).strip():
                raise InputError(f"line {line} has {len(row)} cells, but the header has {width}")
            else:
                previous_width = len(row)
                yield line, _fit(row, width) + _fit(self._step, len(self._step_names))

    def _rows(self, block: TextBlock) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(io.StringIO(block.text), delimiter=self.layout.delimiter, skipinitialspace=True)
        line = block.first_line
        try:
            for row in reader:
                end = block.first_line + reader.line_num
                if end - line > 1 and (end - line > MAX_LINES_IN_A_CELL or block.text.count('"') % 2):
                    raise InputError(f"line {line} opens a quote that is not closed")
                if "".join(row).strip():
                    self._empty_lines = 0
                    yield line, row
                else:
                    self._empty_lines += 1
                    if self._empty_lines > MAX_EMPTY_LINES:
                        raise InputError(f"more than {MAX_EMPTY_LINES:,} empty lines follow one another")
                line = end
        except csv.Error:
            raise InputError(f"line {line} is too long, or opens a quote that is not closed") from None

    def _skip(self, line: int, row: list[str]) -> None:
        cells, names = ([cell.strip() for cell in each if cell.strip()] for each in (row, self.layout.names))
        if cells != names and 2 * len(set(cells) & set(names)) > len(names):
            raise InputError(f"line {line} starts a second table, with other columns or another order")
        self.skipped_rows.add(f"line {line}")

    def _is_summary(self, label: str) -> bool:
        """A label such as "max load" that many rows have is data."""
        return bool(_SUMMARY.match(label)) and self.layout.sample[0].count(label.strip()) <= 1

    def _enter_step(self, row: list[str]) -> None:
        # The first step of a cycle may stand at the end of the cycle's own row.
        self._step = row if indent(row) else ["", *row[len(self.layout.outer_names[0]) :]]

    def _convert(self, cells: list[str], field: Field, lines: NDArray[np.int64]) -> Floats:
        with contextlib.suppress(ValueError):
            if not field.convert and "_" not in "".join(cells):
                plain = [cell.translate(_SWAPPED_MARKS) for cell in cells] if self.layout.mark == "," else cells
                numbers = np.array([cell or "nan" for cell in plain], dtype=float)
                return np.where(np.isinf(numbers), np.nan, numbers)
        convert = field.convert or partial(to_number, mark=self.layout.mark)
        values = []
        for cell in cells:
            try:
                values.append(convert(cell))
            except ValueError as error:
                instance = f"line {lines[len(values)]}: {cell.strip()[:40]!r} in column {self.names[field.column]!r}"
                if field.strict:
                    raise InputError(f"{instance} {error}") from None
                self.unreadable.setdefault(field.column, Tally()).add(instance)
                values.append(math.nan)
        return np.array(values, dtype=float)


@contextlib.contextmanager
def open_grid(path: Path) -> Iterator[Grid]:
    """An InputError raised while the file is open comes out with the file's name."""
    try:
        with contextlib.closing(read_blocks(path)) as blocks:
            yield Grid(blocks)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _has_remarks(text: str) -> bool:
    """Whether there may be rows that look like data and are not: totals at the end, or rows that are commented out."""
    commented = any(sign in text and (text.startswith(sign) or f"\n{sign}" in text) for sign in "#~")
    return commented or any(map(_SUMMARY.match, text[-MAX_LINE_CHARS:].rsplit("\n", 10)[-10:]))


def _holds_data(row: list[str]) -> bool:
    """False for remarks, footers, and the header of a second export that was joined on."""
    if row[0].startswith(("~", "#")) and not is_missing(row[0]):
        return False
    if row[0].isdecimal() or any(map(is_number, row)):
        return True
    return all(map(is_missing, row)) or (len(row) > 1 and row[0][:1].isdecimal() and is_time(row[0]))


def _fit(row: list[str], width: int) -> list[str]:
    return row[:width] + [""] * (width - len(row))
