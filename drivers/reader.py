"""What the poller needs from a protocol: one pass over a device."""

from typing import Protocol

import msgspec


class Exchange(msgspec.Struct, kw_only=True):
    """One request and its reply, as a probe shows them."""

    request: str
    reply: str | None = None
    error: str | None = None
    seconds: float | None = None


class RawPoll(msgspec.Struct, gc=False):
    """Each point is in `raw`, as the device gave it, or in `faults`."""

    raw: dict[str, float]
    faults: dict[str, str]
    asked_at: float = 0.0  # loop times of the first request and the last reply
    answered_at: float = 0.0


class ProbeTrace(msgspec.Struct):
    """What a probe wants to know beyond the values."""

    exchanges: list[Exchange] = []
    registers: dict[str, bytes] = {}  # by point
    quirks: set[str] = set()  # how replies broke the standard
    lacks_line_end: bool = False


class Reader(Protocol):
    @property
    def discarded(self) -> int: ...

    async def read(self, trace: ProbeTrace | None = None) -> RawPoll:
        """Raises LinkError where the device as a whole cannot be read."""
