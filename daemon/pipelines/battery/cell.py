"""The cell that is on a channel: its discharges are counted, judged with its whole history, stored and published."""

import math
import zlib
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from daemon.core.ports import Reporter
from daemon.errors import InputError
from daemon.pipelines.battery.kind import CycleMessage
from daemon.pipelines.battery.store import BatteryStore, CellRecord, CellSource, StoredCycles
from drivers.reading import Instant
from models.arrays import Floats
from models.cycles.accounting import AT, discharge_in, measured_row, measurements_of
from models.cycles.cycle import CycleSettings, Discharge, DischargeCurve, FinishedDischarge
from models.cycles.history import CellHistory, LifeLimit, judge_cells, judge_one
from models.cycles.importing import after_import
from models.cycles.measurements import CellMeasurements
from models.cycles.missed import Outage, has_not_aged, missed_cycles
from models.cycles.screening import DischargeColumns
from models.cycles.verdicts import LEAST_CYCLES, Swap

# A correction is worth publishing from this size.
_MATERIAL = 0.005
# With no cutoff and no earlier cycle, a discharge that lost this share of its voltage is probably complete.
_FULL_FALL = 0.2


class JudgedCycle(NamedTuple):
    cycle: int
    valid: bool
    trend_ah: float  # its capacity, on the footing of the cell's first conditions


class CellSummary(NamedTuple):
    """All that stays in memory of a cell between its cycles."""

    last: JudgedCycle | None
    last_wall: float | None
    last_reason: str | None
    capacity_ah: float | None  # of the last valid cycle, and its discharge
    usual: Discharge | None
    soh: float | None
    threshold: float | None
    changed_at: float  # the age at the last lasting change of conditions
    verdicts: bytes  # compressed, to tell which of the stored ones a new cycle revises

    @classmethod
    def of(cls, history: CellHistory, rows: Floats) -> "CellSummary":
        valid = rows[history.valid][-1:]
        wall = rows[-1, AT["wall"]] if len(rows) else math.nan
        return cls(
            JudgedCycle(int(history.last_age), bool(history.valid[-1]), history.capacity[-1]) if len(rows) else None,
            None if math.isnan(wall) else float(wall),
            history.reason(-1) if len(rows) else None,
            valid.item(AT["capacity_ah"]) if len(valid) else None,
            discharge_in(valid[0]) if len(valid) else None,
            history.soh,
            history.threshold,
            history.changes[-1].age if history.changes else 0.0,
            zlib.compress(history.verdict.tobytes()),
        )


class CellOnTest:
    """The history stays on the disk, and is read for each new cycle. What has yet to reach the disk waits here."""

    def __init__(
        self,
        record: CellRecord,
        settings: CycleSettings,
        limit: LifeLimit,
        store: BatteryStore,
        reporter: Reporter,
        end_changed: Callable[[CellRecord, int | None], None],
    ) -> None:
        """`end_changed` hears of a life that has ended, or of the end that was withdrawn."""
        self.record, self._settings, self._limit, self._store = record, settings, limit, store
        self._reporter, self._end_changed = reporter, end_changed
        self._unsaved = StoredCycles.none()
        self._is_whole = False  # whether the unsaved cycles take the place of all that the disk has

    @cached_property
    def summary(self) -> CellSummary:
        if not self.record.is_measured_to(self._settings):
            self._rewrite(self._store.cycles(self.record, with_curves=True).remeasured(self._settings))
            if count := len(self._unsaved.rows):
                self._reporter.event("recomputed", f"{count} cycles were measured again to the new cutoff and window")
            return self.summary
        stored = self._store.cycles(self.record)
        history = self._judged(stored)
        self._store.revise(self.record, history, np.flatnonzero(history.valid != self._store.validity(self.record)))
        return self._summarise(history, stored.rows)

    def source(self) -> CellSource:
        """For the worker, which can read the history as it now stands, with its curves."""
        until = self.summary.last.cycle if self.summary.last else 0
        return CellSource(
            self._store.history.path, self.record, self._settings, self._limit, self._unsaved, self._is_whole, until
        )

    def history(self) -> CellHistory:
        """Without curves."""
        return self._judged(self._cycles())

    def looks_finished(self, finished: FinishedDischarge) -> bool:
        discharge, usual = finished.discharge, self.summary.usual
        if (end_v := self._settings.cutoff_v or (usual.end_v if usual else None)) is None:
            return discharge.end_v < (1 - _FULL_FALL) * discharge.start_v
        whole = measurements_of(measured_row(finished, CycleSettings())[None], None)
        return bool(DischargeColumns(whole, 0).has_reached(end_v))

    def add(self, finished: FinishedDischarge, outages: Sequence[Outage], from_start: bool, at: Instant) -> bool:
        """Returns whether anything was published, as `correct` does."""
        stored, last = self._cycles(), self.summary.last
        seen = [(int(row[0]), each) for row in stored.rows[-2 * LEAST_CYCLES :] if (each := discharge_in(row))]
        capacity_ah = finished.curve.capacity_ah(self._settings.cutoff_v)
        missed = missed_cycles(
            seen, finished.discharge, outages, lambda count: has_not_aged(self.history(), capacity_ah, count)
        )
        number = (last.cycle if last else 0) + 1 + (missed or 0)
        if missed is None:
            self._reporter.event(
                "cycles missed", f"cycles may have gone unseen before cycle {number}; none was counted"
            )
        elif missed:
            self._reporter.event(
                "cycles missed", f"{missed} cycles went unseen before cycle {number}, and were counted"
            )
        opens_test = from_start and self.record.serial == 1 and not seen
        values = {"cycle": number, "wall": at.wall, "missed_before": missed or 0, "opens_test": opens_test}
        return self._enter(stored, measured_row(finished, self._settings, **values), finished.curve, at)

    def correct(self, finished: FinishedDischarge, at: Instant) -> bool:
        """The last discharge, now that it is certainly over. It is published again only if it differs."""
        stored, discharge = self._cycles(self.source().last_cycle), finished.discharge
        seen = discharge_in(stored.rows[-1]) if len(stored.rows) else None
        if not (seen and math.isclose(seen.started_s, discharge.started_s, rel_tol=1e-12)):
            return False
        if seen.seconds == discharge.seconds and seen.end_seen:
            return False
        row = measured_row(finished, self._settings, **dict(zip(AT, stored.rows[-1].tolist(), strict=True)))
        row[AT["wall"]] = at.wall
        return self._enter(self._cycles(), row, finished.curve, at, early_ah=stored.rows[-1, AT["capacity_ah"]])

    def ids_used(self) -> set[str]:
        return {record.cell_id for record in (self.record, *self._store.cells(self.record.channel))}

    def replace(self, cell_id: str | None = None) -> None:
        """Another cell has taken its place."""
        serial = self.record.serial + 1
        self.update(serial=serial, cell_id=cell_id or f"{self.record.channel}-{serial}", eol_cycle=None)
        self._rewrite(StoredCycles.none())

    def update(self, **changes: object) -> None:
        self.record = self.record._replace(**changes)  # type: ignore[arg-type]
        self._store.put_cell(self.record)

    def import_earlier(self, earlier: CellMeasurements) -> None:
        stored = self._committed(self.record)
        rows = after_import(earlier, stored.rows, self._settings.cutoff_v)
        curves = [
            curve for row, curve in zip(stored.rows, stored.curves, strict=True) if not math.isnan(row[AT["wall"]])
        ]
        self._rewrite(StoredCycles(rows, [None] * (len(rows) - len(curves)) + curves))

    def undo_swap(self, at: Instant) -> CellRecord:
        """Give its cycles back to the cell before, for good. Returns the cell that is no more."""
        later, mistaken = self._committed(self.record), self.record
        if not (len(later.rows) and (first := later.rows[0, AT["swapped_at"]]) > 0):
            raise InputError(f"{mistaken.cell_id} was not inferred from a swap, so there is none to undo")
        self.record = self._store.cells(mistaken.channel)[-2]._replace(type=mistaken.type)
        earlier = self._committed(self.record)
        if not self.record.is_measured_to(self._settings):
            earlier = earlier.remeasured(self._settings)
        start = max(first, earlier.rows[-1, 0] + 1 if len(earlier.rows) else 0)
        later.rows[:, AT["cycle"]] += start - later.rows[0, AT["cycle"]]
        later.rows[0, [AT["same_cell"], AT["swapped_at"]]] = 1, np.nan
        self._store.remove_cell(mistaken)
        self._publish(self._rewrite(earlier.overlaid(later)), len(earlier.rows), at)
        return mistaken

    def _judged(self, stored: StoredCycles) -> CellHistory:
        return judge_one(measurements_of(stored.rows, self._settings.cutoff_v), self._limit)

    def _cycles(self, since: float = 0) -> StoredCycles:
        assert self.summary  # which measures them again if the settings have changed
        return self._unsaved if self._is_whole else self._store.cycles(self.record, since=since).overlaid(self._unsaved)

    def _committed(self, record: CellRecord) -> StoredCycles:
        assert self.summary
        self._store.history.commit()
        if fault := self._store.history.fault:
            raise InputError(fault)
        return self._store.cycles(record, with_curves=True)

    def _enter(
        self, stored: StoredCycles, row: Floats, curve: DischargeCurve, at: Instant, early_ah: float = math.nan
    ) -> bool:
        before, new = self.summary, StoredCycles(row[None], [curve])
        stored = stored.overlaid(new)
        self._keep(self._unsaved.overlaid(new))
        measured = measurements_of(stored.rows, self._settings.cutoff_v)
        history = judge_cells(measured, self._limit)[-1]
        if history.swaps:
            swap = history.swaps[-1]
            self._swap(swap._replace(age=measured.age[swap.row]), stored, at)
            return True
        self._store.put(self.record, history, new, len(history) - 1)
        self._revise(history, len(history) - 1)
        self._summarise(history, stored.rows)
        if history.changes and (change := history.changes[-1]).age > before.changed_at:
            share = f"which gives {change.capacity_share:.1%} of the first capacity"
            text = f"from cycle {change.age:.0f} on, {change.conditions}, {share}, is the new normal"
            self._reporter.event("conditions changed", text)
        was_valid = before.last and before.last.valid
        if was_valid == history.valid[-1] and math.isclose(row[AT["capacity_ah"]], early_ah, rel_tol=_MATERIAL):
            return False
        self._publish(history, len(history) - 1, at)
        return True

    def _swap(self, swap: Swap, stored: StoredCycles, at: Instant) -> None:
        old, moved = (
            self.record,
            self._store.cycles(self.record, True, swap.age).overlaid(self._unsaved.since(swap.age)),
        )
        kept = StoredCycles(stored.rows[: swap.row], [])
        self._store.remove_cycles(old, swap.age)
        self._revise(history := self._judged(kept), swap.row)
        self._summarise(history, kept.rows)
        self.replace()
        moved.rows[:, AT["cycle"]] -= swap.age - 1
        moved.rows[0, AT["swapped_at"]] = swap.age
        outcome = f"{old.cell_id} is kept, and {self.record.cell_id} starts there. If it is one cell, send undo_swap"
        self._reporter.event("cell swapped", f"at cycle {swap.age:.0f}, {swap.evidence}: {outcome}")
        self._publish(self._rewrite(moved), 0, at)

    def _revise(self, history: CellHistory, count: int) -> None:
        was = np.frombuffer(zlib.decompress(self.summary.verdicts), np.int8)[:count]
        self._store.revise(self.record, history, np.flatnonzero(history.verdict[: len(was)] != was))

    def _rewrite(self, stored: StoredCycles) -> CellHistory:
        high_v, low_v = self._settings.window_v
        self.update(cutoff_v=self._settings.cutoff_v, high_v=high_v, low_v=low_v)
        history = self._judged(stored)
        self._store.remove_cycles(self.record)
        self._store.put(self.record, history, stored)
        self._is_whole = True
        self._keep(stored)
        self._summarise(history, stored.rows)
        return history

    def _keep(self, unsaved: StoredCycles) -> None:
        self._unsaved = unsaved
        self._store.history.after_commit(partial(self._forget, unsaved))

    def _forget(self, saved: StoredCycles) -> None:
        if saved is self._unsaved and not self._store.history.fault:
            self._unsaved, self._is_whole = StoredCycles.none(), False

    def _summarise(self, history: CellHistory, rows: Floats) -> CellSummary:
        self.summary = CellSummary.of(history, rows)
        was, ended = self.record.eol_cycle, None if history.eol_age is None else math.ceil(history.eol_age)
        if ended != was:
            self.update(eol_cycle=ended)
            name = self.record.cell_id
            if was is not None and (ended is None or ended > was):
                self._reporter.event(
                    "end of life withdrawn", f"the life of {name} did not end at cycle {was} after all"
                )
                self._end_changed(self.record._replace(eol_cycle=None), was)
            if ended is not None and (was is None or ended > was):
                self._reporter.event("end of life", f"{name} fell below {history.threshold:.6g} Ah at cycle {ended}")
                self._end_changed(self.record, None)
        return self.summary

    def _publish(self, history: CellHistory, first: int, at: Instant) -> None:
        for row in range(first, len(history)):
            self._reporter.publish(CycleMessage(self.record.cell_id, **history.row(row)), at)
