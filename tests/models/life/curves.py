"""Simulated cells of 2 Ah that reach EOL_AH at a chosen cycle."""

import numpy as np

from models.cycles.history import LifeLimit, judge
from models.cycles.measurements import CellMeasurements
from models.life.reference_set import ReferenceSet

EOL_AH = 1.6


def fade(life, cycles=None, knee=0.0, noise=0.001, seed=0):
    spent = np.arange(1, (cycles or round(1.1 * life)) + 1) / life
    lost = (1 - knee) * spent + knee * spent**6
    return 2 - 0.4 * lost + np.random.default_rng([seed, life]).normal(0, noise, len(spent))


def reference_set(cells):
    return ReferenceSet({f"cell{number}": cell for number, cell in enumerate(cells)})


def fit_references(cells):
    return reference_set(cells).model()


def window_of(capacity_ah):
    return 1500 * (capacity_ah / 2) ** 1.7


def history(capacity_ah, window_time_s=None, valid=None, cycle=None, eol_ah=EOL_AH):
    capacity_ah = np.array(capacity_ah, dtype=float)
    count = len(capacity_ah)
    return judge(
        CellMeasurements(
            np.arange(1.0, count + 1) if cycle is None else np.array(cycle, dtype=float),
            capacity_ah,
            np.full(count, np.nan) if window_time_s is None else np.array(window_time_s, dtype=float),
            np.ones(count, dtype=bool) if valid is None else np.array(valid, dtype=bool),
        ),
        LifeLimit(eol_ah),
    )
