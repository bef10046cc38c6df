"""How the way to the broker stands."""

from typing import Annotated

from config.meaning import means
from daemon.core.status import PartStatus


class BrokerStatus(PartStatus):
    section, shape, metric_prefix = "broker", "single", "broker"

    address: str
    online: Annotated[bool, means("Whether the broker is connected.", metric="online")]
    reason: str | None

    def row(self) -> dict[str, object]:
        return {"broker": self.address, "state": "online" if self.online else "OFFLINE", "reason": self.reason}

    def is_well(self) -> bool:
        return self.online


class OutboxStatus(PartStatus):
    """`delivered` counts from the daemon's start; `dropped` and `refused` run on across restarts."""

    section, shape, metric_prefix = "outbox", "single", "outbox"

    backlog: Annotated[int, means("Messages that the broker has not yet accepted.", metric="backlog_messages")]
    oldest_age_s: Annotated[float | None, means("Age of the oldest waiting message.", "s", metric="oldest_age_seconds")]
    delivered: Annotated[int, means("Messages that the broker accepted.", metric="delivered_total")]
    dropped: Annotated[int, means("Messages lost to a full or damaged outbox.", metric="dropped_total")]
    refused: Annotated[int, means("Messages that the broker refused for good.", metric="refused_total")]

    def row(self) -> dict[str, object]:
        oldest = self.oldest_age_s and f"{self.oldest_age_s:.0f} s"
        return {"outbox": f"{self.backlog} waiting", "oldest": oldest, "dropped": self.dropped, "refused": self.refused}
