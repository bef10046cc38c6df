"""The public cycle tables that the battery scripts read."""

import csv
from pathlib import Path
from typing import NamedTuple

from daemon.files.cells import read_cycle_table
from models.cycles.history import CellHistory

CREDIT = (
    "NASA Ames (Saha and Goebel 2007), CALCE (University of Maryland), Severson et al. (2019), "
    "Wang et al. (2024, XJTU) and Zhu et al. (2022, TJU)"
)


class CellSet(NamedTuple):
    eol_ah: float
    cells: list[CellHistory]


def read_sets(data: Path) -> dict[str, CellSet]:
    """Each set's cells, sorted by name."""
    with (data / "battery" / "cells.csv").open() as listing:
        thresholds = {row["set"]: float(row["eol_ah"]) for row in csv.DictReader(listing)}
    sets = {}
    for name, eol_ah in thresholds.items():
        tables = map(
            read_cycle_table, sorted((data / "battery" / "cycles" / name).glob("*.csv"), key=lambda path: path.stem)
        )
        sets[name] = CellSet(eol_ah, [table for table in tables if table is not None])
    return sets
