"""The only code that asks for a write to a device. Each write is sent once, and logged with its outcome."""

import logging
from collections.abc import Callable

from config.control import HEARTBEAT_TOP
from daemon.core.ports import WritePoint
from daemon.pipelines.ozone.control.setpoint import Setpoint
from daemon.pipelines.ozone.store import GeneratorLog
from drivers.reading import Instant

log = logging.getLogger(__name__)


class SetpointWriter:
    def __init__(self, write: WritePoint, rows: GeneratorLog, on_alarm: Callable[[str], None]) -> None:
        self.moves = 0
        self._write, self._rows, self._on_alarm = write, rows, on_alarm
        self._beats = 0
        self._is_beating = False

    def move(self, setpoint: Setpoint, value: float, target: float | None, now: Instant) -> None:
        point, before = setpoint.output.point, setpoint.value

        def done(read_back: float | None, error: str | None) -> None:
            self._rows.add_write(now.wall, point, before, value, read_back, error, target)
            if alarm := setpoint.end_write(read_back, error):
                self._on_alarm(alarm)

        log.info("writing %s: %.6g -> %.6g, for a target of %s", point, before, value, target)
        self.moves += 1
        setpoint.begin_write(value, now.mono)
        self._write(point, value, done)

    def beat(self, point: str, target: float | None, now: Instant) -> None:
        """The PLC may clear the register as it likes, so what is read back is only logged."""
        if self._is_beating:
            return
        count = self._beats % HEARTBEAT_TOP + 1

        def done(read_back: float | None, error: str | None) -> None:
            self._is_beating = False
            self._rows.add_write(now.wall, point, None, count, read_back, error, target)

        self._beats, self._is_beating = count, True
        self._write(point, count, done)
