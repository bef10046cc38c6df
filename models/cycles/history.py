"""One cell's ageing trend: which cycles belong to it, judged by their values alone, and when its life has ended."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from models.arrays import Floats
from models.cycles.cycle import Cycle

# No trend is read from fewer cycles than this.
LEAST_CYCLES = 10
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
class CellHistory:
    """Columns of equal length. Cycle numbers rise, and may have gaps. An unknown value is NaN.

    `valid` says that the capacity is that of a full, regular discharge. The window time of a discharge that is not
    valid still stands in for its capacity, so it should be NaN where the current or temperature was unusual.
    """

    cycle: NDArray[np.int64]
    capacity_ah: Floats
    window_time_s: Floats
    valid: NDArray[np.bool_]
    judged: bool = False  # whether `valid` rests on the samples; a table may hold odd cycles that nothing flagged

    @property
    def columns(self) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any], NDArray[Any]]:
        return self.cycle, self.capacity_ah, self.window_time_s, self.valid

    @property
    def last_cycle(self) -> int:
        return int(self.cycle[-1]) if len(self.cycle) else 0

    @cached_property
    def _measured(self) -> tuple[NDArray[np.int64], Floats]:
        known = self.valid & (self.capacity_ah > 0)
        return self.cycle[known], self.capacity_ah[known]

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

    def updated(self, cycles: Sequence[Cycle]) -> "CellHistory":
        """With these cycles added, or in the place of those with their numbers."""
        kept, new = ~np.isin(self.cycle, [cycle.cycle for cycle in cycles]), trend(cycles)
        columns = [np.concatenate((old[kept], added)) for old, added in zip(self.columns, new.columns, strict=True)]
        order = columns[0].argsort(kind="stable")
        cycle, capacity_ah, window_time_s, valid = (column[order] for column in columns)
        return CellHistory(cycle, capacity_ah, window_time_s, valid, judged=True)

    def until(self, cycle: int) -> "CellHistory":
        end = np.searchsorted(self.cycle, cycle, side="right")
        return CellHistory(
            self.cycle[:end], self.capacity_ah[:end], self.window_time_s[:end], self.valid[:end], self.judged
        )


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
    number, capacity_ah, window_time_s, valid = np.array(rows, dtype=float).reshape(-1, 4).T
    return CellHistory(
        number.astype(np.int64), capacity_ah.copy(), window_time_s.copy(), valid.astype(bool), judged=True
    )


def regular_capacity(history: CellHistory) -> HealthSeries:
    """The valid cycles, less the partial and diagnostic ones that nothing flagged."""
    known = history.valid & (history.capacity_ah > 0)
    measured = HealthSeries(history.cycle.astype(float), history.capacity_ah)[known]
    return without_excursions(measured[~_cut_short(measured.value, history.window_time_s[known])])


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
