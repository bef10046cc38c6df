"""One cell's ageing trend: which cycles belong to it, judged by their values alone, and when its life has ended."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from models.arrays import Floats
from models.cycles.cycle import Cycle
from models.cycles.measurements import AgeUnit, CellMeasurements
from models.cycles.verdicts import ConditionChange, Swap, Verdict

# No trend is read from fewer cycles than this.
LEAST_CYCLES = 10
FIRST_CYCLES = 5
# This many cycles in a row make a fact: a lasting change, or the end of life.
CONFIRMING_CYCLES = 3
# A running median over this many cycles follows knees and steps, and ignores excursions of under half its length.
MEDIAN_CYCLES = 11
# An excursion is a departure beyond both of these: a share of the level, and a multiple of the usual scatter.
LEAST_EXCURSION = 0.04
SCATTERS = 5.0
# A discharge is partial if it gives less than this share of the last ones, with the window time this close to theirs.
PARTIAL = 0.85
STEADY = 0.07
# Two instruments agree on one cell's capacity within this share, and on its scatter within this share of that scatter.
_SAME_CAPACITY, _SAME_SCATTER = 0.01, 0.05
_ROUNDING = 1e-5


@dataclass(frozen=True)
class LifeLimit:
    """Where life ends: at `eol_ah`, or at `eol_pct` of the nominal capacity, or else of the cell's own first."""

    eol_ah: float | None = None
    eol_pct: float | None = None
    nominal_ah: float | None = None


NO_LIMIT = LifeLimit()


@dataclass(frozen=True)
class CellHistory:
    """One cell's judged measurements, as `judge` gives them. All columns have a row for each; NaN is unknown."""

    measured: CellMeasurements
    verdict: NDArray[np.int8]  # of Verdict
    capacity: Floats  # on the footing of the cell's first lasting conditions
    window_time_s: Floats  # likewise. That of a partial discharge is known if it can stand in for the capacity
    limit: LifeLimit = NO_LIMIT
    changes: tuple[ConditionChange, ...] = ()
    swaps: tuple[Swap, ...] = ()  # the cells that went before are not in this history

    def __len__(self) -> int:
        return len(self.verdict)

    @property
    def age(self) -> Floats:
        return self.measured.age

    @property
    def age_unit(self) -> AgeUnit:
        return self.measured.age_unit

    @property
    def last_age(self) -> float:
        return float(self.age[-1]) if len(self) else 0.0

    @cached_property
    def valid(self) -> NDArray[np.bool_]:
        valid: NDArray[np.bool_] = self.verdict == Verdict.VALID
        return valid

    @cached_property
    def trend(self) -> "HealthSeries":
        """The valid capacities, with strictly rising ages: a repeated check-up counts once, by its mean."""
        age, capacity = self.age[self.valid], self.capacity[self.valid]
        if (np.diff(age) > 0).all():
            return HealthSeries(age, capacity)
        age, group, count = np.unique(age, return_inverse=True, return_counts=True)
        return HealthSeries(age, np.bincount(group, capacity) / count)

    @cached_property
    def is_sparse(self) -> bool:
        """Whether the measurements are check-ups, with unmeasured ageing between them."""
        steps = np.diff(self.age)
        return self.age_unit != "cycles" or bool(steps.any() and np.median(steps[steps > 0]) > CONFIRMING_CYCLES)

    @cached_property
    def first_capacity(self) -> float | None:
        return float(np.median(self.trend.value[: 1 if self.is_sparse else FIRST_CYCLES])) if self.trend else None

    @property
    def full_capacity(self) -> float | None:
        """The capacity at a state of health of 1."""
        return self.limit.nominal_ah or self.first_capacity

    @property
    def soh(self) -> float | None:
        return float(self.trend.value[-1] / self.full_capacity) if self.trend and self.full_capacity else None

    @property
    def threshold(self) -> float | None:
        """The capacity at end of life. None without a limit, or without the capacity that it is a share of."""
        if self.limit.eol_pct is None:
            return self.limit.eol_ah
        return self.full_capacity and self.full_capacity * self.limit.eol_pct / 100

    @cached_property
    def eol_age(self) -> float | None:
        """None while the cell lives."""
        return self.threshold and end_of_life(self.trend, self.threshold)

    def limited(self, limit: LifeLimit) -> "CellHistory":
        """The same verdicts, with another end of life."""
        return replace(self, limit=limit)

    def until(self, age: float) -> "CellHistory":
        """As it would have been judged at that age: later measurements have no say."""
        return judge(self.measured.until(age), self.limit)

    # These four go once nothing uses them.
    @property
    def cycle(self) -> NDArray[np.int64]:
        return self.age.astype(np.int64)

    @property
    def capacity_ah(self) -> Floats:
        return self.capacity

    @property
    def columns(self) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any], NDArray[Any]]:
        return self.cycle, self.capacity, self.window_time_s, self.valid

    @property
    def last_cycle(self) -> int:
        return int(self.last_age)

    @property
    def _measured(self) -> tuple[Floats, Floats]:
        return self.trend.cycle, self.trend.value

    def is_same_cell(self, other: "CellHistory") -> bool:
        """Whether both record one cell, perhaps to different ages. Its scatter from cycle to cycle is its signature."""
        (cycle, ours), (longer, theirs) = sorted((self._measured, other._measured), key=lambda each: each[0][-1:].sum())
        # Most pairs differ at a glance, which keeps a search through hundreds of cells quick.
        if not len(cycle) or abs(ours[-1] / theirs[longer.searchsorted(cycle[-1])] - 1) > _SAME_CAPACITY:
            return False
        at = longer.searchsorted(cycle)
        shared = longer[at] == cycle
        ours, theirs = np.log(ours[shared]), np.log(theirs[at[shared]])
        gap = np.abs(ours - theirs).max(initial=0)
        if gap > _SAME_CAPACITY or len(ours) < LEAST_CYCLES:
            return False
        # Neighbours on one cycler share much of their scatter, and most of their spikes.
        scatter, unshared = np.median(np.abs(np.diff(ours, 2))), np.abs(np.diff(ours - theirs, 2)).mean()
        return bool(gap < _ROUNDING or max(unshared, _ROUNDING / 10) < _SAME_SCATTER * scatter)


@dataclass(frozen=True)
class HealthSeries:
    """One health indicator over the cycles on which it can be trusted."""

    cycle: Floats
    value: Floats

    def __len__(self) -> int:
        return len(self.cycle)

    def __getitem__(self, which: slice | NDArray[np.bool_]) -> "HealthSeries":
        return HealthSeries(self.cycle[which], self.value[which])


def trend(cycles: Sequence[Cycle]) -> CellHistory:
    """What a forecast should see: the last cell's cycles, on one footing."""
    first = max((index for index, cycle in enumerate(cycles) if cycle.starts_new_cell), default=0)
    return history_of([(cycle.cycle, cycle.trend_ah, cycle.trend_window_s, cycle.valid) for cycle in cycles[first:]])


def history_of(rows: Sequence[tuple[int, float | None, float | None, bool]]) -> CellHistory:
    age, capacity, window_time_s, valid = np.array(rows, dtype=float).reshape(-1, 4).T.copy()
    return judge(CellMeasurements(age, capacity, window_time_s, valid > 0))


def judge(measured: CellMeasurements, limit: LifeLimit = NO_LIMIT) -> CellHistory:
    """The history of the last cell in these measurements."""
    window_time_s = np.full(len(measured), np.nan) if measured.window_time_s is None else measured.window_time_s
    known = (measured.capacity > 0) & (True if measured.valid is None else measured.valid)
    verdict = np.where(known, Verdict.EXCURSION, Verdict.FLAGGED).astype(np.int8)
    series = HealthSeries(measured.age, measured.capacity)[known]
    with np.errstate(divide="ignore", invalid="ignore"):
        kept = without_excursions(series[~_cut_short(series.value, window_time_s[known])])
    verdict[known & np.isin(measured.age, kept.cycle)] = Verdict.VALID
    return CellHistory(measured, verdict, measured.capacity, window_time_s, limit)


def regular_capacity(history: CellHistory) -> HealthSeries:
    return history.trend


def end_of_life(capacity: HealthSeries, eol_ah: float) -> int | None:
    """The first of three cycles in a row below the threshold."""
    if len(capacity) < CONFIRMING_CYCLES:
        return None
    ended = sliding_window_view(capacity.value < eol_ah, CONFIRMING_CYCLES).all(axis=1)
    return int(capacity.cycle[ended.argmax()]) if ended.any() else None


def without_excursions(series: HealthSeries, least: float = LEAST_EXCURSION) -> HealthSeries:
    """Drop short departures from the trend. One that is still going on is kept from its third cycle, as a change."""
    if len(series) <= CONFIRMING_CYCLES:
        return series
    width = min(MEDIAN_CYCLES, len(series))
    windows = sliding_window_view(series.value, width)
    # Near either end the window cannot be centred, so the fade between its centre and the cycle is allowed for.
    window = (np.arange(len(series)) - width // 2).clip(0, len(windows) - 1)
    level = _row_medians(windows)[window]
    steps = np.diff(series.value)
    fade = _row_medians(sliding_window_view(steps / np.diff(series.cycle), width - 1))[window]
    drift = np.abs(fade * (series.cycle - series.cycle[window + width // 2]))
    tolerance = np.maximum(least * level, SCATTERS * np.median(np.abs(steps))) + drift
    departure = series.value - level
    side = np.sign(departure) * (np.abs(departure) > tolerance)
    return series[(side == 0) | _lasting(side)]


def _cut_short(capacity_ah: Floats, window_time_s: Floats) -> NDArray[np.bool_]:
    """Runs of partial discharges, of any length: the capacity falls at a stroke, and the window time does not."""
    partial = np.zeros(len(capacity_ah), dtype=bool)
    sudden = np.flatnonzero((capacity_ah[1:] < PARTIAL * capacity_ah[:-1]) & (window_time_s[1:] > 0)) + 1
    rises = np.flatnonzero(PARTIAL * capacity_ah[1:] > capacity_ah[:-1]) + 1
    for start in sudden.tolist():
        before = np.arange(max(start - MEDIAN_CYCLES, 0), start)
        before = before[window_time_s[before] > 0]
        if partial[start] or len(before) < CONFIRMING_CYCLES:
            continue
        full_ah, full_s = np.median(capacity_ah[before]), np.median(window_time_s[before])
        if capacity_ah[start] < PARTIAL * full_ah and abs(window_time_s[start] / full_s - 1) < STEADY:
            # The run ends with a leap back up, unless that is only to a deeper partial discharge.
            leaps = (int(at) for at in rises[rises.searchsorted(start) :])
            ends = (at for at in leaps if not capacity_ah[at] / full_ah < PARTIAL * window_time_s[at] / full_s)
            partial[start : next(ends, None)] = True
    return partial


def _lasting(side: Floats) -> NDArray[np.bool_]:
    ongoing = np.logical_and.accumulate(side[::-1] == side[-1])[::-1]
    return ongoing & (np.count_nonzero(ongoing) >= CONFIRMING_CYCLES)


def _row_medians(rows: Floats) -> Floats:
    # Sorting such short rows is several times quicker than np.median.
    return np.sort(rows, axis=1)[:, rows.shape[1] // 2]
