"""Models of the simulated generator for the advice and control tests, trained once."""

from dataclasses import replace
from functools import cache

import numpy as np

from drivers.sim.discharge import UNITS
from drivers.sim.generator import steady_table
from models.softsensor.model import Units
from models.softsensor.training import Recipe, train


def model_of(table):
    power = table.get("power", np.full(len(table["flow"]), np.nan))
    samples = np.column_stack([*(table[name] for name in UNITS), table["concentration"], power])
    return train(tuple(UNITS), "concentration", Units(tuple(UNITS.values()), "g/Nm3", "W"), samples, Recipe()).model


@cache
def swept_model(power=True):
    return model_of(steady_table(4000)) if power else replace(swept_model(), power=None)
