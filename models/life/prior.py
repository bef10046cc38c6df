"""The forecast from a cell's own curve alone: one small ELM, fitted once on many kinds of cell and shipped.

It reads the shape of the fade, and gives the 5%, 50% and 95% quantiles of the outlook.
`python -m benchmarks.battery_prior` fits it, and says on what.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from models.arrays import Floats
from models.life.features import FadeCurve
from models.life.odds import GRID, Odds

SHIPPED = Path(__file__).with_name("prior.csv")
QUANTILES = (0.05, 0.5, 0.95)
# How many standard deviations a normal distribution's 95% quantile lies from its median.
NORMAL_95 = 1.645
LEAST_SPREAD = 0.2


@dataclass(frozen=True)
class Prior:
    """One row per hidden node. The last column of `inputs` is the bias."""

    inputs: Floats
    outputs: Floats

    def odds(self, curve: FadeCurve) -> Odds:
        low, median, high = (hidden_layer(curve.shape(np.array([[curve.age]])), self.inputs) @ self.outputs)[0]
        median = np.clip(median, GRID[0], GRID[-1])
        spread = np.maximum(np.where(median > GRID, median - low, high - median) / NORMAL_95, LEAST_SPREAD)
        return Odds.normalised(np.exp(-0.5 * ((GRID - median) / spread) ** 2) / spread)


def hidden_layer(shapes: Floats, inputs: Floats) -> Floats:
    hidden: Floats = np.tanh(shapes @ inputs[:, :-1].T + inputs[:, -1])
    return hidden


@cache
def shipped_prior() -> Prior:
    return Prior(*np.hsplit(np.loadtxt(SHIPPED, delimiter=","), [-len(QUANTILES)]))
