"""Reference cells as a model version holds them: all that is needed to fit the model again."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from models.cycles.history import CellHistory, LifeLimit
from models.cycles.measurements import CellMeasurements, CurveTable
from models.cycles.verdicts import ConditionChange
from models.life.features import coarse

FORMAT = 2
# Of the discharge curves, one is kept each time that the cell has aged by this factor.
KEPT_CURVES = 1.02


def compact(cell: CellHistory) -> CellHistory:
    """With no more than a forecast reads. Whole, the curves of a set of references would fill the memory."""
    measured, curves = cell.measured, None
    if measured.curves and len(measured.curves.voltage_v):
        rows = np.flatnonzero(cell.valid & np.isfinite(measured.curves.charge).any(axis=1))
        steps = np.log1p(cell.age[rows] - cell.age[0]) // np.log(KEPT_CURVES)
        rows = rows[np.diff(steps, append=np.inf) > 0]
        curves = _spread(coarse(measured.curves[rows]), rows, len(cell))
    columns = {name: column.astype(np.float32).astype(float) for name, column in measured.columns.items()}
    return replace(cell, measured=replace(measured, columns=columns, curves=curves))


def cells_to_stored(cells: Mapping[str, CellHistory]) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Arrays, and a description of each cell. The cells must be compact."""
    arrays, facts = {}, []
    for number, (name, cell) in enumerate(cells.items()):
        measured = cell.measured
        arrays[f"rows_{number}"] = np.array(
            [cell.age, measured.capacity, cell.capacity, cell.window_time_s, cell.verdict]
        )
        if measured.columns:
            arrays[f"columns_{number}"] = np.array(list(measured.columns.values()), np.float32)
        if measured.curves:
            rows = np.flatnonzero(np.isfinite(measured.curves.charge).any(axis=1))
            arrays |= {f"curve_rows_{number}": rows, f"curves_{number}": measured.curves.charge[rows]}
            arrays[f"voltages_{number}"] = measured.curves.voltage_v
        facts.append(
            {"name": name, "age_unit": cell.age_unit, "capacity_unit": measured.capacity_unit}
            | {"limit": vars(cell.limit), "columns": list(measured.columns)}
            | {"changes": [(float(age), float(share), text) for age, share, text in cell.changes]}
        )
    return arrays, facts


def cells_from_stored(arrays: Mapping[str, Any], facts: list[dict[str, Any]]) -> dict[str, CellHistory]:
    """Raises ValueError, LookupError or TypeError if they are damaged."""
    cells = {}
    for number, cell in enumerate(facts):
        age, measured_capacity, capacity, window_time_s, verdict = arrays[f"rows_{number}"].astype(float)
        if not ((np.diff(age, prepend=0) >= 0).all() and np.isfinite(age + np.where(verdict == 0, capacity, 0)).all()):
            raise ValueError("a reference's ages fall, or its values are not finite")
        values = arrays[f"columns_{number}"].astype(float).reshape(-1, len(age)) if cell["columns"] else ()
        curves = None
        if f"curves_{number}" in arrays:
            kept = CurveTable(arrays[f"voltages_{number}"], arrays[f"curves_{number}"])
            curves = _spread(kept, arrays[f"curve_rows_{number}"], len(age))
        measured = CellMeasurements(
            age,
            measured_capacity,
            columns=dict(zip(cell["columns"], values, strict=True)),
            curves=curves,
            age_unit=cell["age_unit"],
            capacity_unit=cell["capacity_unit"],
        )
        limit = LifeLimit(**{key: value and float(value) for key, value in cell["limit"].items()})
        changes = tuple(ConditionChange(float(age), share, text) for age, share, text in cell["changes"])
        cells[str(cell["name"])] = CellHistory(
            measured, verdict.astype(np.int8), capacity, window_time_s, limit, changes
        )
    return cells


def _spread(curves: CurveTable, rows: np.ndarray, count: int) -> CurveTable:
    """With unknown curves in all other rows."""
    charge = np.full((count, len(curves.voltage_v)), np.nan, np.float32)
    charge[rows] = curves.charge
    return CurveTable(curves.voltage_v, charge)
