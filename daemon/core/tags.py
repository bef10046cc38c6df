"""Tags: a subject's messages and alarms as flat, named values, which is how a PLC or a SCADA system sees a plant."""

from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from typing import Any, NamedTuple

import msgspec
from msgspec import inspect

from config.meaning import OWN_UNIT, Meaning, meanings
from daemon.core.messages import Alarm, DeviceValues, Message
from daemon.core.pipeline import Subject

HEARTBEAT_TOP = 32_767  # so that every integer register can hold it
TagValue = bool | int | float | str | None

_PLAIN_TYPES: dict[type, type] = {
    inspect.BoolType: bool,
    inspect.IntType: int,
    inspect.FloatType: float,
    inspect.StrType: str,
}


class Tag(NamedTuple):
    name: str  # such as `estimate`, `setpoints.voltage` or `alarms.knee`
    kind: type  # bool, int, float or str. A list of words is one text
    text: str
    unit: str | None
    origin: type[Message] | None  # None for what the daemon counts itself
    field: str
    key: str | None = None  # within a field that is a table


HEARTBEAT = Tag("heartbeat", int, f"Counts seconds from 0 to {HEARTBEAT_TOP}, and starts again.", "s", None, "")
_SYSTEM_TAGS = (
    Tag("faults", int, "The number of active faults.", None, None, "fault"),
    Tag("warnings", int, "The number of active warnings.", None, None, "warning"),
    HEARTBEAT,
)


def tags_of(subject: Subject) -> Mapping[str, Tag]:
    """Only a device's depend on its name, so thousands of cells share one table."""
    return _tags_of(subject) if DeviceValues in subject.messages else _shared_tags(subject._replace(name=""))


@lru_cache(maxsize=64)
def _shared_tags(subject: Subject) -> Mapping[str, Tag]:
    return _tags_of(subject)


def _tags_of(subject: Subject) -> dict[str, Tag]:
    """A field keeps its name unless an earlier message has it. Then its message's comes first: `advice_estimate`."""
    tags = {tag.name: tag for tag in _SYSTEM_TAGS if subject.group == "system"}
    # A user's own points come first, and then what describes the subject's present state.
    for message in sorted(subject.messages, key=lambda each: (each is not DeviceValues, not each.retained)):
        for tag in _message_tags(message, subject):
            name = tag.name
            while name in tags:
                name = f"{message.topic.rpartition('/')[2]}_{name}"
            tags[name] = tag._replace(name=name)
    for rule in subject.alarms:
        name = f"alarms.{rule.code}"
        tags[name] = Tag(name, bool, f"Whether this {rule.severity} is active: {rule.title}.", None, Alarm, rule.code)
    return tags


def _message_tags(message: type[Message], subject: Subject) -> Iterator[Tag]:
    units = dict(subject.point_units)
    for field, kind, is_table, meaning in _fields(message):
        unit = units.get(field) or (subject.unit if meaning.unit == OWN_UNIT else meaning.unit)
        if not is_table:
            yield Tag(field, kind, meaning.text, unit, message, field)
            continue
        for name, entry_unit in subject.point_units:
            table, _, key = name.partition(".")
            if table == field and message is DeviceValues:
                yield Tag(key, kind, f"The point {subject.name}.{key}.", entry_unit, message, field, key)
            elif table == field:
                yield Tag(name, kind, meaning.text, entry_unit, message, field, key)


@cache
def _fields(message: type[Message]) -> list[tuple[str, type, bool, Meaning]]:
    """Each field that has a flat form: its name, its type, whether it is a table of those, and its meaning."""
    found = []
    for field in msgspec.structs.fields(message):
        info = _members(inspect.type_info(field.type))
        is_table = isinstance(info[0], inspect.DictType)
        kind = _flat_type(_members(info[0].value_type) if is_table else info)
        if kind and (meaning := meanings(message).get(field.name)):
            found.append((field.name, kind, is_table, meaning))
    return found


def _members(info: Any) -> list[Any]:
    """The types that a value may have, other than null."""
    if isinstance(info, inspect.Metadata):
        return _members(info.type)
    if isinstance(info, inspect.UnionType):
        return [member for each in info.types for member in _members(each)]
    return [] if isinstance(info, inspect.NoneType) else [info]


def _flat_type(members: list[Any]) -> type | None:
    first = members[0]
    if isinstance(first, inspect.LiteralType):
        return type(first.values[0])
    if isinstance(first, inspect.EnumType) and issubclass(first.cls, str):
        return str
    if isinstance(first, inspect.CollectionType):
        return str if _flat_type(_members(first.item_type)) is str else None
    kinds = {_PLAIN_TYPES.get(type(member)) for member in members}
    return float if kinds == {int, float} else kinds.pop() if len(kinds) == 1 else None
