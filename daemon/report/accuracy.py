"""How good the forecast was on the laboratory's own finished cells, by the protocol of `battery backtest`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from models.cycles.history import CellHistory
from models.life.backtest import Backtest, BacktestScore, CellBacktest, mean_score
from models.life.forecast import ForecastSettings
from models.life.reference_set import ReferenceSet, repeats

LEAST_SCORED = 3
# More cells would take longer, and hardly change the means.
MOST_SCORED = 40
STAGES = {"Up to 35% of life": 0.35, "35% to 65%": 0.65, "After 65%": 1.0}
T = TypeVar("T")


class StageScore(NamedTuple):
    """The score is that of the forecasts that gave an answer."""

    forecasts: int
    unanswered: int
    score: BacktestScore | None

    @classmethod
    def of(cls, trials: Iterable[CellBacktest]) -> "StageScore":
        pairs = [(trial, trial.answered()) for trial in trials]
        made, given = (sum(len(pair[side].forecasts) for pair in pairs) for side in (0, 1))
        return cls(made, made - given, mean_score([each for _, each in pairs if each.forecasts]) if given else None)


@dataclass(frozen=True)
class Accuracy:
    finished: int  # the cells that can be scored
    trials: Sequence[CellBacktest] = ()  # none if there are too few
    uses_references: bool = False
    if_referenced: StageScore | None = None  # where no references were given: with the cells as each other's

    @property
    def overall(self) -> StageScore:
        return StageScore.of(self.trials)

    def by_stage(self) -> dict[str, list[CellBacktest]]:
        def stage(age: float, life: float) -> str:
            return next(name for name, share in STAGES.items() if age <= share * life)

        return {
            name: [
                CellBacktest(trial.life, [each for each in trial.forecasts if stage(each.age, trial.life) == name])
                for trial in self.trials
            ]
            for name in STAGES
        }

    def scores(self) -> dict[str, StageScore]:
        return {name: StageScore.of(trials) for name, trials in self.by_stage().items()} | {"All": self.overall}


def accuracy_of(
    cells: Mapping[str, CellHistory],
    earlier: Mapping[str, CellHistory],
    references: ReferenceSet,
    settings: ForecastSettings,
) -> Accuracy:
    """Finished cells are forecast as those on test were. Finished references are forecast from the other references.

    `earlier` has the references' whole records, of which the set keeps only what it learns from.
    """
    names = sorted(name for name, cell in cells.items() if cell.eol_age and not references.has_seen(cell))
    repeated = repeats([cells[name] for name in names])
    own = {name: cells[name] for index, name in enumerate(names) if index not in repeated}
    uses_references = settings.method == "auto" and references.model() is not None
    tests = (
        Backtest(own, settings, uses_references, references=references),
        Backtest({name: earlier[name] for name in sorted(references.cells)}, settings, uses_references),
    )
    finished = [(test, name) for test in tests for name in test.ages]
    if len(finished) < LEAST_SCORED:
        return Accuracy(len(finished))
    trials = [test.trial(name) for test, name in _evenly(finished)]
    if_referenced = None
    if settings.method == "auto" and not references.cells:
        mutual = Backtest({name: own[name] for name in tests[0].ages}, settings)
        if_referenced = StageScore.of(map(mutual.trial, _evenly(list(mutual.ages))))
    return Accuracy(len(finished), trials, uses_references, if_referenced)


def _evenly(items: Sequence[T]) -> list[T]:
    return [items[round(at)] for at in np.linspace(0, len(items) - 1, min(len(items), MOST_SCORED))]
