"""The options that several battery commands share."""

import argparse
from collections.abc import Iterable
from pathlib import Path
from typing import get_args

from daemon.cli.options import positive, seed
from daemon.cli.output import end_progress, note, show_progress
from daemon.errors import InputError
from daemon.files.cells import FoundCell, ReadOptions, find_cells
from daemon.files.cyclers import NamedColumn, NamedRole, Naming, read_layouts
from models.cycles.cycle import CycleSettings, DischargeSign
from models.cycles.history import LifeLimit


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    files = parser.add_argument_group("for reading files")
    files.add_argument("--join", action="store_true", help="the files, or each folder's files, are pieces of one cell")
    files.add_argument(
        "--column",
        nargs="+",
        action="extend",
        default=[],
        metavar="ROLE=NAME[:UNIT]",
        help=f"name the columns of an unknown layout. Roles: {', '.join(get_args(NamedRole))}",
    )
    files.add_argument("--layouts", type=Path, metavar="FILE", help="more cyclers' layouts, as TOML")
    files.add_argument(
        "--no-swaps", action="store_true", help="take each record as one cell, whatever its capacity does"
    )
    usual = CycleSettings()
    samples = parser.add_argument_group("for files of samples")
    samples.add_argument("--cutoff-v", type=positive, metavar="V", help="count charge down to this voltage")
    samples.add_argument(
        "--window-v",
        type=positive,
        nargs=2,
        default=usual.window_v,
        metavar=("HIGH", "LOW"),
        help="time the fall between these voltages (default: {} {})".format(*usual.window_v),
    )
    samples.add_argument(
        "--discharge-sign",
        choices=get_args(DischargeSign),
        default=usual.discharge_sign,
        help="the sign of the current in a discharge (default: %(default)s)",
    )


def read_options(args: argparse.Namespace) -> ReadOptions:
    naming = Naming(
        columns=tuple(map(NamedColumn.parse, args.column)),
        layouts=read_layouts(args.layouts) if args.layouts else (),
        features=tuple(getattr(args, "features", ())),
    )
    return ReadOptions(
        CycleSettings(args.cutoff_v, tuple(args.window_v), args.discharge_sign),
        naming,
        args.join,
        on_file=lambda path, rows: show_progress(f"reading {path.name}" + (f", {rows:,} rows" if rows else "")),
    )


def cells_in(paths: Iterable[str], options: ReadOptions) -> list[FoundCell]:
    try:
        cells = find_cells(paths, options)
    finally:
        end_progress()
    for found in cells:
        for text in found.notes:
            note(f"{found.label}: {text}")
    return cells


def add_forecast_options(parser: argparse.ArgumentParser) -> None:
    from models.life.forecast import Indicator, Method  # `cycles` does not wait for the forecasting code

    add, end = parser.add_argument, parser.add_mutually_exclusive_group(required=True)
    end.add_argument("--eol-ah", type=positive, metavar="AH", help="the capacity at end of life")
    end.add_argument(
        "--eol-pct", type=_per_cent, metavar="PCT", help="the same in per cent of --nominal-ah, or of the cell's first"
    )
    add("--nominal-ah", type=positive, metavar="AH", help="the capacity at a state of health of 1")
    add(
        "--reference",
        nargs="+",
        action="extend",
        default=[],
        metavar="PATH",
        help="cells of this type that were cycled before: files, or folders of them",
    )
    add("--features", nargs="+", action="extend", default=[], metavar="COLUMN", help="other columns to learn from")
    add("--method", choices=get_args(Method), default="auto", help="default: %(default)s")
    add("--indicator", choices=get_args(Indicator), default="capacity", help="default: %(default)s")
    add("--seed", type=seed, default=0, metavar="N", help="default: %(default)s")
    add("--plot", type=Path, metavar="FILE", help="draw the forecasts as .png, .svg or .pdf")
    add_reading_options(parser)


def life_limit(args: argparse.Namespace) -> LifeLimit:
    if args.eol_ah and args.nominal_ah and args.eol_ah >= args.nominal_ah:
        raise InputError(f"--eol-ah {args.eol_ah:g} must be under --nominal-ah {args.nominal_ah:g}, and both in Ah")
    return LifeLimit(args.eol_ah, args.eol_pct, args.nominal_ah)


def limit_text(limit: LifeLimit) -> str:
    return f"{limit.eol_ah:g} Ah" if limit.eol_ah else f"{limit.eol_pct:g}%"


def _per_cent(text: str) -> float:
    if not 1 < float(text.removesuffix("%")) < 100:
        raise argparse.ArgumentTypeError(f"must be in per cent, above 1 and under 100, such as 80: got {text}")
    return float(text.removesuffix("%"))
