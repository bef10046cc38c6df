import numpy as np
import pytest

from daemon.files.samples import read_samples
from models.cycles.cycle import CycleSettings
from tests.models.cycles.cells import find_cycles


@pytest.mark.parametrize("cell", ["B0005", "B0006", "B0007", "B0018"])
def test_raw_samples_give_nasas_own_capacities(public_data, cell):
    chunks = list(read_samples(public_data / "battery" / "samples" / f"{cell}.csv.gz"))
    table = public_data / "battery" / "cycles" / "nasa" / f"{cell}.csv"
    _, capacity_ah, window_time_s = np.loadtxt(table, delimiter=",", skiprows=1, unpack=True)

    cycles = find_cycles(chunks, CycleSettings(cutoff_v=2.7))
    assert [cycle.capacity_ah for cycle in cycles] == pytest.approx(capacity_ah, rel=1e-3)
    assert [cycle.window_time_s for cycle in cycles] == pytest.approx(window_time_s, abs=1)
    assert all(cycle.valid for cycle in cycles)

    # Three of the cells were run down past 2.7 V, which gives a little more.
    uncut = find_cycles(chunks, CycleSettings())
    assert [cycle.capacity_ah for cycle in uncut] == pytest.approx(capacity_ah * 1.01, rel=0.01)
    assert all(cycle.valid for cycle in uncut)
