"""The server's connections and exceptions, over real sockets."""

import asyncio
import struct
from contextlib import asynccontextmanager, suppress

import pytest

from daemon.core.tasks import cancel
from daemon.sinks.modbus.sink import ModbusServerSink
from tests.daemon.sinks.rig import StillPlant
from tests.hil.rig import free_port

SERVER = """[modbus_server]
port = {port}
max_connections = 2
idle_timeout_s = 30
registers = [
  {{ address = 10, type = "float32", value = "devices/psu.flow" }},
  {{ address = 14, type = "int16", scale = 0.1, offset = 1, value = "devices/psu.flow" }},
]
"""
READ, ANSWER = "0103000e0001", "010302000f"


class Client:
    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer

    async def ask(self, request=READ):
        """None if the server has closed the connection."""
        self.writer.write(framed(request))
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            transaction, protocol, length = struct.unpack(">HHH", await self.reader.readexactly(6))
            assert (transaction, protocol) == (0xBEEF, 0)
            return (await self.reader.readexactly(length)).hex()


def framed(message):
    return struct.pack(">HHH", 0xBEEF, 0, len(message) // 2) + bytes.fromhex(message)


@asynccontextmanager
async def serving(folder):
    plant = StillPlant(folder, SERVER.format(port=(port := free_port())))
    plant.poll(flow=2.5)
    sink, clients = ModbusServerSink(plant.ports), []
    sink.configure(plant.config.modbus_server, plant.config)
    running = asyncio.create_task(sink.run())

    async def connect():
        while True:
            await asyncio.sleep(0.01)
            with suppress(ConnectionRefusedError):
                clients.append(Client(*await asyncio.open_connection("127.0.0.1", port)))
                return clients[-1]

    async with asyncio.timeout(30):
        yield plant, sink, connect
        await cancel(running)
        assert [await client.ask() for client in clients] == [None] * len(clients)


@pytest.mark.parametrize(
    ("request_", "reply"),
    [
        ("ff04000a0005", "ff040a40200000ffffffff000f"),  # a gap reads as unknown
        ("0003000b0001", "0003020000"),
        ("0103000c0002", "018302"),
        ("010300090002", "018302"),
        ("0103000e0002", "018302"),
        ("0103ffff007d", "018302"),
        ("0103000a0000", "018303"),
        ("0103000a007e", "018303"),
        ("0103000a", "018303"),
        ("0106000e0001", "018601"),
        ("0107", "018701"),
        ("012b0e0100", "01ab01"),
    ],
)
def test_a_request_gets_its_answer_and_the_connection_goes_on(request_, reply, tmp_path):
    async def scenario():
        async with serving(tmp_path) as (_, _, connect):
            client = await connect()
            assert (await client.ask(request_), await client.ask()) == (reply, ANSWER)

    asyncio.run(scenario())


def test_requests_may_come_in_pieces_or_together_and_other_protocols_are_cut_off(tmp_path):
    async def scenario():
        async with serving(tmp_path) as (_, _, connect):
            client, browser = await connect(), await connect()
            for byte in framed(READ):
                client.writer.write(bytes([byte]))
                await asyncio.sleep(0.001)
            client.writer.write(framed(READ) * 499)
            assert await client.reader.readexactly(500 * 11) == framed(ANSWER) * 500
            browser.writer.write(b"GET / HTTP/1.1\r\n\r\n")
            assert (await browser.ask(), await client.ask()) == (None, ANSWER)

    asyncio.run(scenario())


def test_at_the_cap_a_working_client_keeps_its_place_until_it_is_idle(tmp_path):
    async def scenario():
        async with serving(tmp_path) as (plant, sink, connect):
            plc = await connect()
            assert await plc.ask() == ANSWER
            silent, panel = await connect(), await connect()
            assert [await each.ask() for each in (panel, silent, plc)] == [ANSWER, None, ANSWER]
            assert await (await connect()).ask() is None
            sink.tick(plant.now())
            assert list(plant.engine.alarms.active) == ["system/daemon/modbus_connections"]
            plant.mono += 20
            assert await plc.ask()
            plant.mono += 20
            sink.tick(plant.now())
            assert await plc.ask() and not await panel.ask() and await (await connect()).ask()

    asyncio.run(scenario())
