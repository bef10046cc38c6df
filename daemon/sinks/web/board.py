"""Every subject at a glance: what the first screen and the lists are cut from."""

import asyncio
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from daemon.core.display import Display, Glance
from daemon.core.messages import Alarm
from daemon.core.pipeline import Subject
from daemon.core.sink import SinkPorts
from daemon.core.status import PartStatus
from daemon.sinks.web.fields import SubjectFields
from daemon.sinks.web.pacing import in_slices

# All open pages share one look at the plant. A large plant's is kept longer, so that looking stays a small load.
FRESH_S, FRESH_PER_SUBJECT_S = 0.5, 0.001


class Row(NamedTuple):
    subject: Subject
    glance: Glance
    fields: SubjectFields
    parts: Mapping[str, Any]

    @property
    def source(self) -> str:
        return f"{self.subject.group}/{self.subject.name}"


def row_of(subject: Subject, display: Display, statuses: Sequence[PartStatus]) -> Row:
    parts = {part.section: part for part in statuses}
    glance = display.glance(parts)
    return Row(subject, glance, SubjectFields(subject, display, parts, glance), parts)


def rank(alarms: Sequence[Alarm]) -> int:
    """Lowest is worst. `alarms` are worst first."""
    return 2 if not alarms else int(alarms[0].severity != "fault")


class Board:
    def __init__(self, ports: SinkPorts) -> None:
        self._ports = ports
        self._groups: dict[str, list[Row]] = {}
        self._fresh_until = -math.inf
        self._looking = asyncio.Lock()

    async def groups(self) -> dict[str, list[Row]]:
        """The rows of each group, in the order that their kind gives them."""
        async with self._looking:
            if time.monotonic() > self._fresh_until:
                groups: dict[str, list[Row]] = {}
                rows = await in_slices(self._rows())
                for row in rows:
                    groups.setdefault(row.subject.group, []).append(row)
                # What changes by the second comes first. Instruments serve the rest, and come last.
                display = self._ports.views.display
                order = sorted(groups, key=lambda group: (group == "devices", display(group).by_age, group))
                self._groups = {group: sorted(groups[group], key=lambda row: row.glance.order) for group in order}
                self._fresh_until = time.monotonic() + FRESH_S + FRESH_PER_SUBJECT_S * len(rows)
        return self._groups

    def _rows(self) -> Iterator[Row]:
        views = self._ports.views
        instruments = {f"devices/{each.name}": [each] for each in views.instruments()}  # type: ignore[attr-defined]
        for source, subject in self._ports.values.subjects.items():
            if subject.group != "system" and (statuses := instruments.get(source) or views.statuses(source)):
                yield row_of(subject, views.display(subject.group), statuses)
