"""A channel's messages, held back while a cycle is on its way to the disk.

A kill that lost a cycle of which subscribers had heard would give its number out again, with other values.
"""

from collections.abc import Callable

from daemon.core.messages import Message
from daemon.core.ports import Executor, Publish
from drivers.reading import Instant


class Outgoing:
    def __init__(self, name: str, publish: Publish, disk: Executor, commit: Callable[[], None]) -> None:
        self._name, self._publish, self._disk, self._commit = name, publish, disk, commit
        self._held: list[tuple[Message, Instant]] = []
        self._commits_under_way = 0
        self.awaits_commit = False

    def send(self, message: Message, at: Instant) -> None:
        self._held.append((message, at))
        self._release()

    def hold(self) -> None:
        self.awaits_commit = True

    def commit(self) -> None:
        """What is held goes out afterwards, even if the disk fails."""
        if self.awaits_commit:
            self.awaits_commit = False
            self._commits_under_way += 1
            self._disk(self._commit, self._committed, self._committed)

    def flush(self) -> None:
        held, self._held = self._held, []
        for message, at in held:
            self._publish(self._name, message, at)

    def _committed(self, _outcome: object) -> None:
        self._commits_under_way -= 1
        self._release()

    def _release(self) -> None:
        if not (self.awaits_commit or self._commits_under_way):
            self.flush()
