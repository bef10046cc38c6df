"""A snapshot of the running daemon, for `prognosd status`, the console and the metrics."""

from typing import Annotated, ClassVar, Literal

import msgspec

from config.meaning import means
from daemon.core.messages import Alarm


class PartStatus(msgspec.Struct):
    """What one device, pipeline or sink shows of itself. Its fields that name a `metric` become metrics."""

    section: ClassVar[str]  # its key in `status --json`
    shape: ClassVar[Literal["by name", "list", "single"]] = "by name"  # of that key's value; the first two need `name`
    metric_prefix: ClassVar[str]  # after `prognosd_`
    metric_label: ClassVar[str] = ""  # the label that holds its name

    def row(self) -> dict[str, object]:
        """Its line on the status screen, by column."""
        return msgspec.structs.asdict(self)

    def urgency(self) -> float:
        """A table shows its lowest first."""
        return 0.0

    def is_well(self) -> bool:
        """False for a connection that is down, even before an alarm's delay has passed."""
        return True


class RecentEvent(msgspec.Struct):
    wall: float
    kind: str
    source: str
    message: str


class Screen(msgspec.Struct):
    """What `prognosd status` prints: a table for each section of parts, with its most urgent row first."""

    site: str
    uptime_s: float
    clock_synced: bool
    healthy: bool
    alarms: list[Alarm]
    events: list[RecentEvent]
    tables: list[list[dict[str, object]]]


class Status(msgspec.Struct, kw_only=True):
    site: str
    wall: float
    uptime_s: Annotated[float, means("Time since the daemon started.", "s", metric="uptime_seconds")]
    clock_synced: Annotated[bool, means("Whether the machine's clock is synchronised.", metric="clock_synced")]
    healthy: Annotated[bool, means("Whether every connection is up and no fault is active.", metric="healthy")]
    faults: Annotated[list[str], means("Active alarms that are faults.", metric="faults")]
    alarms: list[Alarm]  # the active ones, worst first
    events: list[RecentEvent]  # newest first
    parts: dict[type[PartStatus], list[PartStatus]]

    def document(self) -> dict[str, object]:
        """As `status --json` gives it: each section of parts is a key of its own."""
        document = msgspec.structs.asdict(self)
        for kind, parts in document.pop("parts").items():
            if kind.shape == "by name":
                document[kind.section] = {part.name: part for part in parts}
            else:
                document[kind.section] = parts if kind.shape == "list" else next(iter(parts), None)
        return document

    def screen(self) -> Screen:
        tables = [[part.row() for part in sorted(parts, key=kind.urgency)] for kind, parts in self.parts.items()]
        return Screen(self.site, self.uptime_s, self.clock_synced, self.healthy, self.alarms, self.events, tables)
