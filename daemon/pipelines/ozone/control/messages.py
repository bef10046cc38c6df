"""The payload of a control pipeline."""

from typing import Literal

from daemon.core.messages import Delivery, Message


class Advice(Message, kw_only=True):
    """The setpoints that give `target`, and the estimate there. `reason` says why they are null or fall short."""

    topic = "ozone/{name}/advice"
    retained = True
    delivery = Delivery.LIVE

    setpoints: dict[str, float] | None = None
    reachable: bool | None = None
    estimate: float | None = None
    low: float | None = None
    high: float | None = None
    in_range: bool | None = None
    model_version: int | None = None
    power: float | None = None
    kwh_per_kg: float | None = None
    reason: str | None = None
    target: float
    mode: Literal["advise", "write"]
    hold: str | None  # why it is not writing
    valid_for_s: float
