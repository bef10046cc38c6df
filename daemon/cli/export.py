"""`prognosd export`: the stored history as CSV. Safe beside a running daemon."""

import argparse
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from daemon.cli.options import add_config_option, iso_time
from daemon.cli.output import add_json_option, note, print_rows, write_csv
from daemon.core.messages import timestamp
from daemon.core.pipeline import Export
from daemon.errors import InputError
from daemon.registry import load_config, pipeline_kinds
from daemon.storage.database import quoted
from daemon.storage.history import FILE_NAME, History

_TIME_COLUMNS = ("wall", "time")
_FLAG_COLUMNS = ("valid", "in_range")
Row = Sequence[Any]


def exports() -> dict[str, Callable[[History], Export]]:
    return {name: export for kind in pipeline_kinds().values() for name, export in kind.exports.items()} | {
        "alarms": _whole_table("alarms", "wall", "group", "name", "code", "change", "severity", "message"),
        "events": _whole_table("events", "wall", "source", "kind", "message"),
    }


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("subject", choices=exports(), help="what to write")
    add_config_option(parser)
    add("--name", help="only the rows of the thing with this name")
    add("--since", type=iso_time, metavar="TIME", help="only from then on, as 2027-01-31 or 2027-01-31T08:00Z")
    add("-o", "--out", type=Path, metavar="FILE", help="write to this new file, and not to standard output")
    add_json_option(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    if args.json and args.out:
        raise InputError("--out writes CSV; with --json, redirect the output")
    history = History.read_only(Path(load_config(args.config).state_dir) / FILE_NAME)
    header, stored = exports()[args.subject](history)
    rows = _presented(header, _chosen(header, stored, args.name, args.since and args.since.timestamp()))
    first = list(islice(rows, 1))  # a history that cannot be read is refused before anything is written
    header, rows = ["time" if name in _TIME_COLUMNS else name for name in header], chain(first, rows)
    if args.json:
        while batch := [dict(zip(header, row, strict=True)) for row in islice(rows, 1000)]:
            print_rows(batch, as_json=True)
    elif args.out:
        with args.out.open("x", encoding="utf-8", newline="") as file:
            write_csv(file, header, rows)
    else:
        write_csv(sys.stdout, header, rows)
    if not first:
        note(f"No {args.subject} are stored" + (f" for {args.name!r}." if args.name else "."))
    return 0


def _whole_table(table: str, *columns: str) -> Callable[[History], Export]:
    sql = f"SELECT {', '.join(map(quoted, columns))} FROM {table} ORDER BY rowid"
    return lambda history: (columns, history.rows(sql))


def _chosen(header: Sequence[str], rows: Iterable[Row], name: str | None, since: float | None) -> Iterable[Row]:
    time = min(header.index(column) for column in _TIME_COLUMNS if column in header)
    if name is not None:
        rows = (row for row in rows if f"/{_owner(header, row, time)}".endswith(f"/{name}"))
    if since is not None:
        rows = (row for row in rows if row[time] is not None and row[time] >= since)
    return rows


def _owner(header: Sequence[str], row: Row, time: int) -> str:
    """What a row is about, as NAME or GROUP/NAME. It comes first, after the time."""
    first = 1 if time == 0 else 0
    return "/".join(row[first : first + (2 if header[first] == "group" else 1)])


def _presented(header: Sequence[str], rows: Iterable[Row]) -> Iterator[Row]:
    """The stores keep times as seconds and flags as 0 or 1."""
    by_name: dict[str, Callable[[float], object]] = dict.fromkeys(_TIME_COLUMNS, timestamp)
    by_name |= dict.fromkeys(_FLAG_COLUMNS, bool)
    changes = [(column, by_name[name]) for column, name in enumerate(header) if name in by_name]
    for row in map(list, rows):
        for column, change in changes:
            if row[column] is not None:
                row[column] = change(row[column])
        yield row
