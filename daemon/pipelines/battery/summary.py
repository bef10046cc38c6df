"""What is kept ready of a cell, in memory and on the disk, so that a start or a status reads no history."""

import math
import zlib
from functools import cache
from importlib.metadata import version
from typing import NamedTuple

from msgspec.structs import astuple

from daemon.pipelines.battery.store import CellRecord
from models.arrays import Floats
from models.cycles.accounting import AT, discharge_in
from models.cycles.cycle import CycleSettings, Discharge
from models.cycles.history import CellHistory, LifeLimit


class JudgedCycle(NamedTuple):
    cycle: int
    valid: bool
    trend_ah: float  # its capacity, on the footing of the cell's first conditions


class CellSummary(NamedTuple):
    last: JudgedCycle | None = None
    last_wall: float | None = None
    last_reason: str | None = None
    capacity_ah: float | None = None  # of the last valid cycle, and its discharge
    last_valid: tuple[float | None, ...] = ()
    soh: float | None = None
    threshold: float | None = None
    changed_at: float = 0.0  # the age at the last lasting change of conditions
    verdicts: bytes = b""  # compressed, to tell which of the stored ones a new cycle revises
    eol_cycle: int | None = None
    checksum: int = 0  # of the rows
    footing: str = ""  # empty while the history has yet to be judged as the settings ask

    @classmethod
    def of(cls, history: CellHistory, rows: Floats, footing: str) -> "CellSummary":
        valid = rows[history.valid][-1:]
        wall = rows[-1, AT["wall"]] if len(rows) else math.nan
        return cls(
            JudgedCycle(int(history.last_age), bool(history.valid[-1]), history.capacity.item(-1))
            if len(rows)
            else None,
            None if math.isnan(wall) else float(wall),
            history.reason(-1) if len(rows) else None,
            valid.item(AT["capacity_ah"]) if len(valid) else None,
            astuple(usual) if len(valid) and (usual := discharge_in(valid[0])) else (),
            history.soh and float(history.soh),
            history.threshold and float(history.threshold),
            float(history.changes[-1].age) if history.changes else 0.0,
            zlib.compress(history.verdict.tobytes()),
            None if history.eol_age is None else math.ceil(history.eol_age),
            zlib.crc32(rows.tobytes()),
            footing,
        )

    @property
    def usual(self) -> Discharge | None:
        return Discharge(*self.last_valid) if self.last_valid else None  # type: ignore[arg-type]

    @property
    def last_cycle(self) -> int:
        return self.last.cycle if self.last else 0


def footing_of(cell: CellRecord, settings: CycleSettings, limit: LifeLimit) -> str:
    """All that a summary rests on, but for the cycles. Another release may judge them differently."""
    return f"{_release()} {cell.serial} {settings.cutoff_v} {settings.window_v} {limit}"


@cache
def _release() -> str:
    return version("prognosd")
