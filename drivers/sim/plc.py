"""The plant's own controller, which holds the concentration unless an operator or the daemon has taken over."""

import math
from dataclasses import dataclass
from typing import Literal

_LARGEST_ERROR = 0.2
_MOST_PER_SCAN = 0.3  # of the error, so that the loop stays stable when it is simulated in long steps


@dataclass
class Plc:
    """It follows the daemon while the permit is on and the heartbeat keeps changing."""

    target: float = 150.0
    limits: tuple[float, float] = (3.6, 5.6)  # of the setpoint that it moves
    reset_s: float = 150.0  # in which an error of 1% moves the setpoint by 1%
    watchdog_s: float = 30.0
    fall_back: float | None = None  # a fixed setpoint, in place of its own loop
    local: float | None = None  # in LOCAL, the operator's setpoint
    allows_remote: bool = True
    resume: bool = False  # the operator's button
    in_charge: Literal["operator", "plc", "remote"] = "plc"
    _heartbeat: float | None = None
    _heard_s: float = -math.inf

    @property
    def permit(self) -> bool:
        return self.allows_remote and self.local is None

    def hear(self, heartbeat: float, time_s: float) -> None:
        if heartbeat != self._heartbeat:
            self._heartbeat, self._heard_s = heartbeat, time_s

    def scan(self, setpoint: float, reading: float | None, time_s: float, step_s: float) -> float:
        """Returns the setpoint in force."""
        if self.local is not None:
            self.in_charge = "operator"
            return self.local
        self.in_charge = "remote" if self.permit and time_s - self._heard_s <= self.watchdog_s else "plc"
        if self.in_charge == "remote":
            return setpoint
        if self.fall_back is not None:
            return self.fall_back
        if reading is not None:
            setpoint *= 1 + min(1 - reading / self.target, _LARGEST_ERROR) * min(step_s / self.reset_s, _MOST_PER_SCAN)
        return min(max(setpoint, self.limits[0]), self.limits[1])
