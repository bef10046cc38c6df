"""Smooths the controller's inputs, so that their noise causes no writes while a step is still answered at once."""

import numpy as np

from models.arrays import Floats

_SMOOTHING = 0.1
_NOISE_SMOOTHING = 0.05
# The result never trails a reading by more than this share of the trained range, or this many usual changes.
_LEAST_SLACK, _SLACK_IN_CHANGES = 0.015, 3.5


class InputFilter:
    def __init__(self, first: Floats, span: Floats) -> None:
        self.value = self._last = first
        self._least_slack = _LEAST_SLACK * span
        self._usual_change = np.zeros_like(first)

    def add(self, x: Floats) -> bool:
        """Returns whether an input has stepped."""
        slack = np.maximum(self._least_slack, _SLACK_IN_CHANGES * self._usual_change)
        behind = (self.value - x) * (1 - _SMOOTHING)
        self.value = x + np.minimum(np.maximum(behind, -slack), slack)
        self._usual_change += (np.minimum(np.abs(x - self._last), slack) - self._usual_change) * _NOISE_SMOOTHING
        self._last = x
        has_stepped = np.abs(behind) > 2 * slack
        self.value[has_stepped] = x[has_stepped]
        return bool(has_stepped.any())
