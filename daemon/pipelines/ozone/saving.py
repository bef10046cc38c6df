"""When learned state is worth a write to an SD card."""

from typing import NamedTuple

from models.softsensor.sensor import SoftSensor

_ROUTINE_SAMPLES, _FEWEST_SAMPLES = 3600, 50
_GAIN_MOVE = 0.01
_QUIET_TICKS, _SLOW_TICKS = 3, 60
# Saves ahead of the routine draw on an allowance, which grows back by one each half hour.
_ALLOWANCE, _KEPT_FOR_QUIET, _REFILL_TICKS = 10.0, 2, 1800


class _Progress(NamedTuple):
    samples: int
    misses: float  # as a share of those needed
    gain: float

    @classmethod
    def of(cls, sensor: SoftSensor) -> "_Progress":
        misses = min(1.0, sensor.learner.misses / sensor.learner.needed)
        return cls(sensor.samples, misses, sensor.estimator.gain if sensor.estimator else 1.0)


class SaveSchedule:
    """By routine, and sooner when the plant has moved, misses have gathered or the analyser has just gone quiet."""

    def __init__(self, sensor: SoftSensor) -> None:
        self._allowance = _ALLOWANCE
        self._samples = self._quiet_ticks = 0
        self.saved(sensor)

    def saved(self, sensor: SoftSensor) -> None:
        self._saved, self._ticks = _Progress.of(sensor), 0

    def tick(self, sensor: SoftSensor) -> bool:
        """Whether to save now."""
        now, saved = _Progress.of(sensor), self._saved
        self._ticks += 1
        self._quiet_ticks = self._quiet_ticks + 1 if now.samples == self._samples else 0
        self._samples = now.samples
        self._allowance = min(self._allowance + 1 / _REFILL_TICKS, _ALLOWANCE)
        unsaved = now.samples - saved.samples
        ripe = unsaved >= _FEWEST_SAMPLES or (unsaved > 0 and self._ticks >= _SLOW_TICKS)
        moved = ripe and (abs(now.gain - saved.gain) > _GAIN_MOVE or now.misses - saved.misses >= 0.5)
        quiet = self._quiet_ticks == _QUIET_TICKS and unsaved >= _FEWEST_SAMPLES
        if (moved and self._allowance >= 1 + _KEPT_FOR_QUIET) or (quiet and self._allowance >= 1):
            self._allowance -= 1
            return True
        return unsaved >= _ROUTINE_SAMPLES
