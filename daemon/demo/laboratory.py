"""Writes the exports of a simulated laboratory, on which docs/guide-battery.md can be followed."""

import argparse
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

from drivers.sim.cell import fading_cell

# The cycle at which each cell falls to 80% of its first capacity. Batch A lasts longer than batch B.
FINISHED = {"A1": 152, "A2": 138, "A3": 165, "B1": 104, "B2": 118, "B3": 96}
RUNNING = {"A4": 158, "A5": 144, "A6": 171, "B4": 112, "B5": 99, "B6": 72}
_ABORTED = {"A5": 30}
_FINISHED_FROM, _RUNNING_FROM = datetime(2026, 9, 1, 8), datetime(2026, 11, 2, 8)
_HEADER = "Date_Time,Test_Time(s),Voltage(V),Current(A),Aux_Temperature_1(C)\n"


def write_export(path: Path, life: int, cycles: int, start: datetime) -> None:
    """A longer export of a cell begins with the shorter one, as a cycler's does."""
    aged = np.arange(cycles) / life
    capacity_ah = 2 - 0.24 * aged - 0.16 * aged**4 + np.random.default_rng(life).normal(0, 0.002, cycles)
    if cycles >= (aborted := _ABORTED.get(path.stem, cycles + 1)):
        capacity_ah[aborted - 1] /= 2
    samples = fading_cell(capacity_ah.tolist(), (720 * capacity_ah * (1 - 0.2 * aged)).tolist(), step_s=60, seed=life)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        file.write(_HEADER)
        for time_s, volts, amperes, degrees in samples:
            date = start + timedelta(seconds=int(time_s))
            file.write(f"{date},{time_s:.1f},{volts:.4f},{amperes:.4f},{degrees:.1f}\n")


def write_laboratory(folder: Path, cycles: int) -> None:
    for name, life in RUNNING.items():
        write_export(folder / "running" / f"{name}.csv", life, min(cycles, life + 10), _RUNNING_FROM)
    if not (folder / "finished").exists():
        for name, life in FINISHED.items():
            write_export(folder / "finished" / f"{name}.csv", life, life + 10, _FINISHED_FROM)
        (folder / "cells.csv").write_text(
            "cell,batch\n" + "".join(f"{name},{name[0]}\n" for name in FINISHED | RUNNING)
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cycles", type=int, default=60, help="how far the running cells are (default: %(default)s)")
    write_laboratory(**vars(parser.parse_args()))
