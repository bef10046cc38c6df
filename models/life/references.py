"""What earlier cells of a type say about the life of the next one.

Three models learn from the same moments in the references' lives. The ELM ensemble interpolates smoothly, the forest
keeps groups of cells apart, and the analogues carry over to a faster or slower cell, which counts when they are few.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np

from models.arrays import Floats
from models.cycles.history import CellHistory, Series
from models.cycles.screening import regular_capacity
from models.errors import ModelError
from models.learning.ensemble import ElmEnsemble, fit_ensemble
from models.learning.forest import Forest, grow_forest
from models.life.analogues import Analogues
from models.life.examples import AgedCell
from models.life.features import FadeCurve
from models.life.odds import Odds
from models.life.prior import Prior, shipped_prior

# Raise this with any change to the features or to the models' arrays.
FORMAT = 1
PARTS = {"ensemble": ElmEnsemble, "forest": Forest, "analogues": Analogues}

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


class Verdict(NamedTuple):
    odds: Odds
    alike: bool


@dataclass(frozen=True)
class ReferenceModel:
    eol_ah: float
    cells: int
    unlike_distance: float
    ensemble: ElmEnsemble
    forest: Forest
    analogues: Analogues

    def judge(self, curve: FadeCurve, alone: Odds) -> Verdict:
        """The less the cell is like its references, the nearer the result is to `alone`, from its own curve."""
        age = np.array([[curve.age]])
        features, profile = curve.features(age)[0], curve.profile(age)[0]
        weight = MODEL_WEIGHT * self.cells / (self.cells + 1)
        nearness = 1 / (1 + ((alone.lives(curve.age).best / curve.age - 1) / NEAR_END) ** 2)
        opinions = [
            (Odds.from_votes(self.ensemble.votes(features), ENSEMBLE_BLUR), weight),
            (Odds.from_votes(self.forest.votes(features), FOREST_BLUR), weight),
            (self.analogues.odds(curve.age, profile), weight),
            (alone, OWN_CURVE_WEIGHT / self.cells + NEAR_END_WEIGHT * nearness),
        ]
        strangeness = float(self.analogues.distances(curve.age, profile).min()) / self.unlike_distance
        trust = (1 - DOUBT / self.cells) * (1 - NEAR_END_DOUBT * nearness) / (1 + strangeness**4)
        return Verdict(alone.mixed(Odds.agreed(opinions), trust), alike=strangeness < 1)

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
        curve = FadeCurve(Series(cycles, 2 - cycles / 1000), eol_ah=1.0)
        self.forest.check(feature_count=curve.features(cycles[-1:, None]).shape[1])
        self.judge(curve, Odds.from_votes(np.zeros(1), blur=1.0))


def fit_references(
    cells: Sequence[CellHistory], eol_ah: float, seed: int = 0, prior: Prior | None = None
) -> ReferenceModel | None:
    """Return None if no cell has aged enough to learn from."""
    aged = [cell for history in cells if (cell := AgedCell.of(regular_capacity(history), eol_ah))]
    failed, unfailed = [cell for cell in aged if cell.failed], [cell for cell in aged if not cell.failed]
    model = _fit(failed, eol_ah, seed)
    if not unfailed:
        return model

    def completed(cell: AgedCell) -> AgedCell:
        """With the life that is forecast for it. Its own straight line would teach the model that knees never come."""
        odds = (prior or shipped_prior()).odds(cell.curve)
        odds = model.judge(cell.curve, odds).odds if model else odds
        return replace(cell, life=odds.lives(cell.curve.age).best)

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
