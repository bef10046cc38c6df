"""From raw numbers to values that can be believed, or to null with a reason."""

import math

from config.devices import Device, Point

Values = dict[str, float | None]

ROUNDING = 2**-24  # a float32 of 3.7 is a little over 3.7, and still within a range that ends there
COUNTER_UNPROVEN = "waiting for the device's counter to change"


class PointRule:
    """One point's sentinels, bit, scale, offset and range."""

    def __init__(self, point: Point) -> None:
        self._sentinels = point.sentinels()
        self._bit = point.bit
        self._scale, self._offset = point.scale, point.offset
        self._scaled = point.scale != 1 or point.offset != 0
        # Dividing by 10 makes 3.7 of 37, where multiplying by 0.1 makes 3.7000000000000002.
        self._divisor = 1 / point.scale if (1 / point.scale).is_integer() else None
        low, high = self._range = point.range or (-math.inf, math.inf)
        self._low, self._high = low - ROUNDING * abs(low), high + ROUNDING * abs(high)
        self.is_plain = not (self._sentinels or self._scaled or point.range) and point.bit is None

    def apply(self, raw: float) -> float | str:
        """The value, or the reason why there is none."""
        if raw in self._sentinels:
            return f"the device's code for no data ({raw:.10g})"
        value = raw
        if self._bit is not None and math.isfinite(raw):
            value = int(raw) >> self._bit & 1
        if self._scaled:
            value = (value / self._divisor if self._divisor else value * self._scale) + self._offset
        if not math.isfinite(value):
            return f"not a finite number ({value})"
        if not self._low <= value <= self._high:
            return f"{value:.7g} is outside the range {self._range[0]:g} to {self._range[1]:g}"
        return value


class DeviceRules:
    def __init__(self, device: Device) -> None:
        self.points = {name: PointRule(point) for name, point in device.points.items()}
        self._not_plain = {name: rule for name, rule in self.points.items() if not rule.is_plain}
        self._nulls: Values = dict.fromkeys(device.points)
        self._conditions = [
            (name, status, wanted if isinstance(wanted, tuple) else (wanted,))
            for name, point in device.points.items()
            for status, wanted in point.valid_when.items()
        ]

    def apply(self, raw: dict[str, float], faults: dict[str, str]) -> Values:
        """Every point's value. Adds to `faults` the reason for each further null."""
        values = self._nulls | raw
        # A plain point needs looking at only if some number is not finite, which the sum shows.
        for name, rule in (self._not_plain if math.isfinite(sum(raw.values())) else self.points).items():
            if name in raw:
                value = rule.apply(raw[name])
                if isinstance(value, str):
                    values[name], faults[name] = None, value
                else:
                    values[name] = value
        for name, status, wanted in self._conditions:
            if (present := values[status]) not in wanted and name not in faults:
                values[name] = None
                faults[name] = f"not valid while {status} is {'unknown' if present is None else f'{present:g}'}"
        return values


class ScanCounter:
    """A stopped PLC goes on serving its last registers. They count only while its counter is seen to move."""

    def __init__(self, name: str, device: Device) -> None:
        self.name = name
        self._timeout_s = device.counter_timeout_s
        self._longest_gap_s = max(device.counter_timeout_s, 2.5 * device.period_s)
        self._value: float | None = None
        self._read_at = -math.inf
        self._changed_at = 0.0
        self._proven = False

    def fault(self, value: float | None, now: float) -> str | None:
        """Why this poll's values cannot be used, if they cannot."""
        if value is None:
            return f"the device's counter ({self.name}) cannot be read"
        if now - self._read_at > self._longest_gap_s:  # a change across an outage says nothing of the present
            self._proven, self._changed_at = False, now
        elif value != self._value:
            self._proven, self._changed_at = True, now
        self._value, self._read_at = value, now
        if now - self._changed_at > self._timeout_s:
            return f"stale: the device's counter ({self.name}) has stopped"
        return None if self._proven else COUNTER_UNPROVEN
