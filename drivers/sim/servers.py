"""Serve simulated instruments: Modbus TCP on loopback, Modbus RTU and text lines on ptys."""

import asyncio
import logging
import os
import tty
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from pymodbus import FramerType
from pymodbus.constants import ExcCodes
from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from drivers.sim.instrument import Instrument

LOOPBACK = "127.0.0.1"
_READ_COILS, _READ_HOLDING, _READ_INPUTS = 1, 3, 4
_LONGEST_LINE = 256

# pymodbus dumps its recent frames whenever a client leaves in mid-request, which is no news here.
logging.getLogger("pymodbus").setLevel(logging.CRITICAL)


@asynccontextmanager
async def modbus_tcp(
    units: Mapping[int, Instrument], port: int = 0, framer: FramerType = FramerType.SOCKET
) -> AsyncIterator[int]:
    """Yields the port."""

    def record(sending: bool, pdu: Any) -> Any:
        if not sending:
            for unit_id, instrument in units.items():
                if pdu.dev_id in (0, unit_id):
                    instrument.function_codes.add(pdu.function_code)
        return pdu

    server = ModbusTcpServer(
        [_device(unit_id, instrument) for unit_id, instrument in units.items()],
        address=(LOOPBACK, port),
        framer=framer,
        ignore_missing_devices=framer is FramerType.RTU,
        trace_pdu=record,
    )
    try:
        await server.serve_forever(background=True)
    except RuntimeError:
        raise OSError(f"cannot listen on {LOOPBACK}:{port}: is another simulator running?") from None
    try:
        assert isinstance(server.transport, asyncio.Server)
        yield server.transport.sockets[0].getsockname()[1]
    finally:
        await server.shutdown()


@asynccontextmanager
async def modbus_rtu(units: Mapping[int, Instrument]) -> AsyncIterator[str]:
    """Yields the pty's path. pymodbus opens ports by name and a pty's master has none, so the bytes are relayed."""
    async with modbus_tcp(units, framer=FramerType.RTU) as port:
        reader, writer = await asyncio.open_connection(LOOPBACK, port)
        async with _pty(writer.write) as (path, send):

            async def relay_replies() -> None:
                while reply := await reader.read(512):
                    send(reply)

            relay = asyncio.create_task(relay_replies())
            try:
                yield path
            finally:
                relay.cancel()
                writer.close()


@asynccontextmanager
async def text_lines(answer: Callable[[str], str | None]) -> AsyncIterator[str]:
    """Yields the path of a pty on which each line gets its `answer`, if it has one."""
    unfinished = b""

    def receive(data: bytes) -> None:
        nonlocal unfinished
        *lines, unfinished = (unfinished[-_LONGEST_LINE:] + data).split(b"\n")
        for line in lines:
            if (reply := answer(line.decode("ascii", "replace").strip())) is not None:
                send(reply.encode() + b"\n")

    async with _pty(receive) as (path, send):
        yield path


@asynccontextmanager
async def _pty(receive: Callable[[bytes], None]) -> AsyncIterator[tuple[str, Callable[[bytes], None]]]:
    # Our own hold on the slave keeps the master readable while no client has the port open.
    master, slave = os.openpty()
    tty.setraw(slave)
    os.set_blocking(master, False)

    def send(data: bytes) -> None:
        with suppress(BlockingIOError):  # as on a wire, what nobody reads is lost
            os.write(master, data)

    loop = asyncio.get_running_loop()
    loop.add_reader(master, lambda: receive(os.read(master, 4096)))
    try:
        yield os.ttyname(slave), send
    finally:
        loop.remove_reader(master)
        os.close(master)
        os.close(slave)


def _device(unit_id: int, instrument: Instrument) -> SimDevice:
    def registers(count: int) -> list[SimData]:
        return [SimData(0, count=count or 1, datatype=DataType.REGISTERS if count else DataType.INVALID)]

    def bits(count: int) -> list[SimData]:
        return [SimData(0, values=[False] * (count or 1), datatype=DataType.BITS, readonly=True)]

    tables = (
        bits(instrument.coil_count),
        bits(0),
        registers(instrument.holding_count),
        registers(instrument.input_count),
    )
    return SimDevice(unit_id, tables, action=partial(_serve, instrument))


async def _serve(
    instrument: Instrument, function: int, _start: int, address: int, count: int, table: list[int], written: Any
) -> ExcCodes | None:
    if instrument.offline:
        return ExcCodes.GATEWAY_NO_RESPONSE
    if written is not None:
        return None if instrument.write(address, written) else ExcCodes.ILLEGAL_ADDRESS
    if function == _READ_HOLDING:
        table[address : address + count] = instrument.read_holding(address, count)
    elif function == _READ_INPUTS:
        table[address : address + count] = instrument.read_inputs(address, count)
    elif function == _READ_COILS:  # pymodbus keeps them 16 to a word
        table[0] = sum(1 << coil for coil in instrument.coils_on())
    return None
