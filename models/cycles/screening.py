"""Which cycles belong to the ageing trend, judged by their values alone, and when a cell's life has ended."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from models.arrays import Floats
from models.cycles.history import CellHistory, Series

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


def regular_capacity(history: CellHistory) -> Series:
    """The valid cycles, less the partial and diagnostic ones that nothing flagged."""
    known = history.valid & (history.capacity_ah > 0)
    measured = Series(history.cycle.astype(float), history.capacity_ah)[known]
    return without_excursions(measured[~_cut_short(measured.value, history.window_time_s[known])])


def end_of_life(capacity: Series, eol_ah: float) -> int | None:
    """The first of three cycles in a row below the threshold."""
    if len(capacity) < CONFIRMING_CYCLES:
        return None
    ended = sliding_window_view(capacity.value < eol_ah, CONFIRMING_CYCLES).all(axis=1)
    return int(capacity.cycle[ended.argmax()]) if ended.any() else None


def without_excursions(series: Series, least: float = LEAST_EXCURSION) -> Series:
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
