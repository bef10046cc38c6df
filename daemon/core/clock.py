"""The host's clocks, and whether its wall clock can be believed."""

import ctypes
import time

from drivers.reading import Instant

TIME_ERROR = 5  # adjtimex(2): the clock is not synchronised to a reliable server
TIMEX_BYTES = 512  # more than any platform's struct timex; all zeros asks for no change


class Clock:
    """A Raspberry Pi has no battery-backed clock: after a power cut, its time is wrong until NTP answers."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        self.synced = False
        self.refresh()

    def now(self) -> Instant:
        return Instant(time.time(), time.monotonic())

    def refresh(self) -> None:
        self.synced = 0 <= self._libc.adjtimex(ctypes.create_string_buffer(TIMEX_BYTES)) < TIME_ERROR
