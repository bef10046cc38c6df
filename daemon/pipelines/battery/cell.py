"""The cell that is on a channel: its discharges are counted, stored and published as cycles."""

import math
from collections.abc import Sequence
from functools import cached_property

from daemon.core.ports import Reporter
from daemon.errors import InputError
from daemon.pipelines.battery.kind import CycleMessage
from daemon.pipelines.battery.store import BatteryStore, CellRecord
from drivers.reading import Instant
from models.cycles.accounting import CountedCycle, CycleAccounting, StoredCycle, after_import, remeasured
from models.cycles.cycle import Cycle, CycleSettings, DischargeCurve, FinishedDischarge
from models.cycles.history import CellHistory, history_of, trend
from models.cycles.missed import Outage

# A correction is worth publishing from this size.
_MATERIAL = 0.005
_CYCLE_FIELDS = [field for field in CycleMessage.__struct_fields__ if field != "cell_id"]


class CellOnTest:
    """Only the trend and the last few cycles are in memory, and they are read when they are first needed."""

    def __init__(self, record: CellRecord, settings: CycleSettings, store: BatteryStore, reporter: Reporter) -> None:
        self.record, self._settings, self._store, self._reporter = record, settings, store, reporter
        self.last_wall: float | None = None

    @cached_property
    def cycles(self) -> CycleAccounting:
        self._read()
        return self.cycles

    @cached_property
    def history(self) -> CellHistory:
        self._read()
        return self.history

    def add(self, finished: FinishedDischarge, outages: Sequence[Outage], from_start: bool, at: Instant) -> list[Cycle]:
        """Returns the cycles published: this one or, if it shows that the cell was swapped, all the new cell's."""
        counted = self.cycles.add(finished, outages, from_start and self.record.serial == 1)
        number, missed = counted.cycle.cycle, counted.cycle.missed_before
        if counted.may_follow_unseen:
            self._reporter.event(
                "cycles missed", f"cycles may have gone unseen before cycle {number}; none was counted"
            )
        elif missed:
            self._reporter.event(
                "cycles missed", f"{missed} cycles went unseen before cycle {number}, and were counted"
            )
        return self._publish(self._enter(counted, finished.curve, at.wall), at)

    def correct(self, finished: FinishedDischarge, from_start: bool, at: Instant) -> list[Cycle]:
        """The last discharge, now that it is certainly over. It is published again only if it differs."""
        early = self.cycles.last
        if not (early and (counted := self.cycles.correct(finished, from_start and self.record.serial == 1))):
            return []
        cycle, entered = counted.cycle, self._enter(counted, finished.curve, at.wall)
        same = cycle.valid == early.valid and math.isclose(cycle.capacity_ah, early.capacity_ah, rel_tol=_MATERIAL)
        return [] if same and not counted.swapped_at else self._publish(entered, at)

    def ids_used(self) -> set[str]:
        return {record.cell_id for record in (self.record, *self._store.cells(self.record.channel))}

    def replace(self, cell_id: str | None = None, first_cycles: Sequence[StoredCycle] = ()) -> None:
        """Another cell has taken its place."""
        self._go_on_from(first_cycles, trend([each.cycle for each in first_cycles]))
        serial = self.record.serial + 1
        self.update(serial=serial, cell_id=cell_id or f"{self.record.channel}-{serial}", eol_cycle=None)

    def update(self, **changes: object) -> None:
        self.record = self.record._replace(**changes)  # type: ignore[arg-type]
        self._store.put_cell(self.record)

    def import_earlier(self, earlier: CellHistory) -> None:
        self._store.history.commit()
        if fault := self._store.history.fault:
            raise InputError(fault)
        self._rewrite(after_import(earlier, self._store.cycles(self.record), self._settings))

    def _enter(self, counted: CountedCycle, curve: DischargeCurve, wall: float) -> list[Cycle]:
        cycle, cycles = counted.cycle, [*counted.revised, counted.cycle]
        if counted.swapped_at:
            old, last_ah = self.record, self.history.capacity_ah[self.history.valid][-1]
            cycles[0].starts_new_cell = False  # the store gives each cell its own rows
            self.replace(first_cycles=[StoredCycle(each, None, wall) for each in cycles])
            self._store.move_cycles(old, self.record, counted.swapped_at)
            jump = f"from {last_ah:.4g} Ah to {cycles[0].capacity_ah:.4g} Ah at cycle {counted.swapped_at}"
            outcome = f"{old.cell_id} is kept, and {self.record.cell_id} starts there"
            self._reporter.event("cell swapped", f"the capacity jumped {jump}, and stayed: {outcome}")
        for earlier in counted.revised:
            self._store.revise_cycle(self.record, earlier)
        self._store.put_cycle(self.record, StoredCycle(cycle, curve, wall))
        self.history, self.last_wall = self._updated(cycles), wall
        if counted.is_new_normal:
            change = f"from cycle {cycles[0].cycle} on, {_conditions(cycle)} is the new normal"
            self._reporter.event("conditions changed", change)
        return cycles if counted.swapped_at else [cycle]

    def _updated(self, cycles: Sequence[Cycle]) -> CellHistory:
        old = self.history.measured
        assert old.window_time_s is not None and old.valid is not None
        rows = {row[0]: row for row in zip(old.age, old.capacity, old.window_time_s, old.valid, strict=True)}
        rows |= {each.cycle: (each.cycle, each.trend_ah, each.trend_window_s, each.valid) for each in cycles}
        return history_of(sorted(rows.values()))

    def _publish(self, cycles: list[Cycle], at: Instant) -> list[Cycle]:
        for cycle in cycles:
            self._reporter.publish(CycleMessage(self.record.cell_id, *(getattr(cycle, f) for f in _CYCLE_FIELDS)), at)
        return cycles

    def _read(self) -> None:
        if self.record.is_measured_to(self._settings):
            self._go_on_from(self._store.recent(self.record), self._store.trend(self.record))
            return
        self._rewrite(remeasured(self._store.cycles(self.record), self._settings))
        if count := len(self.history.cycle):
            self._reporter.event("recomputed", f"{count} cycles were measured again to the new cutoff and window")

    def _rewrite(self, stored: Sequence[StoredCycle]) -> None:
        self._store.replace_cycles(self.record, stored)
        high_v, low_v = self._settings.window_v
        self.update(cutoff_v=self._settings.cutoff_v, high_v=high_v, low_v=low_v)
        self._go_on_from(stored, trend([each.cycle for each in stored]))

    def _go_on_from(self, stored: Sequence[StoredCycle], history: CellHistory) -> None:
        self.cycles, self.history = CycleAccounting(self._settings, [each.cycle for each in stored]), history
        self.last_wall = stored[-1].wall if stored else None


def _conditions(cycle: Cycle) -> str:
    temperature = "" if cycle.temperature_c is None else f" at {cycle.temperature_c:.0f} degC"
    return f"{cycle.current_a:.3g} A{temperature}, which gives {1 / cycle.capacity_scale:.1%} of the first capacity,"
