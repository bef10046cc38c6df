"""Reference curves stretched in time to match a cell's. They carry over to a faster or slower cell."""

from dataclasses import dataclass

import numpy as np

from models.arrays import Floats
from models.life.distribution import LifeDistribution

# The usual difference in pace between cells of one type, as a logarithm. Its tails are heavy.
PACE_SPREAD = 0.12
LEVEL_WEIGHT = 0.005
# Remaining life grows with headroom to this power: between a knee (0) and a straight line (1).
HEADROOM_POWER = 0.6
BLUR = 0.13


@dataclass(frozen=True)
class Analogues:
    """Moments in the references' lives, one per row."""

    ages: Floats
    profiles: Floats
    outlooks: Floats

    def distribution(self, age: float, profile: Floats) -> LifeDistribution:
        gap = self.profiles - profile
        steps = np.diff(gap)
        misfit = np.einsum("ij,ij->i", steps, steps) / steps.shape[1] + LEVEL_WEIGHT * gap[:, -1] ** 2 + 1e-8
        stretch = np.log(age / self.ages) / PACE_SPREAD
        likeness = (misfit.min() / misfit) ** 2 * (1 + stretch**2 / 4) ** -2.5
        headroom = (max(profile[-1], 0) + 0.005) / (np.maximum(self.profiles[:, -1], 0) + 0.005)
        return LifeDistribution.from_votes(self.outlooks + HEADROOM_POWER * np.log(headroom), BLUR, likeness)
