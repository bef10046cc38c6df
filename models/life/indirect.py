"""The indirect method's first half: capacity from the time that a discharge spends in the voltage window."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from models.arrays import Floats
from models.cycles.history import CONFIRMING_CYCLES, CellHistory, HealthSeries, LifeLimit, without_excursions
from models.cycles.measurements import CellMeasurements
from models.cycles.verdicts import Verdict
from models.learning.learners import NetworkTrainer, elm
from models.learning.network import Network

LEAST_PAIRS = 3
MOST_PAIRS = 200
# Until the cell has faded enough to show its own: the share of capacity lost per share of window time, and its spread.
USUAL_ELASTICITY = 0.6
ELASTICITY_SPREAD = 0.3
# The share by which a loss that is only estimated may be off.
LOSS_DOUBT = 0.3


@dataclass(frozen=True)
class CapacityMap:
    """A power law through the latest cycles, plus a network for what that misses.

    A forecast needs the map beyond the shortest time yet seen, where a network alone would level out.
    """

    elasticity: float
    factor: float
    shortest_s: float
    range_s: float
    residual: Network
    residual_ah: float

    def capacity_ah(self, window_time_s: Floats) -> Floats:
        scaled = 2 * ((window_time_s - self.shortest_s) / self.range_s).clip(0, 1) - 1
        return self.factor * window_time_s**self.elasticity + self.residual_ah * self.residual.predict(scaled[:, None])

    def window_time_s(self, capacity_ah: float) -> float:
        """The longest time below which the capacity stays under `capacity_ah`."""
        times = np.linspace(0, self.shortest_s + self.range_s, 400)
        return float(np.interp(capacity_ah, np.maximum.accumulate(self.capacity_ah(times)), times))


def window_times(history: CellHistory) -> HealthSeries:
    """Those of the regular cycles, and of partial discharges that crossed the window."""
    return without_excursions(HealthSeries(history.age, history.window_time_s)[history.window_time_s > 0])


def has_lapsed(history: CellHistory, capacity: HealthSeries) -> bool:
    """Whether full discharges have stopped, or are the exception."""
    if not len(capacity) or not (history.window_time_s > 0).any():
        return False
    since = np.count_nonzero(history.age > capacity.cycle[-1])
    return bool(since >= CONFIRMING_CYCLES or 2 * len(capacity) < len(history))


def estimated_capacity(history: CellHistory, capacity: HealthSeries) -> HealthSeries | None:
    """For every cycle with a window time."""
    times = window_times(history)
    to_capacity = fit_map(times, capacity, elm, np.random.default_rng(0))
    return HealthSeries(times.cycle, to_capacity.capacity_ah(times.value)) if to_capacity else None


def estimated_end(trend: HealthSeries, history: CellHistory) -> float | None:
    """The end of life by the estimates since the last full discharge. Before it, only measurements can tell."""
    if not len(estimates := trend[trend.cycle > history.trend.cycle[-1]]):
        return None
    measured = CellMeasurements(estimates.cycle, estimates.value, age_unit=history.age_unit)
    valid = np.full(len(estimates), Verdict.VALID, np.int8)
    return CellHistory(measured, valid, estimates.value, np.nan * estimates.value, LifeLimit(history.threshold)).eol_age


def merged(measured: HealthSeries, estimated: HealthSeries) -> HealthSeries:
    """Estimates fill the cycles that have no measurement."""
    cycles, first = np.unique(np.append(measured.cycle, estimated.cycle), return_index=True)
    return HealthSeries(cycles, np.append(measured.value, estimated.value)[first])


def worst_and_best(measured: HealthSeries, trend: HealthSeries) -> Iterator[HealthSeries]:
    """The trend if the map is wrong, either way, about the loss since the last full discharge."""
    loss = np.where(
        trend.cycle > measured.cycle[-1], np.interp(measured.cycle[-1], trend.cycle, trend.value) - trend.value, 0
    )
    for sign in (-1, 1):
        yield HealthSeries(trend.cycle, trend.value + sign * LOSS_DOUBT * loss)


def fit_map(
    times: HealthSeries, capacity: HealthSeries, learn: NetworkTrainer, rng: np.random.Generator
) -> CapacityMap | None:
    """None if too few cycles have both values."""
    _, in_times, in_capacity = np.intersect1d(times.cycle, capacity.cycle, assume_unique=True, return_indices=True)
    if len(in_times) < LEAST_PAIRS:
        return None
    seconds, ah = times.value[in_times], capacity.value[in_capacity]
    latest = slice(-max(len(ah) // 2, LEAST_PAIRS), None)
    elasticity = _elasticity(seconds[latest], ah[latest])
    factor = float(np.mean(ah[latest] / seconds[latest] ** elasticity))
    missed = ah - factor * seconds**elasticity
    shortest, reach, scale = seconds.min(), max(np.ptp(seconds), 1e-9), max(np.ptp(missed), 1e-12)
    some = slice(None, None, -math.ceil(len(ah) / MOST_PAIRS))
    network = learn(2 * (seconds[some, None] - shortest) / reach - 1, missed[some] / scale, rng)
    return CapacityMap(elasticity, factor, shortest, reach, network, scale)


def _elasticity(seconds: Floats, ah: Floats) -> float:
    """Least squares on logarithms, drawn toward the usual value as far as the data leave it in doubt."""
    (spread, together), (_, total) = np.cov(np.log([seconds, ah])) + 1e-10 * np.eye(2)
    # The errors come in long runs, so more cycles do not average them away: the pull does not shrink with their number.
    pull = (total - together**2 / spread) / ELASTICITY_SPREAD**2
    return float(np.clip((together + pull * USUAL_ELASTICITY) / (spread + pull), 0.1, 3))
