"""What a historian keeps of a generator in ordinary service, under its PLC's own loop."""

import math
from datetime import UTC, datetime

import numpy as np

from drivers.sim.discharge import NOMINAL, concentration
from drivers.sim.generator import Columns, Generator
from drivers.sim.plc import Plc

SERVICE_RANGES = {"temperature": (17.0, 24.0), "pressure": (0.14, 0.16), "flow": (3.4, 4.6)}
LOG_START = datetime(2026, 3, 2, tzinfo=UTC).timestamp()
_DEADBAND = 0.002  # of a tag's largest value
_LONGEST_SILENCE_S = 3600.0


def in_service(plant: Generator) -> Generator:
    """Gives it a PLC that holds its nominal concentration, while flow, pressure and cooling move slowly."""
    plant.plc = plant.plc or Plc(round(float(concentration(NOMINAL, plant.design))))
    plant.ranges |= SERVICE_RANGES
    plant.wander, plant.wander_s = list(SERVICE_RANGES), 7200.0
    return plant


def service_log(plant: Generator, days: float, step_s: float = 60.0) -> Columns:
    """A row for each step, with `time` in seconds since 1970, and NaN where an instrument gave nothing."""
    rows = []
    for _ in range(round(days * 86_400 / step_s)):
        plant.step(step_s)
        points = plant.points()
        measured = [points[name] for name in (*NOMINAL, "power", "output_on")]
        rows.append([LOG_START + plant.time_s, *measured, plant.analyser.reported])
    names = "time", *NOMINAL, "power", "running", "concentration"
    return dict(zip(names, np.array(rows, dtype=float).T, strict=True))


def logged_on_change(log: Columns) -> list[tuple[str, str, float, str]]:
    """Rows of tag, time, value and quality, in order of time. A bad row repeats the last good value."""
    rows = []
    for tag in [name for name in log if name != "time"]:
        deadband = _DEADBAND * np.nanmax(np.abs(log[tag]), initial=0.0)
        kept, kept_s, was_bad = 0.0, -math.inf, False
        for time_s, value in zip(log["time"].tolist(), log[tag].tolist(), strict=True):
            is_bad = math.isnan(value)
            if is_bad != was_bad or abs(value - kept) > deadband or time_s - kept_s >= _LONGEST_SILENCE_S:
                kept, kept_s, was_bad = kept if is_bad else round(value, 5), time_s, is_bad
                rows.append((tag, datetime.fromtimestamp(time_s, UTC).isoformat(), kept, "Bad" if is_bad else "Good"))
    return sorted(rows, key=lambda row: row[1])
