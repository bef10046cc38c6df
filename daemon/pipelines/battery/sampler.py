"""From polls to a channel's samples, in volts, amperes and seconds."""

import math

import numpy as np

from config.battery import Battery
from config.schema import Config
from drivers.reading import Instant, Readings
from models.cycles.cycle import Samples

# Time, voltage, current, temperature and the two counters, as the instruments give them.
Row = list[float | None]
# A device's values are out of date after this many of its periods, and this much more.
_STALE_PERIODS = 3
_STALE_MARGIN_S = 2.0


class Sampler:
    """Each poll of the current's device makes a sample. Points on other devices add their latest fresh value."""

    def __init__(self, section: Battery, config: Config) -> None:
        columns = section.columns(config.point)
        self._scale, self._offset = np.array([column[1] if column else (1.0, 0.0) for column in columns]).T
        sources = [column[0].partition(".")[::2] if column else ("", "") for column in columns]
        self._pacer = sources[2][0]
        self._points = [point if device == self._pacer else "" for device, point in sources]
        self._others = [(index, *source) for index, source in enumerate(sources) if source[0] not in ("", self._pacer)]
        self._latest: dict[str, Readings] = {}
        self.devices = frozenset(device for device, _ in sources if device)
        self._stale_s = {
            name: _STALE_PERIODS * config.devices[name].period_s + _STALE_MARGIN_S for name in self.devices
        }
        self.stale_s = self._stale_s[self._pacer]
        self.clock = section.time
        self.time_scale = float(self._scale[0])

    def row(self, poll: Readings) -> Row | None:
        """None for a poll that makes no sample. Values that could not be read are None in the row."""
        if poll.device != self._pacer:
            self._latest[poll.device] = poll
            return None
        row = list(map(poll.values.get, self._points))
        for index, device, point in self._others:
            row[index] = self._held(device, point, poll.at)
        if self.clock is None:
            row[0] = poll.at.mono
        return row

    def samples(self, rows: list[Row]) -> Samples:
        return Samples(*(np.array(rows, dtype=float) * self._scale + self._offset).T)

    def current_a(self, row: Row) -> float:
        return math.nan if row[2] is None else float(row[2] * self._scale[2])

    def _held(self, device: str, point: str, now: Instant) -> float | None:
        poll = self._latest.get(device)
        return poll.values[point] if poll and now.mono - poll.at.mono <= self._stale_s[device] else None
