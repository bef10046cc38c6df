"""What control aims for: a number from the config or a command, or a point of the PLC."""

from config.control import point_conversion
from config.ozone import Ozone
from config.schema import Config
from config.units import Conversion
from daemon.core.latest import LatestValues, PointValue
from daemon.core.ports import Reporter
from daemon.errors import InputError
from daemon.pipelines.ozone.control.saved import SavedControl

_NEWS = 0.01  # the share by which a point's target must move to be an event
_ROUNDING = 1e-6  # of a float32, or a scaled integer, that is meant to stand on a limit


class Target:
    """Its values are concentrations, or kg/h where `is_rate`."""

    def __init__(self, config: Config, section: Ozone, latest: LatestValues, reporter: Reporter, saved: SavedControl):
        assert section.control
        control = section.control
        self._latest, self._reporter, self._saved = latest, reporter, saved
        self._configured, self._limits, self.is_rate = control.goal, control.target_range, control.is_rate
        self._convert = Conversion(1.0)
        if isinstance(control.goal, str):
            self._convert = point_conversion(
                config.point(control.goal), control.goal_unit(config.point, section.analyser)
            )
        self._announced: float | None = None
        state = saved.state
        if state.target is not None and (state.configured_target, state.is_rate) != (control.goal, self.is_rate):
            saved.update(target=None, configured_target=None)

    def read(self, mono: float) -> PointValue:
        source, commanded = self._configured, self._saved.state.target
        if self._limits is None:
            return PointValue(float(source))
        low, high = self._limits
        if not isinstance(source, str):
            return PointValue(source if commanded is None else min(max(commanded, low), high))
        point = self._latest.read(source, mono)
        if point.value is None:
            return point
        # A register that a restarted PLC has not filled yet is no wish for the lowest target.
        if not low * (1 - _ROUNDING) <= (value := self._convert(point.value)) <= high * (1 + _ROUNDING):
            return PointValue(None, f"the target {source} is {value:g}, outside the target_range {low:g} to {high:g}")
        return PointValue(min(max(value, low), high))

    def has_changed(self, mono: float) -> bool:
        """Each change is an event, once."""
        before, value = self._announced, self.read(mono).value
        least = _NEWS if isinstance(self._configured, str) else 0.0
        if value is None or (before and abs(value / before - 1) <= least):
            return False
        self._announced = value
        if before:
            self._reporter.event("target changed", f"from {before:g} to {value:g}")
        return before is not None

    def command(self, value: float, mono: float) -> str:
        limits, name = self._limits, self._reporter.name
        if isinstance(self._configured, str):
            raise InputError(f"the target of {name} comes from {self._configured}: change it there")
        if limits is None:
            raise InputError(f"the target of {name} is fixed: set control.target_range to let commands change it")
        if not limits[0] <= value <= limits[1]:
            raise InputError(f"{value:g} is outside the target_range of {name}, {limits[0]:g} to {limits[1]:g}")
        self._reporter.event("target changed", f"from {self.read(mono).value:g} to {value:g}")
        self._saved.update(target=value, configured_target=self._configured, is_rate=self.is_rate)
        self._announced = value
        return f"the target of {name} is {value:g}{' kg/h' if self.is_rate else ''}"
