"""`prognosd battery paper`."""

import argparse
from itertools import product
from typing import get_args

from daemon.cli.options import counting, positive
from daemon.cli.output import note, print_rows, progress
from daemon.data import NASA_TABLES
from daemon.files.cells import read_cell
from models.cycles.cycle import CycleSettings
from models.cycles.history import LifeLimit
from models.learning.learners import LEARNERS
from models.life.experiment import partial_correlation, repeat
from models.life.forecast import ForecastSettings, Indicator

CELLS = ("B0005", "B0006", "B0007", "B0018")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cell", nargs="+", choices=CELLS, default=["B0005"], help="default: B0005")
    parser.add_argument(
        "--at", type=counting, nargs="+", default=[100], metavar="CYCLE", help="train up to here (default: 100)"
    )
    parser.add_argument("--eol-ah", type=positive, default=1.38, metavar="AH", help="default: %(default)s")
    parser.add_argument("--seeds", type=counting, default=20, metavar="N", help="runs of each (default: %(default)s)")


def run(args: argparse.Namespace) -> int:
    cells = {
        name: read_cell(NASA_TABLES / f"{name}.csv", CycleSettings()).limited(LifeLimit(args.eol_ah))
        for name in args.cell
    }
    rows = []
    for name, at, indicator, method in progress(
        list(product(cells, args.at, get_args(Indicator), LEARNERS)), "running"
    ):
        outcome = repeat(cells[name], at, ForecastSettings(method, indicator), args.seeds)
        rows.append({"cell": name, "at": at, "indicator": indicator, "method": method} | outcome._asdict())
    print_rows(rows, args.json)
    for name, cell in cells.items():
        note(
            f"{name}: partial correlation of window time and capacity, given the cycle: {partial_correlation(cell):.4f}"
        )
    return 0
