"""`prognosd battery predict`."""

import argparse
from pathlib import Path

from daemon.cli.battery.settings import add_forecast_options, cycle_settings, forecast_settings
from daemon.cli.options import counting, positive
from daemon.cli.output import note, print_rows, progress
from daemon.files.cells import cell_files, read_cell, read_reference
from daemon.plots.battery import Panel, plot_cells
from models.cycles.history import LifeLimit
from models.life.reference_set import ReferenceSet


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="one cell each: a cycle table, or samples")
    parser.add_argument(
        "--reference",
        type=Path,
        nargs="+",
        action="extend",
        default=[],
        metavar="PATH",
        help="cells of this type that were cycled before: files, or folders of them",
    )
    parser.add_argument("--at", type=counting, metavar="CYCLE", help="ignore later cycles")
    parser.add_argument("--nominal-ah", type=positive, metavar="AH", help="the capacity at a state of health of 1")
    add_forecast_options(parser)


def run(args: argparse.Namespace) -> int:
    reading, settings = cycle_settings(args), forecast_settings(args)
    limit = LifeLimit(args.eol_ah, None, args.nominal_ah)
    earlier = {str(path): read_reference(path, reading).limited(limit) for path in cell_files(args.reference)}
    references = ReferenceSet(earlier, settings.seed)
    if earlier and settings.method != "auto":
        note(f"--method {settings.method} uses no references")
    elif useless := len(references.useless()):
        count = len(references.cells)
        note(f"{useless} of {count} references are left out: too short, or too far from {args.eol_ah:g} Ah")

    rows, panels = [], []
    for name in progress([name for given in args.files for name in _expanded(given)], "forecasting"):
        history = read_cell(Path(name), reading, args.at).limited(limit)
        whole = read_cell(Path(name), reading) if earlier and args.at else history
        result = references.forecast(history, settings, whole if whole.is_same_cell(history) else None)
        rows.append({"file": name} | result.fields())
        panels.append(Panel(f"{Path(name).name}: {result.reason or result.method}", history, [result]))
    if args.plot:
        plot_cells(args.plot, panels, args.eol_ah)
    print_rows(rows, args.json)
    return 0


def _expanded(given: str) -> list[str]:
    """A file keeps the name that it was given by, so that a caller can match rows to arguments."""
    return [str(path) for path in cell_files([Path(given)])] if Path(given).is_dir() else [given]
