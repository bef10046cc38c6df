"""The rows that were added to a file of text since it was last read."""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from daemon.errors import InputError
from daemon.files.grid import Grid
from daemon.files.layout import Layout
from daemon.files.text import MAX_LINE_CHARS, blocks_of, encoding_of, is_gzip
from daemon.files.workbook import is_workbook

MOST_BYTES = 1 << 23


@dataclass
class Bookmark:
    """How far a file has been read, and all that it takes to read on. A new one stands at the start."""

    offset: int = 0
    line: int = 1
    encoding: str = ""
    layout: Layout | None = None
    step: list[str] = field(default_factory=list)


def can_read_on(path: Path) -> bool:
    """Workbooks and packed files can be read only as a whole."""
    with path.open("rb") as file:
        return not (is_gzip(file.read(2)) or is_workbook(path))


@contextmanager
def open_appended(path: Path, bookmark: Bookmark, most_bytes: int = MOST_BYTES) -> Iterator[Grid]:
    """A grid of the whole lines after the bookmark. The bookmark moves past them unless an error is raised.

    A last line without its line end may be half written, and is left for the next time.
    """
    with path.open("rb") as file:
        file.seek(bookmark.offset)
        data = file.read(most_bytes)
    encoding = bookmark.encoding or encoding_of(data)
    if codecs.lookup(encoding).name == "utf-16":  # whose byte order only the start of the file shows
        later = "utf-16-be" if data.startswith(codecs.BOM_UTF16_BE) else "utf-16-le"
    else:
        later = "utf-8" if codecs.lookup(encoding).name == "utf-8-sig" else encoding
    line_end = "\n".encode(later)
    lines, found, rest = data.rpartition(line_end)
    try:
        if len(rest) > len(line_end) * MAX_LINE_CHARS and rest.strip(b"\0"):
            raise InputError(f"a line is longer than {MAX_LINE_CHARS:,} characters")
        grid = Grid(blocks_of(io.BytesIO(lines + found), encoding, bookmark.line), bookmark.layout, bookmark.step)
        yield grid
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    bookmark.offset += len(lines + found)
    bookmark.line += (lines + found).count(line_end)
    bookmark.encoding, bookmark.layout, bookmark.step = later, grid.layout, grid.step
