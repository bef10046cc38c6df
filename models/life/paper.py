"""The direct and indirect methods of Liu, Jiang, Luo and Zhou, with any of the paper's four learners."""

from dataclasses import dataclass

import numpy as np

from models.cycles.history import CellHistory, Series
from models.cycles.screening import LEAST_CYCLES
from models.life.indirect import CapacityMap, fit_map, window_times
from models.life.learners import LEARNERS
from models.life.life import ForecastSettings
from models.life.stepwise import crossing, extrapolate


@dataclass(frozen=True)
class Projection:
    """The capacity to come, and where it passes the threshold, if it does."""

    capacity: Series
    life: int | None
    map: CapacityMap | None = None


def project(history: CellHistory, capacity: Series, settings: ForecastSettings, until: float = 0) -> Projection | None:
    """Forecast to the end of life, and at least to cycle `until`. None if the window times are too few."""
    learn, rng = LEARNERS[settings.method], np.random.default_rng(settings.seed)
    if settings.indicator == "capacity":
        path = extrapolate(capacity, settings.eol_ah, until, learn, rng)
        return Projection(path, crossing(path, settings.eol_ah))
    times = window_times(history)
    if len(times) < LEAST_CYCLES or not (to_capacity := fit_map(times, capacity, learn, rng)):
        return None
    # The window time falls more and more slowly as it shortens, so it is its relative changes that are forecast.
    threshold = np.log(max(to_capacity.window_time_s(settings.eol_ah), 1e-9))
    path = extrapolate(Series(times.cycle, np.log(times.value)), threshold, until, learn, rng)
    # A forecast that runs away upward would overflow.
    expected = Series(
        path.cycle, to_capacity.capacity_ah(np.exp(np.minimum(path.value, np.log(2 * times.value.max()))))
    )
    return Projection(expected, crossing(path, threshold), to_capacity)
