"""From a cell's history to its remaining useful life."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from models.arrays import Floats
from models.cycles.history import LEAST_CYCLES, CellHistory, HealthSeries
from models.learning.learners import LEARNERS
from models.life.alarms import near_end, track
from models.life.distribution import LifeInterval, LifePrior, shipped_prior
from models.life.features import FadeCurve
from models.life.indirect import estimated_capacity, estimated_end, has_lapsed, merged, window_times, worst_and_best
from models.life.paper import CapacityProjection, project_directly, project_indirectly
from models.life.references import ReferenceModel
from models.life.result import CapacityBand, Forecast

Method = Literal["auto", "gaaa-elm", "ga-elm", "elm", "bp"]
Indicator = Literal["capacity", "window-time"]

LEAST_CHECKUPS = 3
# The interval reaches this share past the remaining life without a knee: ending right there, it would miss half the
# cells that keep to their course. It stops at a multiple of the age.
KNEELESS_ROOM = 0.1
FARTHEST_KNEELESS = 30
# A forecast that has run out is withdrawn once this many cycles have added nothing to the trend.
STALE_CYCLES = 10
NO_CROSSING = "the forecast never falls to the threshold: the cell shows too little fade for this method"
NO_WINDOW_TIMES = "too few cycles with a window time: do the discharges cross the voltage window?"
OUTLIVED = "no usable measurement since cycle {:.0f}, and the life forecast then has run out: run a full discharge"

POINTS = 60
# A steeper start than this, against the mean slope to the threshold, would make the cubic turn upward.
STEEPEST_START = 1.4
# Nothing is claimed of a cell far past its end of life: curves stop at this share of the threshold.
FLOOR = 0.8


@dataclass(frozen=True)
class ForecastSettings:
    method: Method = "auto"
    indicator: Indicator = "capacity"
    seed: int = 0

    def project(self, history: CellHistory, capacity: HealthSeries, until: float = 0) -> CapacityProjection | None:
        """By the paper's method, to the end of life and at least to age `until`. None with too few window times."""
        learn, rng, threshold = LEARNERS[self.method], np.random.default_rng(self.seed), history.threshold
        assert threshold
        if self.indicator == "capacity":
            return project_directly(capacity, threshold, until, learn, rng)
        return project_indirectly(window_times(history), capacity, threshold, until, learn, rng)


class TrendLife(NamedTuple):
    lives: LifeInterval
    method: str
    # None once the trend has passed the threshold.
    curve: FadeCurve | None = None


def forecast(
    history: CellHistory,
    settings: ForecastSettings,
    references: ReferenceModel | None = None,
    prior: LifePrior | None = None,
) -> Forecast:
    """Poor data gives nulls and a reason, never an error. Another `prior` is for scoring on unseen cells."""
    result = _forecast(history, settings, references, prior)
    fade = track(history.trend, history.first_capacity) if history.first_capacity else None
    return replace(result, alarms=near_end(result), track=fade)


def _forecast(
    history: CellHistory, settings: ForecastSettings, references: ReferenceModel | None, prior: LifePrior | None
) -> Forecast:
    measured, eol_ah, blank = history.trend, history.threshold, Forecast.blank(history, settings.method)
    if (ended := history.eol_age) is not None:
        blank = replace(blank, method="measured", basis="The end of life has been measured.")
        return blank.with_lives(LifeInterval(ended, ended, ended), history)

    trend, suffix = measured, ""
    least, noun = (LEAST_CHECKUPS, "check-ups") if history.is_sparse else (LEAST_CYCLES, "cycles")
    if settings.indicator == "window-time":
        if not (estimated := estimated_capacity(history, measured)) or len(estimated) < least:
            return replace(blank, reason=NO_WINDOW_TIMES)
        trend = estimated
    elif has_lapsed(history, measured) and (estimated := estimated_capacity(history, measured)):
        trend = merged(measured, estimated)
        suffix = "+window-time" if len(trend) > len(measured) else ""
    if len(trend) < least or not eol_ah:
        return replace(blank, reason=f"too few {noun}: {len(trend)} valid, and a forecast needs {least}")

    answer = partial(_auto, history, references if settings.method == "auto" else None, prior or shipped_prior())
    lives, method, curve = answer(trend)
    if trend.cycle[-1] > measured.cycle[-1]:
        for bound in worst_and_best(measured, trend):
            lives = lives.holding(*answer(bound).lives)
    if curve is None:
        return replace(blank, method=method).with_lives(lives, history)

    path = None
    if settings.method != "auto":
        projection = settings.project(history, measured if settings.indicator == "window-time" else trend)
        if not projection or projection.life is None:
            return replace(blank, reason=NO_CROSSING if projection else NO_WINDOW_TIMES)
        # The paper gives no interval. That of the cell's own curve serves, stretched to hold the paper's answer.
        life = max(projection.life, curve.age + 1)
        lives, path, method = lives.holding(life)._replace(best=life), projection.capacity, settings.method
    if np.count_nonzero(history.age > curve.age) >= STALE_CYCLES and round(lives.high) <= blank.age:
        return replace(blank, reason=OUTLIVED.format(curve.age))
    # Cycles that tell nothing of the capacity use up life, but cannot show that it has ended.
    lives = LifeInterval(lives.low, max(lives.best, blank.age + 1), max(lives.high, blank.age + 1))
    rests_on = f"{references.cells} references" if references and method == "auto:references" else "its own fade"
    band, basis = capacity_band(curve, eol_ah, lives, path), f"The forecast of this cell rests on {rests_on}."
    return replace(blank, method=method + suffix, band=band, basis=basis).with_lives(lives, history)


def _auto(history: CellHistory, references: ReferenceModel | None, prior: LifePrior, trend: HealthSeries) -> TrendLife:
    eol_ah = history.threshold
    assert eol_ah
    # Up to the last full discharge, only a measurement can say that life has ended.
    if (ended := estimated_end(trend[trend.cycle > history.trend.cycle[-1]], history)) is not None:
        return TrendLife(LifeInterval(ended, ended, ended), "window-time")
    curve = FadeCurve(trend, eol_ah, history.is_sparse)
    distribution, alike, method = prior.distribution(curve), False, "auto:own-curve"
    if references:
        distribution, alike = references.distribution(curve, distribution)
        method = "auto:references" if alike else "auto:unlike-references"
    lives = distribution.lives(curve.age)
    if not alike and (kneeless := curve.kneeless_life()):
        # Most cells meet a knee, but only references can rule out that this one goes on as it has.
        lives = lives.holding(min(kneeless + KNEELESS_ROOM * (kneeless - curve.age), FARTHEST_KNEELESS * curve.age))
    # A cycle below the threshold may turn out to be the first of the three.
    return TrendLife(lives.holding(curve.age) if trend.value[-1] < eol_ah else lives, method, curve)


def capacity_band(curve: FadeCurve, eol_ah: float, lives: LifeInterval, path: HealthSeries | None) -> CapacityBand:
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
