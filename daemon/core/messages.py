"""The base of every message, and the messages that belong to no pipeline."""

from datetime import UTC, datetime
from enum import IntEnum
from typing import Annotated, Any, ClassVar, Literal, Protocol

import msgspec

from config.meaning import means
from drivers.reading import Instant

Severity = Literal["warning", "fault"]


class Delivery(IntEnum):
    """How a message fares while its receiver is away. A full outbox drops the lowest first."""

    LIVE = -1  # never queued: late, it would mislead
    RAW = 0
    ESTIMATE = 1
    RESULT = 2


class Message(msgspec.Struct):
    """Each field states its meaning and unit with `means`. `{name}` in the topic stands for what it is about."""

    topic: ClassVar[str]
    retained: ClassVar[bool] = False
    delivery: ClassVar[Delivery] = Delivery.RESULT
    # A result that is committed with the rows and state that led to it, and leaves only then. Each costs a disk sync.
    durable: ClassVar[bool] = False


class Publish(Protocol):
    def __call__(self, name: str, message: Message, at: Instant) -> None:
        """Hand every sink `message`, which is about the device, battery or generator `name` at the time `at`."""


class DeviceValues(Message):
    """One poll of a device."""

    topic = "devices/{name}/values"
    delivery = Delivery.RAW

    values: Annotated[dict[str, float | None], means("The value of each point, in the point's unit.")]
    faults: Annotated[dict[str, str], means("The reason for each null.")]


class DeviceStatus(Message):
    """Whether a device answers."""

    topic = "devices/{name}/status"
    retained = True

    online: Annotated[bool, means("Whether the device gives readings.", entity="Connection")]
    reason: Annotated[str | None, means("Why it does not.")]


class Event(Message):
    """Something that an operator should know of."""

    topic = "events"
    durable = True

    kind: Annotated[str, means("What happened, in a few fixed words.")]
    source: Annotated[str, means("What it happened to: a topic stem such as `ozone/gen1`, or a part of the daemon.")]
    message: Annotated[str, means("The details, for a person.")]


class Alarm(Message):
    """A condition that needs attention. It is sent when it is raised, acknowledged and cleared."""

    topic = "alarms/{name}"  # where the name is <group>/<name>/<code>
    retained = True
    durable = True

    group: Annotated[str, means("The kind of thing that it is about, or `system`.")]
    name: Annotated[str, means("The thing that it is about.")]
    code: Annotated[str, means("Which condition it is.")]
    active: Annotated[bool, means("Whether the condition holds.")]
    severity: Annotated[Severity, means("A fault means that results are missing or cannot be trusted.")]
    since: Annotated[str, means("When the condition began or, once cleared, ended: UTC, RFC 3339.")]
    acknowledged: Annotated[bool, means("Whether an operator has acknowledged it since it was raised.")] = False
    message: Annotated[str, means("What is wrong, and what to do.")] = ""

    @property
    def key(self) -> str:
        return f"{self.group}/{self.name}/{self.code}"


class Reply(Message):
    """The answer to a command."""

    topic = "replies"
    durable = True

    id: Annotated[str | None, means("The command's id. Null when it had no usable one.")]
    ok: Annotated[bool, means("Whether it was carried out.")]
    message: Annotated[str, means("What was done, or why not.")]


def timestamp(wall: float) -> str:
    return datetime.fromtimestamp(wall, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _plain_number(value: Any) -> object:
    return value.item()  # a numpy scalar


encode_json = msgspec.json.Encoder(enc_hook=_plain_number).encode
