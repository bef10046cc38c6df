"""A table with one row for each discharge of one cell."""

import numpy as np

from daemon.errors import InputError
from daemon.files.grid import Field, Grid
from daemon.files.headers import (
    CAPACITY,
    CURRENT,
    CYCLE,
    DATE_TIME,
    STEP_TIME,
    TEST_TIME,
    VALID,
    VOLTAGE,
    WINDOW_TIME,
    find_columns,
    find_measured,
    missing_column,
)
from models.arrays import Floats
from models.cycles.history import CellHistory, judge
from models.cycles.measurements import CellMeasurements

MAX_CYCLE = 1_000_000
_TRUTH = dict.fromkeys(("", "1", "true", "yes", "y"), 1.0) | dict.fromkeys(("0", "false", "no", "n"), 0.0)


def is_cycle_table(grid: Grid) -> bool:
    """Sample files often have cycle and capacity columns too, so it is what a table lacks that tells."""
    timed = any(find_columns(grid, clock) for clock in (TEST_TIME, STEP_TIME, DATE_TIME))
    electrical = [bool(find_columns(grid, quantity)) for quantity in (VOLTAGE, CURRENT)]
    if find_columns(grid, CAPACITY):
        return not (timed and all(electrical))
    return bool(find_columns(grid, CYCLE)) and not any(electrical)


def cycle_table_of(grid: Grid) -> CellHistory:
    cycles, capacity = find_columns(grid, CYCLE), find_measured(grid, CAPACITY)
    window, validity = find_measured(grid, WINDOW_TIME), find_columns(grid, VALID)
    if not cycles:
        raise missing_column(grid, CYCLE)
    if not capacity:
        raise missing_column(grid, CAPACITY)
    if not window and find_columns(grid, WINDOW_TIME):
        raise missing_column(grid, WINDOW_TIME)
    fields = {"cycle": Field(cycles[0].position, strict=True), "capacity": Field(capacity.position, strict=True)}
    if window:
        fields["window"] = Field(window.position, strict=True)
    if validity:
        fields["valid"] = Field(validity[0].position, _truth, strict=True)
    columns = dict(zip(("line", *fields), _rows(grid, list(fields.values())).T, strict=True))
    _check(columns["line"], columns["cycle"], columns["capacity"])
    capacity_ah = columns["capacity"] * capacity.factor
    return judge(
        CellMeasurements(
            age=columns["cycle"],
            capacity=capacity_ah,
            window_time_s=columns["window"] * window.factor if window else np.full(len(capacity_ah), np.nan),
            valid=(capacity_ah > 0) & (columns.get("valid", 1.0) == 1.0),
        )
    )


def _rows(grid: Grid, fields: list[Field]) -> Floats:
    """The line number and the fields of each row that has a cycle or a capacity, in the order of the cycles."""
    parts = [np.empty((0, 1 + len(fields)))]
    for chunk in grid.chunks(fields):
        parts.append(np.column_stack([chunk.lines, *chunk.columns]))
        if sum(map(len, parts)) > MAX_CYCLE + 1:
            raise InputError(f"a cycle table may have {MAX_CYCLE:,} rows at most")
    rows = np.concatenate(parts)
    rows = rows[~np.isnan(rows[:, 1:3]).all(axis=1)]
    return rows[np.argsort(rows[:, 1], kind="stable")]


def _check(line: Floats, cycle: Floats, capacity: Floats) -> None:
    if np.isnan(capacity).all():
        raise InputError("no row has a capacity")
    faults = {
        f"the cycle is not a whole number from 0 to {MAX_CYCLE:,}": np.clip(np.round(cycle), 0, MAX_CYCLE) != cycle,
        "the cycle is there twice; a table holds one cell, with one row for each cycle": np.diff(cycle, prepend=-1)
        == 0,
        "the capacity is negative": capacity < 0,
        "no cell holds such a capacity": capacity > 1e9,
    }
    for fault, rows in faults.items():
        if rows.any():
            raise InputError(f"line {line[rows].min():.0f}: {fault}")


def _truth(cell: str) -> float:
    try:
        return _TRUTH[cell.strip().lower()]
    except KeyError:
        raise ValueError("is neither true nor false") from None
