"""The direct and indirect methods of Liu, Jiang, Luo and Zhou, with any of the paper's four learners.

A network is fed its own output, step by step, until the indicator passes a threshold. It forecasts changes where the
paper forecasts levels, because a network cannot give a level below any that it has seen.
"""

from dataclasses import dataclass

import numpy as np

from models.cycles.history import LEAST_CYCLES, HealthSeries
from models.learning.learners import NetworkTrainer
from models.life.indirect import CapacityMap, fit_map

# A history is resampled to this many steps: the paper's hundred cycles, for a cell of any age.
STEPS = 100
# The inputs are the mean changes over the last so many steps, and the output is the mean change over the next AHEAD.
SPANS = np.array([4, 8, 16])
AHEAD = 10
# The forecast gives up at this multiple of the history's length.
HORIZON = 100


@dataclass(frozen=True)
class CapacityProjection:
    """The capacity to come, and where it passes the threshold, if it does."""

    capacity: HealthSeries
    life: int | None
    map: CapacityMap | None = None


def project_directly(
    capacity: HealthSeries, eol_ah: float, until: float, learn: NetworkTrainer, rng: np.random.Generator
) -> CapacityProjection:
    path = extrapolate(capacity, eol_ah, until, learn, rng)
    return CapacityProjection(path, crossing(path, eol_ah))


def project_indirectly(
    times: HealthSeries,
    capacity: HealthSeries,
    eol_ah: float,
    until: float,
    learn: NetworkTrainer,
    rng: np.random.Generator,
) -> CapacityProjection | None:
    if len(times) < LEAST_CYCLES or not (to_capacity := fit_map(times, capacity, learn, rng)):
        return None
    # The window time falls more and more slowly as it shortens, so it is its relative changes that are forecast.
    threshold = np.log(max(to_capacity.window_time_s(eol_ah), 1e-9))
    path = extrapolate(HealthSeries(times.cycle, np.log(times.value)), threshold, until, learn, rng)
    # A forecast that runs away upward would overflow.
    expected = HealthSeries(
        path.cycle, to_capacity.capacity_ah(np.exp(np.minimum(path.value, np.log(2 * times.value.max()))))
    )
    return CapacityProjection(expected, crossing(path, threshold), to_capacity)


def extrapolate(
    series: HealthSeries, threshold: float, until: float, learn: NetworkTrainer, rng: np.random.Generator
) -> HealthSeries:
    """From the last known cycle until it is both below `threshold` and past cycle `until`, or to the horizon."""
    cycles = np.linspace(series.cycle[0], series.cycle[-1], STEPS)
    step = cycles[1] - cycles[0]
    known = np.interp(cycles, series.cycle, series.value)
    at = np.arange(SPANS[-1], STEPS - AHEAD)
    past, coming = (known[at, None] - known[at[:, None] - SPANS]) / SPANS, (known[at + AHEAD] - known[at]) / AHEAD
    lowest, width, scale = past.min(axis=0), np.ptp(past, axis=0) + 1e-12, np.ptp(coming) + 1e-12
    network = learn(2 * (past - lowest) / width - 1, (coming - coming.min()) / scale, rng)
    values = np.append(known, np.zeros(HORIZON * STEPS))
    for last in range(STEPS - 1, len(values) - 1):
        inputs = ((values[last] - values[last - SPANS]) / SPANS - lowest) / width
        values[last + 1] = values[last] + coming.min() + scale * network.predict(2 * inputs.clip(0, 1) - 1)
        if values[last + 1] < threshold and cycles[0] + step * last >= until:
            break
    path = values[STEPS - 1 : last + 2]
    return HealthSeries(cycles[-1] + step * np.arange(len(path)), path)


def crossing(path: HealthSeries, threshold: float) -> int | None:
    """The first cycle at which the path is below the threshold."""
    below = np.flatnonzero(path.value < threshold)
    if not len(below):
        return None
    around = path[max(below[0] - 1, 0) : below[0] + 1]
    return int(np.ceil(np.interp(-threshold, -around.value, around.cycle)))
