"""One battery channel. A poll takes this way, a file for each step:

    discharges.py  ->  cell.py, into store.py  ->  forecasts.py

Misses and finished cells go on to learning.py, whose model all the channels of a cell type share.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from config.battery import Battery
from config.schema import Config
from daemon.core.commands import Command, Outcome, Retrain
from daemon.core.display import ChartWork, Span
from daemon.core.job_queue import JobQueue
from daemon.core.pipeline import Pipeline
from daemon.core.ports import Ports, Reporter
from daemon.errors import InputError
from daemon.files.cells import read_cycle_table, read_reference
from daemon.pipelines.battery.cell import SHORT_HISTORY, CellOnTest
from daemon.pipelines.battery.charts import cell_charts
from daemon.pipelines.battery.discharges import DischargeTracker
from daemon.pipelines.battery.forecasts import ForecastQueue
from daemon.pipelines.battery.kind import BatteryStatus, ImportHistory, NewCell, UndoSwap
from daemon.pipelines.battery.learning import CellTypeModel, TypeChannel
from daemon.pipelines.battery.ledger import Issued, Ledger
from daemon.pipelines.battery.reviews import CellReviewer
from daemon.pipelines.battery.store import BatteryStore, CellRecord, library_folder, life_limit
from drivers.reading import Instant, Readings
from models.cycles.cycle import CycleSettings
from models.cycles.history import CellHistory
from models.errors import ModelError

# At a start, this many channels publish their forecast each second.
_WAKING_AT_ONCE = 128
# A table up to this size is imported at once, so that the reply gives the outcome.
_SMALL_TABLE_BYTES = 64_000


class SharedByChannels(NamedTuple):
    names: set[str]  # of all that are running
    ledger: Ledger
    judging: JobQueue  # of new cycles, on the disk thread
    reviews: JobQueue  # of whole histories, in the worker


class BatteryPipeline(Pipeline):
    def __init__(
        self, record: CellRecord, config: Config, ports: Ports, model: CellTypeModel, shared: SharedByChannels
    ) -> None:
        self.name, self.model, self.shared, self._ports = record.channel, model, shared, ports
        self.channels = channels = shared.names
        self.section = section = config.batteries[self.name]
        self.settings = CycleSettings(section.cutoff_v, section.window_v, section.discharge_sign)
        self._reporter = Reporter(ports, f"batteries/{self.name}")
        store, limit = BatteryStore(ports.history), life_limit(section)
        self._cell = CellOnTest(record, self.settings, limit, store, self._reporter, model.end_changed)
        self.forecasts = ForecastQueue(self._cell, section, model, self._reporter, ports)
        self._reviewer = CellReviewer(self._cell, shared.reviews, ports, self._reporter, self.forecasts.renew)
        self._discharges = DischargeTracker(
            config, ports, self._reporter, self._cell, self.forecasts.after_cycles, shared.judging, self._is_ready
        )
        self.devices, self._is_closed = self._discharges.devices, False
        channels.add(self.name)
        model.join(TypeChannel(section, self.settings, self._reporter, self.forecasts.renew))
        self._is_forecast_outdated = False
        self._resume()

    def on_readings(self, readings: Readings) -> None:
        self._discharges.on_readings(readings)

    def tick(self, now: Instant) -> None:
        self._reviewer.tick(now.mono, bool(self._discharges.state.waiting))
        self.model.tick(self.name, now)
        self._discharges.tick(now, len(self.channels))
        if self._reviewer.is_ready:
            self.forecasts.tick(now)
        elif self._is_forecast_outdated and self.forecasts.ticks_to_wait <= 0:
            self._is_forecast_outdated = False
            self.forecasts.publish(now)
        else:
            self.forecasts.ticks_to_wait -= 1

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
        self._discharges.stop_judging()
        self._reviewer.cancel()
        self.forecasts.clear("closed")
        self._is_closed = True
        self.channels.discard(self.name)
        self.model.leave(self.name)

    def _is_ready(self) -> bool:
        return self._reviewer.is_ready

    def _resume(self) -> None:
        """Take up the stored summary and forecast, and the numbers that were published and then lost."""
        cell, issued = self._cell, self.shared.ledger.get(self.name)
        last = cell.summary.last_cycle
        if issued and issued.serial == cell.record.serial and issued.cycle > last:
            cell.last_issued = issued.cycle
            self._discharges.forget_up_to(issued.wall)
            lost = (
                f"cycle {issued.cycle} is" if issued.cycle == last + 1 else f"cycles {last + 1} to {issued.cycle} are"
            )
            text = f"{lost} missing from the history of {cell.record.cell_id}; no number will be used again"
            self._reporter.event("data dropped", text)
        else:
            self._note_numbers()
        cell.on_numbered = self._note_numbers
        # What a broker has retained was measured to other settings, and must not stand while the cell waits its turn.
        self._is_forecast_outdated = not cell.is_measured and last > SHORT_HISTORY
        if cell.summary.footing:
            self.forecasts.restore()
        else:
            self.forecasts.clear("its cycles are being measured and judged again")

    def _note_numbers(self) -> None:
        cell, summary = self._cell, self._cell.summary
        if summary.last_cycle >= cell.last_issued and (cell.is_saved or self._ports.history.fault):
            cell.last_issued = summary.last_cycle
            issued = Issued(
                self.name, cell.record.serial, cell.record.cell_id, cell.last_issued, summary.last_wall or 0
            )
            self.shared.ledger.note(issued, is_only_copy=bool(self._ports.history.fault))

    def _catch_up(self) -> None:
        self._reviewer.catch_up()
        self._discharges.enter_waiting(at_once=True)
        self._discharges.save()

    def _new_cell(self, cell_id: str | None) -> str:
        if cell_id in self._cell.ids_used():
            raise InputError(f"{self.name} has already had a cell named {cell_id}")
        self._catch_up()
        self._discharges.start_afresh()
        old = self._cell.record
        self._cell.replace(cell_id)
        self.forecasts.after_new_cell()
        self.forecasts.publish(self._ports.now())
        message = f"{self._cell.record.cell_id} starts at cycle 1, and the history of {old.cell_id} is kept"
        self._reporter.event("new cell", message)
        return message

    def _undo_swap(self) -> str:
        self._catch_up()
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
        is_large = path.is_file() and path.stat().st_size > _SMALL_TABLE_BYTES
        if not is_large and (table := read_cycle_table(path)) is not None:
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
        return f"{path.name} is being read: an event will give the outcome"

    def _import(self, path: Path, earlier: CellHistory) -> str:
        """A short history is rewritten at once, and a long one in the worker."""

        def failed(error: Exception) -> None:
            self._reporter.event("import failed", f"cannot import {path}: {error}")

        try:
            if len(earlier) + self._cell.summary.last_cycle > 2 * SHORT_HISTORY:
                self._discharges.stop_judging()
                self._reviewer.import_earlier(earlier.measured, partial(self._imported, len(earlier)), failed)
                return f"{path.name} is being imported: an event will give the outcome"
            self._catch_up()
            self._reviewer.run_now(earlier.measured)
        except (InputError, ModelError) as error:
            raise InputError(f"cannot import {path}: {error}") from error
        return self._imported(len(earlier))

    def _imported(self, count: int) -> str:
        self._cell.last_issued = 0  # the cycles have been numbered afresh
        self._note_numbers()
        self.forecasts.clear("no forecast has been made since the import")
        self.forecasts.ask(self._ports.now())
        message = f"{count} earlier cycles were imported; the cell is now at cycle {self._cell.summary.last_cycle}"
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
    shared = next((pipeline.shared for pipeline in kept.values()), None) or SharedByChannels(
        set(),
        Ledger(Path(config.state_dir), ports.executors.disk),
        JobQueue(ports.executors.disk),
        JobQueue(ports.executors.forecast, ports.history.after_commit),
    )
    built = {}
    for turn, name in enumerate(names):
        section = config.batteries[name]
        folder = library_folder(Path(config.state_dir), name, section)
        model = models[folder] = models.get(folder) or CellTypeModel(folder, config, ports)
        record = _present_cell(name, section, present.get(name), shared.ledger.get(name), ports)
        pipeline = built[name] = BatteryPipeline(record, config, ports, model, shared)
        pipeline.forecasts.ticks_to_wait = turn // _WAKING_AT_ONCE
        if section.reference or (section.type or f"_{name}") in finished:
            model.learn(name, "the reference cells have changed")
    return built


def _present_cell(
    name: str, section: Battery, stored: CellRecord | None, issued: Issued | None, ports: Ports
) -> CellRecord:
    """A cell whose record was lost is still known by its cycles or by the ledger, and never takes an earlier one's."""
    store = BatteryStore(ports.history)
    known, witnessed = stored.serial if stored else 0, max(store.last_serial(name), issued.serial if issued else 0)
    record = stored._replace(type=section.type) if stored else None
    for serial in range(known + 1, max(witnessed, 1) + 1):
        cell_id = issued.cell_id if issued and issued.serial == serial else f"{name}-{serial}"
        if witnessed:  # what it was measured to is unknown, so it is measured again
            store.put_cell(record := CellRecord(name, serial, cell_id, section.type, None, 0.0, 0.0))
            text = f"the history had lost the record of {cell_id}; it is made again, with any cycles that survived"
            Reporter(ports, f"batteries/{name}").event("data dropped", text)
        else:
            record = CellRecord(name, serial, cell_id, section.type, section.cutoff_v, *section.window_v)
    assert record
    if record != stored:
        store.put_cell(record)
    return record
