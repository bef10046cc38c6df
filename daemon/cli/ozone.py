"""`prognosd ozone`: train a concentration model on a table, and run it over others."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from daemon.cli import advise, ozone_paper, ozone_train
from daemon.cli.options import counting, positive
from daemon.cli.output import add_json_option, note, print_rows, progress
from daemon.errors import InputError
from daemon.files.table import Table, read_table
from models.arrays import Floats
from models.library import Library
from models.softsensor.learner import LearningSettings
from models.softsensor.model import LARGEST_VALUE, OzoneModel, Prediction
from models.softsensor.replay import Replay
from models.softsensor.stored import live_models

_PROGRESS_ROWS = 1000


def configure(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(metavar="COMMAND", required=True)

    def add(name: str, summary: str, set_up: Callable[[argparse.ArgumentParser], None]) -> None:
        set_up(commands.add_parser(name, help=summary, description=summary))

    add("train", "train a commissioning model on a table", ozone_train.configure)
    add("predict", "estimate each row of a table with the live model", _configure_predict)
    add("replay", "run the online loop over a table, leaving the library as it is", _configure_replay)
    add("advise", "find setpoints that give a target concentration", advise.configure)
    add("paper", "repeat the paper's two experiments on the simulator", ozone_paper.configure)


def _configure_predict(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a table with the model's input columns")
    parser.add_argument("--library", type=Path, required=True, metavar="DIR")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the estimates (.png, .svg or .pdf)")
    add_json_option(parser)
    parser.set_defaults(run=_predict)


def _configure_replay(parser: argparse.ArgumentParser) -> None:
    _configure_predict(parser)
    parser.add_argument("--delay", type=counting, default=1, metavar="ROWS", help="how late targets come (default 1)")
    parser.add_argument("--method", choices=("auto", "paper"), default="auto")
    parser.add_argument("--tolerance", type=positive, help="the error that counts as a miss (default: from the model)")
    parser.add_argument("--retrain-after", type=counting, default=200, metavar="MISSES", help="default 200")
    parser.set_defaults(run=_replay)


def _predict(args: argparse.Namespace) -> int:
    model, _, _, table = _open(args)
    x = _measurements(table.select(model.inputs))
    whole = np.isfinite(x).all(axis=1)
    made = iter(model.predictions(x[whole]))
    results = [next(made) if is_whole else None for is_whole in np.asarray(whole)]
    targets = _measurements(table.column(model.target)) if table.find(model.target) else np.full(len(x), np.nan)
    _report(args, model, x, targets, results, [])
    return 0


def _replay(args: argparse.Namespace) -> int:
    model, commissioning, library, table = _open(args)
    rows = _measurements(table.select([*model.inputs, model.target]))
    settings = LearningSettings(args.method, args.tolerance, args.retrain_after)
    replay = Replay(model, commissioning, settings, max(library.index().last_number, model.version))
    chunks = np.split(rows, range(_PROGRESS_ROWS, len(rows), _PROGRESS_ROWS))
    results = list(replay.estimates((row for chunk in progress(chunks, "thousand rows") for row in chunk), args.delay))
    _report(args, model, rows[:, :-1], rows[:, -1], results, [row for row, _ in replay.retrainings])
    sensor = replay.sensor
    note(
        f"{replay.misses} misses beyond {sensor.learner.tolerance:.3g}; "
        f"{len(replay.retrainings)} retrainings went live, {replay.rejections} were rejected"
    )
    for doubt, count in replay.doubts.items():
        note(f"{count} rows were not learned from: {doubt}")
    if sensor.lag.total:
        note(f"{model.target} trails the inputs by {sensor.lag.total:.3g} rows")
    if sensor.monitor and sensor.monitor.loss is not None:
        note(f"at the end, {model.target} is at {1 - sensor.monitor.loss:.1%} of the commissioning model")
    return 0


def _open(args: argparse.Namespace) -> tuple[OzoneModel, OzoneModel | None, Library, Table]:
    if not args.library.is_dir():
        raise InputError(f"{args.library} is not a model library: make one with `prognosd ozone train`")
    library = Library(args.library, read_only=True)
    model, commissioning = live_models(library)
    table = read_table(args.file)
    table.select(model.inputs)  # a missing column is then the only line on standard error
    for sentence in (*library.take_problems(), *table.notes):
        note(sentence)
    return model, commissioning, library, table


def _measurements(values: Floats) -> Floats:
    return np.where(np.abs(values) <= LARGEST_VALUE, values, np.nan)


def _report(
    args: argparse.Namespace,
    model: OzoneModel,
    x: Floats,
    targets: Floats,
    results: Sequence[Prediction | None],
    retrained_rows: Sequence[int],
) -> None:
    bands = np.array([result[:3] if result else (np.nan,) * 3 for result in results])
    if args.plot:
        from daemon.plots.ozone import plot_estimates

        plot_estimates(args.plot, args.file.name, model, bands, model.predict(x), targets, retrained_rows)
    print_rows([_row(result, model, inputs) for result, inputs in zip(results, x, strict=True)], args.json)
    made = [result for result in results if result]
    outside = sum(not result.in_range for result in made)
    note(f"{len(made)} of {len(results)} rows estimated, {outside} of them outside the trained range")
    scored = np.isfinite(bands[:, 0] + targets)
    if scored.any():
        (estimate, low, high), truth = bands[scored].T, targets[scored]
        errors, inside = np.abs(estimate - truth), (low <= truth) & (truth <= high)
        note(
            f"against {model.target}: MAE {errors.mean():.4g}, RMSE {np.sqrt(np.mean(errors**2)):.4g}, "
            f"largest {errors.max():.4g}; {inside.mean():.1%} within the 90% interval"
        )


def _row(result: Prediction | None, model: OzoneModel, inputs: Floats) -> dict[str, object]:
    if result:
        return {**result._asdict(), "reason": None}
    missing = [name for name, value in zip(model.inputs, inputs, strict=True) if np.isnan(value)]
    return {**dict.fromkeys(Prediction._fields), "reason": f"no number for {', '.join(missing)}"}
