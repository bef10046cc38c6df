"""A snapshot of the running daemon, for `prognosd status`, the page and the metrics."""

import msgspec

from daemon.pipelines.battery.status import BatteryStatus
from daemon.pipelines.ozone.control.status import ControlStatus
from daemon.pipelines.ozone.status import OzoneStatus
from daemon.sinks.mqtt.status import BrokerStatus, OutboxStatus
from drivers.health import DeviceHealth


class RecentEvent(msgspec.Struct):
    wall: float
    kind: str
    source: str
    message: str


class Status(msgspec.Struct, kw_only=True):
    site: str
    wall: float
    uptime_s: float
    clock_synced: bool
    broker: BrokerStatus
    outbox: OutboxStatus
    faults: list[str]  # failing storage, and pipelines that raised
    devices: list[DeviceHealth]
    batteries: dict[str, BatteryStatus]
    ozone: dict[str, OzoneStatus]
    control: dict[str, ControlStatus]
    events: list[RecentEvent]  # newest first

    @property
    def healthy(self) -> bool:
        return self.broker.online and not self.faults and all(device.online for device in self.devices)
