"""What a source hands on: values with their time and quality."""

import msgspec


class Instant(msgspec.Struct, frozen=True, gc=False):
    """One moment on both clocks. `wall` only labels it and may jump; durations come from `mono`."""

    wall: float
    mono: float


class Readings(msgspec.Struct, frozen=True, gc=False):
    """Points of one device at one time. One that cannot be trusted is None, and `faults` says why."""

    device: str
    at: Instant
    values: dict[str, float | None]
    faults: dict[str, str]
