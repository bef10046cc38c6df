"""A quadratic response surface: quick, and too stiff to learn a log by heart. It serves to examine training data."""

import numpy as np

from models.arrays import Floats

_ROWS_PER_TERM = 10


def surface_terms(x: Floats) -> Floats:
    """A constant, each column that moves, and as many second-order terms as the rows can bear."""
    x = x[:, np.ptp(x, axis=0) > 1e-9 * np.abs(x).max(axis=0)]
    # A generator's laws are close to power laws.
    is_amount = x.min(axis=0) > 0.1 * x.max(axis=0)
    x = np.where(is_amount, np.log(np.where(is_amount, x, 1)), x)
    linear = np.column_stack([np.ones(len(x)), (x - x.mean(axis=0)) / x.std(axis=0)])
    first, second = np.triu_indices(linear.shape[1])
    if len(first) > min(100, len(x) / _ROWS_PER_TERM):
        return linear
    return linear[:, first] * linear[:, second]


def surface_weights(terms: Floats, y: Floats) -> Floats:
    """Least squares, done again without the rows that it missed by far."""
    kept = np.ones(len(y), dtype=bool)
    for _ in range(3):
        some = terms[kept]
        weights = np.linalg.solve(some.T @ some + 1e-6 * len(y) * np.eye(some.shape[1]), some.T @ y[kept])
        errors = np.abs(terms @ weights - y)
        kept = errors <= 6 * np.median(errors)
    return weights.astype(float)


def unexplained(terms: Floats, y: Floats) -> Floats:
    return y - terms @ surface_weights(terms, y)
