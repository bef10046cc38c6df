"""The geometry of the page's charts, which the template draws as SVG."""

import math
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from daemon.core.status import Chart
from models.arrays import Floats

# The plotting area, within the template's view box of 440 by 230.
LEFT, RIGHT, TOP, BOTTOM = 46, 426, 18, 206
MOST_POINTS = 400
_CLOCK_STEPS_S = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400)


class Tick(NamedTuple):
    at: float
    label: str


class Drawing(NamedTuple):
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    paths: dict[str, str]  # CSS class: path data, from back to front
    events: list[Tick]


def draw(chart: Chart | None) -> Drawing | None:
    if chart is None:
        return None
    lines = {role: (_floats(line.x), _floats(line.y)) for role, line in chart.lines.items()}
    # A band runs on below the threshold, and an aborted discharge lies far below. Neither sets the scale.
    seen = np.concatenate([[], *(lines[role][1] for role in ("history", "estimate", "measured") if role in lines)])
    if not np.isfinite(seen).any():
        return None
    x = _Axis(np.concatenate([line[0] for line in lines.values()]), LEFT, RIGHT, margin=0.0, least_span=5)
    y = _Axis(np.append(seen, _floats([chart.threshold])), BOTTOM, TOP, margin=0.1)
    placed = {role: (x(along), y(values)) for role, (along, values) in lines.items()}
    paths = {
        "band": _band(*placed["low"], placed["high"][1]) if "low" in placed else "",
        "threshold": _line(_floats([LEFT, RIGHT]), y(_floats([chart.threshold] * 2))),
    }
    for role in ("forecast", "invalid", "measured", "history", "estimate"):
        if role in placed:
            paths[role] = (_dots if role in ("invalid", "measured") else _line)(*placed[role])
    events = [Tick(x.place(at), label) for at, label in chart.marks if x.low <= at <= x.high]
    # A label is left off where the next would print over it.
    places = [event.at for event in events[1:]] + [math.inf]
    events = [Tick(at, label if after - at > 26 else "") for (at, label), after in zip(events, places, strict=False)]
    return Drawing(_clock_ticks(x) if chart.by_time else x.ticks(), y.ticks(), paths, events)


class _Axis:
    def __init__(self, values: Floats, start: float, end: float, margin: float, least_span: float = 0.0) -> None:
        known = values[np.isfinite(values)]
        low, high = float(known.min()), float(known.max())
        span = max(high - low, least_span or 0.01 * abs(high) or 1.0)
        self.low, self.high = low - margin * span, low + (1 + margin) * span
        self._start, self._scale = start, (end - start) / (self.high - self.low)

    def __call__(self, values: Floats) -> Floats:
        return self._start + (values - self.low) * self._scale

    def place(self, value: float) -> float:
        return round(self._start + (value - self.low) * self._scale, 1)

    def ticks(self, step: float | None = None, label: Callable[[float], str] = "{:g}".format) -> list[Tick]:
        step = step or _round_step((self.high - self.low) / 6)
        multiples = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        return [Tick(self.place(multiple * step), label(multiple * step)) for multiple in multiples]


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10, 20) if factor * power >= least)


def _clock_ticks(axis: _Axis) -> list[Tick]:
    least = (axis.high - axis.low) / 5
    step = next((step for step in _CLOCK_STEPS_S if step >= least), None) or 86400 * math.ceil(least / 86400)
    form = "%H:%M:%S" if step < 60 else "%H:%M" if step < 43200 else "%d %b"
    ticks = axis.ticks(step, lambda wall: datetime.fromtimestamp(wall, UTC).strftime(form))
    return [tick for tick in ticks if tick.at < RIGHT - 16]  # a label further right would stick out


def _line(x: Floats, y: Floats) -> str:
    """Broken where a value is unknown. A lone point shows as a dot."""
    return "".join(f"M{_points(x[run], y[run])}h0" for run in _runs(np.isfinite(y)))


def _band(x: Floats, low: Floats, high: Floats) -> str:
    runs = _runs(np.isfinite(low) & np.isfinite(high))
    return "".join(f"M{_points(x[run], low[run])} {_points(x[run], high[run], backward=True)}Z" for run in runs)


def _dots(x: Floats, y: Floats) -> str:
    known = np.flatnonzero(np.isfinite(y))
    shown = known[:: math.ceil(len(known) / MOST_POINTS) or 1]
    return "".join(f"M{point}h0" for point in _points(x[shown], y[shown].clip(TOP, BOTTOM)).split())


def _runs(known: np.ndarray) -> list[np.ndarray]:
    """The indices of each unbroken run, thinned to what the chart can show, and always with the newest."""
    shown = np.arange(len(known))[:: -(math.ceil(len(known) / MOST_POINTS) or 1)][::-1]
    shown = shown[known[shown]]
    gaps_so_far = np.cumsum(~known)[shown]
    return np.split(shown, np.flatnonzero(np.diff(gaps_so_far)) + 1) if len(shown) else []


def _points(x: Floats, y: Floats, backward: bool = False) -> str:
    pairs = np.column_stack([x, y.clip(-1000, 1000)])[:: -1 if backward else 1]
    return ("%.1f,%.1f " * len(pairs) % tuple(pairs.ravel().tolist())).rstrip()


def _floats(values: Sequence[float | None]) -> Floats:
    return np.array(values, dtype=float)
