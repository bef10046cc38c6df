"""`prognosd export`: the stored history as CSV. Safe beside a running daemon."""

import argparse
import sys
from itertools import chain, islice
from pathlib import Path

from daemon.cli.options import add_config_option, iso_time
from daemon.cli.output import add_json_option, note, print_rows, write_csv
from daemon.core.exports import LOGS, Exporter, Selection, presented
from daemon.errors import InputError
from daemon.registry import load_config, pipeline_kinds
from daemon.storage.history import FILE_NAME, History


def exports() -> dict[str, Exporter]:
    return {name: export for kind in pipeline_kinds().values() for name, export in kind.exports.items()} | LOGS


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
    chosen = Selection(args.name, args.since and args.since.timestamp())
    header, stored = presented(exports()[args.subject](history, chosen))
    first = list(islice(stored, 1))  # a history that cannot be read is refused before anything is written
    rows = chain(first, stored)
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
