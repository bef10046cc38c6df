"""The slow loop: log misses, retrain when enough have gathered, and try the candidate on later samples."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple, Protocol, TypeVar

import numpy as np

from models.arrays import Floats
from models.learning.network import Network
from models.library.version import Comparison
from models.softsensor.model import TARGET, OzoneModel, Units
from models.softsensor.retraining import RetrainedModel, learn_power, retrain, retrain_on_misses
from models.softsensor.ring import Ring
from models.softsensor.training import FEWEST_ROWS, Recipe, Trained, half_width_of, train, wild_rows

T = TypeVar("T")

RECENT_ROWS = 2048
_FEWEST_FIRST_ROWS = 100
_TRIAL_ROWS = (40, 100)  # half of `retrain_after`, within these bounds
_WINNING_SHARE = 0.95  # of the live version's error
# An error past both, as a multiple of the commissioning model's and a share of the usual output, is no model at all.
_HOPELESS_MULTIPLE, _HOPELESS_SHARE = 10.0, 0.1
_BEATS_CONSTANT = 0.5  # of its error
_EARLIER_VERSIONS = 6
_POWER_ROWS, _LONGEST_POWER_WAIT = 1024, 50_000


class LearningSettings(NamedTuple):
    method: Literal["auto", "paper"] = "auto"
    tolerance: float | None = None
    retrain_after: int = 200
    lag: float | None = None  # the analyser's total lag, where it is known
    warm_up_s: float | None = None
    has_analyser: bool = True


class Columns(NamedTuple):
    inputs: tuple[str, ...]
    target: str
    units: Units


class Proposal(NamedTuple):
    """A model for the library. One that has been on trial goes live only if it wins its comparison."""

    model: OzoneModel
    reason: str
    samples: int
    times: tuple[float, float] | None  # of the first and the last of them that came since the start
    scores: dict[str, float | None]
    comparison: Comparison | None = None


class LearnerOwner(Protocol):
    """Where the loop runs: inline in a replay, or in the daemon with its worker and its library."""

    def run(self, job: Callable[[], T], done: Callable[[T | None], None]) -> None:
        """`done` gets the job's result, or None if it failed."""

    def propose(self, proposal: Proposal) -> None:
        """Answer with `SoftSensor.install`, with `turn_down` if it lost, or with `withdraw` if it cannot go live."""

    def rejected(self, message: str) -> None: ...

    def missed(self, time: float, inputs: Sequence[float], value: float, stored: float) -> None: ...


class Learner:
    def __init__(self, columns: Columns, settings: LearningSettings, owner: LearnerOwner) -> None:
        self._columns, self._settings, self._owner = columns, settings, owner
        self.model: OzoneModel | None = None
        self.pinned = False
        self.misses = 0
        self.tolerance = settings.tolerance or math.inf
        width = len(columns.inputs) + 2
        self.recent = Ring(RECENT_ROWS, width)
        self._times: deque[float] = deque(maxlen=RECENT_ROWS)
        self.missed = Ring(min(max(settings.retrain_after, FEWEST_ROWS), RECENT_ROWS), width)
        self._powers = Ring(_POWER_ROWS, width)
        self._power_wait = self._power_due = max(settings.retrain_after, _FEWEST_FIRST_ROWS)
        self.commissioning: OzoneModel | None = None
        self._earlier: deque[OzoneModel] = deque(maxlen=_EARLIER_VERSIONS)
        self._busy = False  # from the start of a job until its candidate is live or turned down
        self._candidate: RetrainedModel | None = None
        self._trial: list[Sequence[float]] = []
        self._round = 0  # tells a job's result from that of one which was overtaken

    @property
    def needed(self) -> int:
        """How many misses start a retraining or, with no model yet, how many samples start the first training."""
        return self._settings.retrain_after if self.model else max(self._settings.retrain_after, _FEWEST_FIRST_ROWS)

    @property
    def stage(self) -> Literal["collecting", "estimating", "training", "on trial"]:
        if self.model is None:
            return "collecting"
        return "on trial" if self._candidate else "training" if self._busy else "estimating"

    @property
    def progress(self) -> str:
        return f"collecting: {min(self.misses, self.needed)} of {self.needed} samples for a first model"

    def install(self, model: OzoneModel, commissioning: OzoneModel | None) -> None:
        if self.model and self.model is not self.commissioning:
            self._earlier.append(self.model)
        self.model, self.commissioning = model, commissioning
        # Three standard deviations of the error of a good fit; where there is no noise, a small share of the level.
        error = min(model.mae, (commissioning or model).mae)
        self.tolerance = self._settings.tolerance or max(3.75 * error, 0.005 * model.level)
        self.withdraw()

    def withdraw(self, keep_misses: bool = False) -> None:
        """Drop the training or the trial that is under way."""
        self._round += 1
        self._busy, self._candidate = False, None
        if not keep_misses:
            self.misses = 0

    def turn_down(self, proposal: Proposal, advice: str = "") -> None:
        assert proposal.comparison
        self.withdraw()
        self._owner.rejected(f"a candidate was turned down: {self._outcome(proposal.comparison)}{advice}")

    def forget(self) -> None:
        """The samples so far were lined up with the wrong inputs."""
        self.recent.clear()
        self._times.clear()
        self.missed.clear()
        self.withdraw()

    def take_back(self, count: int) -> None:
        """The latest samples have proved unsound."""
        kept = self.recent.rows()[: max(len(self.recent) - count, 0)]
        self.recent.clear()
        self.recent.extend(kept)
        self.missed.clear()
        self.withdraw()

    def add(self, time: float, inputs: Sequence[float], value: float, stored: float, power: float) -> None:
        """`stored` is the live version's own estimate. It and `power` are NaN where there is none."""
        row = (*inputs, value, power)
        self.recent.add(row)
        self._times.append(time)
        if self.model is None:
            self.misses += 1
        elif abs(value - stored) > self.tolerance:
            self.misses += 1
            self.missed.add(row)
            self._owner.missed(time, inputs, value, stored)
        if self._candidate:
            self._trial.append(row)
            if len(self._trial) >= min(max(self._settings.retrain_after // 2, _TRIAL_ROWS[0]), _TRIAL_ROWS[1]):
                self._judge(self._candidate, np.array(self._trial))
        elif self.misses >= self.needed and not self.obstacle():
            self.start()

    def add_power(self, inputs: Sequence[float], power: float) -> None:
        """Power hardly drifts, so its network is looked at again ever more rarely."""
        self._powers.add((*inputs, math.nan, power))
        self._power_due -= 1
        if self._power_due <= 0 and self.model and not (self._busy or self.pinned):
            longest = _LONGEST_POWER_WAIT if self.model.power else _POWER_ROWS
            self._power_due = self._power_wait = min(2 * self._power_wait, longest)
            self._run(partial(learn_power, self.model, self._powers.rows(), self._round), self._on_power)

    def obstacle(self) -> str | None:
        """Why a training cannot start now."""
        if self.pinned:
            return "the live version is pinned"
        if self._busy:
            return "a retraining is already under way"
        samples = self.missed if self.model and self._settings.method == "paper" else self.recent
        if len(samples) < FEWEST_ROWS:
            return f"training needs {FEWEST_ROWS} samples, and there are {len(samples)}"
        return None

    def start(self) -> None:
        if self.model is None:
            rows = self.recent.rows()
            self._run(partial(train, *self._columns, rows[~wild_rows(rows)], Recipe()), self._on_first_model)
        elif self._settings.method == "paper":
            self._run(partial(retrain_on_misses, self.model, self.missed.rows(), self._round), self._on_candidate)
        else:
            earlier = [each for each in (self.commissioning, *self._earlier) if each and each is not self.model]
            self._run(partial(retrain, self.model, self.recent.rows(), earlier, self._round), self._on_candidate)

    def _run(self, job: Callable[[], T], then: Callable[[T | None], None]) -> None:
        self._busy = True
        started = self._round
        self._owner.run(job, lambda result: then(result) if started == self._round else None)

    def _on_first_model(self, trained: Trained | None) -> None:
        if trained is None:
            self.withdraw()
            return
        reason = f"the first model, trained on {trained.rows} live samples"
        self._owner.propose(Proposal(trained.model, reason, trained.rows, self._span(), trained.scores._asdict()))

    def _on_candidate(self, candidate: RetrainedModel | None) -> None:
        if candidate is None:
            self.withdraw()
        self._candidate, self._trial = candidate, []

    def _on_power(self, network: Network | None) -> None:
        if network is None or self.model is None:
            self._busy = False
            return
        model = replace(self.model, power=network, last_rows=np.zeros((0, 0)))
        reason = f"a power network trained on {len(self._powers)} live samples"
        self._owner.propose(Proposal(model, reason, len(self._powers), self._span(), {"mae": model.mae}))

    def _judge(self, candidate: RetrainedModel, trial: Floats) -> None:
        assert self.model
        self._candidate = None
        x, y = trial[:, :TARGET], trial[:, TARGET]
        errors = candidate.model.predict(x) - y
        new, old = float(np.abs(errors).mean()), float(np.abs(self.model.predict(x) - y).mean())
        comparison, scores = Comparison(new, old, _WINNING_SHARE), {"mae": new, "parent_mae": old}
        model = replace(candidate.model, mae=new, half_width=half_width_of(errors))
        if "estimate" not in model.fit_for and new < _BEATS_CONSTANT * np.abs(y - np.median(y)).mean():
            model = replace(model, fit_for=("estimate", *model.fit_for))
        reason = f"{candidate.reason}: {self._outcome(comparison)}"
        proposal = Proposal(model, reason, len(self.recent), self._span(), {**scores}, comparison)
        baseline = self.commissioning or self.model
        # On readings that do not follow the inputs, a flat model beats a right one.
        if new > max(_HOPELESS_MULTIPLE * baseline.mae, _HOPELESS_SHARE * baseline.level):
            self.turn_down(proposal, "; the readings hardly follow the inputs: check the analyser and its lag")
        else:
            self._owner.propose(proposal)

    def _outcome(self, comparison: Comparison) -> str:
        assert self.model
        errors = f"mean error {comparison.error:.3g} against {comparison.live_error:.3g}"
        return f"{errors} for version {self.model.version} on {len(self._trial)} later samples"

    def _span(self) -> tuple[float, float] | None:
        return (min(self._times), max(self._times)) if self._times else None
