"""`prognosd ozone train`: a commissioning model from a table."""

import argparse
from pathlib import Path

import numpy as np

from daemon.cli.options import seed
from daemon.cli.output import add_json_option, note, print_record
from daemon.errors import InputError
from daemon.files.table import Table, read_table
from models.library import Library
from models.softsensor.model import LARGEST_VALUE, POWER, TARGET, Units
from models.softsensor.stored import save_model
from models.softsensor.training import Recipe, is_constant, train_on_log, wild_rows


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a table of numbers, one sample per row")
    parser.add_argument("--target", required=True, metavar="COLUMN", help="the concentration")
    parser.add_argument("--library", type=Path, required=True, metavar="DIR", help="made if it does not exist")
    parser.add_argument("--inputs", nargs="+", metavar="COLUMN", help="default: every other numeric column")
    parser.add_argument("--power", metavar="COLUMN", help="also learn this, so that advice can seek the least power")
    parser.add_argument("--units", nargs="+", default=[], metavar="COLUMN=UNIT", help="record the columns' units")
    parser.add_argument("--method", choices=("ga-bp", "bp"), default="ga-bp", help="bp starts from random weights")
    parser.add_argument(
        "--optimiser",
        choices=("lm", "gd"),
        default="lm",
        help="Levenberg-Marquardt (default), or the paper's gradient descent at rate 0.1 to an RMSE of 0.01",
    )
    parser.add_argument("--seed", type=seed, default=0)
    add_json_option(parser)
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    table = read_table(args.file)
    target, power = _spelling(table, args.target), args.power and _spelling(table, args.power)
    named = [_spelling(table, name) for name in args.inputs or ()]
    inputs = tuple(named or (name for name in table.names if name not in (target, power)))
    columns = [*inputs, target, *filter(None, [power])]
    if not inputs:
        raise InputError(f"{args.file} has no numeric column to use as an input")
    if repeated := [name for name in columns if columns.count(name) > 1]:
        raise InputError(f"column {repeated[0]!r} is named twice among the inputs, the target and the power")
    units = _units(table, args.units, columns)

    rows = np.full((len(table.lines), len(inputs) + 2), np.nan)
    rows[:, : len(columns)] = table.select(columns)
    rows[np.abs(rows) > LARGEST_VALUE] = np.nan
    wild = wild_rows(rows)
    rows[wild] = np.nan
    whole = np.isfinite(rows[:, :POWER]).all(axis=1)
    if whole.sum() > 1 and not np.ptp(rows[whole, TARGET]):
        raise InputError(f"{args.file}: the target {target!r} never changes, so there is nothing to learn")
    recipe = Recipe(args.method, args.optimiser, args.seed)
    stated = Units(tuple(map(units.get, inputs)), units.get(target), units.get(power))
    trained = train_on_log(inputs, target, stated, rows, recipe)
    model = trained.model
    if power and model.power is None:
        raise InputError(f"{args.file}: column {power!r} has too few numbers to learn from")
    scores = {**trained.scores._asdict(), "power_mae": trained.power_mae}
    span: dict[str, float | str | None] = {"file": args.file.name, "samples": trained.rows}
    version, live = save_model(
        Library(args.library), model, f"trained on {args.file.name} by {args.method}", span, scores
    )

    for sentence in table.notes:
        note(sentence)
    if wild.any():
        note(f"skipped {wild.sum()} rows with a number far beyond the rest, the first at line {table.lines[wild][0]}")
    skipped = table.lines[~whole].tolist()
    summary = {
        "model_version": version,
        "live": live,
        "method": args.method,
        "target": target,
        "inputs": inputs,
        "rows": trained.rows,
        "held_out_rows": trained.held_out_rows,
        **scores,
        "epochs": trained.epochs,
        "lag_rows": model.row_lag.total,
        "constant_columns": np.array(inputs)[is_constant(model.low, model.high)].tolist(),
        "ignored_columns": [name for name in (*table.time_columns, *table.text_columns) if name not in columns],
        "skipped_rows": len(skipped),
        "first_skipped_lines": skipped[:10],
    }
    print_record(summary, args.json)
    if not live:
        note(f"another version is pinned: `prognosd library pin` version {version} to use it")
    return 0


def _spelling(table: Table, name: str) -> str:
    table.column(name)  # raises, naming the nearest
    return table.find(name) or name


def _units(table: Table, words: list[str], columns: list[str]) -> dict[str | None, str]:
    units: dict[str | None, str] = {}
    for word in words:
        name, _, unit = word.rpartition("=")
        if not name or not unit:
            raise InputError(f"--units {word}: write COLUMN=UNIT")
        if (name := _spelling(table, name)) not in columns:
            raise InputError(f"--units {word}: the model does not use that column")
        units[name] = unit
    return units
