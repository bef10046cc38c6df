"""The paper's experiment: train on the first cycles of a cell, and score on the rest."""

import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from models.arrays import Floats
from models.cycles.history import LEAST_CYCLES, CellHistory
from models.errors import ModelError
from models.life.forecast import ForecastSettings


class ExperimentResult(NamedTuple):
    """Medians over the seeds. The errors of life are None for a cell that never ends, or a run with no answer."""

    true_rul: int | None
    answered: int
    rul: float | None
    rul_error: float | None
    worst_error: float | None
    # Of the capacity on the later cycles: as forecast, and as mapped from their measured window times.
    mape_pct: float | None
    map_mape_pct: float | None
    cpu_ms: float | None


def repeat(cell: CellHistory, at: int, settings: ForecastSettings, seeds: int) -> ExperimentResult:
    past, later = cell.until(at), cell.age > at
    capacity, life = past.trend, cell.eol_age
    end = life or cell.last_age
    if len(capacity) < LEAST_CYCLES or at >= end:
        raise ModelError(
            f"training up to cycle {at} needs {LEAST_CYCLES} valid cycles, and must stop before cycle {end:g}"
        )
    runs = []
    for seed in range(seeds):
        started = time.process_time()
        projection = replace(settings, seed=seed).project(past, capacity, until=cell.last_age)
        cpu_ms = 1000 * (time.process_time() - started)
        if not projection:
            raise ModelError("too few cycles have a window time")
        forecast = np.interp(cell.age[later], projection.capacity.cycle, projection.capacity.value)
        mapped = projection.map.capacity_ah(cell.window_time_s[later]) if projection.map else np.nan
        mapes = (100 * np.mean(np.abs(values / cell.capacity[later] - 1)) for values in (forecast, mapped))
        runs.append((projection.life or np.inf, *mapes, cpu_ms))
    lives, mape, map_mape, times = np.array(runs).T
    errors = np.abs(lives - (life or np.nan))
    figures = (
        _median(lives - at),
        _median(errors),
        _median(errors.max()),
        _median(mape),
        _median(map_mape),
        _median(times),
    )
    return ExperimentResult(round(life - at) if life else None, int(np.isfinite(lives).sum()), *figures)


def partial_correlation(cell: CellHistory) -> float:
    """Between window time and capacity, with the cycle number held fixed."""
    precision = np.linalg.inv(np.corrcoef([cell.window_time_s, cell.capacity, cell.age]))
    return float(-precision[0, 1] / np.sqrt(precision[0, 0] * precision[1, 1]))


def _median(values: Floats) -> float | None:
    median = float(np.median(values))
    return round(median, 2) if np.isfinite(median) else None
