"""A simulated cell on a cycler, whose true charge is known."""

from types import SimpleNamespace

import numpy as np

from models.cycles.accounting import measure_samples
from models.cycles.cycle import CycleSettings, Samples
from models.cycles.history import judge_cells

CUTOFF_V = 2.7
# Open-circuit voltage by state of charge, with a knee near empty.
_CHARGED = [0, 0.02, 0.05, 0.1, 0.5, 0.9, 1]
_VOLTS = [2.7, 3.1, 3.35, 3.5, 3.75, 4.05, 4.2]


class Cycling:
    """Each step adds samples. Every sample is in the middle of its interval, so steps integrate exactly."""

    def __init__(self, capacity_ah=2.0, step_s=10.0, charged=1.0, start_s=1000.0):
        self.capacity_ah, self.step_s, self.charged, self.time_s = capacity_ah, step_s, charged, start_s
        self.temperature_c = 25.0
        self._parts = []

    def rest(self, seconds=600):
        return self._step(0.0, seconds)

    def discharge(self, rate=1.0, to=0.0, amperes=None):
        amperes = amperes or rate * self.capacity_ah
        return self._step(-amperes, (self.charged - to) * self.capacity_ah / amperes * 3600)

    def charge(self, rate=1.0, to=1.0):
        return self._step(rate * self.capacity_ah, (to - self.charged) / rate * 3600)

    def cycle(self, capacity_ah=None, amperes=2.0, to=0.0):
        self.capacity_ah = capacity_ah or self.capacity_ah
        return self.charge().rest().discharge(amperes=amperes, to=to).rest()

    def cycles(self, capacities_ah, **how):
        for capacity_ah in capacities_ah:
            self.cycle(capacity_ah, **how)
        return self

    def take(self):
        """The rows since the last call: time, voltage, current and temperature."""
        rows, self._parts = np.concatenate(self._parts), []
        return rows

    def _step(self, current_a, seconds):
        if seconds > 0:
            count = int(np.clip(round(seconds / self.step_s), 4, 4000))
            elapsed_s = (np.arange(count) + 0.5) * seconds / count
            per_second = current_a / 3600 / self.capacity_ah
            charged = self.charged + per_second * elapsed_s
            voltage_v = np.interp(charged, _CHARGED, _VOLTS)
            if current_a:
                voltage_v += 0.05 * charged * current_a / self.capacity_ah
            else:
                voltage_v += 0.4 * (charged < 0.01) * (1 - np.exp(-elapsed_s / 60))
            columns = self.time_s + elapsed_s, voltage_v, current_a, self.temperature_c
            self._parts.append(np.column_stack(np.broadcast_arrays(*columns)))
            self.time_s += seconds
            self.charged += per_second * seconds
        return self


def find_cycles(chunks, settings):
    return [SimpleNamespace(**row) for cell in judge_cells(measure_samples(chunks, settings)) for row in cell.rows()]


def cells_in(rows, **settings):
    return judge_cells(measure_samples([Samples(*np.asarray(rows).T)], CycleSettings(**settings)))


def cycles_in(rows, **settings):
    return find_cycles([Samples(*np.asarray(rows).T)], CycleSettings(**settings))


def fade(cycles, first_ah=2.0, per_cycle_ah=0.004):
    return first_ah - per_cycle_ah * np.arange(cycles)


def counter(rows, reset):
    """The cycler's count of discharged ampere-hours, reset at each "step", "cycle", "rest", or "never"."""
    time_s, current_a = rows[:, 0], rows[:, 2]
    total = np.cumsum(np.maximum(-current_a, 0) * np.gradient(time_s) / 3600)
    direction, before = np.sign(current_a), np.sign(np.roll(current_a, 1))
    resets = {
        "step": direction != before,
        "cycle": (direction > 0) & (before <= 0),
        "rest": (direction == 0) & (before == 0),
        "never": np.zeros(len(rows), dtype=bool),
    }[reset]
    return total - np.maximum.accumulate(np.where(resets, np.append(0, total[:-1]), 0))
