"""What a source hands on: values with their time and quality."""

from typing import NamedTuple

import msgspec


class Instant(msgspec.Struct, frozen=True, gc=False):
    """One moment on both clocks. `wall` only labels it and may jump; durations come from `mono`."""

    wall: float
    mono: float


class Freshness(NamedTuple):
    """When one point was read, and when it goes stale."""

    read_mono: float
    stale_mono: float


class Readings(msgspec.Struct, frozen=True, gc=False):
    """Points of one device at one time. One that cannot be trusted is None, and `faults` says why."""

    device: str
    at: Instant
    values: dict[str, float | None]
    faults: dict[str, str]
    freshness: dict[str, Freshness] | None = None  # where the points do not arrive together
