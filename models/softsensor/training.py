"""Training from nothing: GA-BP (Zhai, Huang, Sun and Dong), on data scaled to [0, 1]."""

import math
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from models.arrays import Floats
from models.errors import ModelError
from models.learning.genetic import GeneticSettings, evolve
from models.learning.network import (
    Network,
    Training,
    gradient_descent,
    levenberg_marquardt,
    population_rmse,
    weight_count,
)
from models.softsensor.drives import drives
from models.softsensor.fitness import findings_on
from models.softsensor.lag import aligned, lag_of_rows
from models.softsensor.model import MAX_INPUTS, POWER, PURPOSES, TARGET, Lag, OzoneModel, Units
from models.softsensor.service_log import Mask, rows_since_start, switched_off, thinned, warm_up_rows, without_fouling

HIDDEN = 10
MOST_MEMBERS = 3
FEWEST_ROWS = 20
MEMORY_ROWS = 512
_REHEARSAL_ROWS = 2048
_SEARCH = GeneticSettings(population=24, generations=15)
# The search and the early steps need only a sample of the rows.
_SEARCH_ROWS, _ROUGH_ROWS = 128, 2000
_OUTLIER_SIGMAS = 3.0
_UNEXPLAINED = 0.1
_WILD_SPANS = 5.0
_MOST_ROWS, _LATER_CHECK_ROWS = 50_000, 500
_BEATS_CONSTANT = 0.8  # the share of a constant's error that a model must stay under
_LONGEST_WARM_UP_S, _SHORTEST_FOULING_S = 7200.0, 86400.0


class Recipe(NamedTuple):
    method: Literal["ga-bp", "bp"] = "ga-bp"
    optimiser: Literal["lm", "gd"] = "lm"
    seed: int = 0


class Scores(NamedTuple):
    mae: float
    rmse: float
    max_error: float

    @classmethod
    def of(cls, errors: Floats) -> "Scores":
        return cls(float(np.abs(errors).mean()), float(np.sqrt(np.mean(errors**2))), float(np.abs(errors).max()))


class Trained(NamedTuple):
    model: OzoneModel
    scores: Scores  # on the held-out rows
    rows: int
    held_out_rows: int
    epochs: int
    power_mae: float | None


class Operation(NamedTuple):
    """What is known of how the plant ran, beside its samples."""

    running: Floats | None = None  # for each row: 0 while it was off, and NaN where that is not known
    times: Floats | None = None  # in seconds
    warm_up_s: float | None = None  # None: found from the data

    @property
    def row_s(self) -> float | None:
        steps = np.diff(self.times) if self.times is not None else np.zeros(0)
        return float(np.median(steps[steps > 0])) if (steps > 0).any() else None


class TrainedOnLog(NamedTuple):
    trained: Trained
    stopped_rows: int
    warming_rows: int
    warm_up_rows: int  # after each start
    fouling: float  # the largest share that was taken out
    wild: Mask

    @property
    def model(self) -> OzoneModel:
        return self.trained.model


class Scaling(NamedTuple):
    """Maps columns to [0, 1]. A constant column maps to 0 whatever it holds later, so it can never move the output."""

    low: Floats
    span: Floats

    @classmethod
    def of(cls, x: Floats, y: Floats) -> "Scaling":
        low, high = np.append(x.min(axis=0), y.min()), np.append(x.max(axis=0), y.max())
        return cls(low, np.where(is_constant(low, high), 0.0, high - low))

    @property
    def factor(self) -> Floats:
        result: Floats = np.divide(1, self.span, out=np.zeros_like(self.span), where=self.span > 0)
        return result

    def data(self, x: Floats, y: Floats) -> tuple[Floats, Floats]:
        return (x - self.low[:-1]) * self.factor[:-1], (y - self.low[-1]) * self.factor[-1]

    def scaled(self, network: Network) -> Network:
        inputs = network.with_inputs(self.span[:-1], self.low[:-1])
        return inputs.with_output(self.factor[-1], -self.low[-1] * self.factor[-1])

    def unscaled(self, network: Network) -> Network:
        inputs = network.with_inputs(self.factor[:-1], -self.low[:-1] * self.factor[:-1])
        return inputs.with_output(self.span[-1], self.low[-1])


def is_constant(low: Floats, high: Floats) -> np.ndarray:
    """Constant but for rounding."""
    return high - low <= 1e-9 * np.abs(high)


def train(
    inputs: tuple[str, ...],
    target: str,
    units: Units,
    samples: Floats,
    recipe: Recipe,
    power_samples: Floats | None = None,
) -> Trained:
    """Train a commissioning model on a table of samples. A fifth of it is held out for the scores, then learned too."""
    if len(inputs) > MAX_INPUTS:
        raise ModelError(f"{len(inputs)} inputs are more than the limit of {MAX_INPUTS}")
    if len(samples) < FEWEST_ROWS:
        raise ModelError(f"training needs at least {FEWEST_ROWS} complete rows, and there are {len(samples)}")
    x = np.ascontiguousarray(samples[:, :TARGET])
    networks, errors, epochs = _fit_and_score(x, samples[:, TARGET], recipe)
    power = power_mae = None
    powered = samples if power_samples is None else power_samples
    if len(powered := powered[np.isfinite(powered[:, POWER])]) >= FEWEST_ROWS:
        parts, power_errors, _ = _fit_and_score(powered[:, :TARGET], powered[:, POWER], recipe)
        power = Network.fused(parts, np.full(len(parts), 1 / len(parts)))
        power_mae = Scores.of(power_errors).mae
    scores = Scores.of(errors)
    model = OzoneModel(
        inputs=inputs,
        target=target,
        units=units,
        members=tuple(networks),
        shares=np.full(len(networks), 1 / len(networks)),
        low=x.min(axis=0),
        high=x.max(axis=0),
        covariance=covariance_of(x),
        memory=spread_out(without_outliers(samples, networks[0].predict(x))),
        mae=scores.mae,
        half_width=half_width_of(errors),
        power=power,
    )
    y, held_out = samples[:, TARGET], _held_out(len(samples))
    constant_mae = float(np.abs(y[held_out] - np.median(y[~held_out])).mean())
    beats_constant = scores.mae < _BEATS_CONSTANT * constant_mae and _holds_later(x, y, scores.mae)
    findings = findings_on(model, thinned(x, 4 * MEMORY_ROWS), constant_mae, beats_constant)
    model = replace(model, fit_for=tuple(each for each in PURPOSES if each not in findings), findings=findings)
    return Trained(model, scores, len(samples), len(errors), epochs, power_mae)


def train_on_log(
    inputs: tuple[str, ...], target: str, units: Units, rows: Floats, recipe: Recipe, operation: Operation | None = None
) -> TrainedOnLog:
    """As `train`, for evenly spaced rows in their order, in which the target may trail the inputs or be missing.

    Stops and the warm-up after them are left out, and fouling during the log is taken out.
    """
    operation = operation or Operation()
    (running, times, warm_up_s), row_s, is_drive = operation, operation.row_s, drives(inputs, units)
    # An analyser at zero beside a generator that draws power is zeroing, which is no stop.
    no_output = switched_off(rows[:, TARGET])
    off = np.where(np.isnan(rows[:, POWER]), no_output & (running is None), switched_off(rows[:, POWER]))
    if running is not None:
        off |= running == 0
    since_start, rows = rows_since_start(off), rows.copy()
    rows[no_output, TARGET] = np.nan
    rows[off if running is None else off | np.isnan(running)] = np.nan

    whole = np.isfinite(rows[:, :TARGET]).all(axis=1)
    if warm_up_s is not None and row_s:
        warm_up = math.ceil(warm_up_s / row_s)
    else:
        longest = max(1.0, _LONGEST_WARM_UP_S / row_s) if row_s else math.inf
        warm_up = warm_up_rows(rows[whole], since_start[whole], is_drive, longest) if whole.any() else 0
    warming = ~off & (since_start < warm_up)
    rows[warming] = np.nan
    wild = wild_rows(rows)
    kept = whole & ~warming & ~wild
    rows = rows[kept]

    lag = lag_of_rows(rows[:, :TARGET], rows[:, TARGET]) if len(inputs) <= MAX_INPUTS else Lag()
    samples = rows.copy()
    if lag.total:
        samples[:, :TARGET] = aligned(rows[:, :TARGET], lag)
        filling = round(lag.dead + 2 * lag.mixing)
        samples[:filling, TARGET] = samples[since_start[kept] < warm_up + filling, TARGET] = np.nan
    fouling = 0.0
    if times is not None and len(rows) and np.ptp(times[kept]) >= _SHORTEST_FOULING_S:
        samples, fouling = without_fouling(samples, times[kept], is_drive)
    samples = samples[np.isfinite(samples[:, TARGET])]
    # The power meter does not trail the inputs.
    trained = train(inputs, target, units, thinned(samples, _MOST_ROWS), recipe, thinned(rows, _MOST_ROWS))
    model = replace(trained.model, last_rows=rows[-_REHEARSAL_ROWS:], row_lag=lag, row_s=row_s)
    trained = trained._replace(model=model, rows=len(samples))
    return TrainedOnLog(trained, int(off.sum()), int(warming.sum()), warm_up, fouling, wild)


def fit_network(x: Floats, y: Floats, recipe: Recipe, scaling: Scaling | None = None) -> Training:
    """One network, which takes and gives unscaled values."""
    rng = np.random.default_rng(recipe.seed)
    scaling = scaling or Scaling.of(x, y)
    x, y = scaling.data(x, y)
    order = rng.permutation(len(y))
    start = Network.random(x.shape[1], HIDDEN, rng)
    if recipe.method == "ga-bp":
        few_x, few_y = x[order[:_SEARCH_ROWS]], y[order[:_SEARCH_ROWS]]
        best = evolve(
            lambda genes: population_rmse(genes, few_x, few_y), weight_count(x.shape[1], HIDDEN), _SEARCH, rng
        )
        start = Network.from_weights(best.best, x.shape[1])
    if recipe.optimiser == "gd":
        fit = gradient_descent(start, x, y, rng)
    else:
        some = order[:_ROUGH_ROWS]
        rough = levenberg_marquardt(start, x[some], y[some], epochs=60)
        fit = _refine(rough.network, x, y, epochs=max(3, min(30, 60_000 // len(y))))
        fit = fit._replace(epochs=rough.epochs + fit.epochs)
    return fit._replace(network=scaling.unscaled(fit.network))


def wild_rows(samples: Floats) -> np.ndarray:
    """Rows with a number far beyond the rest of its column, such as a logger's code for a missing value."""
    wild = np.zeros(len(samples), dtype=bool)
    for column in samples.T:
        known = np.sort(column[np.isfinite(column)])
        if len(known) >= FEWEST_ROWS:
            tail = 1 + len(known) // 100
            low, high = known[tail], known[-1 - tail]
            wild |= (column < low - _WILD_SPANS * (high - low)) | (column > high + _WILD_SPANS * (high - low))
    return wild


def robust_importance(errors: Floats) -> Floats:
    """Weights that leave ordinary noise alone, and let no faulty reading pull harder than an ordinary one."""
    size = np.abs(errors)
    limit = _OUTLIER_SIGMAS * 1.48 * float(np.median(size)) + 1e-12
    result: Floats = (limit / np.maximum(size, limit)) ** 1.5
    return result


def without_outliers(samples: Floats, fitted: Floats) -> Floats:
    return samples[robust_importance(samples[:, TARGET] - fitted) > 0.2]


def half_width_of(errors: Floats) -> float:
    """The 90% point of the errors, moved out by what a small sample leaves unknown."""
    return float(np.quantile(np.abs(errors), min(1.0, 0.9 * (1 + 1 / len(errors)))))


def covariance_of(x: Floats) -> Floats:
    return np.atleast_2d(np.cov(x, rowvar=False, bias=True))


def spread_out(samples: Floats, preference: Floats | None = None) -> Floats:
    """At most `MEMORY_ROWS` samples that cover the inputs evenly: each is the farthest from those chosen before."""
    if len(samples) <= MEMORY_ROWS:
        return samples
    if preference is None:
        samples = samples[:: -(-len(samples) // (8 * MEMORY_ROWS))]
        preference = np.ones(len(samples))
    x = samples[:, :TARGET]
    points = Scaling.of(x, samples[:, TARGET]).data(x, samples[:, TARGET])[0].T.copy()
    squares = (points**2).sum(axis=0)
    nearest = np.full(len(samples), np.inf)
    chosen = [len(samples) - 1]
    for _ in range(MEMORY_ROWS - 1):
        last = chosen[-1]
        np.minimum(nearest, (squares + (squares[last] + 1e-9) - 2 * points[:, last] @ points) * preference, out=nearest)
        nearest[last] = -1
        chosen.append(int(nearest.argmax()))
    return samples[sorted(chosen)]


def _fit_and_score(x: Floats, y: Floats, recipe: Recipe) -> tuple[list[Network], Floats, int]:
    """Networks to be averaged, the errors of their mean on held-out rows, and the epochs of the first."""
    held_out = _held_out(len(y))
    scaling = Scaling.of(x, y)
    fit = fit_network(x[~held_out], y[~held_out], recipe, scaling)
    networks = [fit.network]
    # Where much is left unexplained, networks from other starts disagree, and their mean is better than any one.
    if recipe.optimiser == "lm" and fit.rmse * scaling.span[-1] > _UNEXPLAINED * y.std():
        others = (recipe._replace(seed=recipe.seed + 1000 * index) for index in range(1, MOST_MEMBERS))
        networks += [fit_network(x[~held_out], y[~held_out], other, scaling).network for other in others]
    errors = np.mean([network.predict(x[held_out]) for network in networks], axis=0) - y[held_out]
    if recipe.optimiser == "lm":
        data, epochs = scaling.data(x, y), max(1, min(10, 30_000 // len(y)))
        networks = [scaling.unscaled(_refine(scaling.scaled(network), *data, epochs).network) for network in networks]
    return networks, errors, fit.epochs


def _held_out(rows: int) -> Mask:
    """Neighbouring rows of a log are near copies, so whole stretches are held out: twenty, spread over the table."""
    result: Mask = (np.arange(rows) * min(100, rows) // rows) % 5 == 2
    return result


def _holds_later(x: Floats, y: Floats, held_out_mae: float) -> bool:
    """False if a network from the first three quarters fails on the last, and a constant does as well there.

    Slow inputs can serve as a clock, by which a network fills the gaps in a log without knowing the plant.
    """
    split = 3 * len(y) // 4
    # A sweep may leave one input until last. What lies outside the earlier range is no fair test.
    later = split + np.flatnonzero(((x[split:] >= x[:split].min(axis=0)) & (x[split:] <= x[:split].max(axis=0))).all(1))
    if len(later) < FEWEST_ROWS:
        return True
    some = thinned(np.arange(split), _LATER_CHECK_ROWS)
    network = fit_network(x[some], y[some], Recipe("bp")).network
    error, constant = (np.abs(guess - y[later]).mean() for guess in (network.predict(x[later]), np.median(y[:split])))
    return bool(error < max(constant, 2 * held_out_mae))


def _refine(start: Network, x: Floats, y: Floats, epochs: int) -> Training:
    return levenberg_marquardt(start, x, y, epochs=epochs, importance=robust_importance(start.predict(x) - y))
