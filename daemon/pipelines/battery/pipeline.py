"""One battery channel: polls become cycles, and each cycle a forecast.

poll -> sampler -> meter (cycle detector) -> ledger (judge, history) -> forecaster -> publish
                                                                           | misses, finished cells
                                                                         family -> model library
"""

from collections.abc import Iterable, Mapping
from functools import cached_property, partial
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from config.schema import Config
from daemon.core.messages import Event
from daemon.core.ports import Executor, Publish
from daemon.errors import InputError
from daemon.files.cells import read_cell, read_cycle_table
from daemon.pipelines.battery.checkpoints import Checkpoints
from daemon.pipelines.battery.family import Family
from daemon.pipelines.battery.forecaster import Forecaster, Request
from daemon.pipelines.battery.jobs import Outlook
from daemon.pipelines.battery.ledger import Ledger, default_id
from daemon.pipelines.battery.messages import CycleMessage, RulMessage
from daemon.pipelines.battery.meter import Meter
from daemon.pipelines.battery.outgoing import Outgoing
from daemon.pipelines.battery.sampler import Sampler
from daemon.pipelines.battery.status import BatteryChart, BatteryStatus
from daemon.pipelines.battery.store import BatteryStore, Cell, library_folder
from daemon.storage.history import History
from drivers.reading import Instant, Readings
from models.cycles.cycle import Cycle, CycleSettings, FinishedDischarge
from models.cycles.history import CellHistory
from models.cycles.judging import WRONG_SIGN, voltage_rose
from models.errors import ModelError
from models.library import Library

# At a start, this many channels read their history each second. One that must be measured again takes a second alone.
_WAKING_AT_ONCE = 32
_CHART_POINTS = 2000
_BEFORE_FIRST_TICK = Instant(0.0, 0.0)
_FORECAST_FIELDS = "eol_cycle", "rul_cycles", "rul_low", "rul_high", "soh", "method", "reason"


class Services(NamedTuple):
    publish: Publish
    worker: Executor
    disk: Executor
    store: BatteryStore


class BatteryPipeline:
    def __init__(self, name: str, config: Config, services: Services, family: Family, cell: Cell, turn: int) -> None:
        """It reads its history after `turn` ticks, or when it first needs it."""
        self.name, self.section, self.family, self.library = name, config.batteries[name], family, family.library
        self.settings = CycleSettings(self.section.cutoff_v, self.section.window_v, self.section.discharge_sign)
        publish, self._worker, disk, self._store = services
        self._outgoing = Outgoing(name, publish, disk, self._store.history.commit)
        self._first_cell, self._turn = cell, turn
        sampler = Sampler(self.section, config)
        self.devices = sampler.devices
        self._checkpoints = Checkpoints(name, self._store, len(config.batteries))
        state = self._checkpoints.state.meter
        self._meter = Meter(sampler, self.section.discharge_sign, state, lambda: self._ledger, self._on_discharge)
        self._forecaster = Forecaster(self.section, family, self._worker, self._on_outlook, self._on_miss)
        self._now = _BEFORE_FIRST_TICK
        self._early_events: list[tuple[str, str]] = []
        self._forecast_is_stale, self._closed = True, False
        self._warned: set[str] = set()
        family.members[name] = self

    def on_readings(self, poll: Readings) -> None:
        self._meter.on_readings(poll)
        if self._outgoing.awaits_commit:
            self._save()

    def tick(self, now: Instant) -> None:
        self._now, self._turn = now, self._turn - 1
        while self._early_events:
            self.report(*self._early_events.pop(0))
        self.family.tick(now)
        if self._meter.tick(now):
            if self._meter.detector.falling_charges and not self._ledger.last:
                self._warn("wrong sign", f"the voltage falls while the current says charging: {WRONG_SIGN}")
            if self._meter.clock_is_stuck:
                self._warn("clock stuck", f"{self.section.time} stands still as the cell runs down: nothing is counted")
            last = self._ledger.last_valid if self._meter.state.awaited else None
            self._checkpoints.save_if_due(self._meter, last.discharge.seconds if last and last.discharge else 0.0, now)
        if self._outgoing.awaits_commit:
            self._save()
        if self._forecast_is_stale and self._turn < 0 and self.family.ready:
            self._forecast_is_stale = False
            if self._ledger.last:
                self._forecaster.ask(Request(self._ledger.cell, self._ledger.history, now))
        self._forecaster.advance()

    def close(self) -> None:
        self._save()
        self._outgoing.flush()
        self._forecaster.clear("closed")
        self._closed = True
        del self.family.members[self.name]

    def new_cell(self, now: Instant, cell_id: str | None = None) -> str:
        self._now, ledger = now, self._ledger
        if cell_id in {cell.cell_id for cell in (ledger.cell, *self._store.cells(self.name))}:
            raise InputError(f"{self.name} has already had a cell named {cell_id}")
        self._meter.start_afresh()
        old = ledger.cell
        ledger.new_cell(cell_id)
        self._save()
        self._on_new_cell()
        self._on_outlook(Request(ledger.cell, ledger.history, now), self._forecaster.outlook)
        message = f"{ledger.cell.cell_id} starts at cycle 1, and the history of {old.cell_id} is kept"
        self.report("new cell", message)
        return message

    def import_history(self, path: Path, now: Instant) -> str:
        self._now = now
        if (table := read_cycle_table(path)) is not None:
            return self._import(path, table)
        serial = self._ledger.cell.serial

        def read(earlier: CellHistory) -> None:
            try:
                if not self._closed and self._ledger.cell.serial == serial:
                    self._import(path, earlier)
            except InputError as error:
                failed(error)

        def failed(error: Exception) -> None:
            self.report("import failed", str(error))

        self._worker(partial(read_cell, path, self.settings), read, failed)
        return f"the samples in {path.name} are being read: an event will give the outcome"

    def set_learning(self, on: bool, now: Instant) -> str:
        self._checkpoints.state.learning = on
        self._save()
        if on:
            self.family.refit(self.name, "cells finished while learning was paused")
        return f"learning is {'on' if on else 'paused'} for {self.name}"

    def retrain(self, now: Instant) -> str:
        self.family.refit(self.name, "a retraining was asked for", with_running=True)
        return "the retraining has been queued: an event will give the outcome"

    def status(self) -> BatteryStatus:
        ledger, (forecast, version, _) = self._ledger, self._forecaster.outlook
        return BatteryStatus(
            name=self.name,
            cell_id=ledger.cell.cell_id,
            type=self.section.type,
            activity=self._meter.activity(self._now.mono),
            cycle=ledger.history.last_cycle,
            capacity_ah=ledger.last_valid.capacity_ah if ledger.last_valid else None,
            last_cycle_wall=ledger.last_wall,
            last_cycle_reason=ledger.last.reason if ledger.last else None,
            eol_ah=self.section.eol_ah,
            **{field: getattr(forecast, field) for field in _FORECAST_FIELDS},
            model_version=version,
            pinned=self.family.live.pinned,
            learning=self._checkpoints.state.learning,
            misses=self.family.learning.misses,
            retrain_after=self.family.retrain_after(self.name),
        )

    def chart(self) -> BatteryChart:
        history, band = self._ledger.history, self._forecaster.outlook.forecast.band
        shown = np.unique(np.linspace(0, len(history.cycle) - 1, min(len(history.cycle), _CHART_POINTS)).astype(int))
        return BatteryChart(
            cycle=history.cycle[shown].tolist(),
            capacity_ah=history.capacity_ah[shown].tolist(),
            valid=history.valid[shown].tolist(),
            eol_ah=self.section.eol_ah,
            band_cycle=band.cycle.tolist() if band else [],
            band_ah=band.capacity_ah.tolist() if band else [],
            band_low_ah=band.low_ah.tolist() if band else [],
            band_high_ah=band.high_ah.tolist() if band else [],
        )

    def report(self, kind: str, message: str) -> None:
        if self._now is _BEFORE_FIRST_TICK:
            self._early_events.append((kind, message))
        elif not self._closed:
            self._outgoing.send(Event(kind, f"batteries/{self.name}", message), self._now)

    def model_changed(self) -> None:
        self._forecast_is_stale = True

    @cached_property
    def _ledger(self) -> Ledger:
        return Ledger(self._first_cell, self.settings, self._store, self.report)

    def _save(self) -> None:
        self._checkpoints.save(self._meter)
        self._outgoing.commit()

    def _on_discharge(self, finished: FinishedDischarge, again: bool, at: Instant) -> None:
        self._now = at
        self._outgoing.hold()
        ledger = self._ledger
        serial = ledger.cell.serial
        cycles = (
            ledger.correct(finished, at.wall) if again else ledger.add(finished, self._meter.state.outages, at.wall)
        )
        if ledger.cell.serial != serial:
            self._on_new_cell()
        for cycle in cycles:
            fields = {field: getattr(cycle, field) for field in CycleMessage.__struct_fields__ if field != "cell_id"}
            self._outgoing.send(CycleMessage(cell_id=ledger.cell.cell_id, **fields), at)
        if voltage_rose(finished.discharge):
            self._warn("wrong sign", f"the voltage rose during a discharge: {WRONG_SIGN}")
        if cycles:
            self._forecast_is_stale = False
            self._forecaster.ask(Request(ledger.cell, ledger.history, at, None if again else cycles[-1]))

    def _on_new_cell(self) -> None:
        self._forecaster.clear("too few cycles: the cell is new")
        self._learn_from("a cell was taken off test")

    def _on_outlook(self, request: Request, outlook: Outlook) -> None:
        forecast, cell = outlook.forecast, self._ledger.cell
        fields = {field: getattr(forecast, field) for field in _FORECAST_FIELDS}
        message = RulMessage(cell_id=cell.cell_id, cycle=forecast.cycle, model_version=outlook.version, **fields)
        self._outgoing.send(message, request.at)
        if outlook.problem:
            self.family.recover(self.name, outlook.problem)
        ended = forecast.eol_cycle if forecast.method == "measured" else None
        if forecast.soh is not None and ended != cell.eol_cycle:
            self._ledger.update_cell(cell._replace(eol_cycle=ended))
            if cell.eol_cycle is None:
                self.report("end of life", f"{cell.cell_id} fell below {self.section.eol_ah:g} Ah at cycle {ended}")
                self._learn_from(f"{cell.cell_id} reached its end of life")

    def _on_miss(self, request: Request, cycle: Cycle, expected_ah: float) -> None:
        self._store.log_miss(request.cell, cycle, expected_ah, self._forecaster.outlook.version, request.at.wall)
        if self._checkpoints.state.learning:
            self.family.note_miss(self.name)

    def _learn_from(self, reason: str) -> None:
        if self._checkpoints.state.learning:
            self.family.refit(self.name, reason)

    def _import(self, path: Path, earlier: CellHistory) -> str:
        try:
            self._ledger.import_earlier(earlier)
        except (InputError, ModelError) as error:
            raise InputError(f"cannot import {path}: {error}") from error
        self._forecaster.clear("no forecast has been made since the import")
        history = self._ledger.history
        self._forecaster.ask(Request(self._ledger.cell, history, self._now))
        message = f"{len(earlier.cycle)} earlier cycles were imported; the cell is now at cycle {history.last_cycle}"
        self.report("history imported", message)
        return message

    def _warn(self, kind: str, message: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            self.report(kind, message)


def build_batteries(
    names: Iterable[str],
    config: Config,
    *,
    publish: Publish,
    worker: Executor,
    disk: Executor,
    history: History,
    running: Mapping[str, BatteryPipeline] = MappingProxyType({}),
) -> dict[str, BatteryPipeline]:
    """Cells of one type share their model, also with the `running` pipelines that a reload has kept."""
    store = BatteryStore(history)
    store.create()
    cells = store.cells()
    present = {cell.channel: cell for cell in cells}
    finished = {
        cell.type or f"_{cell.channel}" for cell in cells if cell.eol_cycle or present[cell.channel] is not cell
    }
    families = {pipeline.library.folder: pipeline.family for pipeline in running.values()}
    services = Services(publish, worker, disk, store)
    built, turn = {}, 0.0
    for name in names:
        section = config.batteries[name]
        folder = library_folder(Path(config.state_dir), name, section)
        if folder not in families:
            families[folder] = Family(Library(folder, int(config.storage.library_mb * 1e6)), store, worker, disk)
        first = Cell(name, 1, default_id(name, 1), section.type, section.cutoff_v, *section.window_v)
        cell = present.get(name, first)._replace(type=section.type)
        if cell != present.get(name):
            store.put_cell(cell)
        built[name] = BatteryPipeline(name, config, services, families[folder], cell, int(turn))
        turn += 1 / _WAKING_AT_ONCE if cell.is_measured_to(built[name].settings) else 1
        if section.reference or (section.type or f"_{name}") in finished:
            families[folder].refit(name, "the reference cells have changed")
    return built
