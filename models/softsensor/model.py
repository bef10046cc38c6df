"""The stored ozone model: fused networks, and what is known of the data that they learned from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import hypot
from operator import le
from typing import Literal, NamedTuple

import numpy as np

from models.arrays import Floats
from models.learning.network import Network

# A table of samples has one column per input, then these two. Power is NaN where it was not measured.
TARGET, POWER = -2, -1

MAX_INPUTS = 64
LARGEST_VALUE = 1e30  # beyond this a number is a fault code or a float with its words swapped
# Shares of an input's trained span: how far beyond it still counts as inside, and how far the networks are followed.
_RANGE_SLACK, _EXTRAPOLATION = 0.02, 0.25
_MOST_WIDENING = 10.0
_OWN_MOVE = 0.1  # a standard deviation, in spans
# The samples' ellipsoid: its least thickness, in spans, and how far beyond the outermost sample it reaches.
_THINNEST, _ELLIPSOID_SLACK = 0.02, 1.25

Purpose = Literal["estimate", "loss", "advice"]
PURPOSES: tuple[Purpose, ...] = "estimate", "loss", "advice"


class Lag(NamedTuple):
    """How an analyser trails the generator: transport through the sample line, then first-order mixing."""

    dead: float = 0.0
    mixing: float = 0.0

    @property
    def total(self) -> float:
        return self.dead + self.mixing


class Units(NamedTuple):
    """None where the unit was never stated."""

    inputs: tuple[str | None, ...]
    target: str | None = None
    power: str | None = None


class Prediction(NamedTuple):
    estimate: float
    low: float
    high: float
    in_range: bool
    model_version: int


@dataclass(frozen=True, kw_only=True, eq=False)
class OzoneModel:
    """Steady-state concentration as a weighted mean of networks, which take and give values in the model's units."""

    inputs: tuple[str, ...]
    target: str
    units: Units
    members: tuple[Network, ...]
    shares: Floats
    low: Floats  # the trained range of each input
    high: Floats
    covariance: Floats  # of the training inputs
    memory: Floats  # a table of samples spread over the operating range, scaled to this version's level of output
    mae: float  # on samples that it had not learned from
    half_width: float  # of its 90% interval, on the same samples
    power: Network | None = None
    fit_for: tuple[Purpose, ...] = PURPOSES  # what its training data can support
    findings: Mapping[Purpose, str] = field(default_factory=dict)  # why it cannot support the rest, and what to log
    # For replays, from `ozone train` only: the last rows of the file, and the lag found in it, in rows.
    last_rows: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    row_lag: Lag = field(default_factory=Lag)
    row_s: float | None = None  # the time from one of those rows to the next, where the file had times
    power_column: str | None = None  # what that file called them
    running_column: str | None = None
    version: int = 0

    @cached_property
    def fused(self) -> Network:
        return Network.fused(self.members, self.shares)

    @cached_property
    def span(self) -> Floats:
        """Of each input. A constant one gets a sliver, which forgives rounding to float32 on the wire."""
        result: Floats = np.maximum(self.high - self.low, 1e-4 * np.abs(self.high) + 1e-12)
        return result

    @cached_property
    def limits(self) -> tuple[Floats, Floats]:
        """The lowest and highest inputs that count as in range."""
        return self.low - _RANGE_SLACK * self.span, self.high + _RANGE_SLACK * self.span

    @cached_property
    def level(self) -> float:
        """The usual size of the target."""
        return float(np.abs(self.memory[:, TARGET]).mean()) or 1.0

    @property
    def error(self) -> float:
        """The standard deviation that goes with `mae`."""
        return 1.25 * self.mae

    @cached_property
    def is_proportional(self) -> bool:
        """Whether the target is an amount, such as a concentration, so that drift scales it rather than shifts it."""
        return bool(self.memory[:, TARGET].min() > -0.1 * self.level)

    @property
    def is_scalable(self) -> bool:
        """Whether it is also close enough to the plant for the ratio of a reading to its estimate to mean something."""
        return self.is_proportional and self.mae < 0.1 * self.level

    @cached_property
    def _limit_lists(self) -> tuple[list[float], list[float]]:
        return self.limits[0].tolist(), self.limits[1].tolist()

    @cached_property
    def _ellipsoid(self) -> tuple[Floats, Floats]:
        """Its centre, and the matrix that maps it to the unit ball. It holds the combinations that were seen."""
        x = self.memory[:, :TARGET]
        centre = x.mean(axis=0)
        points = (x - centre) / self.span
        squares, axes = np.linalg.eigh(points.T @ points / len(x))
        whitening = axes / np.sqrt(np.abs(squares) + _THINNEST**2)
        radius = max(float(np.linalg.norm(points @ whitening, axis=1).max()), np.sqrt(len(centre) + 4))
        return centre, whitening / self.span[:, None] / (_ELLIPSOID_SLACK * radius)

    @cached_property
    def moved_alone(self) -> list[bool]:
        """For each input, whether the samples show its own effect: the others leave much of its moves unexplained."""
        points = self.memory[:, :TARGET] / self.span
        points = points - points.mean(axis=0)
        inverse = np.linalg.inv(points.T @ points / len(points) + 1e-6 * np.eye(len(self.inputs)))
        return [each * _OWN_MOVE**2 < 1 for each in np.diag(inverse).tolist()]

    def covers(self, x: Sequence[float]) -> bool:
        """Whether one row is in range. For so few numbers, plain Python is quicker than numpy."""
        (low, high), (centre, whitening) = self._limit_lists, self._ellipsoid
        return all(map(le, low, x)) and all(map(le, x, high)) and hypot(*(x - centre).dot(whitening).tolist()) <= 1

    def predict(self, x: Floats) -> Floats:
        return self.fused.predict(self.confined(x))

    def predict_power(self, x: Floats) -> Floats | None:
        return None if self.power is None else self.power.predict(self.confined(x))

    def predictions(self, x: Floats) -> list[Prediction]:
        estimates, widening = self.predict(x), self.widening(x)
        reach = self.half_width * widening
        columns = (estimates, estimates - reach, estimates + reach, widening == 1)
        return [Prediction._make((*row, self.version)) for row in zip(*(c.tolist() for c in columns), strict=True)]

    def confined(self, x: Floats) -> Floats:
        """Far outside its data a network says anything, so it is held at a little beyond the edge."""
        reach = _EXTRAPOLATION * self.span
        return np.minimum(np.maximum(x, self.low - reach), self.high + reach)

    def widening(self, x: Floats) -> Floats:
        """The factor on the interval: exactly 1 in range, and growing with the distance outside it."""
        low, high = self.limits
        outside = np.maximum(np.maximum(low - x, x - high) / self.span, 0).max(axis=-1)
        centre, whitening = self._ellipsoid
        beyond = np.sqrt((((x - centre) @ whitening) ** 2).sum(axis=-1)) - 1
        result: Floats = np.minimum(1 + np.maximum(10 * outside, 2 * beyond), _MOST_WIDENING)
        return result

    def converted(self, units: Units, scale: Floats, offset: Floats) -> "OzoneModel":
        """The same model in other units, in which each column of a table of samples is `old * scale + offset`."""
        slope, shift = scale[:TARGET], offset[:TARGET]

        def convert(network: Network, column: int) -> Network:
            return network.with_inputs(1 / slope, -shift / slope).with_output(scale[column], offset[column])

        return replace(
            self,
            units=units,
            members=tuple(convert(member, TARGET) for member in self.members),
            power=self.power and convert(self.power, POWER),
            low=self.low * slope + shift,
            high=self.high * slope + shift,
            covariance=self.covariance * np.outer(slope, slope),
            memory=self.memory * scale + offset,
            last_rows=self.last_rows * scale + offset if self.last_rows.size else self.last_rows,
            mae=float(self.mae * scale[TARGET]),
            half_width=float(self.half_width * scale[TARGET]),
        )
