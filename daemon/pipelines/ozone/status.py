"""What an ozone pipeline reports of itself. Concentrations and errors are in `unit`."""

from typing import Literal

import msgspec


class OzoneStatus(msgspec.Struct, kw_only=True):
    name: str
    method: str
    state: Literal["collecting", "estimating", "training", "on trial", "refused"]
    unit: str | None
    estimate: float | None
    low: float | None
    high: float | None
    in_range: bool | None
    measured: float | None
    reason: str | None  # why there is no estimate
    paused: str | None  # why it is not learning
    recent_error: float | None  # mean absolute error of the published estimate, over about 100 readings
    stored_error: float | None  # the same for the stored version, before drift correction
    model_version: int | None
    pinned: bool
    tolerance: float | None
    samples: int  # readings learned from
    misses: int  # toward the next retraining; while collecting, samples toward the first model
    retrain_after: int
    retrainings: int  # since the start
    rejections: int
    loss: float | None  # share of the commissioning model's output that is missing
    lag_s: float


class OzoneChart(msgspec.Struct):
    """Recent estimates against the analyser, oldest first. Times are wall-clock seconds."""

    unit: str | None
    times: list[float]
    estimate: list[float | None]
    low: list[float | None]
    high: list[float | None]
    measured: list[float | None]
    retrainings: list[tuple[float, int]]  # when each version went live
