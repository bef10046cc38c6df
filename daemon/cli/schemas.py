"""JSON Schemas of the config file and of the MQTT payloads, made from the types that the daemon itself uses."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from config.base import NAME_PATTERN
from config.schema import named_sections
from config.shorthand import MAX_CHANNELS
from daemon.core.dispatch import command_types, union_of
from daemon.core.messages import Alarm, DeviceStatus, DeviceValues, Event, Message, Reply
from daemon.registry import config_type, pipeline_kinds
from daemon.sinks.mqtt.publisher import Envelope

Schema = dict[str, Any]

_DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
_CHANNEL = r"\{n(:0[1-9])?\}"
_TEMPLATE_KEYS = {
    "channels": {
        "description": "With {n} in the name: how many channels it stands for, or [first, last].",
        "anyOf": [
            {"type": "integer", "minimum": 1, "maximum": MAX_CHANNELS},
            {"type": "array", "items": {"type": "integer", "minimum": 0}, "minItems": 2, "maxItems": 2},
        ],
    },
    "stride": {"description": "The step of the address or unit id between channels.", "type": "integer"},
}


def payload_types() -> dict[str, type[Message]]:
    results = {name: message for kind in pipeline_kinds().values() for name, message in kind.messages.items()}
    devices: dict[str, type[Message]] = {"device-status": DeviceStatus, "values": DeviceValues}
    return devices | results | {"alarm": Alarm, "event": Event, "reply": Reply}


def schema_makers() -> dict[str, Callable[[], Schema]]:
    payloads = {name: partial(payload_schema, message) for name, message in payload_types().items()}
    return {"config": config_schema, **payloads, "command": command_schema}


def payload_schema(message: type[Message]) -> Schema:
    """Every field is always sent. Others are allowed, so that a subscriber outlives an upgrade that adds one."""
    envelope, body = _rooted(Envelope), _rooted(message)
    properties = envelope["properties"] | body["properties"]
    for field in properties.values():
        field.pop("default", None)
    return body | {"title": f"prognosd/<site>/{message.topic}", "properties": properties, "required": list(properties)}


def command_schema() -> Schema:
    remote = union_of(each for each in command_types(pipeline_kinds().values()) if each.remote)
    return _DIALECT | {"title": "prognosd/<site>/commands"} | msgspec.json.schema(remote)


def config_schema() -> Schema:
    """The types describe the config once its templates and profiles are written out. This describes the file."""
    config = config_type()
    schema: Schema = _rooted(config) | {"title": "the config file"}
    kinds = schema["$defs"]
    points = kinds["Device"]["properties"]["points"]
    for section in (*(schema["properties"][name] for name in named_sections(config)), points):
        kind = kinds[section["additionalProperties"]["$ref"].rpartition("/")[2]]
        kind["properties"] |= _TEMPLATE_KEYS
        # Beside a template, an entry may only be overriding a few of its keys.
        section["if"] = {"propertyNames": {"not": {"pattern": _CHANNEL}}}
        section["then"] = {"additionalProperties": {"required": kind.pop("required")}}
        if "eol_pct" in kind["properties"]:
            section["then"]["additionalProperties"]["oneOf"] = [{"required": ["eol_ah"]}, {"required": ["eol_pct"]}]
    points["additionalProperties"] = {"anyOf": [points["additionalProperties"], {"const": False}]}
    _allow_channel_numbers(schema)
    return schema


def _rooted(kind: type[msgspec.Struct]) -> Schema:
    definitions = msgspec.json.schema(kind)["$defs"]
    root: Schema = definitions.pop(kind.__name__)
    return _DIALECT | root | ({"$defs": definitions} if definitions else {})


def _allow_channel_numbers(part: object) -> None:
    if isinstance(part, dict) and NAME_PATTERN in str(part.get("pattern")):
        part["pattern"] = re.sub(r"\[.*?\]", lambda letter: f"({letter[0]}|{_CHANNEL})", part["pattern"])
    for inner in part.values() if isinstance(part, dict) else part if isinstance(part, list) else ():
        _allow_channel_numbers(inner)
