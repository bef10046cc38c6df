"""A Gaussian process through a model's own samples. It says how well they pin down the plant at other inputs."""

import numpy as np

from models.arrays import Floats

_MOST_POINTS = 256
_SMOOTHNESS = 1.5  # in spans of the samples: a generator's laws bend only gently
_LEAST_AMPLITUDE = 0.05


class Kriging:
    """Its values are logarithms, so that errors are shares."""

    def __init__(self, x: Floats, values: Floats, span: Floats, noise: float) -> None:
        """`values` has a column for each quantity. The first sets the scale of the uncertainty."""
        some = slice(None, None, -(-len(x) // _MOST_POINTS))
        x, values = x[some], values[some]
        self._centre, self._scale, self._mean = x.mean(axis=0), _SMOOTHNESS * span, values.mean(axis=0)
        self._points = ((x - self._centre) / self._scale).T.copy()
        self._halves = (self._points**2).sum(axis=0) / 2
        self._amplitude = max(3 * float(values[:, 0].std()), _LEAST_AMPLITUDE)
        inverse = np.linalg.inv(self._kernel(x) + max(noise / self._amplitude, 1e-3) ** 2 * np.eye(len(x)))
        self._inverse, self._weights = inverse, inverse @ (values - self._mean)

    def values(self, x: Floats) -> Floats:
        result: Floats = self._kernel(x) @ self._weights + self._mean
        return result

    def uncertainty(self, x: Floats) -> Floats:
        """The standard deviation of the first quantity at each row."""
        kernel = self._kernel(x)
        result: Floats = self._amplitude * np.sqrt(np.abs(1 - np.einsum("ij,ij->i", kernel @ self._inverse, kernel)))
        return result

    def _kernel(self, x: Floats) -> Floats:
        points = (x - self._centre) / self._scale
        exponent = points @ self._points - self._halves - (points**2).sum(axis=1, keepdims=True) / 2
        result: Floats = np.exp(np.maximum(exponent, -50))
        return result
