"""The kinds of pipeline and sink, by their key in the config. A new one is a file and a line here.

Sources have their registry in `drivers/source.py`.
"""

from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import msgspec

from config import loader
from config.base import Name
from config.schema import Config

if TYPE_CHECKING:
    from daemon.core.pipeline import PipelineKind

PIPELINES = {
    "batteries": "daemon.pipelines.battery.kind:KIND",
    "ozone": "daemon.pipelines.ozone.kind:KIND",
}
SINKS = {
    "mqtt": "daemon.sinks.mqtt.sink:MqttSink",
    "mqtt.sparkplug": "daemon.sinks.sparkplug.sink:SparkplugSink",
    "http": "daemon.sinks.web.sink:WebSink",
    "modbus_server": "daemon.sinks.modbus.sink:ModbusServerSink",
}


def pipeline_kinds() -> dict[str, "PipelineKind"]:
    return {group: resolve_name(target) for group, target in PIPELINES.items()}


def config_type() -> type[Config]:
    """`Config`, and the section of each kind that it does not declare itself."""
    fields: list[tuple[str, Any, Any]] = []
    for key, target in (PIPELINES | SINKS).items():
        if key.partition(".")[0] not in Config.__struct_fields__:
            section = resolve_name(target).section
            fields.append((key, dict[Name, section], {}) if key in PIPELINES else (key, section | None, None))  # type: ignore[valid-type]
    return msgspec.defstruct("Config", fields, bases=(Config,), frozen=True, kw_only=True) if fields else Config  # type: ignore[return-value]


def load_config(path: Path) -> Config:
    return loader.load_config(path, config_type())
