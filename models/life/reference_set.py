"""The earlier cells that a forecast learns from. Each counts once, and no cell is its own reference."""

from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from models.cycles.history import CellHistory, LifeLimit, judge
from models.cycles.measurements import CellMeasurements
from models.errors import ModelError
from models.life.distribution import LifePrior
from models.life.forecast import ForecastSettings, forecast
from models.life.references import AgedCell, ReferenceModel, fit_references
from models.life.result import Forecast


class ReferenceSet:
    """Each cell brings its own threshold. Models are fitted when they are first needed."""

    def __init__(self, cells: Mapping[str, CellHistory], seed: int = 0, prior: LifePrior | None = None) -> None:
        """Forecasts name their nearest references by the keys of `cells`."""
        repeated = repeats(list(cells.values()))
        self.names = [name for index, name in enumerate(cells) if index not in repeated]
        self.cells = [cells[name] for name in self.names]
        self._seed, self._prior = seed, prior
        self._stored: ReferenceModel | None = None
        self._fitted = lru_cache(maxsize=4)(self._fit)

    def useless(self) -> list[str]:
        """The cells that are too short, or too far from their threshold, to learn from."""
        return [name for name, cell in zip(self.names, self.cells, strict=True) if not AgedCell.of(cell)]

    def forecast(self, history: CellHistory, settings: ForecastSettings, whole: CellHistory | None = None) -> Forecast:
        """`whole` is the record that `history` was cut from, if it was."""
        needs_none = settings.method != "auto" or history.eol_age is not None
        model = None if needs_none else self.model(without=[whole or history])
        return forecast(history, settings, model, self._prior)

    def model(self, without: Collection[CellHistory] = ()) -> ReferenceModel | None:
        """None if no cell has aged enough to learn from."""
        left_out = frozenset(index for cell in without if (index := self.record_of(cell)) is not None)
        return self._stored if self._stored and not left_out else self._fitted(left_out)

    def record_of(self, cell: CellHistory) -> int | None:
        """Which of the references is this very cell. Where several begin alike, that proves nothing."""
        alike = [index for index, other in enumerate(self.cells) if other.is_same_cell(cell)]
        return alike[0] if len(alike) == 1 else None

    def has_seen(self, cell: CellHistory) -> bool:
        if self._stored and not self.cells:
            return self._stored.has_learned_from(cell)
        return self.record_of(cell) is not None

    def to_stored(self) -> tuple[dict[str, Any], dict[str, Any]] | None:
        """The model, with the cells that it can be fitted again from."""
        if (model := self.model()) is None:
            return None
        arrays, facts = model.to_stored()
        rows = np.concatenate(
            [np.column_stack((cell.age, cell.capacity, cell.window_time_s, cell.valid)) for cell in self.cells]
        )
        shapes = np.array([(len(cell), True) for cell in self.cells])
        return arrays | {"cell_rows": rows, "cell_shapes": shapes}, facts | {"limit": vars(self.cells[0].limit)}

    @classmethod
    def from_stored(cls, arrays: Mapping[str, Any], facts: Mapping[str, Any]) -> "ReferenceSet":
        """Versions from release 0.1.0 hold a model and no cells."""
        model = ReferenceModel.from_stored(arrays, facts)
        references, start = cls({}), 0
        references._stored = model
        try:
            for length, _ in arrays.get("cell_shapes", ()):
                cycle, capacity_ah, window_time_s, valid = arrays["cell_rows"][start : start + length].T.astype(float)
                if len(cycle) != length or not (np.diff(cycle, prepend=-1) > 0).all():
                    raise ValueError("their cycles do not rise")
                cell = judge(
                    CellMeasurements(cycle, capacity_ah, window_time_s, valid > 0), LifeLimit(**facts["limit"])
                )
                references.names.append(str(len(references.names)))
                references.cells.append(cell)
                start += length
        except (LookupError, TypeError, ValueError) as error:
            raise ModelError(f"the battery model's reference cells are damaged: {error}") from None
        return references

    def _fit(self, left_out: frozenset[int]) -> ReferenceModel | None:
        cells = [cell for index, cell in enumerate(self.cells) if index not in left_out]
        return fit_references(cells, self._seed, self._prior)


def repeats(cells: list[CellHistory]) -> dict[int, int]:
    """For each record that adds nothing, the index of the longer or earlier record of the same cell."""
    kept: list[int] = []
    found = {}
    for index in sorted(range(len(cells)), key=lambda index: -len(cells[index])):
        if (same := next((other for other in kept if cells[other].is_same_cell(cells[index])), None)) is None:
            kept.append(index)
        else:
            found[index] = same
    return found
