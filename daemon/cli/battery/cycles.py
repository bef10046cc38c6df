"""`prognosd battery cycles`."""

import argparse
from pathlib import Path

from daemon.cli.battery.settings import add_cycle_options, cycle_settings
from daemon.cli.output import note, print_rows
from daemon.files.cells import read_cycles

FIELDS = ("cycle", "capacity_ah", "window_time_s", "current_a", "temperature_c", "valid", "reason", "missed_before")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="samples, or a cycler's export")
    add_cycle_options(parser)


def run(args: argparse.Namespace) -> int:
    cycles = read_cycles(args.file, cycle_settings(args))
    rows, cell_number = [], 1
    for cycle in cycles:
        cell_number += cycle.starts_new_cell
        rows.append({name: getattr(cycle, name) for name in FIELDS} | {"cell_number": cell_number})
    print_rows(rows, args.json)
    if not cycles:
        note("no discharge was found")
    return 0
