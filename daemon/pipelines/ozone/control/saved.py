"""What control keeps across a restart."""

import msgspec
from msgspec.structs import replace

from daemon.core.state import StateStore


class ControlState(msgspec.Struct, frozen=True):
    hold: str | None = None  # lasts until an operator resumes
    target: float | None = None  # set by a command
    configured_target: float | None = None  # when that command came: a later edit of the config wins
    is_rate: bool = False  # whether those two are in kg/h


class SavedControl:
    def __init__(self, store: StateStore, source: str) -> None:
        self._store, self._key = store, f"control {source}"
        lost = ControlState(hold="an earlier hold or target may have been lost")
        self.state = store.get(self._key, ControlState, if_damaged=lost) or ControlState()

    def update(self, **changes: object) -> None:
        self.state = replace(self.state, **changes)
        self._store.put(self._key, self.state)
