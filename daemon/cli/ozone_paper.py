"""`prognosd ozone paper`: the two experiments of Zhai, Huang, Sun and Dong, on simulated data."""

import argparse
import time
from typing import Literal

import numpy as np

from daemon.cli.options import counting, seed
from daemon.cli.output import add_json_option, note, print_rows, progress
from drivers.sim.discharge import UNITS
from drivers.sim.generator import NOISE_FLOOR, steady_table
from models.arrays import Floats
from models.softsensor.learner import LearningSettings
from models.softsensor.model import POWER, TARGET, Units
from models.softsensor.replay import Replay
from models.softsensor.training import Recipe, Scores, fit_network, train

TRAINING_ROWS, TEST_ROWS, LATER_ROWS = 34_560, 3_000, 1_000
_LATER_OUTPUT = 0.9  # the paper does not say how its generator had changed
_RECIPES = Recipe("bp", "gd"), Recipe("ga-bp", "gd"), Recipe("bp", "lm"), Recipe("ga-bp", "lm")
_METHODS: tuple[Literal["auto", "paper"], ...] = "paper", "auto"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seeds", type=counting, default=5, metavar="N", help="networks per method (default 5)")
    parser.add_argument("--seed", type=seed, default=0)
    add_json_option(parser)
    parser.set_defaults(run=_run)


def simulated_samples(rows: int, seed: int, output: float | Floats = 1.0) -> Floats:
    """A table of samples with no power reading."""
    table = steady_table(rows, seed, output)
    return np.column_stack([*(table[name] for name in UNITS), table["concentration"], np.full(rows, np.nan)])


def _run(args: argparse.Namespace) -> int:
    training = simulated_samples(TRAINING_ROWS, args.seed)
    seeds = range(args.seed, args.seed + args.seeds)
    note(f"Simulated data, in g/Nm3. A perfect model would have an MAE of {NOISE_FLOOR:.2f}.")
    note(f"Offline: {TRAINING_ROWS} training and {TEST_ROWS} test rows; medians over {args.seeds} seeds.")
    test = simulated_samples(TEST_ROWS, args.seed + 1)
    print_rows([_offline(training, test, recipe, seeds) for recipe in progress(_RECIPES, "methods")], args.json)
    note(f"Online: {LATER_ROWS} later rows, after a {1 - _LATER_OUTPUT:.0%} loss of output.")
    print_rows(_online(training, simulated_samples(LATER_ROWS, args.seed + 2, _LATER_OUTPUT), args.seed), args.json)
    return 0


def _offline(training: Floats, test: Floats, recipe: Recipe, seeds: range) -> dict[str, object]:
    runs = []
    for each in seeds:
        started = time.process_time()
        fit = fit_network(training[:, :TARGET], training[:, TARGET], recipe._replace(seed=each))
        seconds = time.process_time() - started
        runs.append([*Scores.of(fit.network.predict(test[:, :TARGET]) - test[:, TARGET]), fit.epochs, seconds])
    medians = zip((*Scores._fields, "epochs", "cpu_s"), np.median(runs, axis=0).round(3).tolist(), strict=True)
    return {"experiment": "offline", "method": recipe.method, "optimiser": recipe.optimiser, **dict(medians)}


def _online(training: Floats, later: Floats, seed: int) -> list[dict[str, object]]:
    model = train(tuple(UNITS), "concentration", Units(tuple(UNITS.values())), training, Recipe(seed=seed)).model
    results = [("frozen", model.predict(later[:, :TARGET]), 0)]
    for method in _METHODS:
        replay = Replay(model, model, LearningSettings(method), last_version=0)
        estimates = np.array([each.estimate for each in replay.estimates(later[:, :POWER], delay=1) if each])
        results.append((method, estimates, len(replay.retrainings)))
    rows: list[dict[str, object]] = []
    for name, estimates, retrainings in results:
        errors = estimates - later[:, TARGET]
        scores = {**Scores.of(errors)._asdict(), "second_half_mae": Scores.of(errors[len(errors) // 2 :]).mae}
        rounded = {key: round(value, 3) for key, value in scores.items()}
        rows.append({"experiment": "online", "method": name, **rounded, "retrainings": retrainings})
    return rows
