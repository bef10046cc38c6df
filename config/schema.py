"""The whole config file."""

from typing import get_origin

import msgspec

from config.base import FilePath, Name, Section
from config.battery import Battery
from config.devices import Device, Link, Point
from config.modbus_server import ModbusServer
from config.ozone import Ozone
from config.service import Http, Mqtt, Storage


class Config(Section, frozen=True, kw_only=True):
    site: Name
    state_dir: FilePath = "/var/lib/prognosd"
    mqtt: Mqtt = Mqtt()
    http: Http | None = None
    modbus_server: ModbusServer | None = None
    storage: Storage = Storage()
    links: dict[Name, Link] = {}
    devices: dict[Name, Device] = {}
    batteries: dict[Name, Battery] = {}
    ozone: dict[Name, Ozone] = {}

    def device_of(self, reference: str) -> Device:
        return self.devices[reference.partition(".")[0]]

    def point(self, reference: str) -> Point:
        return self.device_of(reference).points[reference.partition(".")[2]]


def named_sections(schema: type[Config]) -> list[str]:
    """The sections that hold one entry for each name."""
    return [field.name for field in msgspec.structs.fields(schema) if get_origin(field.type) is dict]
