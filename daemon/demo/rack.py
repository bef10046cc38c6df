"""A second simulated cycler, in real time, whose cells have been on test for days. Now and then it drops out."""

import time
from typing import NamedTuple

import numpy as np

from daemon.data import NASA_TABLES
from drivers.sim.bench import Bench
from drivers.sim.cell import CUTOFF_V, Sample, fading_cell
from drivers.sim.cycler import CHANNEL_REGISTERS, Channel, Cycler
from drivers.sim.sections import EOL_AH

# Each cell follows NASA B0005, stretched to another life: (the stretch, the share of B0005's cycles that it has run).
_CELLS = ((1.0, 0.45), (0.7, 0.70), (1.2, 0.55), (0.5, 0.92), (0.9, 0.30), (0.8, 0.62), (1.3, 0.40), (0.6, 0.55))
_STEP_S = 240.0
_ONLINE_S, _OFFLINE_S = 75.0, 20.0


class RackCell(NamedTuple):
    past: list[Sample]
    future: list[Sample]


def rack_cells() -> list[RackCell]:
    cycle, *columns = np.loadtxt(NASA_TABLES / "B0005.csv", delimiter=",", skiprows=1, unpack=True)
    cells = []
    for seed, (stretch, share) in enumerate(_CELLS):
        cycles = np.arange(1, cycle[-1], 1 / stretch)
        capacity_ah, window_time_s = (np.interp(cycles, cycle, column).tolist() for column in columns)
        samples = list(fading_cell(capacity_ah, window_time_s, _STEP_S, seed))
        # The past ends in a charge, so that no discharge spans the start of the demo.
        now = next(
            at
            for at in range(int(share * len(samples)), len(samples))
            if samples[at - 2].current_a > 0.5 < samples[at].current_a
        )
        cells.append(RackCell(samples[: now + 1], samples[now:]))
    return cells


def rack_bench(cells: list[RackCell]) -> Bench:
    return Bench(Cycler(Channel(cell.future, speed=1.0) for cell in cells))


def rack_sections(bench: Bench, references: str) -> str:
    each = f"channels = {len(_CELLS)}, stride = {CHANNEL_REGISTERS}"
    return f"""\
[links.lab]
url = "{bench.url}"
timeout_s = 1

[devices.rack]
link = "lab"
period_s = 1
points."voltage{{n}}" = {{ address = 0, type = "float32", unit = "V", {each} }}
points."current{{n}}" = {{ address = 2, type = "float32", order = "CDAB", unit = "A", {each} }}

[batteries."rack{{n}}"]
channels = {len(_CELLS)}
voltage = "rack.voltage{{n}}"
current = "rack.current{{n}}"
type = "18650"
eol_ah = {EOL_AH}
cutoff_v = {CUTOFF_V}
reference = {references}
"""


class Dropouts:
    def __init__(self, cycler: Cycler) -> None:
        self._cycler, self._started = cycler, time.monotonic()

    def advance(self) -> str | None:
        """Returns what happened, if anything did."""
        is_offline = (time.monotonic() - self._started) % (_ONLINE_S + _OFFLINE_S) > _ONLINE_S
        if is_offline == self._cycler.offline:
            return None
        self._cycler.offline = is_offline
        return f"the rack's cable is {'pulled' if is_offline else 'plugged in again'}"
