"""Score forecasts on cells whose end of life is known, with the metrics of Saxena et al. (2010)."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import numpy as np

from models.cycles.history import CellHistory, end_of_life, regular_capacity
from models.life.distribution import LifePrior
from models.life.forecast import Forecast, ForecastSettings, forecast
from models.life.reference_set import ReferenceSet
from models.life.references import ReferenceModel

SHARES_OF_LIFE = (0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
SHORTEST_LIFE = 60
# A set this large is split in two halves, each the other's references. In a smaller one, all the others are.
HALVED_FROM = 10
# Alpha-lambda accuracy: the forecast RUL is within this share of the true RUL.
ALPHA = 0.2
# Prognostic horizon: from then on, the forecast end of life stays within this share of the true life.
HORIZON_TOLERANCE = 0.1
# To bound the time, a candidate is tried on at most this many new cells and as many old, each in this many folds.
TRIAL_CELLS, TRIAL_FOLDS = 6, 3
# A cell was forecast plainly wrong if fewer of the 90% intervals held its life.
LEAST_COVERAGE = 0.5


class BacktestScore(NamedTuple):
    """Means over forecasts. All are shares: of the true life, or of the forecasts."""

    error: float
    coverage: float
    width: float
    alpha_lambda: float
    horizon: float


@dataclass(frozen=True)
class CellBacktest:
    """One cell's forecasts, from young to old."""

    life: int
    forecasts: list[Forecast]

    @classmethod
    def of(
        cls,
        cell: CellHistory,
        life: int,
        settings: ForecastSettings,
        references: ReferenceModel | None,
        prior: LifePrior | None,
        shares: Sequence[float] = SHARES_OF_LIFE,
    ) -> "CellBacktest":
        return cls(life, [forecast(cell.until(round(share * life)), settings, references, prior) for share in shares])

    def score(self) -> BacktestScore:
        """No answer counts as an error of the whole life, and as a miss."""
        rows = [(each.cycle, each.eol_cycle, each.rul_low, each.rul_high) for each in self.forecasts]
        cycle, eol, low, high = np.array(rows, dtype=float).T
        rul, miss = self.life - cycle, np.abs(eol - self.life)
        settled = np.logical_and.accumulate((miss <= HORIZON_TOLERANCE * self.life)[::-1])[::-1]
        return BacktestScore(
            error=float(np.fmin(miss / self.life, 1).mean()),
            coverage=float(np.mean((low <= rul) & (rul <= high))),
            width=float(np.nan_to_num((high - low) / self.life, nan=1).mean()),
            alpha_lambda=float(np.mean(miss <= ALPHA * rul)),
            horizon=float(rul[settled].max(initial=0) / self.life),
        )


class Backtest:
    """The cells must be sorted by name."""

    def __init__(
        self,
        cells: Sequence[CellHistory],
        settings: ForecastSettings,
        use_references: bool,
        prior: LifePrior | None = None,
    ) -> None:
        self._cells, self._settings, self._prior = cells, settings, prior
        self._use_references = use_references and settings.method == "auto"
        self._models: dict[int, ReferenceModel | None] = {}
        lives = (end_of_life(regular_capacity(cell), settings.eol_ah) for cell in cells)
        # By index, for the cells that can be scored.
        self.lives = {index: life for index, life in enumerate(lives) if life and life >= SHORTEST_LIFE}

    def trial(self, index: int, shares: Sequence[float] = SHARES_OF_LIFE) -> CellBacktest:
        references = self._references(index)
        return CellBacktest.of(self._cells[index], self.lives[index], self._settings, references, self._prior, shares)

    def _references(self, index: int) -> ReferenceModel | None:
        if not self._use_references:
            return None
        folds = 2 if len(self._cells) >= HALVED_FROM else len(self._cells)
        fold = index % folds
        if fold not in self._models:
            others = [cell for number, cell in enumerate(self._cells) if number % folds != fold]
            self._models[fold] = ReferenceSet(others, self._settings.eol_ah, self._settings.seed, self._prior).model()
        return self._models[fold]


def errors_on_unseen_cells(candidate: ReferenceSet, live: ReferenceSet) -> tuple[float, float] | None:
    """The mean errors of both on the candidate's failed cells, each fitted without the cells that it is scored on.

    New cells show what the candidate gains, and old ones what it spoils. New cells that the live model got plainly
    wrong may be faulty records, so they must bear each other out: they alone are scored, and a single one ties.
    None if there is no such doubt, and no cell can tell the two apart.
    """
    settings = ForecastSettings(candidate.eol_ah)
    lives = ((cell, end_of_life(regular_capacity(cell), settings.eol_ah)) for cell in candidate.cells)
    failed = [(cell, life, live.has_seen(cell)) for cell, life in lives if life]
    new = [(cell, life) for cell, life, is_old in failed if not is_old]
    # A version that was stored without its cells cannot be fitted without one of them.
    old = [(cell, life) for cell, life, is_old in failed if is_old and live.cells]
    new, old = (group[:: -(-len(group) // TRIAL_CELLS) or 1] for group in (new, old))

    def scores(references: ReferenceSet, cells: list[tuple[CellHistory, int]]) -> list[BacktestScore]:
        folds = [cells[start::TRIAL_FOLDS] for start in range(min(TRIAL_FOLDS, len(cells)))]
        models = [references.model(without=[cell for cell, _ in fold]) for fold in folds]
        pairs = zip(folds, models, strict=True)
        return [CellBacktest.of(*each, settings, model, None).score() for fold, model in pairs for each in fold]

    ours, theirs = scores(candidate, new), scores(live, new)
    in_doubt = bool(new) and all(score.coverage < LEAST_COVERAGE for score in theirs)
    if not in_doubt:
        ours, theirs = ours + scores(candidate, old), theirs + scores(live, old)
    if ours == theirs and not in_doubt:
        return None
    return fmean(score.error for score in ours), fmean(score.error for score in theirs)


def mean_score(trials: Sequence[CellBacktest]) -> BacktestScore:
    return BacktestScore(*np.mean([trial.score() for trial in trials], axis=0).tolist())
