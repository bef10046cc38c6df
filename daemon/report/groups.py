"""The lives of cells, compared by a property. Leaving out those that have not failed would count against the best."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

import numpy as np

from daemon.report.cells import ReportedCell

MOST_GROUPS, RANGES = 12, 4
NOT_GIVEN = "not given"


@dataclass(frozen=True)
class CellGroup:
    name: str
    cells: Sequence[ReportedCell]

    @property
    def failed(self) -> int:
        return sum(cell.has_failed for cell in self.cells)

    @property
    def without_forecast(self) -> int:
        return sum(cell.forecast.eol_age is None for cell in self.cells)

    def measured_median(self) -> float | None:
        """By Kaplan and Meier: a cell on test counts as alive up to its age. None while over half survive."""
        seen = sorted((cell.history.eol_age or cell.history.last_age, not cell.has_failed) for cell in self.cells)
        surviving, half_at = 1.0, None
        for gone, (age, is_alive) in enumerate(seen):
            if is_alive:
                continue
            surviving *= 1 - 1 / (len(seen) - gone)
            if math.isclose(surviving, 0.5):
                half_at = age
            elif surviving < 0.5:
                return age if half_at is None else (half_at + age) / 2
        return half_at

    def forecast_median(self) -> tuple[float, float, float] | None:
        """With each cell that has an answer at the low end of its interval, at its forecast, and at the high end."""
        lives = [life for cell in self.cells if (life := lives_of(cell))]
        if not lives:
            return None
        low, best, high = map(median, zip(*lives, strict=True))
        return low, best, high


class GroupComparison(NamedTuple):
    name: str  # of the property
    age_unit: str
    groups: Sequence[CellGroup]  # none if the property does not part the cells into a few groups


def lives_of(cell: ReportedCell) -> tuple[float, float, float] | None:
    """The age at end of life, between the ends of its interval."""
    result = cell.forecast
    if result.eol_age is None:
        return None
    if cell.has_failed:
        return result.eol_age, result.eol_age, result.eol_age
    return min(result.age + (result.rul_low or 0), result.eol_age), result.eol_age, result.age + (result.rul_high or 0)


def comparisons(cells: Sequence[ReportedCell], properties: Sequence[str]) -> list[GroupComparison]:
    units = sorted({cell.history.age_unit for cell in cells})
    return [
        GroupComparison(name, unit, _groups([cell for cell in cells if cell.history.age_unit == unit], name))
        for name in properties
        for unit in units
    ]


def _groups(cells: Sequence[ReportedCell], name: str) -> list[CellGroup]:
    by_value = defaultdict[str, list[ReportedCell]](list)
    for cell in cells:
        by_value[cell.properties.get(name, "")].append(cell)
    rest = [CellGroup(NOT_GIVEN, by_value.pop(""))] if "" in by_value else []
    try:
        values = sorted(by_value, key=float)
    except ValueError:
        values = sorted(by_value, key=str.casefold)
        if len(values) > MOST_GROUPS and 2 * len(values) > len(cells):
            return []  # a serial number, or a remark
    else:
        if len(values) > MOST_GROUPS:  # measured, as a mass is
            return [
                CellGroup(f"{part[0]} to {part[-1]}", [cell for value in part for cell in by_value[value]])
                for part in np.array_split(np.array(values), RANGES)
            ] + rest
    return [CellGroup(value, by_value[value]) for value in values] + rest
