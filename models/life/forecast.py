"""From a cell's history to its remaining useful life."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from models.arrays import Floats
from models.cycles.history import LEAST_CYCLES, CellHistory, HealthSeries, end_of_life, regular_capacity
from models.learning.learners import LEARNERS
from models.life.distribution import LifeInterval, LifePrior, shipped_prior
from models.life.features import FadeCurve
from models.life.indirect import estimated_capacity, has_lapsed, merged, window_times, worst_and_best
from models.life.paper import CapacityProjection, project_directly, project_indirectly
from models.life.references import ReferenceModel

Method = Literal["auto", "gaaa-elm", "ga-elm", "elm", "bp"]
Indicator = Literal["capacity", "window-time"]

FIRST_CYCLES = 5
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
    eol_ah: float
    nominal_ah: float | None = None
    method: Method = "auto"
    indicator: Indicator = "capacity"
    seed: int = 0

    def project(self, history: CellHistory, capacity: HealthSeries, until: float = 0) -> CapacityProjection | None:
        """By the paper's method, to the end of life and at least to cycle `until`. None with too few window times."""
        learn, rng = LEARNERS[self.method], np.random.default_rng(self.seed)
        if self.indicator == "capacity":
            return project_directly(capacity, self.eol_ah, until, learn, rng)
        return project_indirectly(window_times(history), capacity, self.eol_ah, until, learn, rng)


@dataclass(frozen=True)
class CapacityBand:
    """The capacity expected from now until past the end of life. Its edges cross the threshold at the 90% interval."""

    cycle: Floats
    capacity_ah: Floats
    low_ah: Floats
    high_ah: Floats

    def expected_ah(self, cycle: int) -> float:
        return float(np.interp(cycle, self.cycle, self.capacity_ah))


@dataclass(frozen=True, kw_only=True)
class Forecast:
    """`reason` says why a value is None. `method` names what gave the answer."""

    cycle: int
    eol_cycle: int | None = None
    rul_cycles: int | None = None
    rul_low: int | None = None
    rul_high: int | None = None
    soh: float | None = None
    method: str
    reason: str | None = None
    band: CapacityBand | None = None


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
    measured, eol_ah = regular_capacity(history), settings.eol_ah
    blank = Forecast(
        cycle=history.last_cycle, soh=_health(history, measured, settings.nominal_ah), method=settings.method
    )
    if (ended := end_of_life(measured, eol_ah)) is not None:
        return _with_lives(replace(blank, method="measured"), LifeInterval(ended, ended, ended))

    trend, suffix = measured, ""
    if settings.indicator == "window-time":
        if not (estimated := estimated_capacity(history, measured)) or len(estimated) < LEAST_CYCLES:
            return replace(blank, reason=NO_WINDOW_TIMES)
        trend = estimated
    elif has_lapsed(history, measured) and (estimated := estimated_capacity(history, measured)):
        trend = merged(measured, estimated)
        suffix = "+window-time" if len(trend) > len(measured) else ""
    if len(trend) < LEAST_CYCLES:
        return replace(blank, reason=f"too few cycles: {len(trend)} valid, and a forecast needs {LEAST_CYCLES}")

    answer = partial(
        _auto, measured, eol_ah, references if settings.method == "auto" else None, prior or shipped_prior()
    )
    lives, method, curve = answer(trend)
    if trend.cycle[-1] > measured.cycle[-1]:
        for bound in worst_and_best(measured, trend):
            lives = lives.holding(*answer(bound).lives)
    if curve is None:
        return _with_lives(replace(blank, method=method), lives)

    path = None
    if settings.method != "auto":
        projection = settings.project(history, measured if settings.indicator == "window-time" else trend)
        if not projection or projection.life is None:
            return replace(blank, reason=NO_CROSSING if projection else NO_WINDOW_TIMES)
        # The paper gives no interval. That of the cell's own curve serves, stretched to hold the paper's answer.
        life = max(projection.life, curve.age + 1)
        lives, path, method = lives.holding(life)._replace(best=life), projection.capacity, settings.method
    if blank.cycle - curve.age >= STALE_CYCLES and round(lives.high) <= blank.cycle:
        return replace(blank, reason=OUTLIVED.format(curve.age))
    # Cycles that tell nothing of the capacity use up life, but cannot show that it has ended.
    lives = LifeInterval(lives.low, max(lives.best, blank.cycle + 1), max(lives.high, blank.cycle + 1))
    return _with_lives(replace(blank, method=method + suffix, band=capacity_band(curve, eol_ah, lives, path)), lives)


def _auto(
    measured: HealthSeries, eol_ah: float, references: ReferenceModel | None, prior: LifePrior, trend: HealthSeries
) -> TrendLife:
    # Up to the last full discharge, only a measurement can say that life has ended.
    if (ended := end_of_life(trend[trend.cycle > measured.cycle[-1]], eol_ah)) is not None:
        return TrendLife(LifeInterval(ended, ended, ended), "window-time")
    curve = FadeCurve(trend, eol_ah)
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


def _health(history: CellHistory, regular: HealthSeries, nominal_ah: float | None) -> float | None:
    if not len(regular):
        return None
    valid_ah = regular.value
    return float(valid_ah[-1] / (nominal_ah or np.median(valid_ah[:FIRST_CYCLES])))


def _with_lives(blank: Forecast, lives: LifeInterval) -> Forecast:
    rul_low, rul, rul_high = (max(0, round(life) - blank.cycle) for life in lives)
    return replace(blank, eol_cycle=round(lives.best), rul_cycles=rul, rul_low=rul_low, rul_high=rul_high)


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
