"""What a plant's log holds beside the settled, clean generator: stops, the warm-up after them, and fouling."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from models.arrays import Floats
from models.softsensor.model import POWER, TARGET
from models.softsensor.surface import surface_terms, surface_weights, unexplained

Mask = NDArray[np.bool_]

_NEAR_ZERO, _LOW = 0.05, 0.3  # shares of a column's usual high value
_FEWEST_ROWS, _MOST_ROWS = 50, 20_000
_UNSETTLED = 0.01
_KNOTS = 7
_TREND_PROOF = 0.85  # the share of the misfit that may remain once a trend is allowed
_LEAST_OWN_TREND = 0.6  # the share of its spread that the inputs must leave unexplained
_LEAST_FOULING = 0.01


def switched_off(column: Floats) -> Mask:
    """Rows near zero, where those stand apart from the rest. The low end of a sweep does not."""
    known = column[np.isfinite(column)]
    high = float(np.quantile(known, 0.98)) if len(known) else 0.0
    off = np.abs(column) <= _NEAR_ZERO * high
    stands_apart = high > 0 and 2 * off.sum() > np.count_nonzero(known < _LOW * high)
    return off & stands_apart


def rows_since_start(off: Mask) -> Floats:
    """0 in the first row after a stop, and infinite before the first stop."""
    rows = np.arange(len(off), dtype=float)
    return rows - 1 - np.maximum.accumulate(np.where(off, rows, -np.inf))


def warm_up_rows(samples: Floats, since_start: Floats, is_drive: Mask, longest: float) -> int:
    """How long after a start the output, or the power that a loop spends on it, is not yet as it is later."""
    if np.isinf(since_start).all():
        return 0
    found = 0
    for rows, x, y in _relations(samples, is_drive):
        since = since_start[rows]
        reach = min(longest, float(np.median(since)))
        early = np.flatnonzero(since < reach)[:_MOST_ROWS]
        late = thinned(np.flatnonzero(since >= reach), _MOST_ROWS)
        terms = surface_terms(x[np.append(early, late)])
        errors = y[np.append(early, late)] - terms @ surface_weights(terms[len(early) :], y[late])
        limit = max(_UNSETTLED, 2 * float(np.median(np.abs(errors[len(early) :]))))
        # Spans that double in length. An overshoot passes through zero, so one settled span does not end the search.
        spans, settled = np.log2(since[early] + 1).astype(int), 0
        for span in np.unique(spans).tolist():
            settled += 1
            if abs(np.median(errors[: len(early)][spans == span])) > limit:
                found, settled = max(found, 2 ** (span + 1)), 0
            if settled == 2:
                break
    return int(min(found, longest))


def without_fouling(samples: Floats, times: Floats, is_drive: Mask) -> tuple[Floats, float]:
    """The samples as at the log's cleanest time, and the largest share by which any was changed.

    Where the output was free to fall, it is raised. Where a loop held it, the power is lowered instead.
    """
    samples, largest = samples.copy(), 0.0
    knots = np.linspace(times[0], times[-1], _KNOTS)
    for column, (rows, x, y) in zip((TARGET, POWER), _relations(samples, is_drive), strict=False):
        some = thinned(np.arange(len(y)), _MOST_ROWS)
        terms = surface_terms(x[some])
        hats = np.column_stack([np.interp(times[rows][some], knots, each) for each in np.eye(_KNOTS)])
        both = np.hstack([terms, hats])
        misfit, without = (np.median(np.abs(unexplained(each, y[some]))) for each in (both, terms))
        levels, is_seen = surface_weights(both, y[some])[-_KNOTS:], hats.mean(axis=0) > 0.2 / _KNOTS
        cleanest = levels[is_seen].max() if column == TARGET else levels[is_seen].min()
        factors = np.exp(cleanest - np.interp(times, knots[is_seen], levels[is_seen]))
        change = 1 - 1 / factors.max() if column == TARGET else 1 / factors.min() - 1
        # One change of target, or one slow ramp, could pass for a trend.
        trend = np.log(factors[rows][some])
        is_own = unexplained(terms, trend).std() > _LEAST_OWN_TREND * trend.std()
        if misfit < _TREND_PROOF * without and is_own and change > _LEAST_FOULING:
            samples[:, column] *= factors
            largest = max(largest, float(change))
    return samples, largest


def thinned(rows: np.ndarray, most: int) -> np.ndarray:
    return rows[:: max(1, -(-len(rows) // most))]


def _relations(samples: Floats, is_drive: Mask) -> Iterator[tuple[Mask, Floats, Floats]]:
    """The output by the inputs, then the power by the conditions and the output: rows, causes, and the log of each."""
    rows = samples[:, TARGET] > 0
    if rows.sum() >= _FEWEST_ROWS:
        yield rows, samples[rows, :TARGET], np.log(samples[rows, TARGET])
        if (rows := rows & (samples[:, POWER] > 0)).sum() >= _FEWEST_ROWS:
            yield rows, samples[rows][:, np.append(~is_drive, [True, False])], np.log(samples[rows, POWER])
