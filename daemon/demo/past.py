"""Gives the demo a past, by running the daemon's own pipelines on simulated readings and a clock that is set back."""

import heapq
import time
from collections.abc import Iterator, Sequence
from itertools import count
from operator import itemgetter
from typing import Any

from msgspec.structs import replace

from config.schema import Config
from daemon.core.engine import Engine
from daemon.core.ports import Executors
from daemon.demo.rack import RackCell
from daemon.storage.history import History
from drivers.reading import Instant, Readings
from drivers.sim.discharge import RANGES
from drivers.sim.generator import Analyser, Generator

_DAY_S = 86400.0
_OZONE_STEP_S = 600.0
_TICK_S = _DAY_S / 2  # for the cells, which cut their samples into cycles at each
_STOP_DAYS = (3.2, 3.4)
_LONGEST_STEP_S = 1200.0  # between a cell's samples
_Reading = tuple[float, str, dict[str, float | None]]  # its time is before now, and so below 0


def live_the_past(history: History, config: Config, cells: Sequence[RackCell]) -> None:
    wall, length_s = time.time(), max(cell.past[-1].time_s - cell.past[0].time_s for cell in cells)
    now, tick_at = Instant(wall - length_s, 0.0), 0.0
    engine = Engine(history, lambda: now, _skip, Executors(forecast=_skip, train=_skip))
    pipelines = engine.pipelines
    pipelines.apply(_slowed(config, len(cells)))
    for ago_s, device, values in heapq.merge(_ozone(length_s), *map(_samples, count(1), cells), key=itemgetter(0)):
        now = Instant(wall + ago_s, length_s + ago_s)
        pipelines.on_readings(Readings(device, now, values, {}))
        if now.mono >= tick_at:
            tick_at += _TICK_S
            engine.tick()
        elif device == "psu":
            pipelines.running["ozone/gen1"].tick(now)
    engine.tick()
    pipelines.close()
    history.close()


def _skip(*arguments: Any, **named: Any) -> None:
    """Nothing is published of the past, and the daemon trains and forecasts when it starts."""


def _slowed(config: Config, cells: int) -> Config:
    """Each cell gets a device of its own, so that it can be read at just the times of its samples."""
    devices = {name: replace(config.devices[name], period_s=_OZONE_STEP_S) for name in ("psu", "uv")}
    batteries = {}
    for n in range(1, cells + 1):
        name = f"rack{n}"
        devices[name] = replace(config.devices["rack"], period_s=_LONGEST_STEP_S)
        batteries[name] = replace(config.batteries[name], voltage=f"{name}.voltage{n}", current=f"{name}.current{n}")
    return replace(config, devices=devices, batteries=batteries)


def _samples(n: int, cell: RackCell) -> Iterator[_Reading]:
    for time_s, voltage_v, current_a, _ in cell.past:
        yield time_s - cell.past[-1].time_s, f"rack{n}", {f"voltage{n}": voltage_v, f"current{n}": current_a}


def _ozone(length_s: float) -> Iterator[_Reading]:
    """A clean generator that follows a changing demand, with one stop."""
    generator = Generator(seed=1, analyser=Analyser(lag_s=0), wander=tuple(RANGES), wander_s=_DAY_S / 4)
    while (ago_s := generator.time_s - length_s + 1) < 0:
        generator.running = not _STOP_DAYS[0] < generator.time_s / _DAY_S < _STOP_DAYS[1]
        generator.step(_OZONE_STEP_S)
        yield ago_s, "uv", {"concentration": generator.analyser.reported}
        yield ago_s + 0.01, "psu", generator.points()
