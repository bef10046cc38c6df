"""The online loop over the rows of a table, with the targets arriving late. Nothing is stored."""

import math
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, repeat
from typing import TypeVar

from models.arrays import Floats
from models.softsensor.guards import Doubt
from models.softsensor.learner import Columns, LearningSettings, Proposal
from models.softsensor.model import POWER, OzoneModel, Prediction
from models.softsensor.online import OnlineLoop, PlantSample
from models.softsensor.sensor import SoftSensor

T = TypeVar("T")
_BLANK_INPUT, _BLANK_TARGET = "an input has no number", "the target has no number"


class Replay:
    """Time is counted in rows. The estimate for a row is of its target, so it follows any lag that the target has."""

    def __init__(
        self, model: OzoneModel, commissioning: OzoneModel | None, settings: LearningSettings, last_version: int
    ):
        self.retrainings: list[tuple[int, Proposal]] = []  # with the row at which each went live
        self.rejections = self.misses = 0
        self.doubts: Counter[Doubt] = Counter()
        self._commissioning, self._last_version = commissioning, last_version
        self._row = -len(model.last_rows)
        self._rehearsal = model.last_rows if settings.method == "auto" else model.last_rows[:0]
        self.sensor = SoftSensor(Columns(model.inputs, model.target, model.units), settings, self, model.row_lag)
        self.sensor.install(model, commissioning, retrained=False)
        self.loop = OnlineLoop(self.sensor)

    def estimates(self, rows: Iterable[Floats], delay: int) -> Iterator[Prediction | None]:
        """Each row holds the inputs and the target. Row i's estimate uses targets up to row i - `delay` only."""
        for sample in self.samples(rows, delay):
            view = self.loop.view if sample.inputs else None
            yield view.estimate.prediction() if view and view.estimate else None

    def samples(self, rows: Iterable[Floats], delay: int) -> Iterator[PlantSample]:
        """Each row's sample, once `loop` has taken it."""
        if len(self._rehearsal):
            self._rehearse(delay)
        return self._step_through((row.tolist() for row in rows), delay)

    def run(self, job: Callable[[], T], done: Callable[[T | None], None]) -> None:
        done(job())

    def propose(self, proposal: Proposal) -> None:
        if proposal.comparison and not proposal.comparison.is_won:
            self.sensor.learner.turn_down(proposal)
            return
        self._last_version += 1
        self.retrainings.append((self._row, proposal))
        self.sensor.install(replace(proposal.model, version=self._last_version), self._commissioning, retrained=True)

    def rejected(self, message: str) -> None:
        self.rejections += 1

    def missed(self, time: float, inputs: Sequence[float], value: float, stored: float) -> None:
        self.misses += 1

    def _rehearse(self, delay: int) -> None:
        """Go over the end of the training file, so that drift correction starts out knowing the plant's dynamics."""
        learner = self.sensor.learner
        learner.pinned = True
        rows, delay = self._rehearsal[:, :POWER].tolist(), min(delay, len(self._rehearsal) // 8 + 1)
        # Blank rows at the end let the last targets arrive.
        deque(self._step_through(chain(rows, repeat([math.nan] * 2, delay)), delay), 0)
        learner.pinned = False
        learner.withdraw()
        self._row = self.misses = 0
        self.doubts.clear()

    def _step_through(self, rows: Iterable[list[float]], delay: int) -> Iterator[PlantSample]:
        loop = self.loop = OnlineLoop(self.sensor, delay=delay)
        targets = deque(repeat(math.nan, delay), delay)
        for *inputs, target in rows:
            targets.append(target)
            x, measured = (
                inputs if math.isfinite(sum(inputs)) else None,
                targets[0] if math.isfinite(targets[0]) else None,
            )
            faults = _BLANK_INPUT if x is None else None, _BLANK_TARGET if measured is None else None
            sample = PlantSample(self._row, x, measured, self._row - delay + 1, None, False, *faults)
            loop.step(sample)
            if doubt := loop.doubt:
                self.doubts[doubt] += 1
            self._row += 1
            yield sample
