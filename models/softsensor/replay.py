"""The soft sensor over the rows of a table, with the targets arriving late. Nothing is stored."""

import math
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from models.arrays import Floats
from models.softsensor.guards import Doubt
from models.softsensor.learner import Columns, Proposal, Settings
from models.softsensor.model import POWER, OzoneModel, Prediction
from models.softsensor.sensor import SoftSensor, View

T = TypeVar("T")


class Replay:
    """Time is counted in rows. The estimate for a row is of its target, so it follows any lag that the target has."""

    def __init__(self, model: OzoneModel, commissioning: OzoneModel | None, settings: Settings, last_version: int):
        self.retrainings: list[tuple[int, Proposal]] = []  # with the row at which each went live
        self.rejections = self.misses = 0
        self.doubts: Counter[Doubt] = Counter()
        self._commissioning, self._last_version = commissioning, last_version
        self._row = -len(model.last_rows)
        self._rehearsal = model.last_rows if settings.method == "auto" else model.last_rows[:0]
        self.sensor = SoftSensor(Columns(model.inputs, model.target, model.units), settings, self, model.row_lag)
        self.sensor.install(model, commissioning, retrained=False)

    def estimates(self, rows: Iterable[Floats], delay: int) -> Iterator[Prediction | None]:
        """Each row holds the inputs and the target. Row i's estimate uses targets up to row i - `delay` only."""
        self._rehearse(delay)
        for view in self._views(rows, delay):
            yield view.estimate.prediction() if view and view.estimate else None

    def run(self, job: Callable[[], T], done: Callable[[T | None], None]) -> None:
        done(job())

    def propose(self, proposal: Proposal) -> None:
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
        deque(self._views(self._rehearsal[:, :POWER], min(delay, len(self._rehearsal) // 8 + 1), finish=True), 0)
        learner.pinned = False
        learner.withdraw()
        self._row = self.misses = 0
        self.doubts.clear()

    def _views(self, rows: Iterable[Floats], delay: int, finish: bool = False) -> Iterator[View | None]:
        waiting: deque[tuple[View | None, float]] = deque()
        for row in rows:
            if len(waiting) == delay:
                self._learn(*waiting.popleft())
            *inputs, target = row.tolist()
            view = self.sensor.observe(self._row, inputs)[1] if math.isfinite(sum(inputs)) else None
            waiting.append((view, target))
            self._row += 1
            yield view
        while finish and waiting:
            self._learn(*waiting.popleft())

    def _learn(self, view: View | None, target: float) -> None:
        if view and math.isfinite(target):
            if doubt := self.sensor.judge(view, target):
                self.doubts[doubt] += 1
            self.sensor.learn(view, target, doubt)
