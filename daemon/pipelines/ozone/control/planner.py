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
_UNTIL_CONFIRMED = "check the sample line. It is made up for once output_loss is acknowledged, or a laboratory agrees"
_RESERVED = f"the analyser reads low, and making up for it would take the generator to its limit: {_UNTIL_CONFIRMED}"
_MADE_UP = f"the analyser reads low, and making up for it would raise the output by over loss_limit: {_UNTIL_CONFIRMED}"


class Bounds(NamedTuple):
    """What comes before the target just now."""

    restraint: Restraint | None = None
    power: float | None = None  # as measured
    guard: str | None = None  # why no setpoint may be raised
    highest: Floats | None = None  # setpoints that may not be passed
    unconfirmed_loss: float = 0.0  # that which rests on the analyser's word alone
    doubt: tuple[float, str] | None = None  # the most to aim for while an input is in question, and why


class Plan(NamedTuple):
    response: Response
    aim: float  # the target, unless a bound lowers it
    present: Floats
    setpoints: Floats
    low: Floats  # the box that they were chosen from
    high: Floats
    power: float | None
    shortfall: str | None  # why the setpoints do not give the target
    is_capped: bool  # whether that is a ceiling


class Planner:
    def __init__(self, control: Control, setpoints: Sequence[Setpoint], drives: Sequence[bool], loss_limit: float):
        self.registers = Registers(*np.array([setpoint.limits for setpoint in setpoints]).T)
        self._setpoints, self._max_power, self._loss_limit = setpoints, control.max_power, loss_limit
        self._writes, self._drives = control.mode == "write", np.array(drives)
        self._upward = self._drives.astype(float)  # the way in which each makes more ozone; 0 while that is unknown

    def plan(self, response: Response, target: float, bounds: Bounds) -> Plan:
        """Raises ModelError where the limits lie outside the trained range."""
        present, restraint, loss = self._present(response), bounds.restraint, bounds.unconfirmed_loss
        self._upward = np.where(self._drives, 1.0, np.sign(response.slopes(present)))
        low, high = self._box(response, present, bounds)
        # If the analyser is wrong and the cell is clean, this gives no more than `loss_limit` above the target.
        aim = made_up = target * min((1 + self._loss_limit) * (1 - loss), 1.0)
        if bounds.doubt:
            aim = made_up = min(aim, bounds.doubt[0])
        if restraint and (allowed := restraint.share * response.ozone_at(present)) > 0:
            aim = min(aim, allowed)
        most_power = self._most_power(response, bounds.power)
        solve = partial(best_setpoints, response, low=low, high=high, present=present, max_power=most_power)
        exact, is_reserved = solve(aim), False
        if loss > _RESERVE and not bounds.guard and bounds.highest is None:
            most = _short_of_limits(response.ozone_at(solve(aim / (1 - _RESERVE))), aim, loss)
            if is_reserved := not is_reached(min(most, aim), aim):
                aim, exact = most, solve(most)
        setpoints = self.registers.nearest(exact, low, high)
        ozone, power = response.ozone_at(exact), response.power_at(setpoints)

        is_capped = False
        if is_reached(ozone, target):
            shortfall = None
        elif restraint and not is_reserved and aim < made_up:
            shortfall, is_capped = restraint.reason, restraint.share <= 1
        elif bounds.guard and ozone < target:
            shortfall = f"{bounds.guard}, so the output is not raised"
        elif most_power and power and power > (POWER_MARGIN - 2 * _RESERVE * is_reserved) * most_power:
            shortfall, is_capped = f"the target needs more than the power ceiling of {self._max_power:g}", True
        elif bounds.doubt and is_reached(ozone, bounds.doubt[0]):
            shortfall = bounds.doubt[1]
        elif is_reserved or is_reached(ozone, made_up):
            shortfall = _RESERVED if is_reserved else _MADE_UP
        else:
            shortfall = "the target is out of reach within the limits and the trained range"
        return Plan(response, aim, present, setpoints, low, high, power, shortfall, is_capped)

    def step_down(self, restraint: Restraint) -> Floats:
        """The next setpoints over a ceiling, with no model. They must all have been read."""
        registers, present = self.registers, np.array([setpoint.value for setpoint in self._setpoints], dtype=float)
        size = np.maximum(np.abs(present), registers.high - registers.low)
        move = np.clip((1 - restraint.share) * size, registers.resolution, registers.max_step)
        lowered = registers.nearest(present - self._upward * move, *registers.reach(present))
        return np.where((lowered - present) * self._upward < 0, lowered, present)

    def _box(self, response: Response, present: Floats, bounds: Bounds) -> tuple[Floats, Floats]:
        registers = self.registers
        low, high = response.within_training(registers.low, registers.high)
        highest = None if bounds.highest is None else np.clip(bounds.highest, low, high)
        for most in (highest, present if bounds.guard else None):
            if most is not None:
                low, high = (
                    np.where(self._upward < 0, np.maximum(edge, most), np.minimum(edge, most)) for edge in (low, high)
                )
        return low, high

    def _most_power(self, response: Response, measured: float | None) -> float | None:
        """In the power model's terms, since an aged supply may draw more than that has learned."""
        if self._max_power is None:
            return None
        expected = response.power_at(response.setpoints_of(response.present))
        return POWER_MARGIN * self._max_power * (min(expected / measured, 1.0) if expected and measured else 1.0)

    def _present(self, response: Response) -> Floats:
        """The registers as read, where they are ours to write, and otherwise what the measured inputs imply."""
        implied = response.setpoints_of(response.present)
        values = [setpoint.value if self._writes else None for setpoint in self._setpoints]
        return np.array([implied[index] if value is None else value for index, value in enumerate(values)])


def _short_of_limits(greatest: float, aim: float, loss: float) -> float:
    """The most to aim for, so that a leaking sample line cannot reach the limits of a plant with little headroom.

    The reserve grows with the headroom that the plant had when commissioned. A target that would have needed the
    limits even then may have them.
    """
    headroom = greatest / (1 - loss) / aim - 1
    reserve = min(_RESERVE_PER_HEADROOM * headroom, _RESERVE)
    return greatest * (1 - reserve) if reserve > 0 and greatest > 0 else aim
