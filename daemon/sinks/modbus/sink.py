"""The sink that serves tags as registers. Each read is worked out when it comes, at one instant."""

import asyncio
import math
import os

from config.modbus_server import ModbusServer
from config.schema import Config
from daemon.core.alarms import AlarmRule
from daemon.core.sink import Sink, SinkPorts
from daemon.errors import InputError
from daemon.sinks.modbus.registers import RegisterMap
from daemon.sinks.modbus.server import DEVICE_FAILURE, ClientConnection, Clients, answer, refusal
from drivers.reading import Instant

CROWDED = AlarmRule("modbus_connections", "warning", "Too many Modbus clients", clear_after_s=60)


class ModbusServerSink(Sink):
    section = ModbusServer
    alarms = (CROWDED,)

    def __init__(self, ports: SinkPorts) -> None:
        super().__init__(ports)
        self._clients = Clients(self._answer, lambda: ports.clock.now().mono)

    def configure(self, settings: ModbusServer, config: Config) -> object:
        self._map, self._clients.most = RegisterMap(settings, config), settings.max_connections
        super().configure(settings, config)
        return settings.host, settings.port  # a new map keeps the connections

    async def run(self) -> None:
        host, port, loop = self.settings.host, self.settings.port, asyncio.get_running_loop()
        try:
            server = await loop.create_server(lambda: ClientConnection(self._clients), host, port)
        except (OSError, UnicodeError) as error:
            number = getattr(error, "errno", None) or 0
            cause = os.strerror(number) if number > 0 else error
            raise InputError(f"modbus_server: cannot listen on port {port} of {host}: {cause}") from None
        try:
            await asyncio.Event().wait()
        finally:
            server.close()
            self._clients.close_idle(math.inf)

    def tick(self, now: Instant) -> None:
        clients, problem = self._clients, None
        clients.close_idle(now.mono - self.settings.idle_timeout_s)
        if clients.turned_away:
            problem = f"Modbus clients were turned away at the limit of {clients.most}: raise max_connections"
        self.ports.system.check(CROWDED, problem)
        clients.turned_away = 0

    def _answer(self, request: bytes) -> bytes:
        try:
            return answer(request, self._read)
        except Exception as error:
            self.ports.system.crashed(error, "modbus_server")
            return refusal(request, DEVICE_FAILURE)

    def _read(self, first: int, count: int) -> bytes | None:
        read, mono = self.ports.values.read, self.ports.clock.now().mono
        return self._map.read(first, count, lambda mapped: read(mapped.source, (mapped.tag,), mono)[0])
