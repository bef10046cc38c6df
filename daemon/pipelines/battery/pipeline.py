"""One battery channel. A poll takes this way, a file for each step:

    discharges.py  ->  cell.py, into store.py  ->  forecasts.py

Misses and finished cells go on to learning.py, whose model all the channels of a cell type share.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from config.schema import Config
from daemon.core.commands import Command, Outcome, Retrain
from daemon.core.display import ChartWork, Span
from daemon.core.pipeline import Pipeline
from daemon.core.ports import Ports, Reporter
from daemon.errors import InputError
from daemon.files.cells import read_cycle_table, read_reference
from daemon.pipelines.battery.cell import CellOnTest
from daemon.pipelines.battery.charts import cell_charts
from daemon.pipelines.battery.discharges import DischargeTracker
from daemon.pipelines.battery.forecasts import ForecastQueue
from daemon.pipelines.battery.kind import BatteryStatus, ImportHistory, NewCell, UndoSwap
from daemon.pipelines.battery.learning import CellTypeModel, TypeChannel
from daemon.pipelines.battery.store import BatteryStore, CellRecord, library_folder, life_limit
from drivers.reading import Instant, Readings
from models.cycles.cycle import CycleSettings
from models.cycles.history import CellHistory
from models.errors import ModelError

# At a start, this many channels read their history each second. One that must be measured again takes a second alone.
_WAKING_AT_ONCE = 32


class BatteryPipeline(Pipeline):
    def __init__(self, record: CellRecord, config: Config, ports: Ports, model: CellTypeModel, channels: set[str]):
        """`channels` holds the names of all that are running."""
        self.name, self.model, self.channels, self._ports = record.channel, model, channels, ports
        self.section = section = config.batteries[self.name]
        self.settings = CycleSettings(section.cutoff_v, section.window_v, section.discharge_sign)
        self._reporter = Reporter(ports, f"batteries/{self.name}")
        store, limit = BatteryStore(ports.history), life_limit(section)
        self._cell = CellOnTest(record, self.settings, limit, store, self._reporter, model.end_changed)
        self.forecasts = ForecastQueue(self._cell, section, model, self._reporter, ports)
        self._discharges = DischargeTracker(config, ports, self._reporter, self._cell, self.forecasts.after_cycles)
        self.devices, self._is_closed = self._discharges.devices, False
        channels.add(self.name)
        model.join(TypeChannel(section, self.settings, self._reporter, self.forecasts.renew))

    def on_readings(self, readings: Readings) -> None:
        self._discharges.on_readings(readings)

    def tick(self, now: Instant) -> None:
        self.model.tick(self.name, now)
        self._discharges.tick(now, len(self.channels))
        self.forecasts.tick(now)

    def execute(self, command: Command) -> Outcome:
        match command:
            case NewCell(cell_id=cell_id):
                return self._new_cell(cell_id)
            case UndoSwap():
                return self._undo_swap()
            case ImportHistory(file=file):
                return self._import_history(Path(file))
            case Retrain():
                self.model.want_fit(self.name, "a retraining was asked for", with_running=True)
                return "the retraining has been queued: an event will give the outcome"
        return self.model.execute(command, self.name)

    def status(self) -> list[BatteryStatus]:
        summary, fields = self._cell.summary, self.forecasts.fields()
        fields["cycle"] = fields["age"] = summary.last.cycle if summary.last else 0
        status = BatteryStatus(
            **fields,
            name=self.name,
            type=self.section.type,
            activity=self._discharges.activity(self._ports.now().mono),
            last_cycle_wall=summary.last_wall,
            last_cycle_reason=summary.last_reason,
            eol_ah=summary.threshold,
            pinned=self.model.slot.pinned,
            learning=self.model.is_learning(self.name),
            misses=self.model.progress.misses,
            retrain_after=self.model.retrain_after(self.name),
        )
        return [status]

    def charts(self, span: Span) -> ChartWork:
        return partial(cell_charts, self._cell.source(), self.forecasts.latest.forecast.band, span)

    def library(self) -> Path:
        return self.model.slot.library.folder

    def close(self) -> None:
        self._discharges.save()
        self.forecasts.clear("closed")
        self._is_closed = True
        self.channels.discard(self.name)
        self.model.leave(self.name)

    def _new_cell(self, cell_id: str | None) -> str:
        if cell_id in self._cell.ids_used():
            raise InputError(f"{self.name} has already had a cell named {cell_id}")
        self._discharges.start_afresh()
        old = self._cell.record
        self._cell.replace(cell_id)
        self.forecasts.after_new_cell()
        self.forecasts.publish(self._ports.now())
        message = f"{self._cell.record.cell_id} starts at cycle 1, and the history of {old.cell_id} is kept"
        self._reporter.event("new cell", message)
        return message

    def _undo_swap(self) -> str:
        mistaken, now = self._cell.undo_swap(self._ports.now()), self._ports.now()
        cell = self._cell.record
        if mistaken.eol_cycle is not None:
            self.model.end_changed(mistaken._replace(eol_cycle=None), mistaken.eol_cycle)
        self.forecasts.after_cycles(now, None)
        self.model.end_changed(cell._replace(eol_cycle=None), None)  # it was a reference as a cell taken off test
        message = f"the cycles of {mistaken.cell_id} go on from those of {cell.cell_id}, as one cell"
        self._reporter.event("swap undone", message)
        return message

    def _import_history(self, path: Path) -> str:
        if (table := read_cycle_table(path)) is not None:
            return self._import(path, table)
        serial = self._cell.record.serial

        def read(earlier: CellHistory) -> None:
            try:
                if self._is_closed or self._cell.record.serial != serial:
                    raise InputError(f"cannot import {path}: the cell or its settings changed meanwhile")
                self._import(path, earlier)
            except InputError as error:
                failed(error)

        def failed(error: Exception) -> None:
            self._reporter.event("import failed", str(error))

        self._ports.executors.train(partial(read_reference, path, self.settings), read, failed)
        return f"the samples in {path.name} are being read: an event will give the outcome"

    def _import(self, path: Path, earlier: CellHistory) -> str:
        try:
            self._cell.import_earlier(earlier.measured)
        except (InputError, ModelError) as error:
            raise InputError(f"cannot import {path}: {error}") from error
        self.forecasts.clear("no forecast has been made since the import")
        self.forecasts.ask(self._ports.now())
        now_at = int(self._cell.source().last_cycle)
        message = f"{len(earlier)} earlier cycles were imported; the cell is now at cycle {now_at}"
        self._reporter.event("history imported", message)
        return message


def build(
    names: Sequence[str], config: Config, ports: Ports, kept: Mapping[str, BatteryPipeline]
) -> dict[str, BatteryPipeline]:
    """Cells of one type share their model, also with the pipelines that a reload has kept."""
    store = BatteryStore(ports.history)
    store.create()
    records = store.cells()
    present = {record.channel: record for record in records}
    finished = {each.type or f"_{each.channel}" for each in records if each.eol_cycle or present[each.channel] != each}
    models = {pipeline.model.slot.library.folder: pipeline.model for pipeline in kept.values()}
    channels = next((pipeline.channels for pipeline in kept.values()), set[str]())
    built, turn = {}, 0.0
    for name in names:
        section = config.batteries[name]
        folder = library_folder(Path(config.state_dir), name, section)
        model = models[folder] = models.get(folder) or CellTypeModel(folder, config, ports)
        first = CellRecord(name, 1, f"{name}-1", section.type, section.cutoff_v, *section.window_v)
        record = present.get(name, first)._replace(type=section.type)
        if record != present.get(name):
            store.put_cell(record)
        pipeline = built[name] = BatteryPipeline(record, config, ports, model, channels)
        pipeline.forecasts.ticks_to_wait = int(turn)
        turn += 1 / _WAKING_AT_ONCE if record.is_measured_to(pipeline.settings) else 1
        if section.reference or (section.type or f"_{name}") in finished:
            model.learn(name, "the reference cells have changed")
    return built
