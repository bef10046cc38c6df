"""Keeps events: in the log, in the history, and the latest in memory."""

import logging
from collections import deque

from daemon.core.messages import Event
from daemon.core.status import RecentEvent
from daemon.storage.history import History

RECENT = 50
log = logging.getLogger(__name__)


class EventLog:
    def __init__(self, history: History) -> None:
        self._history = history
        history.create("CREATE TABLE IF NOT EXISTS events (wall REAL, kind TEXT, source TEXT, message TEXT)")
        history.expire("events", "wall")
        rows = history.query("SELECT wall, kind, source, message FROM events ORDER BY rowid DESC LIMIT ?", (RECENT,))
        self.recent = deque((RecentEvent(*row) for row in rows), RECENT)

    def record(self, event: Event, wall: float) -> None:
        log.info("%s: %s: %s", event.source, event.kind, event.message)
        self.recent.appendleft(RecentEvent(wall, event.kind, event.source, event.message))
        self._history.write("INSERT INTO events VALUES (?, ?, ?, ?)", (wall, event.kind, event.source, event.message))
