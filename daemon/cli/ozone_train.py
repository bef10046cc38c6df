"""`prognosd ozone train`: a commissioning model from a table."""

import argparse
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from config.units import known_unit, name_and_unit
from daemon.cli.options import positive, seed
from daemon.cli.output import add_json_option, cell_text, note, print_record
from daemon.errors import InputError
from daemon.files.table import Table, read_table
from models.library import Library
from models.softsensor.model import LARGEST_VALUE, POWER, TARGET, OzoneModel, Units
from models.softsensor.stored import save_model
from models.softsensor.training import Operation, Recipe, is_constant, train_on_log


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a table of numbers, one sample or one tag per row")
    parser.add_argument("--target", required=True, metavar="COLUMN", help="the concentration")
    parser.add_argument("--library", type=Path, required=True, metavar="DIR", help="made if it does not exist")
    parser.add_argument("--inputs", nargs="+", metavar="COLUMN", help="default: every other numeric column")
    parser.add_argument("--power", metavar="COLUMN", help="power drawn, for extra_power and for the least-power advice")
    add_log_options(parser)
    add_warm_up_option(parser)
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


def add_log_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--running", metavar="COLUMN", help="0 or OFF while the generator is stopped")
    parser.add_argument("--step", type=positive, metavar="SECONDS", help="between the rows made from a long table")


def add_warm_up_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--warm-up", type=positive, metavar="SECONDS", help="default: found from the data")


def _run(args: argparse.Namespace) -> int:
    others = [name for name in (args.target, args.power, args.running) if name]
    table = read_table(args.file, args.inputs and [*args.inputs, *others], args.step)
    target, power, running = (name and _spelling(table, name) for name in (args.target, args.power, args.running))
    taken = [table.find(name) for name in others]
    inputs = tuple([_spelling(table, name) for name in args.inputs or ()] or (n for n in table.names if n not in taken))
    if not inputs:
        raise InputError(f"{args.file} has no numeric column to use as an input")
    # Power may be an input too, as where it is the setpoint.
    for names in ([*inputs, target, running], [power, target, running]):
        found = [table.find(name) for name in names if name]
        if repeated := [name for name in found if found.count(name) > 1]:
            raise InputError(f"column {repeated[0]!r} is named twice among the inputs, the target, power and running")
    units = _units(table, args.units, [*inputs, target, *filter(None, [power])])
    power = power or _power_among(inputs, units)
    if args.warm_up is not None and not table.timeline:
        raise InputError(f"{args.file}: --warm-up needs a column of times")

    order = table.timeline.order if table.timeline else np.arange(len(table.lines))
    columns = [*inputs, target, *filter(None, [power])]
    rows = np.full((len(order), len(inputs) + 2), np.nan)
    rows[:, : len(columns)] = table.select(columns)[order]
    rows[np.abs(rows) > LARGEST_VALUE] = np.nan
    whole = np.isfinite(rows[:, :POWER]).all(axis=1)
    if whole.sum() > 1 and not np.ptp(rows[whole, TARGET]):
        raise InputError(f"{args.file}: the target {target!r} never changes, so there is nothing to learn")
    flags = table.column(running)[order] if running else None
    if flags is not None and not np.nan_to_num(flags).any():
        raise InputError(f"{args.file}: column {running!r} never says that the generator is running")
    operation = Operation(flags, table.timeline.seconds if table.timeline else None, args.warm_up)
    stated = Units(tuple(map(units.get, inputs)), units.get(target), units.get(power))
    log = train_on_log(inputs, target, stated, rows, Recipe(args.method, args.optimiser, args.seed), operation)
    trained, model = log.trained, replace(log.model, power_column=power, running_column=running)
    if args.power and model.power is None:
        raise InputError(f"{args.file}: column {power!r} has too few numbers to learn from")
    scores = {**trained.scores._asdict(), "power_mae": trained.power_mae}
    span: dict[str, float | str | None] = {"file": args.file.name, "samples": trained.rows}
    version, live = save_model(
        Library(args.library), model, f"trained on {args.file.name} by {args.method}", span, scores
    )

    for sentence in table.notes:
        note(sentence)
    lines = table.lines[order]
    if log.wild.any():
        first = f", the first at line {lines[log.wild][0]}" if lines.any() else ""
        note(f"skipped {log.wild.sum()} rows with a number far beyond the rest{first}")
    skipped = np.sort(lines[~whole | log.wild])
    findings = list(_findings(model, log.fouling))
    if power and not (args.power or args.inputs) and "advice" not in model.fit_for:
        findings.append(
            f"Column {power!r} was taken as an input, where it can hide the effect of voltage. "
            "Unless it is the supply's setpoint, name it with --power and train again."
        )
    summary = {
        "model_version": version,
        "live": live,
        "method": args.method,
        "target": target,
        "inputs": inputs,
        "units": units,
        "rows": trained.rows,
        "held_out_rows": trained.held_out_rows,
        **scores,
        "epochs": trained.epochs,
        "lag_rows": model.row_lag.total,
        "row_s": model.row_s,
        "constant_columns": np.array(inputs)[is_constant(model.low, model.high)].tolist(),
        "ignored_columns": [name for name in (*table.time_columns, *table.text_columns) if name not in columns + taken],
        "skipped_rows": len(skipped),
        "first_skipped_lines": skipped[skipped > 0][:10].tolist(),
        "stopped_rows": log.stopped_rows,
        "warming_rows": log.warming_rows,
        "fit_for": model.fit_for,
    }
    if args.json:
        print_record(summary | {"findings": findings}, as_json=True)
    else:
        print_record(summary, as_json=False)
        for finding in findings:
            print("\n" + textwrap.fill(cell_text(finding), 100))
    if not live:
        note(f"another version is pinned: `prognosd library pin` version {version} to use it")
    return 0


def _findings(model: OzoneModel, fouling: float) -> Iterator[str]:
    for reason in dict.fromkeys(model.findings.values()):
        purposes = ", ".join(each for each in model.findings if model.findings[each] == reason)
        yield f"Not fit for {purposes}: {reason}."
    if "loss" not in model.fit_for:
        yield (
            "Fouling will show in extra_power instead, at outputs and conditions like those of this log."
            if model.power
            else "Log the power too, and name it with --power: fouling will then show in extra_power."
        )
    if fouling:
        yield f"Output or power drifted by {fouling:.0%}, as by fouling. The model is of the log's cleanest time."


def _power_among(inputs: Sequence[str], units: Mapping[str | None, str]) -> str | None:
    """The one input that is a power, by its unit or else its name."""
    found = [
        name
        for name in inputs
        if (unit.quantity if (unit := known_unit(units.get(name))) else name.casefold()) == "power"
    ]
    return found[0] if len(found) == 1 else None


def _spelling(table: Table, name: str) -> str:
    """The file's own, unless the name was given without the unit that the file puts after it."""
    table.column(name)  # raises, naming the nearest
    found = table.find(name) or name
    return name if name_and_unit(found)[1] and name_and_unit(found)[0].casefold() == name.casefold() else found


def _units(table: Table, words: list[str], columns: list[str]) -> dict[str | None, str]:
    """Those that the file states, and in their place those of --units."""
    by_column = dict(table.units)
    for word in words:
        name, _, unit = word.rpartition("=")
        if not name or not unit:
            raise InputError(f"--units {word}: write COLUMN=UNIT")
        if (found := table.find(_spelling(table, name))) is None or found not in map(table.find, columns):
            raise InputError(f"--units {word}: the model does not use that column")
        by_column[found] = unit
    return {name: by_column[found] for name in columns if (found := table.find(name) or name) in by_column}
