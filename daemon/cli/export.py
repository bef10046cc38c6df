"""`prognosd export`: the stored history as CSV. Safe beside a running daemon."""

import argparse
import csv
import importlib
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from daemon.cli.options import iso_time
from daemon.cli.output import add_json_option, note, print_rows
from daemon.errors import InputError

# What to export: (the store that has it, its function). Only the chosen store is imported.
SUBJECTS = {
    "cycles": ("daemon.pipelines.battery.store", "export_cycles"),
    "battery-errors": ("daemon.pipelines.battery.store", "export_misses"),
    "concentrations": ("daemon.pipelines.ozone.store", "export_concentrations"),
    "errors": ("daemon.pipelines.ozone.store", "export_errors"),
    "writes": ("daemon.pipelines.ozone.control.store", "export_writes"),
}
_OWNER_COLUMNS = ("channel", "generator")
_TIME_COLUMNS = ("wall", "time")
_FLAG_COLUMNS = ("valid", "in_range")
_FORMULA_START = re.compile(r'(?:^|[;\t\r\n])(?=[\s"]*[-+=@])')
Row = Sequence[Any]


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("subject", choices=SUBJECTS, help="`errors` is the ozone error log; `writes` the setpoints written")
    add("-c", "--config", type=Path, required=True, metavar="FILE", help="the config file")
    add("--name", help="only this battery or generator")
    add("--since", type=_moment, metavar="TIME", help="only from then on, as 2027-01-31 or 2027-01-31T08:00Z")
    add("-o", "--out", type=Path, metavar="FILE", help="write to this new file, and not to standard output")
    add_json_option(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from config.loader import load_config
    from daemon.storage.history import FILE_NAME, History

    if args.json and args.out:
        raise InputError("--out writes CSV; with --json, redirect the output")
    history = History.read_only(Path(load_config(args.config).state_dir) / FILE_NAME)
    module, function = SUBJECTS[args.subject]
    header, stored = getattr(importlib.import_module(module), function)(history)
    rows = _presented(header, _chosen(header, stored, args.name, args.since))
    first = list(islice(rows, 1))  # a history that cannot be read is refused before anything is written
    header, rows = ["time" if name in _TIME_COLUMNS else name for name in header], chain(first, rows)
    if args.json:
        while batch := [dict(zip(header, row, strict=True)) for row in islice(rows, 1000)]:
            print_rows(batch, as_json=True)
    elif args.out:
        with args.out.open("x", encoding="utf-8", newline="") as file:
            _write_csv(file, header, rows)
    else:
        _write_csv(sys.stdout, header, rows)
    if not first:
        note(f"No {args.subject} are stored" + (f" for {args.name!r}." if args.name else "."))
    return 0


def _chosen(header: Sequence[str], rows: Iterable[Row], name: str | None, since: float | None) -> Iterable[Row]:
    owner, time = (min(map(header.index, set(header) & set(names))) for names in (_OWNER_COLUMNS, _TIME_COLUMNS))
    if name is not None:
        rows = (row for row in rows if row[owner] == name)
    if since is not None:
        rows = (row for row in rows if row[time] is not None and row[time] >= since)
    return rows


def _presented(header: Sequence[str], rows: Iterable[Row]) -> Iterator[Row]:
    """The stores keep times as seconds and flags as 0 or 1."""
    by_name: dict[str, Callable[[float], object]] = dict.fromkeys(_TIME_COLUMNS, _timestamp)
    by_name |= dict.fromkeys(_FLAG_COLUMNS, bool)
    changes = [(column, by_name[name]) for column, name in enumerate(header) if name in by_name]
    for row in map(list, rows):
        for column, change in changes:
            if row[column] is not None:
                row[column] = change(row[column])
        yield row


def _write_csv(file: TextIO, header: Sequence[str], rows: Iterable[Row]) -> None:
    csv.writer(file).writerows(map(_as_text, row) for row in chain([header], rows))


def _as_text(value: object) -> object:
    """A spreadsheet would run text that starts like a formula, also after a character that it may split cells at."""
    if isinstance(value, str):
        return _FORMULA_START.sub(r"\g<0>'", value)
    return value


def _timestamp(wall: float) -> str:
    return datetime.fromtimestamp(wall, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _moment(text: str) -> float:
    return iso_time(text).timestamp()
