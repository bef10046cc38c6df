"""The probability distribution over remaining life that every model gives, and the one from a cell's own curve."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from models.arrays import Floats
from models.life.features import FadeCurve

# Models work in log(remaining life / age + NEAR), which is the same for a cell that lives ten times as long.
# Without NEAR, the last few cycles of a life would stretch over most of the scale, and take over the training.
NEAR = 0.01
STEP = 0.04
GRID = np.arange(np.log(NEAR) + STEP / 2, 7.0, STEP)
# No single model can rule a life out.
LEAST_CHANCE = 1e-4

SHIPPED = Path(__file__).with_name("prior.csv")
QUANTILES = (0.05, 0.5, 0.95)
# How many standard deviations a normal distribution's 95% quantile lies from its median.
NORMAL_95 = 1.645
LEAST_SPREAD = 0.2


class LifeInterval(NamedTuple):
    """The cycle at which life ends: the best guess, between the bounds of its 90% interval."""

    low: float
    best: float
    high: float

    def holding(self, *lives: float) -> "LifeInterval":
        return LifeInterval(min(self.low, *lives), self.best, max(self.high, *lives))


def outlook(age: Floats, life: float) -> Floats:
    """Place a known life on the scale of GRID."""
    return np.log(life / age - 1 + NEAR)


@dataclass(frozen=True)
class LifeDistribution:
    """The chance of each step of GRID."""

    chance: Floats

    @classmethod
    def normalised(cls, weights: Floats) -> "LifeDistribution":
        return cls(weights / weights.sum())

    @classmethod
    def from_votes(cls, votes: Floats, blur: float, weights: Floats | None = None) -> "LifeDistribution":
        steps = np.rint((votes - GRID[0]) / STEP).clip(0, len(GRID) - 1).astype(int)
        bell = np.exp(-0.5 * (np.arange(-40, 41) * STEP / blur) ** 2)
        return cls.normalised(np.convolve(bell, np.bincount(steps, weights, len(GRID)), "same"))

    @classmethod
    def agreed(cls, opinions: Iterable[tuple["LifeDistribution", float]]) -> "LifeDistribution":
        """The product of opinions, each to the power of its weight: high only where all of them are."""
        return cls.normalised(np.exp(sum(weight * np.log(each.chance + LEAST_CHANCE) for each, weight in opinions)))

    def mixed(self, other: "LifeDistribution", share: float) -> "LifeDistribution":
        return LifeDistribution((1 - share) * self.chance + share * other.chance)

    def lives(self, age: float) -> LifeInterval:
        """The best guess has the least expected error as a share of the true life, so it lies under the median."""
        low, high = _quantiles(self.chance, [0.05, 0.95])
        (best,) = _quantiles(self.chance / (1 + np.exp(GRID)), [0.5])
        remaining = age * (np.exp([min(low, best), best, high]) - NEAR)
        return LifeInterval(*(age + np.maximum(remaining, 1)).tolist())


def _quantiles(weights: Floats, shares: list[float]) -> Floats:
    edges = np.append(GRID - STEP / 2, GRID[-1] + STEP / 2)
    quantiles: Floats = np.interp(shares, np.append(0, weights.cumsum()) / weights.sum(), edges)
    return quantiles


@dataclass(frozen=True)
class LifePrior:
    """The forecast from a cell's own curve alone: one small ELM, fitted once on many kinds of cell and shipped.

    It reads the shape of the fade, and gives QUANTILES of the outlook. `python -m benchmarks.battery_prior` fits it,
    and says on what. There is one row per hidden node, and the last column of `inputs` is the bias.
    """

    inputs: Floats
    outputs: Floats

    def distribution(self, curve: FadeCurve) -> LifeDistribution:
        low, median, high = (hidden_layer(curve.shape(np.array([[curve.age]])), self.inputs) @ self.outputs)[0]
        median = np.clip(median, GRID[0], GRID[-1])
        spread = np.maximum(np.where(median > GRID, median - low, high - median) / NORMAL_95, LEAST_SPREAD)
        return LifeDistribution.normalised(np.exp(-0.5 * ((GRID - median) / spread) ** 2) / spread)


def hidden_layer(shapes: Floats, inputs: Floats) -> Floats:
    hidden: Floats = np.tanh(shapes @ inputs[:, :-1].T + inputs[:, -1])
    return hidden


@cache
def shipped_prior() -> LifePrior:
    return LifePrior(*np.hsplit(np.loadtxt(SHIPPED, delimiter=","), [-len(QUANTILES)]))
