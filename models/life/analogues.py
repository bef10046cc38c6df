"""Moments in the lives of reference cells at which their curve, stretched in time, looked like this cell's."""

from dataclasses import dataclass

import numpy as np

from models.arrays import Floats
from models.life.odds import Odds

# The usual difference in pace between cells of one type, as a logarithm. Its tails are heavy.
PACE_SPREAD = 0.12
LEVEL_WEIGHT = 0.005
# Remaining life grows with headroom to this power: between a knee (0) and a straight line (1).
HEADROOM_POWER = 0.6
BLUR = 0.13
# A cell is unlike the references at twice the distance that they keep from each other, within these limits.
UNLIKE_DISTANCE = (0.5, 2.0)
UNLIKE_DISTANCE_FROM_ONE = 1.0


@dataclass(frozen=True)
class Analogues:
    """One row per moment."""

    ages: Floats
    profiles: Floats
    outlooks: Floats

    def odds(self, age: float, profile: Floats) -> Odds:
        gap = self.profiles - profile
        misfit = np.mean(np.diff(gap) ** 2, axis=1) + LEVEL_WEIGHT * gap[:, -1] ** 2 + 1e-8
        stretch = np.log(age / self.ages) / PACE_SPREAD
        likeness = (misfit.min() / misfit) ** 2 * (1 + stretch**2 / 4) ** -2.5
        headroom = (max(profile[-1], 0) + 0.005) / (np.maximum(self.profiles[:, -1], 0) + 0.005)
        return Odds.from_votes(self.outlooks + HEADROOM_POWER * np.log(headroom), BLUR, likeness)

    def distances(self, age: float, profile: Floats) -> Floats:
        """To each moment: in the shape of the fade, in level and in age. Around 1 is a poor match."""
        gap = self.profiles - profile
        shape = gap.std(axis=1) / (0.002 + 0.2 * (self.profiles.std(axis=1) + profile.std()))
        level = gap.mean(axis=1) / (0.01 + 0.3 * max(profile.max(), 0))
        stretch = np.log(age / self.ages) / 0.4
        distances: Floats = np.sqrt(shape**2 + level**2 + stretch**2)
        return distances

    def unlike_distance(self, cell_of_row: Floats) -> float:
        if not np.ptp(cell_of_row):
            return UNLIKE_DISTANCE_FROM_ONE
        rows = np.linspace(0, len(self.ages) - 1, 150).astype(int).tolist()
        apart = [
            self.distances(self.ages[row], self.profiles[row])[cell_of_row != cell_of_row[row]].min() for row in rows
        ]
        return float(np.clip(2 * np.quantile(apart, 0.9), *UNLIKE_DISTANCE))
