"""What a battery channel shows on the status screen and page."""

from typing import Literal

import msgspec


class BatteryStatus(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    cell_id: str
    type: str | None
    activity: Literal["discharging", "charging", "resting", "no data"]
    cycle: int  # the last finished discharge
    capacity_ah: float | None  # of the last valid one
    last_cycle_wall: float | None
    last_cycle_reason: str | None  # why the last discharge is not valid
    eol_ah: float
    soh: float | None
    eol_cycle: int | None
    rul_cycles: int | None
    rul_low: int | None
    rul_high: int | None
    method: str
    reason: str | None  # why there is no forecast
    model_version: int | None
    pinned: bool
    learning: bool
    misses: int  # toward the next retraining, over all the cells of this type
    retrain_after: int


class BatteryChart(msgspec.Struct, frozen=True, kw_only=True):
    """Capacities are those of the trend: after a lasting change of rate or temperature they are rescaled."""

    cycle: list[int]
    capacity_ah: list[float]
    valid: list[bool]
    eol_ah: float
    band_cycle: list[float]  # the four are empty without a forecast
    band_ah: list[float]
    band_low_ah: list[float]
    band_high_ah: list[float]
