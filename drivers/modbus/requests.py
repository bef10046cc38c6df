"""Modbus requests, and what their replies must look like. A message is the unit id followed by the PDU."""

import struct
from typing import NamedTuple

from pymodbus import DefinePDU

from config.devices import BIT_TABLES, Table

READ_FUNCTIONS: dict[Table, int] = {"coil": 1, "discrete": 2, "holding": 3, "input": 4}
WRITE_ONE, WRITE_MANY = 6, 16
EXCEPTION_FLAG = 0x80
BAD_ADDRESS, BAD_VALUE = 2, 3
NOT_REACHED = (10, 11)  # a gateway speaking for a device that did not answer
EXCEPTIONS = {
    1: "illegal function",
    2: "illegal data address",
    3: "illegal data value",
    4: "device failure",
    5: "still working",
    6: "device busy",
    10: "gateway path unavailable",
    11: "no reply behind the gateway",
}


class ModbusRequest(NamedTuple):
    message: bytes
    shape: bytes  # how the reply starts: all that a serial line offers to tell one reply from another
    reply_size: int
    label: str


def read_request(unit: int, table: Table, address: int, count: int, words: int = 1) -> ModbusRequest:
    """`words` is how many registers the device keeps at each address."""
    function = READ_FUNCTIONS[table]
    size = (count + 7) // 8 if table in BIT_TABLES else 2 * words * count
    label = f"{table} {address}" if count == 1 else f"{table} {address}-{address + count - 1}"
    return ModbusRequest(_message(unit, function, address, count), bytes([unit, function, size]), 3 + size, label)


def write_request(unit: int, address: int, data: bytes, *, multiple: bool) -> ModbusRequest:
    registers = struct.unpack(f">{len(data) // 2}H", data)
    function = WRITE_MANY if multiple or len(registers) > 1 else WRITE_ONE
    message = _message(unit, function, address, len(registers), registers)
    return ModbusRequest(message, message[:6], 6, f"the write to holding {address}")


def _message(unit: int, function: int, address: int, count: int, registers: tuple[int, ...] = ()) -> bytes:
    pdu = DefinePDU.pdu_table[function](True, unit)
    pdu.address, pdu.count, pdu.registers = address, count, registers
    return pdu.to_bytes()


def fits(request: ModbusRequest, reply: bytes) -> bool:
    """Whether `reply` could be the answer to `request`."""
    if reply.startswith(request.shape):
        return len(reply) == request.reply_size
    return len(reply) == 3 and reply[0] == request.shape[0] and reply[1] == request.shape[1] | EXCEPTION_FLAG
