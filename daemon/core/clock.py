"""The host's clocks, and whether its wall clock can be believed."""

import ctypes
import time

from drivers.reading import Instant

# The kernel's bound on the clock's error starts here, and grows back to it about nine hours after the last sync.
UNSYNCED_ERROR_US = 16_000_000


class Timex(ctypes.Structure):
    """The start of adjtimex(2)'s struct, and room for the rest on any platform. All zeros asks for no change."""

    _fields_ = (
        ("modes", ctypes.c_uint),
        ("offset", ctypes.c_long),
        ("freq", ctypes.c_long),
        ("maxerror", ctypes.c_long),
        ("rest", ctypes.c_char * 512),
    )


class Clock:
    """A Raspberry Pi has no battery-backed clock: after a power cut, its time is wrong until NTP answers."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        self.synced = False
        self.refresh()

    def now(self) -> Instant:
        return Instant(time.time(), time.monotonic())

    def refresh(self) -> None:
        """The unsynchronised flag is no guide: chrony leaves it set to keep the kernel off the hardware clock."""
        timex = Timex()
        self.synced = self._libc.adjtimex(ctypes.pointer(timex)) >= 0 and timex.maxerror < UNSYNCED_ERROR_US
