"""A plain or gzip text file, as blocks of whole lines."""

import gzip
import io
import zlib
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

from daemon.errors import InputError

BLOCK_CHARS = 1 << 19
MAX_LINE_CHARS = 1 << 16
MAX_LINES_IN_A_CELL = 20
_HEAD_BYTES = 1 << 14
# A header has too few letters to tell more code pages apart than these.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "cp1250", "cp1251", "gb18030")


class TextBlock(NamedTuple):
    first_line: int
    text: str


def read_blocks(path: Path) -> Generator[TextBlock]:
    """Blocks end at a line end outside quotes. Only the last may lack one."""
    with path.open("rb", buffering=_HEAD_BYTES) as raw:
        binary = cast(io.BufferedReader, raw)
        if is_gzip(binary.peek()):
            binary = io.BufferedReader(cast(io.RawIOBase, gzip.GzipFile(fileobj=raw)), _HEAD_BYTES)
        try:
            yield from blocks_of(binary, encoding_of(binary.peek()))
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"the gzip data is damaged or cut short ({error})") from None


def blocks_of(binary: BinaryIO, encoding: str, line: int = 1) -> Iterator[TextBlock]:
    with io.TextIOWrapper(binary, encoding=encoding, errors="replace") as file:
        while text := _next_block(file):
            yield TextBlock(line, text)
            line += text.count("\n")


def is_gzip(head: bytes) -> bool:
    return head.startswith(b"\x1f\x8b")


def encoding_of(head: bytes) -> str:
    if head.isascii() and b"\0" not in head.rstrip(b"\0"):
        return "utf-8"
    import chardet  # which takes longer to load than a small file takes to read

    return chardet.detect(head[:_HEAD_BYTES], include_encodings=_ENCODINGS)["encoding"] or "utf-8"


def _next_block(file: io.TextIOBase) -> str:
    text = file.read(BLOCK_CHARS)
    if "\0" in text.rstrip("\0"):
        raise InputError("it holds NUL bytes, as binary and damaged files do; export it as text or as a workbook")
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
