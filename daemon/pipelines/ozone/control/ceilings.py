"""How far the measured power and temperature let the output be raised."""

from typing import NamedTuple

from config.ozone import Ozone
from daemon.core.latest import LatestValues

POWER_MARGIN = 0.99  # the share of the power ceiling that is aimed for
# Over a ceiling, the aim is this share of the present output. Just under one, the output is not raised.
_BACK_OFF = 0.95
_NEAR_POWER = 0.98
_NEAR_DEGREES = 1.0


class Restraint(NamedTuple):
    share: float  # of the present output, the most that may be aimed for
    reason: str


def restraint_now(section: Ozone, latest: LatestValues, mono: float, has_power_model: bool) -> Restraint | None:
    found = []
    for point, limit, is_power in section.ceilings():
        value = latest.read(point, mono).value
        if value is None:
            continue
        if value > limit:
            found.append(Restraint(_BACK_OFF, f"{point} is over its ceiling of {limit:g}"))
        elif value >= (_NEAR_POWER * limit if is_power else limit - _NEAR_DEGREES):
            found.append(Restraint(1.0, f"{point} is at its ceiling of {limit:g}"))
        elif is_power and not has_power_model and value > 0:
            # Feeling the way up: power is taken to grow no faster than the square of the output.
            found.append(Restraint((POWER_MARGIN * limit / value) ** 0.5, f"{point} nears its ceiling of {limit:g}"))
    return min(found, default=None)
