"""A plain or gzip text file, as blocks of whole lines."""

import gzip
import io
import zlib
from collections.abc import Generator
from pathlib import Path
from typing import NamedTuple

from daemon.errors import InputError

BLOCK_CHARS = 1 << 19
MAX_LINE_CHARS = 1 << 16
MAX_LINES_IN_A_CELL = 20


class TextBlock(NamedTuple):
    first_line: int
    text: str


def read_blocks(path: Path) -> Generator[TextBlock]:
    """Blocks end at a line end outside quotes. Only the last may lack one."""
    with path.open("rb") as raw:
        binary = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
        # Cyclers write preambles and degree signs in the PC's code page; the numbers are ASCII in all of them.
        with io.TextIOWrapper(binary, encoding="utf-8-sig", errors="replace") as file:
            line = 1
            try:
                while text := _next_block(file):
                    yield TextBlock(line, text)
                    line += text.count("\n")
            except (EOFError, zlib.error, gzip.BadGzipFile) as error:
                raise InputError(f"the gzip data is damaged or cut short ({error})") from None


def _next_block(file: io.TextIOBase) -> str:
    text = file.read(BLOCK_CHARS)
    if "\0" in text.rstrip("\0"):
        raise InputError("it holds NUL bytes, as workbooks, UTF-16 and damaged files do; save it as CSV in UTF-8")
    text += _rest_of_line(file)
    if '"' in text:
        for _ in range(MAX_LINES_IN_A_CELL):
            if text.count('"') % 2 == 0:
                break
            text += _rest_of_line(file)
    # A logger that loses power leaves its last disk block filled with zeros.
    return text.rstrip("\0")


def _rest_of_line(file: io.TextIOBase) -> str:
    rest = file.readline(MAX_LINE_CHARS)
    if len(rest) == MAX_LINE_CHARS:
        raise InputError(f"a line is longer than {MAX_LINE_CHARS:,} characters")
    return rest
