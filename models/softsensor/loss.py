"""How much output the generator has lost since commissioning, which learning would otherwise hide."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from models.softsensor.model import TARGET, OzoneModel

_RATE = 0.01
_FEWEST_READINGS = 30
_LEAST_REACH = 0.25  # in spans of the trained range


class Sums(NamedTuple):
    """Fading sums over the readings that could be compared."""

    measured: float = 0.0
    expected: float = 0.0
    weight: float = 0.0


class LossMonitor:
    """Compares the analyser with the commissioning model, at conditions like those that the model has seen."""

    def __init__(self, commissioning: OzoneModel) -> None:
        self._model = commissioning
        # A model from a short live run knows only a thin path through its ranges, so nearness is to its samples.
        self._centre = (commissioning.low + commissioning.high) / 2
        self._known = (commissioning.memory[:, :TARGET] - self._centre) / commissioning.span
        self._squares = (self._known**2).sum(axis=1)
        some = self._known[:: 1 + len(self._known) // 64]
        apart = np.sort(self._squares - 2 * some @ self._known.T, axis=1)[:, 1:2] + (some**2).sum(axis=1)[:, None]
        self._reach = max(2 * float(apart.max(initial=0)), _LEAST_REACH**2)  # squared
        self.sums = Sums()
        self._disputed: Sums | None = None
        self._uncompared = 0  # readings in a row

    @property
    def loss(self) -> float | None:
        """The share of the output that is missing. None until enough recent readings could be compared."""
        measured, expected, weight = self._disputed or self.sums
        return None if weight < _FEWEST_READINGS * _RATE * 0.85 or expected <= 0 else 1 - measured / expected

    @property
    def is_out_of_reach(self) -> bool:
        """Whether the plant has long run where the commissioning model cannot vouch for it."""
        return self._uncompared >= _FEWEST_READINGS

    def add(self, inputs: Sequence[float], value: float, sparse: bool) -> None:
        """A `sparse` reading, such as a laboratory's, stands for a long stretch of time."""
        self.sums, self._disputed = self._added(self.sums, inputs, value, sparse), None

    def add_disputed(self, inputs: Sequence[float], value: float) -> None:
        """A reading that may be the analyser's fault. It counts only until the next sound one."""
        self._disputed = self._added(self._disputed or self.sums, inputs, value, sparse=False)

    def _added(self, sums: Sums, inputs: Sequence[float], value: float, sparse: bool) -> Sums:
        x = np.array(inputs)
        point = (x - self._centre) / self._model.span
        nearest = (self._squares - self._known.dot(2 * point)).min() + point.dot(point)
        if nearest > self._reach or not self._model.covers(inputs):
            kept, rate = 1 - _RATE / 20, 0.0
            self._uncompared += 1
        else:
            rate = 10 * _RATE if sparse else _RATE
            kept, self._uncompared = 1 - rate, 0
        expected = float(self._model.fused.predict(x))
        return Sums(
            kept * sums.measured + rate * value, kept * sums.expected + rate * expected, kept * sums.weight + rate
        )
