"""A cycler's record of time, voltage and current, in chunks, in SI units."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import numpy as np

from daemon.errors import InputError
from daemon.files.clock import find_clock
from daemon.files.grid import Field, Grid, open_grid
from daemon.files.headers import (
    CURRENT,
    STATE,
    TEMPERATURE,
    VOLTAGE,
    Quantity,
    find_columns,
    find_measured,
    missing_column,
)
from daemon.files.numbers import is_number
from models.arrays import Floats
from models.cycles.cycle import Samples

# Beyond this, a reading is an instrument's code for "overload" (SCPI's 9.9e37), or damage.
_LARGEST = 1e15
# A clock that resets or drops out falls now and then. More often than both of these, the rows are out of order.
_MOST_FALLING, _FEW_FALLS = 0.4, 10


def read_samples(path: Path) -> Iterator[Samples]:
    with open_grid(path) as grid:
        yield from samples_of(grid)


def samples_of(grid: Grid) -> Iterator[Samples]:
    """Time, voltage and current are finite. Current keeps the file's sign, unless a state column says otherwise."""
    voltage, volts = _required(grid, VOLTAGE)
    current, amperes = _required(grid, CURRENT)
    clock = find_clock(grid)
    fields = {"time": clock.field, "voltage": voltage, "current": current}
    sample = grid.layout.sample
    temperature = find_measured(grid, TEMPERATURE)
    if temperature and temperature.position < len(sample) and sample[temperature.position]:
        fields["temperature"] = Field(temperature.position)
    for state in find_columns(grid, STATE):
        if state.position >= len(sample) or not all(map(is_number, sample[state.position])):
            fields.setdefault("state", Field(state.position, _direction))
    signer = _Signer()
    found = False
    for chunk in grid.chunks(list(fields.values())):
        columns = dict(zip(fields, chunk.columns, strict=True))
        whole = np.logical_and.reduce([np.abs(column) < _LARGEST for column in chunk.columns[:3]])
        if not whole.any():
            continue
        if not whole.all():
            columns = {name: column[whole] for name, column in columns.items()}
        found = True
        current_a = columns["current"] * amperes
        if "state" in columns:
            current_a = signer.signed(current_a, columns["state"])
        time_s = clock.to_seconds(columns["time"])
        if np.count_nonzero(time_s[1:] < time_s[:-1]) > max(_MOST_FALLING * len(time_s), _FEW_FALLS):
            raise InputError(f"from line {chunk.lines[0]} on, the time keeps falling: sort the rows, oldest first")
        yield Samples(time_s, columns["voltage"] * volts, current_a, columns.get("temperature"))
    if not found:
        raise InputError("no row has a time, a voltage and a current")


def _required(grid: Grid, quantity: Quantity) -> tuple[Field, float]:
    column = find_measured(grid, quantity)
    if column is None:
        raise missing_column(grid, quantity)
    return Field(column.position, strict=True), column.factor


@lru_cache(maxsize=64)
def _direction(state: str) -> float:
    """-1 for a discharging step, 1 for a charging one, else 0."""
    state = state.strip().lower()
    if state == "d" or any(word in state for word in ("disch", "dchg", "放电")):
        return -1.0
    return float(state == "c" or any(word in state for word in ("charg", "chg", "充电")))


class _Signer:
    """Gives the current of charging and discharging steps the sign of their state.

    It turns whole kinds of step, by their balance so far, so a signed drive cycle keeps its pulses of regeneration.
    """

    def __init__(self) -> None:
        self._balance = {-1.0: 0.0, 1.0: 0.0}

    def signed(self, current: Floats, direction: Floats) -> Floats:
        for sign in self._balance:
            rows = direction == sign
            self._balance[sign] += current[rows].sum()
            if self._balance[sign] * sign < 0:
                current = np.where(rows, -current, current)
        return current
