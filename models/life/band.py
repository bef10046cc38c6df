"""The capacity curves that go with a forecast life and its interval."""

import numpy as np

from models.arrays import Floats
from models.cycles.history import Series
from models.life.features import FadeCurve
from models.life.life import CapacityBand, Lives

POINTS = 60
# A steeper start than this, against the mean slope to the threshold, would make the cubic turn upward.
STEEPEST_START = 1.4
# Nothing is claimed of a cell far past its end of life: curves stop at this share of the threshold.
FLOOR = 0.8


def capacity_band(curve: FadeCurve, eol_ah: float, lives: Lives, path: Series | None) -> CapacityBand:
    """Cubics that leave the present level at the present slope, and meet the threshold at each of `lives`.

    A method that forecasts the capacity itself gives its `path`, which replaces the middle one as far as it goes.
    """
    age = np.array([[curve.age]])
    headroom, fade = max(curve.headroom(age).item(), 1e-4), curve.loss(age, [0.7], [1]).item() / curve.age
    ahead = (lives.high - curve.age) * np.linspace(0, 1, POINTS) ** 2

    def toward(life: float) -> Floats:
        remaining = max(life - curve.age, 1)
        start, along = np.clip(fade * remaining / headroom, 0, STEEPEST_START), ahead / remaining
        used = np.where(along < 1, start * along + (1 - start) * along**3, 1 + (3 - 2 * start) * (along - 1))
        capacity_ah: Floats = eol_ah * np.maximum(1 + headroom * (1 - used), FLOOR)
        return capacity_ah

    low, middle, high = map(toward, lives)
    cycles = curve.age + ahead
    if path:
        middle = np.where(cycles <= path.cycle[-1], np.interp(cycles, path.cycle, path.value), middle)
    return CapacityBand(cycles, middle, np.minimum(low, middle), np.maximum(high, middle))
