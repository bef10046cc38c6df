"""Errors of battery life forecasts on the public cells. The own-curve model never sees the set that it scores."""

from collections.abc import Iterator, Mapping

import numpy as np

from benchmarks.battery_prior import fit_prior
from benchmarks.battery_sets import CellSet, read_sets
from benchmarks.harness import Row, main, public_data
from models.cycles.history import LifeLimit
from models.life.backtest import Backtest, BacktestScore, mean_score, scored_ages
from models.life.distribution import LifePrior
from models.life.experiment import repeat
from models.life.forecast import ForecastSettings
from models.life.reference_set import ReferenceSet

LARGE = ("severson", "xjtu", "tju-nca")
# Untuned baselines under the same protocol, measured once and not in this run.
EXTRA_TREES = {"nasa": 0.129, "calce": 0.137, "severson": 0.067, "xjtu": 0.098, "tju-nca": 0.110}
LINE = {"nasa": 0.304, "calce": 0.630, "severson": 0.875, "xjtu": 0.674, "tju-nca": 0.195}
# No setting was chosen on the lives that these give.
OTHER_THRESHOLDS = {"severson": 0.97, "xjtu": 1.8, "tju-nca": 2.6}
EARLY = (0.05, 0.1)


def measure() -> Iterator[Row]:
    if not (data := public_data()):
        yield Row("Battery life accuracy", "skipped: set PROGNOSD_DATA")
        return
    sets = read_sets(data)
    for indicator in ("capacity", "window-time"):
        outcome = repeat(sets["nasa"]["B0005"], 100, ForecastSettings("gaaa-elm", indicator), seeds=20)
        ours = f"{outcome.answered} of 20 answer, median {outcome.rul_error} cycles off"
        met = outcome.answered == 20 and outcome.rul_error is not None and outcome.rul_error <= 5
        yield Row(
            f"B0005 from cycle 100, GAAA-ELM, {indicator}", ours, "line 9 (recorded)", "all answer, 5 or fewer", met
        )

    priors = {name: fit_prior([cells for other, cells in sets.items() if other != name]) for name in sets}
    for use_references, label in ((True, "With references"), (False, "No references")):
        scores, early = {}, []
        for name, cells in sets.items():
            backtest = Backtest(cells, ForecastSettings(), use_references, prior=priors[name])
            scores[name] = mean_score([backtest.trial(index) for index in backtest.ages])
            if name in LARGE:
                answerable = [index for index in backtest.ages if (cells[index].eol_age or 0) * EARLY[0] >= 10]
                early.append(
                    mean_score([backtest.trial(index, scored_ages(cells[index], shares=EARLY)) for index in answerable])
                )
        yield from (_with_references if use_references else _without_references)(scores)
        yield Row(f"{label}, large sets at 5% and 10% of life", _text(BacktestScore(*np.mean(early, axis=0))))

    for name, eol_ah in OTHER_THRESHOLDS.items():
        backtest = Backtest(
            {key: cell.limited(LifeLimit(eol_ah)) for key, cell in sets[name].items()},
            ForecastSettings(),
            prior=priors[name],
        )
        score = mean_score([backtest.trial(index) for index in backtest.ages])
        yield Row(f"With references, {name} at {eol_ah} Ah", _text(score))
    for name, other in zip(LARGE, LARGE[1:] + LARGE[:1], strict=True):
        yield Row(
            f"{name} with {other} as its references",
            _text(_with_wrong_references(sets[name], sets[other], priors[name])),
        )


def _with_references(scores: Mapping[str, BacktestScore]) -> Iterator[Row]:
    for name, score in scores.items():
        large = name in LARGE
        met = score.error <= EXTRA_TREES[name] and (0.85 <= score.coverage <= 0.95 or not large)
        target = "no worse" + ", coverage 85-95%" * large
        yield Row(
            f"With references, {name}", _text(score), f"extra trees {EXTRA_TREES[name]:.1%} (recorded)", target, met
        )
    error = float(np.mean([scores[name].error for name in LARGE]))
    yield Row("With references, mean of the large sets", f"{error:.1%}", "9.2% (recorded)", "7% or less", error <= 0.07)


def _without_references(scores: Mapping[str, BacktestScore]) -> Iterator[Row]:
    for name, score in scores.items():
        target, met = ("coverage 80-97%", 0.80 <= score.coverage <= 0.97) if name in LARGE else ("", None)
        yield Row(f"No references, {name}", _text(score), f"line {LINE[name]:.1%} (recorded)", target, met)
    error = float(np.mean([score.error for score in scores.values()]))
    yield Row("No references, mean of the five sets", f"{error:.1%}", "54% (recorded)", "22% or less", error <= 0.22)


def _with_wrong_references(scored: CellSet, other: CellSet, prior: LifePrior) -> BacktestScore:
    backtest = Backtest(scored, ForecastSettings(), references=ReferenceSet(other, prior=prior), prior=prior)
    return mean_score([backtest.trial(name) for name in backtest.ages])


def _text(score: BacktestScore) -> str:
    return f"error {score.error:.1%}, coverage {score.coverage:.1%}, width {score.width:.0%}"


if __name__ == "__main__":
    main(measure)
