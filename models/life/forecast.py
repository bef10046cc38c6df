"""From a cell's history to its remaining useful life."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from models.cycles.history import CellHistory, Series
from models.cycles.screening import LEAST_CYCLES, end_of_life, regular_capacity
from models.life.band import capacity_band
from models.life.features import FadeCurve
from models.life.indirect import estimated_capacity, has_lapsed, merged, worst_and_best
from models.life.life import Forecast, ForecastSettings, Lives
from models.life.paper import project
from models.life.prior import Prior, shipped_prior
from models.life.references import ReferenceModel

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


class Answer(NamedTuple):
    lives: Lives
    method: str
    # None once the trend has passed the threshold.
    curve: FadeCurve | None = None


def forecast(
    history: CellHistory,
    settings: ForecastSettings,
    references: ReferenceModel | None = None,
    prior: Prior | None = None,
) -> Forecast:
    """Poor data gives nulls and a reason, never an error. Another `prior` is for scoring on unseen cells."""
    measured, eol_ah = regular_capacity(history), settings.eol_ah
    blank = Forecast(
        cycle=history.last_cycle, soh=_health(history, measured, settings.nominal_ah), method=settings.method
    )
    if (ended := end_of_life(measured, eol_ah)) is not None:
        return _with_lives(replace(blank, method="measured"), Lives(ended, ended, ended))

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
        projection = project(history, measured if settings.indicator == "window-time" else trend, settings)
        if not projection or projection.life is None:
            return replace(blank, reason=NO_CROSSING if projection else NO_WINDOW_TIMES)
        # The paper gives no interval. That of the cell's own curve serves, stretched to hold the paper's answer.
        life = max(projection.life, curve.age + 1)
        lives, path, method = lives.holding(life)._replace(best=life), projection.capacity, settings.method
    if blank.cycle - curve.age >= STALE_CYCLES and round(lives.high) <= blank.cycle:
        return replace(blank, reason=OUTLIVED.format(curve.age))
    # Cycles that tell nothing of the capacity use up life, but cannot show that it has ended.
    lives = Lives(lives.low, max(lives.best, blank.cycle + 1), max(lives.high, blank.cycle + 1))
    return _with_lives(replace(blank, method=method + suffix, band=capacity_band(curve, eol_ah, lives, path)), lives)


def _auto(measured: Series, eol_ah: float, references: ReferenceModel | None, prior: Prior, trend: Series) -> Answer:
    # Up to the last full discharge, only a measurement can say that life has ended.
    if (ended := end_of_life(trend[trend.cycle > measured.cycle[-1]], eol_ah)) is not None:
        return Answer(Lives(ended, ended, ended), "window-time")
    curve = FadeCurve(trend, eol_ah)
    odds, alike, method = prior.odds(curve), False, "auto:own-curve"
    if references:
        odds, alike = references.judge(curve, odds)
        method = "auto:references" if alike else "auto:unlike-references"
    lives = odds.lives(curve.age)
    if not alike and (kneeless := curve.kneeless_life()):
        # Most cells meet a knee, but only references can rule out that this one goes on as it has.
        lives = lives.holding(min(kneeless + KNEELESS_ROOM * (kneeless - curve.age), FARTHEST_KNEELESS * curve.age))
    # A cycle below the threshold may turn out to be the first of the three.
    return Answer(lives.holding(curve.age) if trend.value[-1] < eol_ah else lives, method, curve)


def _health(history: CellHistory, regular: Series, nominal_ah: float | None) -> float | None:
    if not len(regular):
        return None
    # The trend leaves out a recovery after a rest. It is real capacity, but only samples tell it from a check-up.
    valid_ah = history.capacity_ah[history.valid] if history.judged else regular.value
    return float(valid_ah[-1] / (nominal_ah or np.median(valid_ah[:FIRST_CYCLES])))


def _with_lives(blank: Forecast, lives: Lives) -> Forecast:
    rul_low, rul, rul_high = (max(0, round(life) - blank.cycle) for life in lives)
    return replace(blank, eol_cycle=round(lives.best), rul_cycles=rul, rul_low=rul_low, rul_high=rul_high)
