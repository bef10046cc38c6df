"""The channels that hold cells of one type, and the model that they share: fitted once, kept in one library."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol

import msgspec

from config.battery import Battery
from daemon.core.ports import Executor
from daemon.pipelines.battery.jobs import Fit, FitRequest, ModelRef, cell_key, fit_type
from daemon.pipelines.battery.store import BatteryStore, Cell
from drivers.reading import Instant
from models.cycles.cycle import CycleSettings
from models.errors import ModelError
from models.library import Library, Manifest
from models.life.references import ReferenceModel


class Member(Protocol):
    section: Battery
    settings: CycleSettings

    def report(self, kind: str, message: str) -> None: ...

    def model_changed(self) -> None: ...


class Learning(msgspec.Struct):
    data: str | None = None  # the fingerprint of what the last fit learned from
    misses: int = 0


class Live(NamedTuple):
    model: ModelRef | None = None
    # A model that learned from a cell's own extrapolation would only echo it. Those cells use the version before.
    running: frozenset[str] = frozenset()
    without_running: ModelRef | None = None
    pinned: bool = False


class Family:
    def __init__(self, library: Library, store: BatteryStore, worker: Executor, disk: Executor) -> None:
        self.library, self._store, self._worker, self._disk = library, store, worker, disk
        self.members: dict[str, Member] = {}
        self.live = Live()
        self.ready = False  # whether forecasts can be made: the first model is worth waiting for
        self._state_name = f"type {library.folder.name}"
        self.learning = store.state(self._state_name, Learning) or Learning()
        self._wanted: tuple[str, str, bool] | None = None
        self._busy, self._stale = False, True
        self._ticked: Instant | None = None

    def retrain_after(self, name: str) -> int:
        return self.members[name].section.retrain_after * len(self.members)

    def model_for(self, cell: Cell) -> ModelRef | None:
        live = self.live
        return live.without_running if cell_key(cell) in live.running and not live.pinned else live.model

    def tick(self, now: Instant) -> None:
        if now != self._ticked and not self._busy:
            self._ticked = now
            self._stale |= self.library.changed()
            self._advance()

    def note_miss(self, name: str) -> None:
        self.learning.misses += 1
        if self.learning.misses >= self.retrain_after(name):
            self.refit(name, f"{self.learning.misses} cycles missed their forecast", with_running=True)
            self.learning.misses = 0
        self._store.put_state(self._state_name, self.learning)

    def refit(self, name: str, reason: str, with_running: bool = False) -> None:
        """Fit again at a coming tick, if there is anything new to learn from. Requests made meanwhile are merged."""
        if not (self._wanted and self._wanted[2]):
            self._wanted = name, reason, with_running

    def recover(self, name: str, problem: str) -> None:
        """A version that a forecast needed is damaged or gone."""
        if self.learning.data is not None:
            self._report(name, "model damaged", problem)
            self.learning.data, self._stale = None, True
            self.refit(name, "a model was lost")

    def _advance(self) -> None:
        self._busy = False
        if not self.members:
            return
        if self._stale:
            self._busy, self._stale = True, False
            self._disk(partial(_read_live, self.library), self._on_live, self._on_unusable)
        elif self._wanted:
            self._busy, wanted, self._wanted = True, self._wanted, None
            # The worker reads the cells from the history.
            self._disk(self._store.history.commit, lambda _: self._fit(*wanted), self._failure(wanted[0]))
        else:
            self.ready = True

    def _on_live(self, live: Live) -> None:
        before, self.live = self.live, live
        for problem in self.library.take_problems():
            self._report("", "model damaged", problem)
        if self.ready and live != before:
            if live.model and before.model and live.model.version < before.model.version:
                self._report("", "rolled back", f"version {live.model.version} is live, after {before.model.version}")
            for member in self.members.values():
                member.model_changed()
        if before.model and not live.model:
            self.refit("", "the model was lost")
        self.ready |= live.model is not None
        self._advance()

    def _on_unusable(self, error: Exception) -> None:
        self._report("", "model damaged", f"forecasts go on without references: {error}")
        self._on_live(Live())

    def _fit(self, name: str, reason: str, with_running: bool) -> None:
        if not self.members:
            return
        first = next(iter(self.members.values()))
        references = {path: None for member in self.members.values() for path in member.section.reference}
        request = FitRequest(
            history=self._store.history.path,
            cell_type=first.section.type,
            channels=frozenset(self.members),
            references=tuple(map(Path, references)),
            settings=first.settings,
            eol_ah=first.section.eol_ah,
            known_data=self.learning.data if self.live.model else None,
            with_running=with_running,
        )
        self._worker(partial(fit_type, request), partial(self._save, name, reason, with_running), self._failure(name))

    def _save(self, name: str, reason: str, was_asked: bool, fit: Fit) -> None:
        for problem in fit.problems:
            self._report(name, "reference unreadable", problem)
        if fit.stored is None or not self.members:
            if was_asked:
                self._report(
                    name, "retraining skipped", f"{reason}, but no cell of this type has anything new to teach"
                )
            self._advance()
            return
        arrays, meta = fit.stored
        live = self.live
        if fit.running:
            base = live.without_running if live.running else live.model
            meta = {**meta, "running": list(fit.running), "without_running": base and [base.version, base.created]}

        def saved(outcome: tuple[int, bool]) -> None:
            self.learning.data, self._stale = fit.data, True
            if self.members:
                self._store.put_state(self._state_name, self.learning)
            state = "is live" if outcome[1] else "is stored, but a pin or rollback keeps it from going live"
            self._report(name, "retrained", f"{reason}: version {outcome[0]}, from {fit.cells} cell(s), {state}")
            self._advance()

        parent, span = live.model and live.model.version, {"cells": fit.cells, "still_on_test": len(fit.running)}
        save = partial(self.library.save, "battery", arrays, meta, reason=reason, span=span, parent=parent)
        self._disk(save, saved, self._failure(name))

    def _failure(self, name: str) -> Callable[[Exception], None]:
        def failed(error: Exception) -> None:
            self._report(name, "retraining failed", str(error))
            self._advance()

        return failed

    def _report(self, name: str, kind: str, message: str) -> None:
        if member := self.members.get(name) or next(iter(self.members.values()), None):
            member.report(kind, message)


def _read_live(library: Library) -> Live:
    version = library.live()
    if version is None:
        return Live()
    manifest, arrays = version
    if manifest.kind != "battery":
        raise ModelError(f"{library.folder} holds {manifest.kind} models")
    ReferenceModel.from_stored(arrays, manifest.meta)
    model = ModelRef(library.folder, manifest.version, manifest.created)
    return Live(model, *_exclusions(manifest, library), library.index().pinned)


def _exclusions(manifest: Manifest, library: Library) -> tuple[frozenset[str], ModelRef | None]:
    # The cells and versions that an imported one names are another box's.
    if manifest.reason.startswith("imported"):
        return frozenset(), None
    base = manifest.meta.get("without_running")
    return frozenset(manifest.meta.get("running", ())), base and ModelRef(library.folder, *base)
