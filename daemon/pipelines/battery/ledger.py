"""The cycles of the cell that is on a channel: numbered, judged and stored."""

import copy
import math
from collections.abc import Callable, Sequence

import numpy as np

from daemon.errors import InputError
from daemon.pipelines.battery import rejudging
from daemon.pipelines.battery.store import BatteryStore, Cell, StoredCycle
from models.cycles.cycle import Cycle, CycleSettings, FinishedDischarge
from models.cycles.history import CellHistory, trend
from models.cycles.judging import LASTING_CYCLES, CycleJudge, UsualDischarge, has_reached
from models.cycles.missed import Outage, missed_cycles

# With no cutoff and no earlier cycle, a discharge that lost this share of its voltage is probably complete.
_FULL_FALL = 0.2
# A correction is worth publishing from this size.
_MATERIAL = 0.005


class Ledger:
    """Only the trend and the last few cycles are kept in memory. `report` takes the kind and the text of an event."""

    history: CellHistory
    last_wall: float | None

    def __init__(
        self, cell: Cell, settings: CycleSettings, store: BatteryStore, report: Callable[[str, str], None]
    ) -> None:
        self.cell, self._settings, self._store, self._report = cell, settings, store, report
        if cell.is_measured_to(settings):
            self._go_on_from(store.recent(cell), store.trend(cell))
            return
        high_v, low_v = settings.window_v
        self._replace(rejudging.remeasured(store.cycles(cell), settings))
        self.update_cell(cell._replace(cutoff_v=settings.cutoff_v, high_v=high_v, low_v=low_v))
        if self.last:
            report("recomputed", f"{len(self.history.cycle)} cycles were measured again to the new cutoff and window")

    @property
    def last(self) -> Cycle | None:
        return self._judge.recent[-1] if self._judge.recent else None

    @property
    def last_valid(self) -> Cycle | None:
        return next(reversed(self._judge.regular), None)

    @property
    def usual_pause_s(self) -> float | None:
        last = self.last_valid
        return last.discharge.longest_pause_s if last and last.discharge else None

    def looks_finished(self, finished: FinishedDischarge) -> bool:
        discharge, capacity_ah = finished.discharge, finished.curve.capacity_ah()
        usual = UsualDischarge.of(self._judge.regular[-LASTING_CYCLES:])
        end_v = self._settings.cutoff_v or (usual and usual.end_v)
        if end_v is None:
            return discharge.end_v < (1 - _FULL_FALL) * discharge.start_v
        return has_reached(discharge, capacity_ah, end_v)

    def add(self, finished: FinishedDischarge, outages: Sequence[Outage], wall: float) -> list[Cycle]:
        """Returns the cycles to publish: this one or, if it shows that the cell was swapped, all the new cell's."""
        if self._is_last(finished):
            # A kill fell between storing this cycle and saving the detector.
            return []
        cycle = Cycle.measure(self.history.last_cycle + 1, finished, self._settings)
        missed = missed_cycles(self._judge.recent, cycle, outages)
        if missed is None:
            self._report("cycles missed", f"cycles may have gone unseen before cycle {cycle.cycle}; none was counted")
        elif missed:
            cycle.cycle, cycle.missed_before = cycle.cycle + missed, missed
            self._report("cycles missed", f"{missed} cycles went unseen before cycle {cycle.cycle}, and were counted")
        return self._enter(cycle, finished, wall)

    def correct(self, finished: FinishedDischarge, wall: float) -> list[Cycle]:
        """The last discharge, now that it is certainly over. Returns it only if it differs from what was published."""
        early = self.last
        if not (early and early.discharge and self._is_last(finished)):
            return []
        if early.discharge.seconds == finished.discharge.seconds and early.discharge.end_seen:
            return []
        self._judge.recent.pop()
        cycle = Cycle.measure(early.cycle, finished, self._settings, early.missed_before)
        entered = self._enter(cycle, finished, wall)
        same = cycle.valid == early.valid and math.isclose(cycle.capacity_ah, early.capacity_ah, rel_tol=_MATERIAL)
        return [] if same and len(entered) == 1 else entered

    def new_cell(self, cell_id: str | None = None) -> None:
        serial = self.cell.serial + 1
        self.update_cell(
            self.cell._replace(serial=serial, cell_id=cell_id or default_id(self.cell.channel, serial), eol_cycle=None)
        )
        self._go_on_from([], trend([]))

    def import_earlier(self, earlier: CellHistory) -> None:
        if not earlier.valid.any():
            raise InputError("it holds no valid cycle")
        self._store.history.commit()
        if fault := self._store.history.fault:
            raise InputError(fault)
        self._replace(rejudging.after_import(earlier, self._store.cycles(self.cell), self._settings))

    def update_cell(self, cell: Cell) -> None:
        self.cell = cell
        self._store.put_cell(cell)

    def _is_last(self, finished: FinishedDischarge) -> bool:
        last = self.last.discharge if self.last else None
        return last is not None and math.isclose(last.started_s, finished.discharge.started_s, rel_tol=1e-12)

    def _enter(self, cycle: Cycle, finished: FinishedDischarge, wall: float) -> list[Cycle]:
        before = [(earlier, copy.copy(earlier)) for earlier in self._judge.recent]
        self._judge.add(cycle)
        revised = [earlier for earlier, was in before if (earlier.kind, earlier.reason) != (was.kind, was.reason)]
        self._store.put_cycle(self.cell, StoredCycle(cycle, finished.curve, wall))
        self.last_wall = wall
        if self._judge.recent[0].starts_new_cell:
            return self._split_off(self._judge.recent)
        for earlier in revised:
            self._store.revise_cycle(self.cell, earlier)
        self.history = _updated(self.history, [*revised, cycle])
        if cycle.valid and any(
            earlier.valid and earlier.capacity_scale != was.capacity_scale for earlier, was in before
        ):
            self._report(
                "conditions changed", f"from cycle {revised[0].cycle} on, {_conditions(cycle)} is the new normal"
            )
        return [cycle]

    def _split_off(self, cycles: list[Cycle]) -> list[Cycle]:
        old, first = self.cell, cycles[0].cycle
        last_ah = self.history.capacity_ah[self.history.valid][-1]
        self.new_cell()
        self._store.move_cycles(old, self.cell, first)
        for cycle in cycles:
            cycle.cycle, cycle.starts_new_cell = cycle.cycle - first + 1, False
            self._store.revise_cycle(self.cell, cycle)
        self._judge.recent, self.history = cycles, trend(cycles)
        jump = (
            f"the capacity jumped from {last_ah:.4g} Ah to {cycles[0].capacity_ah:.4g} Ah at cycle {first}, and stayed"
        )
        self._report("cell swapped", f"{jump}: {old.cell_id} is kept, and {self.cell.cell_id} starts there")
        return cycles

    def _replace(self, stored: Sequence[StoredCycle]) -> None:
        self._store.replace_cycles(self.cell, stored)
        self._go_on_from(stored, trend([each.cycle for each in stored]))

    def _go_on_from(self, stored: Sequence[StoredCycle], history: CellHistory) -> None:
        self._judge = CycleJudge(self._settings.cutoff_v, [each.cycle for each in stored])
        self.history = history
        self.last_wall = stored[-1].wall if stored else None


def default_id(channel: str, serial: int) -> str:
    return f"{channel}-{serial}"


def _conditions(cycle: Cycle) -> str:
    temperature = "" if cycle.temperature_c is None else f" at {cycle.temperature_c:.0f} degC"
    return f"{cycle.current_a:.3g} A{temperature}, which gives {1 / cycle.capacity_scale:.1%} of the first capacity,"


def _updated(history: CellHistory, cycles: Sequence[Cycle]) -> CellHistory:
    kept, new = ~np.isin(history.cycle, [cycle.cycle for cycle in cycles]), trend(cycles)
    columns = [np.concatenate((old[kept], added)) for old, added in zip(history.columns, new.columns, strict=True)]
    order = columns[0].argsort(kind="stable")
    cycle, capacity_ah, window_time_s, valid = (column[order] for column in columns)
    return CellHistory(cycle, capacity_ah, window_time_s, valid, judged=True)
