"""What a battery channel publishes."""

from daemon.core.messages import Message


class CycleMessage(Message):
    """A finished discharge. A second message with the same `cell_id` and `cycle` corrects the first."""

    topic = "batteries/{name}/cycle"

    cell_id: str
    cycle: int
    capacity_ah: float
    window_time_s: float | None
    valid: bool
    reason: str | None
    current_a: float
    temperature_c: float | None
    missed_before: int


class RulMessage(Message):
    """The cell's remaining useful life, with its 90% interval. `reason` says why a value is null."""

    topic = "batteries/{name}/rul"
    retained = True

    cell_id: str
    cycle: int
    eol_cycle: int | None
    rul_cycles: int | None
    rul_low: int | None
    rul_high: int | None
    soh: float | None
    method: str
    reason: str | None
    model_version: int | None
