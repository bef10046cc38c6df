"""Training examples from a cell that has aged: the ages to look at it, and the life that then lay ahead."""

from dataclasses import dataclass

import numpy as np

from models.arrays import Floats
from models.cycles.history import Series
from models.cycles.screening import LEAST_CYCLES, end_of_life
from models.life.features import FadeCurve
from models.life.odds import outlook

# Below this share of life a curve says little and few plans are made, so examples there are sparse and log-spaced.
YOUTH = 0.17
YOUNG_EXAMPLES = 0.1
# A cell that has not failed is of use once its own trend reaches the threshold within this multiple of its age.
FARTHEST_COMPLETION = 2.0


@dataclass(frozen=True)
class AgedCell:
    curve: FadeCurve
    life: float
    failed: bool

    @classmethod
    def of(cls, capacity: Series, eol_ah: float) -> "AgedCell | None":
        """None if the cell has too few cycles, or too little fade, to tell its life."""
        if len(capacity) < LEAST_CYCLES:
            return None
        curve, ended = FadeCurve(capacity, eol_ah), end_of_life(capacity, eol_ah)
        life = ended or _completed_life(curve)
        return cls(curve, life, ended is not None) if life and life > LEAST_CYCLES + 1 else None

    def examples(self, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """A column of ages, and the outlook at each. They are staggered, so that cells fill each other's gaps."""
        steps = (np.arange(count) + rng.random()) / count
        adult = max(YOUTH * self.life, LEAST_CYCLES)
        young = LEAST_CYCLES * (adult / LEAST_CYCLES) ** np.minimum(steps / YOUNG_EXAMPLES, 1)
        ages = np.unique(np.floor(young + np.interp(steps, [YOUNG_EXAMPLES, 1], [0, self.life - adult])))
        ages = ages[ages <= self.curve.age]
        return ages[:, None], outlook(ages, self.life)


def _completed_life(curve: FadeCurve) -> float | None:
    life = curve.line_life()
    return life + 1 if life <= FARTHEST_COMPLETION * curve.age else None
