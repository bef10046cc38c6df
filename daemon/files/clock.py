"""The time column of a sample file, as seconds of test time."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from daemon.files.grid import Field, Grid
from daemon.files.headers import DATE_TIME, STEP_TIME, TEST_TIME, find_columns, missing_column
from daemon.files.times import StampReader, duration_s, is_duration, is_time
from models.arrays import Floats


class TimeColumn(NamedTuple):
    field: Field
    to_seconds: Callable[[Floats], Floats]


def find_clock(grid: Grid) -> TimeColumn:
    """Total test time is best. Dates come late: they are often coarse, and jump with summer time."""
    options: list[tuple[int, TimeColumn]] = []
    for quantity in (TEST_TIME, DATE_TIME, STEP_TIME):
        for position, name, scale in find_columns(grid, quantity):
            cells = grid.layout.sample[position] if position < len(grid.layout.sample) else ()
            if not cells:
                continue
            if is_duration(cells[0]):
                # Neware's plain "Time" starts again with each step, and a time of day at each midnight.
                restarts = quantity is not TEST_TIME or name == "time"
                clock = TimeColumn(Field(position, duration_s, strict=True), _Joiner(1.0) if restarts else _scaled(1.0))
                options.append((1 if restarts else 0, clock))
            elif is_time(cells[0]):
                options.append((2, TimeColumn(Field(position, StampReader(), strict=True), _scaled(1.0))))
            elif scale and quantity is not DATE_TIME:
                restarts = quantity is STEP_TIME
                clock = TimeColumn(Field(position, strict=True), _Joiner(scale) if restarts else _scaled(scale))
                options.append((3 if restarts else 0, clock))
    if not options:
        raise missing_column(grid, TEST_TIME)
    return min(options, key=lambda option: option[0])[1]


def _scaled(scale: float) -> Callable[[Floats], Floats]:
    return lambda values: values * scale


class _Joiner:
    """Lays the runs of a clock that starts again and again end to end."""

    def __init__(self, scale: float) -> None:
        self._scale = scale
        self._last = -math.inf
        self._offset = 0.0

    def __call__(self, values: Floats) -> Floats:
        before = np.concatenate(([self._last], values[:-1]))
        offsets = self._offset + np.cumsum(np.where(values < before, before, 0.0))
        self._last, self._offset = values[-1], offsets[-1]
        joined: Floats = (values + offsets) * self._scale
        return joined
