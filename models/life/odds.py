"""A probability distribution over remaining life: the common currency of the models behind the default forecast."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from models.arrays import Floats
from models.life.life import Lives

# Models work in log(remaining life / age + NEAR), which is the same for a cell that lives ten times as long.
# Without NEAR, the last few cycles of a life would stretch over most of the scale, and take over the training.
NEAR = 0.01
STEP = 0.04
GRID = np.arange(np.log(NEAR) + STEP / 2, 7.0, STEP)
# No single model can rule a life out.
LEAST_CHANCE = 1e-4


def outlook(age: Floats, life: float) -> Floats:
    """Place a known life on the scale of GRID."""
    return np.log(life / age - 1 + NEAR)


@dataclass(frozen=True)
class Odds:
    """The chance of each step of GRID."""

    chance: Floats

    @classmethod
    def normalised(cls, weights: Floats) -> "Odds":
        return cls(weights / weights.sum())

    @classmethod
    def from_votes(cls, votes: Floats, blur: float, weights: Floats | None = None) -> "Odds":
        steps = np.rint((votes - GRID[0]) / STEP).clip(0, len(GRID) - 1).astype(int)
        bell = np.exp(-0.5 * (np.arange(-40, 41) * STEP / blur) ** 2)
        return cls.normalised(np.convolve(bell, np.bincount(steps, weights, len(GRID)), "same"))

    @classmethod
    def agreed(cls, opinions: Iterable[tuple["Odds", float]]) -> "Odds":
        """The product of opinions, each to the power of its weight: high only where all of them are."""
        return cls.normalised(np.exp(sum(weight * np.log(odds.chance + LEAST_CHANCE) for odds, weight in opinions)))

    def mixed(self, other: "Odds", share: float) -> "Odds":
        return Odds((1 - share) * self.chance + share * other.chance)

    def lives(self, age: float) -> Lives:
        """The best guess has the least expected error as a share of the true life, so it lies under the median."""
        low, high = _quantiles(self.chance, [0.05, 0.95])
        (best,) = _quantiles(self.chance / (1 + np.exp(GRID)), [0.5])
        remaining = age * (np.exp([min(low, best), best, high]) - NEAR)
        return Lives(*(age + np.maximum(remaining, 1)).tolist())


def _quantiles(weights: Floats, shares: list[float]) -> Floats:
    edges = np.append(GRID - STEP / 2, GRID[-1] + STEP / 2)
    quantiles: Floats = np.interp(shares, np.append(0, weights.cumsum()) / weights.sum(), edges)
    return quantiles
