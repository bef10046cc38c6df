"""A 90% interval that follows the recent error: adaptive conformal inference (Gibbs and Candes, 2021) on its scale."""

_MISS_RATE = 0.1
_SCALE_RATE, _STEP = 0.02, 0.02
_WIDER, _NARROWER = 1 + _STEP * (1 - _MISS_RATE), 1 - _STEP * _MISS_RATE


class AdaptiveInterval:
    """The half-width is a multiple of the recent error. Each miss raises the multiple, and each hit lowers it."""

    def __init__(self, mae: float, half_width: float, least: float) -> None:
        self._least = least
        self.error = max(mae, least)
        self.multiple = min(max(half_width / self.error, 1.5), 4.0)

    @property
    def half_width(self) -> float:
        return self.multiple * self.error

    def score(self, error: float, was_inside: bool) -> None:
        self.error = max(self.error + _SCALE_RATE * (min(error, 10 * self.error) - self.error), self._least)
        self.multiple = min(max(self.multiple * (_NARROWER if was_inside else _WIDER), 1.0), 6.0)
