"""The time column of a sample file, as seconds of test time."""

import math
from dataclasses import dataclass

import numpy as np

from daemon.files.cyclers import Role
from daemon.files.grid import Field
from daemon.files.headers import Header
from daemon.files.times import StampReader, duration_s, is_duration, is_time
from models.arrays import Floats


@dataclass
class TimeColumn:
    field: Field
    scale: float = 1.0
    restarts: bool = False  # the runs of a clock that starts again and again are laid end to end
    _last: float = -math.inf
    _offset: float = 0.0

    def to_seconds(self, values: Floats) -> Floats:
        if not self.restarts:
            return values * self.scale
        before = np.concatenate(([self._last], values[:-1]))
        offsets = self._offset + np.cumsum(np.where(values < before, before, 0.0))
        self._last, self._offset = values[-1], offsets[-1]
        joined: Floats = (values + offsets) * self.scale
        return joined


def find_clock(header: Header) -> TimeColumn | None:
    """Total test time is best. Dates come late: they are often coarse, and jump with summer time."""
    options: list[tuple[int, TimeColumn]] = []
    roles: tuple[Role, ...] = ("time",) if header.is_named("time") else ("time", "date", "step_time")
    for role in roles:
        for column in header.find(role):
            position, cells = column.position, header.sample(column)
            if not cells:
                continue
            if is_duration(cells[0]):
                # Neware's plain "Time" starts again with each step, and a time of day at each midnight.
                restarts = role != "time" or column.name == "time" or header.is_named("time")
                options.append((int(restarts), TimeColumn(Field(position, duration_s, strict=True), restarts=restarts)))
            elif is_time(cells[0]):
                if ":" in cells[0]:
                    options.append((2, TimeColumn(Field(position, StampReader(), strict=True))))
            elif column.unit and role != "date":
                restarts = role == "step_time"
                options.append((3 * restarts, TimeColumn(Field(position, strict=True), column.unit.factor, restarts)))
    return min(options, key=lambda option: option[0])[1] if options else None
