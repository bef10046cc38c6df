"""What earlier cells of a type say about the life of the next one.

Three models learn from the same moments in the references' lives. The ELM ensemble interpolates smoothly, the forest
keeps groups of cells apart, and the analogues carry over to a faster or slower cell, which counts when they are few.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from models.arrays import Floats
from models.cycles.history import LEAST_CYCLES, CellHistory, HealthSeries
from models.errors import ModelError
from models.learning.ensemble import ElmEnsemble, fit_ensemble
from models.learning.forest import Forest, grow_forest
from models.life.distribution import LifeDistribution, LifePrior, outlook, shipped_prior
from models.life.features import FadeCurve

# Below this share of life a curve says little and few plans are made, so examples there are sparse and log-spaced.
YOUTH = 0.17
YOUNG_EXAMPLES = 0.1
# A cell that has not failed is of use once its own trend reaches the threshold within this multiple of its age.
FARTHEST_COMPLETION = 2.0

# The usual difference in pace between cells of one type, as a logarithm. Its tails are heavy.
PACE_SPREAD = 0.12
LEVEL_WEIGHT = 0.005
# Remaining life grows with headroom to this power: between a knee (0) and a straight line (1).
HEADROOM_POWER = 0.6
ANALOGUE_BLUR = 0.13
# A cell is unlike the references at twice the distance that they keep from each other, within these limits.
UNLIKE_DISTANCE = (0.5, 2.0)
UNLIKE_DISTANCE_FROM_ONE = 1.0

# Raise this with any change to the features or to the models' arrays.
FORMAT = 1

# The examples are shared out among the cells, which bounds the time of a fit.
EXAMPLES = 2000
EXAMPLES_PER_CELL = (4, 100)
# The life of a cell that has not failed is only an estimate, so it gives fewer examples.
UNFAILED_SHARE = 0.3

# The three models err in different ways, so their weights may add up to more than 1. This gives 90% intervals.
MODEL_WEIGHT = 0.68
ENSEMBLE_BLUR, FOREST_BLUR = 0.15, 0.11
# A handful of references cannot show how much cells vary. These are divided by the number of cells.
OWN_CURVE_WEIGHT = 0.5
DOUBT = 0.25
# Once the cell's own curve puts the end within this share of its age, that curve gets more say and more room.
NEAR_END = 0.05
NEAR_END_WEIGHT = 1.5
NEAR_END_DOUBT = 0.7


@dataclass(frozen=True)
class AgedCell:
    """A cell that has aged enough to give training examples."""

    curve: FadeCurve
    life: float
    failed: bool

    @classmethod
    def of(cls, cell: CellHistory) -> "AgedCell | None":
        """None if the cell has too few cycles, or too little fade, to tell its life."""
        if len(cell.trend) < (3 if cell.is_sparse else LEAST_CYCLES) or not cell.threshold:
            return None
        curve, ended = FadeCurve(cell.trend, cell.threshold, cell.is_sparse), cell.eol_age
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


@dataclass(frozen=True)
class Analogues:
    """Moments in the references' lives, one per row. Those count whose curve, stretched in time, is like the cell's."""

    ages: Floats
    profiles: Floats
    outlooks: Floats

    def distribution(self, age: float, profile: Floats) -> LifeDistribution:
        gap = self.profiles - profile
        misfit = np.mean(np.diff(gap) ** 2, axis=1) + LEVEL_WEIGHT * gap[:, -1] ** 2 + 1e-8
        stretch = np.log(age / self.ages) / PACE_SPREAD
        likeness = (misfit.min() / misfit) ** 2 * (1 + stretch**2 / 4) ** -2.5
        headroom = (max(profile[-1], 0) + 0.005) / (np.maximum(self.profiles[:, -1], 0) + 0.005)
        return LifeDistribution.from_votes(self.outlooks + HEADROOM_POWER * np.log(headroom), ANALOGUE_BLUR, likeness)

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


PARTS = {"ensemble": ElmEnsemble, "forest": Forest, "analogues": Analogues}


@dataclass(frozen=True)
class ReferenceModel:
    eol_ah: float
    cells: int
    unlike_distance: float
    ensemble: ElmEnsemble
    forest: Forest
    analogues: Analogues

    def distribution(self, curve: FadeCurve, alone: LifeDistribution) -> tuple[LifeDistribution, bool]:
        """With whether the cell is like its references. The less it is, the nearer the result is to `alone`."""
        age = np.array([[curve.age]])
        features, profile = curve.features(age)[0], curve.profile(age)[0]
        weight = MODEL_WEIGHT * self.cells / (self.cells + 1)
        nearness = 1 / (1 + ((alone.lives(curve.age).best / curve.age - 1) / NEAR_END) ** 2)
        opinions = [
            (LifeDistribution.from_votes(self.ensemble.votes(features), ENSEMBLE_BLUR), weight),
            (LifeDistribution.from_votes(self.forest.votes(features), FOREST_BLUR), weight),
            (self.analogues.distribution(curve.age, profile), weight),
            (alone, OWN_CURVE_WEIGHT / self.cells + NEAR_END_WEIGHT * nearness),
        ]
        strangeness = float(self.analogues.distances(curve.age, profile).min()) / self.unlike_distance
        trust = (1 - DOUBT / self.cells) * (1 - NEAR_END_DOUBT * nearness) / (1 + strangeness**4)
        return alone.mixed(LifeDistribution.agreed(opinions), trust), strangeness < 1

    def has_learned_from(self, cell: CellHistory) -> bool:
        """Whether a moment of this cell's life is among the examples."""
        aged, examples = AgedCell.of(cell), self.analogues
        if aged is None or not (lived := examples.ages <= aged.curve.age).any():
            return False
        gaps = aged.curve.profile(examples.ages[lived, None]) - examples.profiles[lived]
        return bool(np.abs(gaps).max(axis=1).min() < 1e-9)

    def to_stored(self) -> tuple[dict[str, Floats], dict[str, Any]]:
        arrays = {f"{part}_{name}": array for part in PARTS for name, array in vars(getattr(self, part)).items()}
        facts = {"format": FORMAT, "eol_ah": self.eol_ah, "cells": self.cells, "unlike_distance": self.unlike_distance}
        return arrays, facts

    @classmethod
    def from_stored(cls, arrays: Mapping[str, Floats], metadata: Mapping[str, Any]) -> "ReferenceModel":
        if metadata.get("format") != FORMAT:
            raise ModelError(f"the battery model has format {metadata.get('format')}; this version reads {FORMAT}")
        try:
            parts = {part: kind(*(arrays[f"{part}_{f.name}"] for f in fields(kind))) for part, kind in PARTS.items()}
            model = cls(float(metadata["eol_ah"]), int(metadata["cells"]), float(metadata["unlike_distance"]), **parts)
            model._try_out()
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise ModelError(f"the battery model is incomplete or damaged: {error}") from None
        return model

    def _try_out(self) -> None:
        """An imported model can hold anything: make it fail now, not in a forecast."""
        if not all(np.isfinite(array).all() for array in self.to_stored()[0].values()):
            raise ValueError("a value is not finite")
        if not (self.eol_ah > 0 and self.cells > 0 and self.unlike_distance > 0 and self.analogues.ages.min() > 0):
            raise ValueError("a value that must be positive is not")
        cycles = np.arange(1.0, 101)
        curve = FadeCurve(HealthSeries(cycles, 2 - cycles / 1000), eol_ah=1.0)
        self.forest.check(feature_count=curve.features(cycles[-1:, None]).shape[1])
        self.distribution(curve, LifeDistribution.from_votes(np.zeros(1), blur=1.0))


def fit_references(
    cells: Sequence[CellHistory], seed: int = 0, prior: LifePrior | None = None
) -> ReferenceModel | None:
    """Return None if no cell has aged enough to learn from."""
    aged = [cell for history in cells if (cell := AgedCell.of(history))]
    failed, unfailed = [cell for cell in aged if cell.failed], [cell for cell in aged if not cell.failed]
    eol_ah = next((cell.threshold for cell in cells if cell.threshold), 1.0)
    model = _fit(failed, eol_ah, seed)
    if not unfailed:
        return model

    def completed(cell: AgedCell) -> AgedCell:
        """With the life that is forecast for it. Its own straight line would teach the model that knees never come."""
        distribution = (prior or shipped_prior()).distribution(cell.curve)
        distribution = model.distribution(cell.curve, distribution)[0] if model else distribution
        return replace(cell, life=distribution.lives(cell.curve.age).best)

    return _fit([*failed, *map(completed, unfailed)], eol_ah, seed)


def _fit(aged: Sequence[AgedCell], eol_ah: float, seed: int) -> ReferenceModel | None:
    rng = np.random.default_rng(seed)
    count = np.clip(EXAMPLES / max(len(aged), 1), *EXAMPLES_PER_CELL)
    columns = []
    for number, cell in enumerate(aged):
        ages, outlooks = cell.examples(round(count * (1 if cell.failed else UNFAILED_SHARE)), rng)
        if len(ages):
            owner = np.full(len(ages), number)
            columns.append((cell.curve.features(ages), ages[:, 0], cell.curve.profile(ages), outlooks, owner))
    if not columns:
        return None
    features, ages, profiles, outlooks, cell_of_row = map(np.concatenate, zip(*columns, strict=True))
    analogues = Analogues(ages, profiles, outlooks)
    return ReferenceModel(
        eol_ah,
        len(columns),
        analogues.unlike_distance(cell_of_row),
        fit_ensemble(features, outlooks, rng),
        grow_forest(features, outlooks, rng),
        analogues,
    )
