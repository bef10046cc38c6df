"""Inverts the ozone model: finds the setpoints that give a target concentration."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from models.arrays import Floats
from models.errors import ModelError
from models.softsensor.model import OzoneModel

REACHED = 0.002  # share of the target

_STARTS_PER_SETPOINT = 20
_ROUNDS, _ZOOM = 4, 0.35
_NEWTON_STEPS = 8
_ON_TARGET = 1e-4
_NUDGE = 1e-4  # share of the allowed range, for slopes


@dataclass(frozen=True)
class Response:
    """What rows of setpoints would give, with every other input as it is now."""

    model: OzoneModel
    predict: Callable[[Floats], Floats]  # the model's own, or one corrected for drift
    present: Floats  # every input
    columns: list[int]  # the inputs that the setpoints move, each to `setpoint * scale + shift`
    scale: Floats | float = 1.0
    shift: Floats | float = 0.0
    power_column: int | None = None  # where the power is itself an input

    def inputs(self, setpoints: Floats) -> Floats:
        x = np.tile(self.present, (len(setpoints), 1))
        x[:, self.columns] = setpoints * self.scale + self.shift
        return x

    def ozone(self, setpoints: Floats) -> Floats:
        return self.predict(self.inputs(setpoints))

    def power(self, setpoints: Floats) -> Floats | None:
        x = self.inputs(setpoints)
        return self.model.predict_power(x) if self.power_column is None else x[:, self.power_column]

    def slopes(self, setpoints: Floats) -> Floats:
        """What a hundredth of its trained range on each setpoint adds."""
        nudges = np.diag(0.01 * self.model.span[self.columns] / self.scale)
        return self.ozone(setpoints + nudges) - self.ozone_at(setpoints)

    def ozone_at(self, setpoints: Floats) -> float:
        return float(self.ozone(setpoints[None])[0])

    def power_at(self, setpoints: Floats) -> float | None:
        power = self.power(setpoints[None])
        return None if power is None else float(power[0])

    def setpoints_of(self, x: Floats) -> Floats:
        return (x[self.columns] - self.shift) / self.scale

    def distance(self, setpoints: Floats, other: Floats) -> Floats:
        """In trained ranges, so that inputs in different units compare."""
        apart: Floats = np.linalg.norm((setpoints - other) * self.scale / self.model.span[self.columns], axis=-1)
        return apart

    def within_training(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """Those limits, cut to the trained range. Raises ModelError where nothing is left."""
        first, last = self.setpoints_of(self.model.low), self.setpoints_of(self.model.high)
        for index in np.flatnonzero((low > last) | (high < first)):
            raise ModelError(
                f"{self.model.inputs[self.columns[index]]} may go from {low[index]:g} to {high[index]:g}, "
                f"but the model was trained from {first[index]:.4g} to {last[index]:.4g}"
            )
        return np.maximum(low, first), np.minimum(high, last)


def best_setpoints(
    response: Response, target: float, low: Floats, high: Floats, present: Floats, max_power: float | None = None
) -> Floats:
    """Of the setpoints that give the target, those of least power or, with no power model, the smallest move."""

    def cost(setpoints: Floats) -> Floats:
        power = response.power(setpoints)
        return response.distance(setpoints, present) if power is None else power / usual_power

    usual_power = abs(response.power_at((low + high) / 2) or 1.0)
    return search(response, target, low, high, present, cost, max_power)


def search(
    response: Response,
    target: float,
    low: Floats,
    high: Floats,
    start: Floats,
    cost: Callable[[Floats], Floats],
    max_power: float | None = None,
) -> Floats:
    """The cheapest setpoints that give the target, or else those that come nearest. Costs are of the order of 1.

    A fixed scatter of starts is slid onto the target all at once, and the scatter then shrinks around the best.
    """

    def excess(setpoints: Floats) -> Floats:
        """Zero on the target, or on the power ceiling where that comes first."""
        ozone = response.ozone(setpoints) / target
        if max_power and (power := response.power(setpoints)) is not None:
            ozone = np.maximum(ozone, power / max_power)
        return ozone - 1

    best, centre, reach = np.clip(start, low, high), (low + high) / 2, 0.6 * (high - low)
    for _ in range(_ROUNDS if len(start) > 1 else 1):
        starts = np.clip(np.vstack([best, centre + reach * _scatter(len(start))]), low, high)
        found = np.vstack([best, _slide(excess, starts, low, high)])
        miss = np.abs(response.ozone(found) / target - 1)
        broken = excess(found) if max_power else miss
        score = 1e4 * np.maximum(broken, _ON_TARGET) + 100 * np.maximum(miss, _ON_TARGET) + cost(found)
        best = centre = found[score.argmin()]
        reach = reach * _ZOOM
    return best


def is_reached(estimate: float, target: float) -> bool:
    return abs(estimate - target) <= REACHED * target


def _slide(excess: Callable[[Floats], Floats], points: Floats, low: Floats, high: Floats) -> Floats:
    """Newton's method on every row, each taking its shortest way to zero inside the limits."""
    width, count = high - low, points.shape[1]
    nudges = np.vstack([np.zeros(count), np.diag(_NUDGE * width)])
    for _ in range(_NEWTON_STEPS):
        values = excess((points[:, None] + nudges).reshape(-1, count)).reshape(-1, count + 1)
        error = values[:, :1]
        slope = (values[:, 1:] - error) / _NUDGE
        slope[np.where(error * slope > 0, points <= low, points >= high)] = 0
        move = -error * slope / ((slope**2).sum(axis=1, keepdims=True) + 1e-18)
        if np.abs(move).max() < 1e-6:
            break
        points = np.clip(points + np.clip(move, -0.5, 0.5) * width, low, high)
    return points


@cache
def _scatter(dimensions: int) -> Floats:
    """A Latin hypercube on [-1, 1]."""
    levels = np.linspace(-1, 1, _STARTS_PER_SETPOINT * dimensions)
    return np.random.default_rng(0).permuted(np.tile(levels[:, None], dimensions), axis=0)
