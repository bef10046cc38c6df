"""The payload of an ozone pipeline."""

from daemon.core.messages import Delivery, Message


class Concentration(Message, kw_only=True):
    """The estimate for one poll, with its 90% interval. `reason` says why it is null."""

    topic = "ozone/{name}/concentration"
    retained = True
    delivery = Delivery.ESTIMATE

    estimate: float | None = None
    low: float | None = None
    high: float | None = None
    in_range: bool | None = None
    model_version: int | None = None
    measured: float | None = None
    error: float | None = None  # estimate - measured
    unit: str | None = None
    valid_for_s: float
    reason: str | None = None
    paused: str | None = None  # why it is not learning from the analyser
    loss: float | None = None  # share of the commissioning model's output that is missing
    power: float | None = None
    kwh_per_kg: float | None = None
