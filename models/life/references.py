"""What earlier cells of a type say about the life of the next one, and the model of that answer's error."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np

from models.arrays import Floats
from models.cycles.history import CellHistory
from models.learning.bayesian_elm import BayesianElm, HiddenLayer
from models.life.distribution import NORMAL_95, LifeDistribution, LifeInterval, LifePrior, life_at, shipped_prior
from models.life.examples import EXAMPLES, AgedCell, Examples, least_measurements
from models.life.experts import Consensus, Experts
from models.life.fade import FadeCurve
from models.life.features import FADE, SCATTER, CellFeatures, parts_of

# The ELM takes at most this many of the examples, and this many for each cell.
ELM_EXAMPLES, ELM_PER_CELL = 700, 16
# On the scale of its priors: what one moment gets wrong, and what all those of one cell do.
OWN_ERROR, CELL_ERROR = 0.12, 0.07
# The doubt about the life of a reference that has not failed is multiplied by this to bring it to that scale.
UNFAILED_ERROR = 4.0
# Such a reference is of use once its life is forecast to be within this multiple of its age.
FARTHEST_COMPLETION = 2.0
# Blocks are weighed once this many references have failed. With FEW, those beside the capacity have half their say.
WEIGHED_FROM, FEW = 8, 5
# A block whose numbers lie this many standard deviations from the references', on average, was measured another way.
FOREIGN = 5.0

# The error is Student's t. Its scale is the spread of the models' product, drawn toward the ELM's held-out error.
SCALE, HELD_OUT_SHARE, FREEDOM = 0.86, 0.15, 6
# What unfailed references leave in doubt is scaled by these, down and up: a knee not yet seen comes to them all.
UNFAILED_SCALES = np.array([1.8, 1.0])
# The power of the cell's own curve beside that error: with one reference, and where no reference has failed.
OWN_FOR_ONE, OWN_FOR_UNFAILED = 1.5, 0.7
# Early in life, the capacities of another batch look alike. These are the odds of that up to a strangeness of 1, by the
# outlook, and their share where other measurements show the ageing. Such a batch can be far better, and somewhat worse.
BATCH_ODDS, BATCH_ODDS_IF_MEASURED, BATCH_SPREADS = ([1.3, 1.4], [0, 0.5]), 0.25, (0.3, 0.75)
# From this strangeness on, only the cell's own curve tells its life. With one reference, that always has these odds.
UNLIKE, UNLIKE_POWER, ODDS_FOR_ONE = 3.5, 8, 0.1
# A block with no more than this say is left out.
NO_SAY = 1e-3

NAMED_REFERENCES, NAMED_FEATURES, LEAST_EFFECT = 3, 3, 0.01


class Opinion(NamedTuple):
    distribution: LifeDistribution
    likeliest: LifeDistribution  # without the chances that are too small to move the best guess
    is_alike: bool
    basis: str
    is_unusual: bool = False  # whether it is further from its references than they usually are from each other


class LifeModel(Protocol):
    @property
    def age_unit(self) -> str: ...

    def opinion(self, cell: CellFeatures) -> Opinion: ...


class ReferenceModel:
    """`say` multiplies each block's linear and radial part. Without it, the blocks are weighed on these cells."""

    def __init__(self, examples: Examples, age_unit: str, seed: int, say: Mapping[str, Sequence[float]] | None) -> None:
        self.age_unit, self.names, self._examples, self._seed = age_unit, examples.names, examples, seed
        blocks, rng = list(examples.scale.horizons), np.random.default_rng(seed)
        parts = [part for name in blocks for part in parts_of(name) for _ in range(part.size)]
        self._feature_names, block = np.array([part.name for part in parts]), examples.scale.block
        linear, radial = np.array([(part.linear / part.size, part.radial / part.size) for part in parts]).T
        first_say = np.where(block == 0, 1, len(self.names) / (len(self.names) + FEW))
        rows = slice(None, None, -(-len(examples.x) // min(ELM_EXAMPLES, ELM_PER_CELL * len(self.names))))
        x, y, cell = examples.x[rows], examples.outlooks[rows], examples.cell[rows]
        doubt = (y[:, 2] - y[:, 1]) / (2 * NORMAL_95)
        errors = np.full(len(x), OWN_ERROR), np.hypot(CELL_ERROR, UNFAILED_ERROR * doubt)
        blocks_say = np.bincount(block, radial * first_say).astype(float)
        hidden = HiddenLayer.drawn(x, block, radial, rng)
        elm = BayesianElm(x, y, cell, *errors, block, linear * first_say, blocks_say, hidden)
        if say is None and len(np.unique(cell[doubt == 0])) >= WEIGHED_FROM:
            # An error in the outlook matters as far as life remains.
            importance = (1 - 1 / life_at(1, y[:, 0])) * (doubt == 0)
            weighed = elm.best_say(importance)
            tried = [at for at, name in enumerate(blocks) if name not in (FADE, SCATTER)]
            weighed[:, elm.with_say(*weighed).useless_blocks(tried, importance)] = NO_SAY
            say = dict(zip(blocks, weighed.T.tolist(), strict=True))
        self.say = {name: (say or {}).get(name, (1.0, 1.0)) for name in blocks}
        self._elm = elm.with_say(*np.array(list(self.say.values())).T)
        self._has_say = np.array([max(each) > NO_SAY for each in self.say.values()])
        self._is_of_capacity = np.isin(blocks, [FADE, SCATTER])
        self._experts = lru_cache(maxsize=3)(self._fit_experts)

    def opinion(self, cell: CellFeatures) -> Opinion:
        scale = self._examples.scale
        (x,) = scale(cell.at(np.array([cell.curve.age]), scale.horizons))
        known = self._has_say & (np.bincount(scale.block, x**2) / np.bincount(scale.block) < FOREIGN**2)
        experts, x = self._experts((True, *known[1:].tolist())), np.nan_to_num(x)
        found, cells = experts.consensus(cell, x), len(self.names)
        spread = SCALE * (1 + 1 / cells) * found.spread ** (1 - HELD_OUT_SHARE) * found.held_out_spread**HELD_OUT_SHARE
        below, above = np.hypot(spread, UNFAILED_SCALES * found.unfailed_spreads)
        own = OWN_FOR_ONE / cells**2 + OWN_FOR_UNFAILED * (1 - spread**2 / (below * above))
        alike = LifeDistribution.agreed(
            [(cell.alone, own)], LifeDistribution.student(found.middle, below, above, FREEDOM)
        )
        unlike_odds = (found.strangeness / UNLIKE) ** UNLIKE_POWER
        batch_odds = np.interp(found.middle, *BATCH_ODDS) * max(found.strangeness, 1) ** 2
        batch_odds *= BATCH_ODDS_IF_MEASURED if (known & ~self._is_of_capacity).any() else 1
        batch_below, batch_above = np.hypot([below, above], BATCH_SPREADS)
        other_batch = LifeDistribution.student(found.middle, batch_below, batch_above, freedom=30)
        of_the_type, is_alike = other_batch.mixed(alike, 1 / (1 + batch_odds)), found.strangeness < UNLIKE
        return Opinion(
            cell.alone.mixed(of_the_type, 1 / (1 + unlike_odds + ODDS_FOR_ONE / cells)),
            cell.shaped.mixed(alike, 1 / (1 + unlike_odds)),
            is_alike,
            self._basis(experts, x, found, is_alike),
            found.strangeness > 1,
        )

    def _fit_experts(self, known: tuple[bool, ...]) -> Experts:
        return Experts(self._examples, self._elm, np.array(known), self._seed)

    def _basis(self, experts: Experts, x: Floats, found: Consensus, is_alike: bool) -> str:
        """A feature's effect is how the ELM's answer changes if it is put in the place of the references' usual one."""
        nearest = _listed([self.names[index] for index in found.distances.argsort()[:NAMED_REFERENCES]])
        among = f"{len(self.names)} references" if len(self.names) > 1 else "one reference"
        if not is_alike:
            return f"It rests mostly on the cell's own fade, which is unlike that of its {among} (nearest: {nearest})."
        names = list(dict.fromkeys(self._feature_names[1:].tolist()))
        usual = np.where(self._feature_names == np.array(names)[:, None], experts.typical(x), x)
        lives = life_at(1, experts.elm.predict(np.vstack([x, usual]))[:, 0].clip(max=10))
        effects = lives[0] / lives[1:] - 1
        strongest = [at for at in np.argsort(-np.abs(effects))[:NAMED_FEATURES] if abs(effects[at]) >= LEAST_EFFECT]
        moved = [f"{names[at]} ({effects[at]:+.0%})" for at in strongest]
        cause = (
            f"its life was moved from theirs most by {_listed(moved)}"
            if moved
            else "no feature sets it apart from them"
        )
        return f"It rests on {among} (nearest: {nearest}), and {cause}."


def _listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def aged_cells(cells: Mapping[str, CellHistory], seed: int = 0, prior: LifePrior | None = None) -> list[AgedCell]:
    """Those that can be learned from, in the unit of age that most have.

    One that has not failed gets the life that the failed ones forecast for it, or else that its own curve does.
    """
    units = [cell.age_unit for cell in cells.values()]
    unit, failed, unfailed = max(units, key=units.count, default=None), [], []
    for name, cell in cells.items():
        if cell.age_unit == unit and cell.threshold and len(cell.trend) >= least_measurements(cell):
            features = CellFeatures(cell, FadeCurve(cell), prior or shipped_prior())
            if cell.eol_age is not None:
                failed.append(AgedCell(name, cell, features, LifeInterval(*[cell.eol_age] * 3)))
            elif cell.trend.value.max() > cell.threshold:
                unfailed.append((name, cell, features))
    model = fit_references(failed, seed, say={}, examples=EXAMPLES // 4) if unfailed else None
    for name, cell, features in unfailed:
        distribution, age = model.opinion(features).distribution if model else features.alone, features.curve.age
        lives = distribution.lives(age)
        if lives.best <= FARTHEST_COMPLETION * age:
            failed.append(AgedCell(name, cell, features, lives))
    return [cell for cell in failed if len(cell.moments)]


def fit_references(
    cells: Sequence[AgedCell], seed: int = 0, say: Mapping[str, Sequence[float]] | None = None, examples: int = EXAMPLES
) -> ReferenceModel | None:
    if not (cells := [cell for cell in cells if len(cell.moments)]):
        return None
    return ReferenceModel(
        Examples.drawn(cells, examples, np.random.default_rng(seed)), cells[0].cell.age_unit, seed, say
    )
