"""`prognosd battery cycles`."""

import argparse
from pathlib import Path

from daemon.cli.battery.settings import add_cycle_options, cycle_settings
from daemon.cli.output import note, print_rows
from daemon.files.cells import read_cycles


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="samples, or a cycler's export")
    add_cycle_options(parser)


def run(args: argparse.Namespace) -> int:
    cells = read_cycles(args.file, cycle_settings(args))
    rows = [row | {"cell_number": number} for number, cell in enumerate(cells, 1) for row in cell.rows()]
    print_rows(rows, args.json)
    if not rows:
        note("no discharge was found")
    return 0
