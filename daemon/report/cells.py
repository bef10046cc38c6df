"""What the report says of one cell, and the order of the cells."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from models.arrays import Floats
from models.cycles.history import CellHistory
from models.life.result import Forecast

MOST_SPANS, MOST_CURVES = 24, 4
_LEAST_VOLTAGES = 8


class LeftOut(NamedTuple):
    """The measurements with one verdict."""

    number: int
    ages: str
    reason: str  # of the first


class DifferentialCapacity(NamedTuple):
    age: float
    voltage_v: Floats
    charge_per_v: Floats


@dataclass(frozen=True, eq=False)
class ReportedCell:
    name: str
    source: str
    history: CellHistory
    forecast: Forecast
    notes: Sequence[str] = ()
    properties: Mapping[str, str] = field(default_factory=dict)

    @property
    def has_failed(self) -> bool:
        return self.history.eol_age is not None

    @property
    def warnings(self) -> dict[str, str]:
        """That a failed cell is near its end goes without saying."""
        return {code: text for code, text in self.forecast.alarms.items() if not self.has_failed or code != "near_end"}

    @property
    def last_date(self) -> str | None:
        wall = self.history.measured.wall
        if wall is None or not np.isfinite(wall).any():
            return None
        return datetime.fromtimestamp(np.nanmax(wall), UTC).date().isoformat()

    def left_out(self) -> list[LeftOut]:
        history = self.history
        groups = (np.flatnonzero(history.verdict == each) for each in np.unique(history.verdict[~history.valid]))
        return [LeftOut(len(rows), _spans(history.age, rows), history.reason(int(rows[0])) or "") for rows in groups]

    def differential_capacity(self) -> list[DifferentialCapacity]:
        """Of a few valid discharges, from the first with a curve to the last."""
        if not (curves := self.history.measured.curves):
            return []
        rows = np.flatnonzero(self.history.valid & (np.isfinite(curves.charge).sum(axis=1) >= _LEAST_VOLTAGES))
        found = []
        for row in rows[np.unique(np.linspace(0, len(rows) - 1, min(MOST_CURVES, len(rows))).round().astype(int))]:
            known = np.isfinite(curves.charge[row])
            volts, charge = curves.voltage_v[known], curves.charge[row, known]
            # A difference over a few steps of a fine grid steadies the noise, and keeps the peaks.
            reach = max(1, len(volts) // 45)
            slope = (charge[reach:] - charge[:-reach]) / (volts[:-reach] - volts[reach:])
            found.append(DifferentialCapacity(self.history.age[row], (volts[reach:] + volts[:-reach]) / 2, slope))
        return found


def ranked(cells: Iterable[ReportedCell]) -> list[ReportedCell]:
    """Cells on test come first, by the date at which they will fail or else by the age. Failed ones go by age."""

    def place(cell: ReportedCell) -> tuple[bool, bool, str, str, float]:
        result = cell.forecast
        date = None if cell.has_failed else result.eol_date
        return cell.has_failed, result.eol_age is None, date or "no date", result.age_unit, result.eol_age or math.inf

    return sorted(cells, key=place)


def next_to_fail(cells: Iterable[ReportedCell]) -> ReportedCell | None:
    """By date, or else by the life that is left. None where neither compares all cells."""
    ahead = [cell for cell in cells if not cell.has_failed and cell.forecast.eol_age is not None]
    if all(cell.forecast.eol_date for cell in ahead):
        return min(ahead, key=lambda cell: cell.forecast.eol_date or "", default=None)
    has_one_unit = len({cell.forecast.age_unit for cell in ahead}) == 1
    return min(ahead, key=lambda cell: cell.forecast.rul or 0) if has_one_unit else None


def _spans(age: Floats, rows: np.ndarray) -> str:
    runs = np.split(age[rows], np.flatnonzero(np.diff(rows) > 1) + 1)
    texts = [f"{run[0]:g}" if run[0] == run[-1] else f"{run[0]:g} to {run[-1]:g}" for run in runs[:MOST_SPANS]]
    more = sum(map(len, runs[MOST_SPANS:]))
    return ", ".join(texts) + (f" and {more} more" if more else "")
