"""Small state by key. It is committed in one transaction with the rows and messages of the same moment."""

import logging
import math
from typing import TypeVar

import msgspec

from daemon.storage.history import History

T = TypeVar("T")
TABLE = "CREATE TABLE IF NOT EXISTS state (key TEXT PRIMARY KEY, value BLOB)"

log = logging.getLogger(__name__)


class StateStore:
    """A key is a purpose and an owner, as in `learning ozone/gen1`. Owners read theirs once, when they are built."""

    def __init__(self, history: History) -> None:
        self._history = history
        history.create(TABLE)

    def get(self, key: str, kind: type[T], if_damaged: T | None = None) -> T | None:
        """`if_damaged` is also given after a repair of the history, which may have brought back an older value."""
        rows = self._history.query("SELECT value FROM state WHERE key = ?", (key,))
        if if_damaged is not None and self._history.was_damaged:
            return if_damaged
        try:
            return msgspec.msgpack.decode(rows[0][0], type=kind) if rows else None
        except (msgspec.DecodeError, TypeError, ValueError) as error:
            log.error("the saved state `%s` is damaged, and is not used: %s", key, error)
            return if_damaged

    def keys(self, purpose: str) -> list[str]:
        return [key for (key,) in self._history.query("SELECT key FROM state WHERE key GLOB ?", (f"{purpose} *",))]

    def put(self, key: str, value: object, *, urgent: bool = True) -> None:
        """What is not urgent waits for the history's routine commit, and shares its sync."""
        self._history.write("REPLACE INTO state VALUES (?, ?)", (key, msgspec.msgpack.encode(value)), urgent=urgent)

    def delete(self, key: str) -> None:
        self._history.write("DELETE FROM state WHERE key = ?", (key,), urgent=True)


class SavePolicy:
    """When state that keeps changing is worth a write to an SD card.

    Its owner measures what a kill would lose now, with 1 as the amount that is worth a save. Saves draw on an
    allowance of `burst`, which grows back by one every `every_s`.
    """

    def __init__(self, burst: int, every_s: float) -> None:
        self._burst, self._every_s = burst, every_s
        self._full_at = -math.inf

    def is_due(self, unsaved: float, mono: float) -> bool:
        """True uses up one save."""
        if unsaved < 1 or self._full_at - mono > (self._burst - 1) * self._every_s:
            return False
        self._full_at = max(self._full_at, mono) + self._every_s
        return True
