"""Chooses where the setpoints should end up: on the target, or as near as the limits and ceilings allow."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from config.control import Control
from daemon.pipelines.ozone.control.ceilings import POWER_MARGIN, Restraint
from daemon.pipelines.ozone.control.setpoint import Setpoint
from models.arrays import Floats
from models.control.advice import Response, best_setpoints, is_reached
from models.control.step import Registers

_RESERVE = 0.02  # of the greatest output, which the analyser alone cannot call on
_RESERVE_PER_HEADROOM = 0.2
_RESERVED = "the analyser reads low, and making up for it would take the generator to its limit: check the sample line"


class Plan(NamedTuple):
    response: Response
    aim: float  # the target, unless a ceiling lowers it
    present: Floats
    setpoints: Floats
    power: float | None
    shortfall: str | None  # why the setpoints do not give the target
    is_capped: bool  # whether that is a ceiling


class Planner:
    def __init__(self, control: Control, setpoints: Sequence[Setpoint]) -> None:
        self.registers = Registers(*np.array([setpoint.limits for setpoint in setpoints]).T)
        self._setpoints, self._max_power = setpoints, control.max_power
        self._writes = control.mode == "write"

    def plan(self, response: Response, target: float, departure: float | None, restraint: Restraint | None) -> Plan:
        """Raises ModelError where the limits lie outside the trained range.

        `departure` is the share by which the analyser stands above the commissioning model.
        """
        low, high = response.within_training(self.registers.low, self.registers.high)
        present = self._present(response)
        aim = target
        if restraint and (allowed := restraint.share * response.ozone_at(present)) > 0:
            aim = min(target, allowed)
        most_power = self._max_power and POWER_MARGIN * self._max_power
        solve = partial(best_setpoints, response, low=low, high=high, present=present, max_power=most_power)
        exact = solve(aim)
        is_reserved = False
        if departure is not None and departure < -_RESERVE:
            most = _short_of_limits(response.ozone_at(solve(aim / (1 - _RESERVE))), aim, departure)
            if is_reserved := not is_reached(min(most, aim), aim):
                aim, exact = most, solve(most)
        setpoints = self.registers.nearest(exact, low, high)
        power = response.power_at(setpoints)

        is_capped = False
        if is_reached(response.ozone_at(exact), target):
            shortfall = None
        elif is_reserved:
            shortfall = _RESERVED
        elif restraint and aim < target:
            shortfall, is_capped = restraint.reason, restraint.share <= 1
        elif most_power and power and power > POWER_MARGIN * most_power:
            shortfall, is_capped = f"the target needs more than the power ceiling of {self._max_power:g}", True
        else:
            shortfall = "the target is out of reach within the limits and the trained range"
        return Plan(response, aim, present, setpoints, power, shortfall, is_capped)

    def _present(self, response: Response) -> Floats:
        """The registers as read, where they are ours to write, and otherwise what the measured inputs imply."""
        implied = response.setpoints_of(response.present)
        values = [setpoint.value if self._writes else None for setpoint in self._setpoints]
        return np.array([implied[index] if value is None else value for index, value in enumerate(values)])


def _short_of_limits(greatest: float, aim: float, departure: float) -> float:
    """The most to aim for, so that a leaking sample line cannot reach the limits before it reaches `max_departure`.

    The reserve grows with the headroom that the plant had when commissioned. A target that would have needed the
    limits even then may have them.
    """
    headroom = greatest / (1 + departure) / aim - 1
    reserve = min(_RESERVE_PER_HEADROOM * headroom, _RESERVE)
    return greatest * (1 - reserve) if reserve > 0 and greatest > 0 else aim
