"""The points that allow or restrain a write: setpoints, the generator's switch, the permit and the ceilings."""

from typing import NamedTuple

from config.schema import Config
from drivers.reading import Readings

POWER_MARGIN = 0.99  # the share of the power ceiling that is aimed for
# Over a ceiling, the aim is this share of the present output. Just under one, the output is not raised.
_BACK_OFF = 0.95
_NEAR_POWER = 0.98
_NEAR_DEGREES = 1.0
_POLLS_TO_STALE = 3


class Ceiling(NamedTuple):
    point: str
    limit: float
    is_power: bool


class Restraint(NamedTuple):
    share: float  # of the present output, the most that may be aimed for
    reason: str


class Watch:
    def __init__(self, config: Config, generator: str) -> None:
        section = config.ozone[generator]
        control = section.control
        assert control is not None
        self._permit, self._running = control.permit, section.running
        self._ceilings = []
        if control.max_power is not None and section.power:
            self._ceilings.append(Ceiling(section.power, control.max_power, is_power=True))
        if control.max_temperature is not None and (point := control.temperature_point(section.inputs)):
            self._ceilings.append(Ceiling(point, control.max_temperature, is_power=False))
        points = [output.point for output in control.outputs.values()]
        points += [*(ceiling.point for ceiling in self._ceilings), *filter(None, [control.permit, section.running])]
        self._stale_s = {point: _stale_after(config, point) for point in points}
        self._latest: dict[str, tuple[float, float | None, str | None]] = {}
        self.devices = frozenset(point.partition(".")[0] for point in points)

    @property
    def is_off(self) -> bool:
        return self._running in self._latest and self._latest[self._running][1] == 0

    def on_readings(self, poll: Readings) -> None:
        for point in self._stale_s:
            device, _, name = point.partition(".")
            if device == poll.device:
                self._latest[point] = poll.at.mono, poll.values[name], poll.faults.get(name)

    def fault(self, mono: float) -> str | None:
        """Why nothing may be written now."""
        for point, stale_s in self._stale_s.items():
            if point not in self._latest:
                return f"{point} has not been read yet"
            read_mono, value, fault = self._latest[point]
            if value is None:
                return f"{point} is bad: {fault}"
            if mono - read_mono > stale_s:
                return f"{point} is stale"
        if self._permit and not self._latest[self._permit][1]:
            return f"the permit {self._permit} is off"
        return None

    def restraint(self, has_power_model: bool) -> Restraint | None:
        found = []
        for point, limit, is_power in self._ceilings:
            value = self._latest[point][1] if point in self._latest else None
            if value is None:
                continue
            if value > limit:
                found.append(Restraint(_BACK_OFF, f"{point} is over its ceiling of {limit:g}"))
            elif value >= (_NEAR_POWER * limit if is_power else limit - _NEAR_DEGREES):
                found.append(Restraint(1.0, f"{point} is at its ceiling of {limit:g}"))
            elif is_power and not has_power_model and value > 0:
                # Feeling the way up: power is taken to grow no faster than the square of the output.
                found.append(
                    Restraint((POWER_MARGIN * limit / value) ** 0.5, f"{point} nears its ceiling of {limit:g}")
                )
        return min(found, default=None)


def _stale_after(config: Config, point: str) -> float:
    device = config.device_of(point)
    return _POLLS_TO_STALE * device.period_s + config.links[device.link].timeout_s
