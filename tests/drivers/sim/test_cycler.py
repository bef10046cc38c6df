import numpy as np
import pytest

from daemon.data import NASA_TABLES
from daemon.demo.cells import fading_channel, recorded_channel
from drivers.sim.cell import Sample
from drivers.sim.cycler import Channel
from drivers.sim.pace import Pace
from models.cycles.cycle import CycleSettings, Samples
from tests.models.cycles.cells import find_cycles


def played(channel):
    """The cycles in what a poller would read, with the clock at the register's resolution."""
    samples = []
    while not channel.finished:
        samples.append(channel.poll())
    time_s, voltage_v, current_a, _ = np.array(samples).T
    return find_cycles([Samples(time_s.round(1), voltage_v, current_a)], CycleSettings(cutoff_v=2.7)), len(samples)


def nasa(cell):
    return np.loadtxt(NASA_TABLES / f"{cell}.csv", delimiter=",", skiprows=1, usecols=(1, 2), unpack=True)


@pytest.mark.parametrize(("step_s", "window_error"), [(20, 0.01), (120, 0.04)])
def test_the_fading_cell_follows_the_measured_capacity_and_window_time(step_s, window_error):
    cycles, _ = played(fading_channel(step_s=step_s))
    capacity_ah, window_time_s = nasa("B0005")
    assert [cycle.capacity_ah for cycle in cycles] == pytest.approx(capacity_ah, rel=0.002)
    assert [cycle.window_time_s for cycle in cycles] == pytest.approx(window_time_s, rel=window_error)
    assert all(cycle.valid for cycle in cycles)


@pytest.mark.parametrize("cell", ["B0005", "B0018"])
def test_a_hurried_recording_keeps_every_discharge(public_data, cell):
    cycles, polls = played(recorded_channel(public_data / "battery" / "samples" / f"{cell}.csv.gz"))
    assert [cycle.capacity_ah for cycle in cycles] == pytest.approx(nasa(cell)[0], rel=0.01)
    assert polls < 70_000


def test_with_a_speed_samples_come_by_the_clock_and_idle_days_are_skipped():
    channel, now = Channel(Sample(time_s, 3.7, -1.0) for time_s in (0, 10, 20, 30, 1e6)), [0.0]
    channel.pace = Pace(100.0, lambda: now[0])
    seen = []
    for now[0] in (0.05, 0.06, 0.25, 0.35, 4.0, 5.0):
        seen.append(channel.poll())
    assert [sample.time_s for sample in seen] == [0, 0, 20, 30, 1e6, 1e6]
    assert seen[-1].current_a == 0
