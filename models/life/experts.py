"""Three models that learn from the same moments in the references' lives, and what they make of a cell.

The ELM follows trends, also beyond the references, and knows its own error. The forest keeps batches and protocols
apart. The analogues carry over to a faster or slower cell, which counts when references are few.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.arrays import Floats
from models.learning.bayesian_elm import BayesianElm
from models.learning.forest import Forest, grow_forest
from models.life.analogues import Analogues
from models.life.distribution import NORMAL_95, LifeDistribution
from models.life.examples import Examples
from models.life.features import FADE, SCATTER, CellFeatures

# The powers to which the forest's, the analogues' and the cell's own distributions multiply the ELM's.
FOREST, ANALOGUES, OWN = 1.4, 0.4, 0.15
FOREST_BLUR = 0.11
# The cell's own curve gets more say with few references, and once it puts the end within this share of its age.
OWN_FOR_ONE, NEAR_END, OWN_NEAR_END = 0.5, 0.05, 1.5
# The ELM's variance is scaled by its errors on held-out references with about this outlook. Until there are several,
# the usual scale counts as this many more.
SAME_OUTLOOK, USUAL_SCALE, USUAL_CELLS = 0.5, 0.06, 2
# Distances are Mahalanobis ones, with this added to each variance. The usual one between cells is at least the first
# of these, and is taken as the second with one reference.
RIDGE, LEAST_APART, APART_FROM_ONE = 0.1, 3.0, 6.0
SAME_AGE = 0.5
# Few references understate how far apart cells can be: by half, when there are this many.
FEW = 4


class Consensus(NamedTuple):
    """On the scale of the outlook."""

    middle: float
    spread: float  # of the product of the models
    held_out_spread: float  # of the ELM's errors on references that it had not seen
    unfailed_spreads: Floats  # downward and upward, from not knowing the lives of references that have not failed
    strangeness: float  # the distance to the nearest reference, over the usual one between references
    distances: Floats  # to each reference


class Experts:
    """They read the blocks that `known` marks, as if there were no others."""

    def __init__(self, examples: Examples, elm: BayesianElm, known: NDArray[np.bool_], seed: int) -> None:
        self._examples, self._seed = examples, seed
        self.elm = elm if known.all() else elm.with_say(known.astype(float), known.astype(float))
        self._analogues = Analogues(examples.ages, examples.profiles, examples.outlooks[:, 0])
        self._errors, self._variances = self.elm.held_out()
        # Other columns would hide how far the fade itself is from the references'.
        self._marks = (known & np.isin(list(examples.scale.horizons), [FADE, SCATTER]))[elm.block]
        centred = elm.x[:, self._marks] - elm.x[:, self._marks].mean(axis=0)
        covariance = centred.T @ centred / len(centred) + RIDGE * np.eye(centred.shape[1])
        self._whitening = np.linalg.cholesky(np.linalg.inv(covariance))
        self._places = elm.x[:, self._marks] @ self._whitening
        self._squares = (self._places**2).sum(axis=1)
        squared = self._squares[:, None] + self._squares - 2 * self._places @ self._places.T
        nearest = np.where(elm.group[:, None] == elm.group, np.inf, squared).min(axis=1).clip(LEAST_APART**2)
        self._log_apart = np.log(np.nan_to_num(nearest, posinf=APART_FROM_ONE**2)) / 2

    @cached_property
    def forest(self) -> Forest:
        elm, counts = self.elm, np.bincount(self.elm.block)
        linear = np.bincount(elm.block, elm.linear)
        linear[0] = 0  # mostly that of the age
        shares = (np.sqrt(elm.radial / counts) + np.sqrt(linear / counts))[elm.block]
        shares[0] *= 4
        return grow_forest(self._examples.x, self._examples.outlooks[:, 0], shares, np.random.default_rng(self._seed))

    def consensus(self, cell: CellFeatures, x: Floats) -> Consensus:
        elm, age, cells = self.elm, cell.curve.age, len(self._examples.names)
        (middle, least, most), variance = elm.predict_with_variance(x)
        near = _bell((elm.y[:, 0] - self._errors - middle) / SAME_OUTLOOK)
        scale = ((cells - 1) * near @ (self._errors**2 / self._variances) + USUAL_CELLS * USUAL_SCALE) / (
            cells - 1 + USUAL_CELLS
        )
        spread = float(np.sqrt(scale * variance))
        # Neither the forest nor the analogues can leave the references, so they yield as the ELM's leverage grows.
        reach = 1 / (1 + 0.2 * (variance / float(near @ self._variances)) ** 2)
        nearness = 1 / (1 + ((cell.alone.lives(age).best / age - 1) / NEAR_END) ** 2)
        product = LifeDistribution.agreed(
            [
                (LifeDistribution.from_votes(self.forest.votes(x), FOREST_BLUR), FOREST * reach),
                (self._analogues.distribution(age, cell.curve.profile(np.array([[age]]))[0]), ANALOGUES * reach),
                (cell.alone, OWN + OWN_FOR_ONE / cells + OWN_NEAR_END * nearness),
            ],
            LifeDistribution.student(middle, spread, spread, 4),
        )
        low, centre, high = product.quantiles([0.16, 0.5, 0.84])
        place = x[self._marks] @ self._whitening
        distances = np.sqrt(np.maximum(self._squares - 2 * self._places @ place + place @ place, 0))
        usual = np.exp(_bell((elm.x[:, 0] - x[0]) / SAME_AGE) @ self._log_apart)
        strangeness = float(distances.min() / usual / (1 + FEW / cells))
        to_cells = np.full(cells, np.inf)
        np.minimum.at(to_cells, elm.group, distances)
        unfailed = np.maximum([middle - least, most - middle], 0) / NORMAL_95
        return Consensus(centre, (high - low) / 2, spread, unfailed, strangeness, to_cells)

    def typical(self, x: Floats) -> Floats:
        """The references' features at about the age of `x`."""
        return np.asarray(_bell((self.elm.x[:, 0] - x[0]) / (SAME_AGE / 2)) @ self.elm.x)


def _bell(gaps: Floats) -> Floats:
    """Weights that add up to 1, and favour the least gaps however large those are."""
    weights: Floats = np.exp(((gaps**2).min() - gaps**2) / 2)
    weights /= weights.sum()
    return weights
