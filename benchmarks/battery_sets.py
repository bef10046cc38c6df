"""The public cycle tables that the battery scripts read."""

import csv
import gzip
from collections import defaultdict
from pathlib import Path

import numpy as np

from models.cycles.history import CellHistory, LifeLimit, judge
from models.cycles.measurements import AgeUnit, CellMeasurements, CurveTable

CREDIT = (
    "NASA Ames (Saha and Goebel 2007), CALCE (University of Maryland), Severson et al. (2019), "
    "Wang et al. (2024, XJTU) and Zhu et al. (2022, TJU)"
)
CHECKUPS: dict[str, tuple[LifeLimit, AgeUnit]] = {
    "rwth": (LifeLimit(1.48), "cycles"),
    "stroebl": (LifeLimit(4.4), "Ah"),
}

CellSet = dict[str, CellHistory]


def read_sets(data: Path) -> dict[str, CellSet]:
    """Each set's cells, sorted by name."""
    with (data / "battery" / "cells.csv").open() as listing:
        limits = {row["set"]: LifeLimit(float(row["eol_ah"])) for row in csv.DictReader(listing)}
    return {name: read_set(data / "battery" / "cycles" / name, limit) for name, limit in limits.items()}


def read_set(folder: Path, limit: LifeLimit) -> CellSet:
    """Read with no help from the product's readers, since all these tables have one plain form."""
    cells = {}
    for path in folder.iterdir():
        with gzip.open(path, "rt") if path.suffix == ".gz" else path.open() as file:
            header, *rows = csv.reader(file)
        table = np.array([[value or "nan" for value in row] for row in rows], dtype=float)
        columns = dict(zip(header, table.T.copy(), strict=True))
        curve = {float(name[6:-1]): columns.pop(name) for name in header if name.startswith("ah_at_")}
        curves = CurveTable(np.array(list(curve)), np.column_stack(list(curve.values()))) if curve else None
        age, capacity, times = columns.pop("cycle"), columns.pop("capacity_ah"), columns.pop("window_time_s", None)
        measured = CellMeasurements(age, capacity, times, columns=columns, curves=curves)
        cells[path.name.partition(".csv")[0]] = judge(measured, limit)
    return dict(sorted(cells.items()))


def read_checkups(data: Path, name: str) -> CellSet:
    limit, unit = CHECKUPS[name]
    rows = defaultdict(list)
    with (data / "battery" / "checkups" / f"{name}.csv").open() as file:
        for cell, age, capacity in list(csv.reader(file))[1:]:
            if age and capacity:
                rows[cell].append((float(age), float(capacity)))
    columns = {cell: np.array(sorted(rows[cell], key=lambda row: row[0])).T for cell in sorted(rows)}
    return {cell: judge(CellMeasurements(age, ah, age_unit=unit), limit) for cell, (age, ah) in columns.items()}
