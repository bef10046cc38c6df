"""Home Assistant discovery: one device for each cell, generator and instrument, and one message for each entity."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from config.ozone import Ozone
from config.schema import Config
from daemon.core.messages import DeviceStatus, Message
from daemon.pipelines.battery.messages import CycleMessage, RulMessage
from daemon.pipelines.ozone.messages import Concentration

# A null field renders as "None", which Home Assistant shows as unknown. An empty result would keep the old value.
_NUMBER = "{{ value_json.%s }}"
_PERCENT = "{{ None if value_json.%s is none else value_json.%s * 100 }}"
_EXPIRY_MARGIN_S = 30


class _Entity(NamedTuple):
    component: str
    key: str
    message: type[Message]
    options: dict[str, object]


def discovery_messages(config: Config) -> Iterator[tuple[str, bytes]]:
    """Topics and payloads, to be published retained."""
    for name in config.devices:
        yield from _announce(config.site, "instrument", name, _instrument())
    for name in config.batteries:
        yield from _announce(config.site, "cell", name, _cell())
    for name, section in config.ozone.items():
        yield from _announce(config.site, "generator", name, _generator(config, section))


def _instrument() -> list[_Entity]:
    options: dict[str, object] = {
        "name": "Connection",
        "device_class": "connectivity",
        "value_template": "{{ 'ON' if value_json.online else 'OFF' }}",
    }
    return [_Entity("binary_sensor", "online", DeviceStatus, options)]


def _cell() -> list[_Entity]:
    # The charge of a partial discharge is not the cell's capacity.
    valid_capacity = "{{ value_json.capacity_ah if value_json.valid else None }}"
    return [
        _sensor("Remaining life", RulMessage, "rul_cycles", "cycles", 0),
        _sensor("Remaining life, low", RulMessage, "rul_low", "cycles", 0),
        _sensor("Remaining life, high", RulMessage, "rul_high", "cycles", 0),
        _sensor("Cycles run", RulMessage, "cycle", "cycles", 0),
        _sensor("State of health", RulMessage, "soh", "%", 1),
        _sensor("Capacity", CycleMessage, "capacity_ah", "Ah", 3, value_template=valid_capacity),
    ]


def _generator(config: Config, section: Ozone) -> list[_Entity]:
    """No device class: Home Assistant's `ozone` is for ambient air, and refuses a generator's units."""
    unit = config.point(section.analyser).unit if section.analyser else None
    period_s = max(config.device_of(reference).period_s for reference in section.inputs.values())
    expiry_s = math.ceil(3 * period_s) + _EXPIRY_MARGIN_S
    return [
        _sensor("Concentration", Concentration, "estimate", unit, 1, expire_after=expiry_s),
        _sensor("Analyser", Concentration, "measured", unit, 1, expire_after=expiry_s),
        _sensor("Estimate error", Concentration, "error", unit, 2, expire_after=expiry_s),
        _sensor("Output loss", Concentration, "loss", "%", 1, expire_after=expiry_s),
    ]


def _sensor(name: str, message: type[Message], field: str, unit: str | None, digits: int, **more: object) -> _Entity:
    is_fraction = field in ("soh", "loss")
    options: dict[str, object] = {
        "name": name,
        "value_template": _PERCENT % (field, field) if is_fraction else _NUMBER % field,
        "state_class": "measurement",
        "suggested_display_precision": digits,
    }
    if unit:
        options["unit_of_measurement"] = unit
    return _Entity("sensor", field, message, options | more)


def _announce(site: str, kind: str, name: str, entities: list[_Entity]) -> Iterator[tuple[str, bytes]]:
    stem = f"prognosd/{site}"
    device = {"identifiers": [f"{stem}/{kind}/{name}"], "name": f"{site} {name}", "model": kind}
    for entity in entities:
        payload = entity.options | {
            "unique_id": f"{stem}/{kind}/{name}/{entity.key}",
            "state_topic": f"{stem}/{entity.message.topic.format(name=name)}",
            "availability_topic": f"{stem}/status",
            "qos": 1,
            "device": device,
            "origin": {"name": "prognosd"},
        }
        # The site has a level to itself, for access lists. The name comes last, so that no two make the same topic.
        topic = f"homeassistant/{entity.component}/{site}/prognosd-{kind}-{entity.key}-{name}/config"
        yield topic, msgspec.json.encode(payload)
