"""Fit the model that forecasts without references, and write it into the package.

Half of its examples are public cells, each set with an equal say, at several thresholds and stretched in time. The
other half are simulated, to cover shapes and lifetimes that those sets lack.
"""

import sys
from collections.abc import Iterator, Sequence

import numpy as np

from benchmarks.battery_sets import CREDIT, CellSet, read_sets
from benchmarks.harness import public_data
from models.arrays import Floats
from models.cycles.history import LEAST_CYCLES, HealthSeries, LifeLimit, judge
from models.cycles.measurements import CellMeasurements
from models.life.distribution import QUANTILES, SHIPPED, LifePrior, hidden_layer, outlook
from models.life.fade import FadeCurve

PUBLIC_CURVES = 1000
SIMULATED_CURVES = 1000
EXAMPLES_PER_CURVE = 16
# Below this share of life a curve says little, so only this share of the examples lie there, log-spaced.
YOUTH, YOUNG_EXAMPLES = 0.17, 0.1
NODES = 80
STEEPNESS = 0.7
RIDGE = 2e-3
STRETCH = 0.5
# Simulated lives are log-normal: nine in ten lie between 130 and 2,700 cycles.
TYPICAL_LIFE = 600
LIFE_SPREAD = 0.9


def fit_prior(sets: Sequence[CellSet]) -> LifePrior:
    rng = np.random.default_rng(0)
    curves = [curve for cells in sets for curve in varied(cells, PUBLIC_CURVES // len(sets), rng)]
    curves += [simulated(rng) for _ in range(SIMULATED_CURVES)]
    shapes, outlooks = [], []
    for capacity, eol_ah in curves:
        cell = judge(CellMeasurements(capacity.cycle, capacity.value), LifeLimit(eol_ah))
        if cell.eol_age and cell.eol_age > LEAST_CYCLES + 1:
            ages = example_ages(cell.eol_age, rng)
            shapes.append(FadeCurve(cell).shape(ages[:, None]))
            outlooks.append(outlook(ages, cell.eol_age))
    table = np.vstack(shapes)
    weights = rng.normal(0, STEEPNESS / np.sqrt(table.shape[1]), (NODES, table.shape[1])) / table.std(axis=0)
    inputs = np.column_stack([weights, rng.normal(0, 1, NODES) - weights @ table.mean(axis=0)])
    hidden, target = hidden_layer(table, inputs), np.concatenate(outlooks)
    return LifePrior(inputs, np.column_stack([quantile_regression(hidden, target, share) for share in QUANTILES]))


def example_ages(life: float, rng: np.random.Generator) -> Floats:
    steps = (np.arange(EXAMPLES_PER_CURVE) + rng.random()) / EXAMPLES_PER_CURVE
    adult = max(YOUTH * life, LEAST_CYCLES)
    young = LEAST_CYCLES * (adult / LEAST_CYCLES) ** np.minimum(steps / YOUNG_EXAMPLES, 1)
    return np.unique(np.floor(young + np.interp(steps, [YOUNG_EXAMPLES, 1], [0, life - adult])))


def quantile_regression(columns: Floats, target: Floats, share: float) -> Floats:
    """Iteratively reweighted least squares on the pinball loss."""
    weights = np.ones(len(target))
    for _ in range(25):
        weighted = columns.T * weights / len(target)
        coefficients = np.linalg.solve(weighted @ columns + RIDGE * np.eye(columns.shape[1]), weighted @ target)
        errors = target - columns @ coefficients
        weights = np.where(errors > 0, share, 1 - share) / np.maximum(np.abs(errors), 0.02)
    return coefficients


def varied(cells: CellSet, count: int, rng: np.random.Generator) -> Iterator[tuple[HealthSeries, float]]:
    for index in rng.integers(len(cells), size=count):
        cell = list(cells.values())[index]
        capacity, usual_ah = cell.trend, cell.threshold or 0
        start = np.median(capacity.value[:10])
        deepest = max(1.0, (start - np.median(capacity.value[-7:])) / (start - usual_ah))
        eol_ah = start - (start - usual_ah) * rng.uniform(0.7, min(deepest, 1.6))
        yield HealthSeries(capacity.cycle * rng.lognormal(0, STRETCH), capacity.value), eol_ah


def simulated(rng: np.random.Generator) -> tuple[HealthSeries, float]:
    """A power-law fade; often a knee; sometimes an early gain or an early drop; slow wander and noise."""
    life = max(40, rng.lognormal(np.log(TYPICAL_LIFE), LIFE_SPREAD))
    cycles = np.arange(1.0, 1.1 * life)
    spent = cycles / life
    knee = rng.uniform(0, 0.85) if rng.random() < 0.6 else 0.0
    power = rng.uniform(0.5, 1.2) if knee < 0.4 else rng.uniform(0.8, 1.6)
    fade = (1 - knee) * spent**power + knee * spent ** (2.5 * 6 ** rng.random())
    if rng.random() < 0.35:
        fade += rng.uniform(-0.15, 0.1) * (1 - np.exp(-spent / rng.uniform(0.01, 0.08))) * (1 - spent)
    fade += np.interp(spent, np.linspace(0, 1.1, 14), rng.normal(0, 0.002 * 20 ** rng.random(), 14))
    depth = rng.uniform(0.1, 0.32)
    return HealthSeries(cycles, 1 - depth * fade + rng.normal(0, 0.0002 * 20 ** rng.random(), len(cycles))), 1 - depth


if __name__ == "__main__":
    prior = fit_prior(list(read_sets(public_data() or sys.exit("set PROGNOSD_DATA")).values()))
    header = (
        f"Written by `python -m benchmarks.battery_prior`, from simulated curves and the cells of\n{CREDIT}.\n"
        "One hidden node a row: input weights, bias, and output weights for the three quantiles."
    )
    np.savetxt(SHIPPED, np.hstack([prior.inputs, prior.outputs]), fmt="%.6g", delimiter=",", header=header)
