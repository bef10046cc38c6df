"""The battery tables of the history. No retention limit touches cells or cycles."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from config.battery import Battery
from daemon.core.pipeline import Export
from daemon.storage.history import History
from models.cycles.accounting import StoredCycle
from models.cycles.cycle import Cycle, CycleSettings, DischargeCurve
from models.cycles.history import CellHistory, history_of
from models.cycles.judging import ESTABLISHED_CYCLES

# The bulky part of a cycle has its own table, so that reading a trend touches few pages.
_TABLES = """
CREATE TABLE IF NOT EXISTS battery_cells (
    channel TEXT, serial INTEGER, cell_id TEXT, type TEXT, cutoff_v REAL, high_v REAL, low_v REAL, eol_cycle INTEGER,
    PRIMARY KEY (channel, serial));
CREATE TABLE IF NOT EXISTS battery_cycles (
    channel TEXT, serial INTEGER, cycle INTEGER, wall REAL, capacity_ah REAL, window_time_s REAL, valid INTEGER,
    reason TEXT, current_a REAL, temperature_c REAL, missed_before INTEGER, trend_ah REAL, trend_window_s REAL,
    PRIMARY KEY (channel, serial, cycle));
CREATE TABLE IF NOT EXISTS battery_details (
    channel TEXT, serial INTEGER, cycle INTEGER, record BLOB, curve BLOB, PRIMARY KEY (channel, serial, cycle));
CREATE TABLE IF NOT EXISTS battery_misses (
    wall REAL, channel TEXT, cell_id TEXT, cycle INTEGER, expected_ah REAL, capacity_ah REAL, model_version INTEGER)
"""
_OF_CELL = "channel = ? AND serial = ?"
_CYCLE_TABLES = "battery_cycles", "battery_details"


class CellRecord(NamedTuple):
    """A cell's stay on a channel, and the settings that it was measured to. The highest serial is there now."""

    channel: str
    serial: int
    cell_id: str
    type: str | None
    cutoff_v: float | None
    high_v: float
    low_v: float
    eol_cycle: int | None = None

    @property
    def key(self) -> tuple[str, int]:
        return self.channel, self.serial

    @property
    def label(self) -> str:
        return f"{self.channel}/{self.serial}"

    def is_measured_to(self, settings: CycleSettings) -> bool:
        return (self.cutoff_v, self.high_v, self.low_v) == (settings.cutoff_v, *settings.window_v)


class BatteryStore:
    def __init__(self, history: History) -> None:
        self.history = history

    def create(self) -> None:
        self.history.create(_TABLES)
        self.history.expire("battery_misses", "wall")

    def cells(self, channel: str | None = None) -> list[CellRecord]:
        where, params = ("WHERE channel = ?", (channel,)) if channel else ("", ())
        return list(
            map(CellRecord._make, self.history.query(f"SELECT * FROM battery_cells {where} ORDER BY 1, 2", params))
        )

    def trend(self, cell: CellRecord) -> CellHistory:
        sql = f"SELECT cycle, trend_ah, trend_window_s, valid FROM battery_cycles WHERE {_OF_CELL} ORDER BY cycle"
        return history_of(self.history.query(sql, cell.key))

    def recent(self, cell: CellRecord) -> list[StoredCycle]:
        """The last cycles and the last valid ones: what a judge needs to go on."""
        last = f"SELECT cycle FROM battery_cycles WHERE {_OF_CELL} {{}} ORDER BY cycle DESC LIMIT {ESTABLISHED_CYCLES}"
        which = f"AND cycle IN (SELECT * FROM ({last.format('')}) UNION SELECT * FROM ({last.format('AND valid')}))"
        return self._cycles("NULL", which, cell.key * 3)

    def cycles(self, cell: CellRecord) -> list[StoredCycle]:
        return self._cycles("curve", "", cell.key)

    def put_cell(self, cell: CellRecord) -> None:
        self.history.write("REPLACE INTO battery_cells VALUES (?, ?, ?, ?, ?, ?, ?, ?)", cell, urgent=True)

    def put_cycle(self, cell: CellRecord, stored: StoredCycle) -> None:
        cycle, curve, wall = stored
        key = *cell.key, cycle.cycle
        measured = cycle.capacity_ah, cycle.window_time_s, cycle.valid, cycle.reason, cycle.current_a
        row = *key, wall, *measured, cycle.temperature_c, cycle.missed_before, cycle.trend_ah, cycle.trend_window_s
        details = *key, msgspec.msgpack.encode(cycle), curve and curve.to_bytes()
        self.history.write(f"REPLACE INTO battery_cycles VALUES ({', '.join('?' * len(row))})", row, urgent=True)
        self.history.write("REPLACE INTO battery_details VALUES (?, ?, ?, ?, ?)", details, urgent=True)

    def revise_cycle(self, cell: CellRecord, cycle: Cycle) -> None:
        where, key = f"WHERE {_OF_CELL} AND cycle = ?", (*cell.key, cycle.cycle)
        verdict = cycle.valid, cycle.reason, cycle.trend_ah, cycle.trend_window_s
        columns = "valid = ?, reason = ?, trend_ah = ?, trend_window_s = ?"
        self.history.write(f"UPDATE battery_cycles SET {columns} {where}", (*verdict, *key), urgent=True)
        record = msgspec.msgpack.encode(cycle)
        self.history.write(f"UPDATE battery_details SET record = ? {where}", (record, *key), urgent=True)

    def move_cycles(self, old: CellRecord, new: CellRecord, first: int) -> None:
        """Give `new` the cycles of `old` from `first` on, numbered from 1."""
        for table in _CYCLE_TABLES:
            sql = f"UPDATE {table} SET serial = ?, cycle = cycle - ? WHERE {_OF_CELL} AND cycle >= ?"
            self.history.write(sql, (new.serial, first - 1, *old.key, first), urgent=True)

    def replace_cycles(self, cell: CellRecord, cycles: Sequence[StoredCycle]) -> None:
        for table in _CYCLE_TABLES:
            self.history.write(f"DELETE FROM {table} WHERE {_OF_CELL}", cell.key, urgent=True)
        for stored in cycles:
            self.put_cycle(cell, stored)

    def log_miss(self, cell: CellRecord, cycle: Cycle, expected_ah: float, version: int | None, wall: float) -> None:
        row = wall, cell.channel, cell.cell_id, cycle.cycle, expected_ah, cycle.trend_ah, version
        self.history.write("INSERT INTO battery_misses VALUES (?, ?, ?, ?, ?, ?, ?)", row)

    def _cycles(self, curve_column: str, which: str, params: tuple[Any, ...]) -> list[StoredCycle]:
        tables = "battery_cycles LEFT JOIN battery_details USING (channel, serial, cycle)"
        columns = f"record, {curve_column}, wall, cycle, capacity_ah, window_time_s, valid, reason, trend_ah"
        sql = f"SELECT {columns} FROM {tables} WHERE {_OF_CELL} {which} ORDER BY cycle"
        return [_stored_cycle(*row) for row in self.history.query(sql, params)]


def _stored_cycle(record: bytes, curve: bytes | None, wall: float | None, *summary: Any) -> StoredCycle:
    try:
        return StoredCycle(
            msgspec.msgpack.decode(record, type=Cycle), DischargeCurve.from_bytes(curve) if curve else None, wall
        )
    except (msgspec.DecodeError, TypeError, ValueError):
        # The cycle still counts, though it cannot be measured again.
        number, capacity_ah, window_time_s, valid, reason, trend_ah = summary
        cycle = Cycle(number, capacity_ah, window_time_s, kind="regular" if valid else "faulty", reason=reason)
        cycle.capacity_scale, cycle.window_scale = trend_ah / capacity_ah if capacity_ah else 1.0, None
        return StoredCycle(cycle, None, wall)


def library_folder(state_dir: Path, name: str, section: Battery) -> Path:
    """Channels share a library if their cells are of one type, and are measured and judged alike."""
    cutoff = f"-{section.cutoff_v:g}V" if section.cutoff_v else ""
    return state_dir / "models" / "battery" / f"{section.type or f'_{name}'}-{section.eol_ah:g}Ah{cutoff}"


def export_cycles(history: History) -> Export:
    header = "channel cell_id cycle wall capacity_ah window_time_s valid reason current_a temperature_c missed_before"
    tables = "battery_cycles JOIN battery_cells USING (channel, serial)"
    sql = f"SELECT {header.replace(' ', ', ')} FROM {tables} ORDER BY channel, serial, cycle"
    return header.split(), history.rows(sql)


def export_misses(history: History) -> Export:
    header = "wall channel cell_id cycle expected_ah capacity_ah model_version"
    return header.split(), history.rows("SELECT * FROM battery_misses ORDER BY rowid")
