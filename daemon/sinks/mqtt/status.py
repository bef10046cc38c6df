"""How the way to the broker stands."""

import msgspec


class BrokerStatus(msgspec.Struct):
    address: str
    online: bool
    reason: str | None


class OutboxStatus(msgspec.Struct):
    """`delivered` counts from the daemon's start; `dropped` and `refused` run on across restarts."""

    backlog: int
    oldest_age_s: float | None
    delivered: int
    dropped: int
    refused: int
