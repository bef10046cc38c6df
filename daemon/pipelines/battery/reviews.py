"""Work on a cell's whole history: judging it afresh, measuring it to new settings, and importing earlier cycles.

The worker does it for one cell at a time, and each is stored in one transaction. So a stop loses at most one cell's
work, and no history is ever part on one footing and part on another.
"""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from daemon.core.job_queue import JobQueue
from daemon.core.ports import Ports, Reporter
from daemon.errors import USER_ERRORS, InputError
from daemon.pipelines.battery.cell import CellOnTest
from daemon.pipelines.battery.store import BatteryStore, CellRecord, StoredCycles
from daemon.pipelines.battery.summary import CellSummary, footing_of
from daemon.storage.history import History, NoHistory, Params
from models.arrays import Floats
from models.cycles.accounting import AT, measurements_of
from models.cycles.cycle import CycleSettings
from models.cycles.history import LifeLimit, judge_one
from models.cycles.importing import after_import
from models.cycles.measurements import CellMeasurements

_RETRY_S = 60.0
_GAPS_NAMED = 5


class ReviewJob(NamedTuple):
    path: Path
    record: CellRecord
    settings: CycleSettings
    limit: LifeLimit
    earlier: CellMeasurements | None  # cycles to import


class Review(NamedTuple):
    record: CellRecord
    summary: CellSummary
    writes: list[tuple[str, Params]]
    remeasured: int  # how many cycles
    gaps: list[str]


class CellReviewer:
    def __init__(
        self, cell: CellOnTest, queue: JobQueue, ports: Ports, reporter: Reporter, after: Callable[[], None]
    ) -> None:
        """`after` is called each time that the cell can take cycles again."""
        self._cell, self._queue, self._ports, self._reporter, self._after = cell, queue, ports, reporter, after
        self._repairs = ports.history.repairs
        self._job: ReviewJob | None = None
        self._not_before = -math.inf

    @property
    def is_busy(self) -> bool:
        return self._job is not None

    @property
    def is_ready(self) -> bool:
        return self._job is None and bool(self._cell.summary.footing)

    def tick(self, mono: float, is_awaited: bool) -> None:
        cell, history = self._cell, self._ports.history
        if self._job is None and cell.is_saved and not (is_awaited and cell.summary.footing):
            if self._repairs != history.repairs:
                self._repairs = history.repairs
                cell.doubt()
            must_wait = history.fault and not cell.is_measured
            if not (cell.summary.footing or must_wait) and mono >= self._not_before:
                self._submit(None, lambda: None, self._failed)
        if is_awaited:
            self._queue.hurry(self)

    def catch_up(self) -> None:
        """At once, for a command that cannot wait for the cell's turn."""
        if self._job and self._job.earlier:
            raise InputError("earlier cycles are being imported: send it again in a moment")
        if not self.is_ready:
            self.run_now(None)

    def run_now(self, earlier: CellMeasurements | None) -> None:
        self.cancel()
        history = self._ports.history
        history.commit()
        if history.fault and (earlier or not self._cell.is_measured):
            raise InputError(history.fault)
        result = review(job := self._job_for(earlier), history)
        self._job = job
        self._take(job, lambda: None, lambda _: None, result)
        history.commit()
        if not self._cell.summary.footing or (earlier and history.fault):
            raise InputError(history.fault)

    def import_earlier(
        self, earlier: CellMeasurements, done: Callable[[], object], failed: Callable[[Exception], None]
    ) -> None:
        if self._job and self._job.earlier:
            raise InputError("another import is under way")
        self.cancel()
        self._submit(earlier, done, failed)
        self._queue.hurry(self)

    def cancel(self) -> None:
        self._queue.cancel(self)
        self._job = None

    def _job_for(self, earlier: CellMeasurements | None) -> ReviewJob:
        cell = self._cell
        return ReviewJob(self._ports.history.path, cell.record, cell.settings, cell.limit, earlier)

    def _submit(
        self, earlier: CellMeasurements | None, done: Callable[[], object], failed: Callable[[Exception], None]
    ) -> None:
        job = self._job = self._job_for(earlier)
        history, take = self._ports.history, partial(self._take, job, done, failed)

        def give_up(error: Exception) -> None:
            if self._job is job:
                self._job = None
                failed(error)

        def try_here(error: Exception) -> None:
            """Only the daemon's own connection can mend a damaged history, or read one on a full disk."""
            if isinstance(error, InputError):
                self._ports.executors.disk(partial(review, job, history), take, give_up)
            else:
                give_up(error)

        def start() -> None:
            if history.fault and earlier:
                give_up(InputError(history.fault))
            elif self._job is job:
                self._queue.submit(self, partial(review, job), take, try_here)

        start() if self._cell.is_saved else history.after_commit(start)

    def _take(
        self, job: ReviewJob, done: Callable[[], object], failed: Callable[[Exception], None], result: Review
    ) -> None:
        history = self._ports.history

        def adopt() -> None:
            if self._job is not job:
                return
            if history.fault and changes_rows:  # the writes wait in the history, so the rows may yet change
                self._job = None
                self._cell.doubt()
                failed(InputError(history.fault))
                return
            self._job, self._repairs = None, history.repairs
            self._cell.adopt(result.record, result.summary)
            if result.remeasured:
                text = f"{result.remeasured} cycles were measured again to the new cutoff and window"
                self._reporter.event("recomputed", text)
            if result.gaps:
                gaps = ", ".join(result.gaps[:_GAPS_NAMED]) + (" and others" if result.gaps[_GAPS_NAMED:] else "")
                self._reporter.event("data dropped", f"the history of {job.record.cell_id} has lost cycles {gaps}")
            done()
            self._after()

        if self._job is job:
            for sql, params in result.writes:
                history.write(sql, params, urgent=True)
            changes_rows = job.earlier is not None or not job.record.is_measured_to(job.settings)
            history.after_commit(adopt) if changes_rows else adopt()

    def _failed(self, error: Exception) -> None:
        self._not_before = self._ports.now().mono + _RETRY_S
        if not isinstance(error, USER_ERRORS):
            self._reporter.crashed(error)


class _RecordedWrites(NoHistory):
    def __init__(self) -> None:
        super().__init__()
        self.writes: list[tuple[str, Params]] = []

    def write(self, sql: str, params: Params = (), *, urgent: bool = False) -> None:
        self.writes.append((sql, params))


def review(job: ReviewJob, history: History | None = None) -> Review:
    store, recorded = BatteryStore(history or History.read_only(job.path)), _RecordedWrites()
    writer, settings, (high_v, low_v) = BatteryStore(recorded), job.settings, job.settings.window_v
    record = job.record._replace(cutoff_v=settings.cutoff_v, high_v=high_v, low_v=low_v)
    rows = store.cycles(record).rows if record == job.record else store.remeasured_rows(record, settings)
    remeasured, gaps = 0 if record == job.record else len(rows), _gaps(rows)
    if job.earlier is not None:
        stored = store.cycles(record, with_curves=True)
        curves = [curve for row, curve in zip(*stored, strict=True) if not math.isnan(row[AT["wall"]])]
        rows, gaps = after_import(job.earlier, rows, settings.cutoff_v), []
    judged = judge_one(measurements_of(rows, settings.cutoff_v), job.limit)
    writer.put_cell(record)
    if job.earlier is not None:
        writer.remove_cycles(record)
        writer.put(record, judged, StoredCycles(rows, [None] * (len(rows) - len(curves)) + curves))
    elif remeasured:
        writer.put_measurements(record, judged, rows)
    else:
        writer.revise(record, judged, np.flatnonzero(judged.valid != store.validity(record)))
    writer.forget_summaries(record.channel)  # until the new one is stored, which may be a commit later
    summary = CellSummary.of(judged, rows, footing_of(record, settings, job.limit))
    return Review(record, summary, recorded.writes, remeasured, gaps)


def _gaps(rows: Floats) -> list[str]:
    """Measured cycles are numbered without a break, but for those that each says were missed before it."""
    cycle = rows[:, AT["cycle"]]
    first, last = np.append(0, cycle[:-1]) + 1, cycle - np.nan_to_num(rows[:, AT["missed_before"]]) - 1
    lost = np.flatnonzero((last >= first) & np.isfinite(rows[:, AT["wall"]]))
    return [f"{first[at]:.0f}" + (f" to {last[at]:.0f}" if last[at] > first[at] else "") for at in lost]
