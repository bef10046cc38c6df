"""Hands the simulated cyclers their data: NASA's measured fade, or a file of samples."""

from pathlib import Path

import numpy as np

from daemon.data import NASA_TABLES
from daemon.files.samples import read_samples
from drivers.sim.cell import fading_cell, recording
from drivers.sim.cycler import Channel

_FADE_TABLE = NASA_TABLES / "B0005.csv"
_HEAD_STARTS = 60


def fading_channel(number: int = 0, speed: float | None = None, step_s: float = 20.0, first_cycle: int = 1) -> Channel:
    """Channel 0 follows NASA B0005 from `first_cycle`. The others start further on, so that they fail sooner."""
    _, capacity_ah, window_time_s = np.loadtxt(_FADE_TABLE, delimiter=",", skiprows=1, unpack=True)
    start = first_cycle - 1 + 7 * number % _HEAD_STARTS
    return Channel(fading_cell(capacity_ah[start:].tolist(), window_time_s[start:].tolist(), step_s, number), speed)


def recorded_channel(path: Path, speed: float | None = None) -> Channel:
    """In lock-step (no `speed`) it hurries through charges and rests. Raises InputError on a bad file."""
    # Reading it all now reports a bad line before playback, instead of from inside the server.
    chunks = [(chunk.time_s, chunk.voltage_v, chunk.current_a) for chunk in read_samples(path)]
    return Channel(recording(chunks, hurry=speed is None), speed)
