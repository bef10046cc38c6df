"""How commands print: a table for people, or one JSON object per line."""

import argparse
import csv
import re
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import TextIO, TypeVar

import msgspec

_FORMULA_START = re.compile(r'(?:^|[;\t\r\n])(?=[\s"]*[-+=@])')
_PROGRESS_EVERY_S = 0.1
T = TypeVar("T")
Row = msgspec.Struct | Mapping[str, object]


def add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object per line")


def print_rows(rows: Sequence[Row], as_json: bool) -> None:
    if as_json:
        sys.stdout.write(msgspec.json.Encoder().encode_lines(rows).decode())
    elif rows:
        records = [_fields(row) for row in rows]
        table = [list(records[0]), *([cell_text(value) for value in record.values()] for record in records)]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        sys.stdout.writelines("  ".join(map(str.ljust, line, widths)).rstrip() + "\n" for line in table)


def without_empty_columns(rows: Sequence[Mapping[str, object]]) -> list[Mapping[str, object]]:
    filled = {name for row in rows for name, value in row.items() if value is not None and value != []}
    return [{name: value for name, value in row.items() if name in filled} for row in rows]


def print_record(record: Row, as_json: bool) -> None:
    """Print a single result, for people as one field per line."""
    if as_json:
        print_rows([record], as_json)
        return
    fields = _fields(record)
    width = max(map(len, fields))
    for name, value in fields.items():
        print(f"{name:<{width}}  {cell_text(value)}")


def write_csv(file: TextIO, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    csv.writer(file).writerows(map(_as_text, row) for row in chain([header], rows))


def _as_text(value: object) -> object:
    """A spreadsheet would run text that starts like a formula, also after a character that it may split cells at."""
    if isinstance(value, str):
        return _FORMULA_START.sub(r"\g<0>'", value)
    return value


def note(text: str) -> None:
    """A summary beside the rows, kept off standard output."""
    end_progress()
    print("\n".join(map(cell_text, text.split("\n"))), file=sys.stderr)


def progress(items: Sequence[T], label: str) -> Iterator[T]:
    for done, item in enumerate(items):
        show_progress(f"{label} {done}/{len(items)}")
        yield item
    end_progress()


class _ProgressLine:
    shown_at: float | None = None


def show_progress(text: str) -> None:
    """On a terminal, in the place of the last such line."""
    now = time.monotonic()
    if now - (_ProgressLine.shown_at or 0) > _PROGRESS_EVERY_S and sys.stderr.isatty():
        print(f"\r\x1b[K{cell_text(text)[:78]}", end="", file=sys.stderr, flush=True)
        _ProgressLine.shown_at = now


def end_progress() -> None:
    if _ProgressLine.shown_at:
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)
        _ProgressLine.shown_at = None


def cell_text(value: object) -> str:
    match value:
        case None:
            return "-"
        case bool():
            return "yes" if value else "no"
        case float():
            return f"{value:.6g}"
        case str():
            # Text from a file or a device must not steer the terminal.
            return value if value.isprintable() else value.encode("unicode_escape").decode()
        case Mapping():
            return " ".join(f"{cell_text(name)}={cell_text(item)}" for name, item in value.items()) or "-"
        case Iterable():
            return ", ".join(map(cell_text, value)) or "-"
    return str(value)


def span_text(seconds: float) -> str:
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def _fields(row: Row) -> Mapping[str, object]:
    return msgspec.structs.asdict(row) if isinstance(row, msgspec.Struct) else row
