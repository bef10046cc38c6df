"""Sparkplug B's payload, as far as an edge node with plain metrics needs it. Other fields are skipped when read."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from config.meaning import SHARE
from daemon.core.tags import Tag, TagValue

BAD, GOOD, STALE = 0, 192, 500
_INT32 = 3
# For each type of tag: Sparkplug's datatype, and the field that holds the value.
_DATATYPES: dict[type, tuple[int, str]] = {
    int: (4, "long_value"),
    float: (10, "double_value"),
    bool: (11, "boolean_value"),
    str: (12, "string_value"),
}
# By message and field: its number, and its type. A type in a list is repeated.
_SCHEMA: dict[str, dict[str, tuple[int, str | list[str]]]] = {
    "Payload": {"timestamp": (1, "uint64"), "metrics": (2, ["Metric"]), "seq": (3, "uint64")},
    "Metric": {
        "name": (1, "string"),
        "timestamp": (3, "uint64"),
        "datatype": (4, "uint32"),
        "is_null": (7, "bool"),
        "properties": (9, "PropertySet"),
        "long_value": (11, "int64"),  # the specification's uint64 in two's complement: the same bytes
        "double_value": (13, "double"),
        "boolean_value": (14, "bool"),
        "string_value": (15, "string"),
    },
    "PropertySet": {"keys": (1, ["string"]), "values": (2, ["PropertyValue"])},
    "PropertyValue": {
        "type": (1, "uint32"),
        "int_value": (3, "uint32"),
        "boolean_value": (7, "bool"),
        "string_value": (8, "string"),
    },
}


def _payload_class() -> Any:
    """Built here and not by protoc, whose output is tied to the library's version."""
    file, field = descriptor_pb2.FileDescriptorProto(name="sparkplug_b.proto"), descriptor_pb2.FieldDescriptorProto
    for message, fields in _SCHEMA.items():
        described = file.message_type.add(name=message)
        for name, (number, declared) in fields.items():
            label, kind = (
                ("LABEL_REPEATED", declared[0]) if isinstance(declared, list) else ("LABEL_OPTIONAL", declared)
            )
            typed = {"type_name": kind} if kind in _SCHEMA else {"type": f"TYPE_{kind.upper()}"}
            described.field.append(field(name=name, number=number, label=label, **typed))
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Payload"))


Payload = _payload_class()


def add_metric(payload: Any, name: str, kind: type, value: TagValue, millis: int) -> Any:
    """The datatype goes into data messages too: Eclipse Tahu's JavaScript decoder gives no value without it."""
    metric = payload.metrics.add()
    metric.name, metric.timestamp = name, millis
    metric.datatype, field = _DATATYPES[kind]
    if value is None:
        metric.is_null = True
    else:
        setattr(metric, field, value)
    return metric


def set_quality(metric: Any, quality: int) -> None:
    metric.properties.keys.append("Quality")
    metric.properties.values.add(type=_INT32, int_value=quality)


def describe(metric: Any, tag: Tag) -> None:
    """With the property names that Ignition reads."""
    unit = None if tag.unit == SHARE else tag.unit
    for key, value in (("readOnly", True), ("documentation", tag.text), ("engUnit", unit)):
        if value:
            datatype, field = _DATATYPES[type(value)]
            metric.properties.keys.append(key)
            metric.properties.values.add(type=datatype, **{field: value})
