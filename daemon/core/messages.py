"""The base of every MQTT payload, and the payloads that belong to no pipeline."""

from enum import IntEnum
from typing import Annotated, ClassVar

import msgspec


class Delivery(IntEnum):
    """How a message fares while the broker is away. A full outbox drops the lowest first."""

    LIVE = -1  # never queued: late, it would mislead
    RAW = 0
    ESTIMATE = 1
    RESULT = 2


class Envelope(msgspec.Struct):
    """The fields that the publisher puts in front of every payload."""

    ts: Annotated[str, msgspec.Meta(pattern=r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z$")]
    seq: Annotated[int, msgspec.Meta(ge=1)]
    stream: str
    clock_synced: bool


class Message(msgspec.Struct):
    """A payload. The publisher adds the envelope, and fills `{name}` in the topic."""

    topic: ClassVar[str]
    retained: ClassVar[bool] = False
    delivery: ClassVar[Delivery] = Delivery.RESULT


class DeviceValues(Message):
    """One poll of a device. `faults` gives the reason for each null."""

    topic = "devices/{name}/values"
    delivery = Delivery.RAW

    values: dict[str, float | None]
    faults: dict[str, str]


class DeviceStatus(Message):
    """Whether a device answers."""

    topic = "devices/{name}/status"
    retained = True

    online: bool
    reason: str | None


class Event(Message):
    """Something that an operator should know of. `source` is the topic stem, such as `ozone/gen1`."""

    topic = "events"

    kind: str
    source: str
    message: str


class Reply(Message):
    """The answer to a command. `id` is null when the command had no usable one."""

    topic = "replies"

    id: str | None
    ok: bool
    message: str
