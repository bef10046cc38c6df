"""Modbus TCP connections, and the answer to each request.

pymodbus's server has no cap on connections and no idle timeout, and may yield to other work in the middle of a read.
"""

import asyncio
import struct
from collections.abc import Callable
from typing import cast

from drivers.errors import LinkError
from drivers.modbus.framing import TcpFraming
from drivers.modbus.requests import BAD_ADDRESS, BAD_VALUE, EXCEPTION_FLAG, READ_FUNCTIONS

ReadRegisters = Callable[[int, int], bytes | None]  # from the first address and the count. None: not in the map

BAD_FUNCTION, DEVICE_FAILURE = 1, 4
MOST_REGISTERS = 125
_READS = READ_FUNCTIONS["holding"], READ_FUNCTIONS["input"]
_RANGE = struct.Struct(">HH")
# Taken from a socket at each turn of the loop: five reads. A client that sends thousands at once holds up no poll.
_TURN_BYTES = 64


def answer(request: bytes, read: ReadRegisters) -> bytes:
    """Both start with the unit id, which is not looked at."""
    if request[1] not in _READS:
        return refusal(request, BAD_FUNCTION)
    first, count = _RANGE.unpack_from(request, 2) if len(request) == 2 + _RANGE.size else (0, 0)
    if not 1 <= count <= MOST_REGISTERS:
        return refusal(request, BAD_VALUE)
    data = read(first, count)
    return refusal(request, BAD_ADDRESS) if data is None else request[:2] + bytes([len(data)]) + data


def refusal(request: bytes, exception: int) -> bytes:
    return bytes([request[0], request[1] | EXCEPTION_FLAG, exception])


class _RequestFraming(TcpFraming):
    shortest = 2  # some functions take no data


class ClientConnection(asyncio.BufferedProtocol):
    def __init__(self, clients: "Clients") -> None:
        self._clients, self._framing = clients, _RequestFraming()
        self._chunk, self._received = bytearray(_TURN_BYTES), bytearray()
        self.has_asked = False
        self.active_mono = clients.mono()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._clients.admit(self)

    def connection_lost(self, error: Exception | None) -> None:
        self._clients.open.pop(self, None)

    def get_buffer(self, sizehint: int) -> bytearray:
        return self._chunk

    def buffer_updated(self, nbytes: int) -> None:
        self._received += self._chunk[:nbytes]
        try:
            requests = self._framing.split(self._received)
        except LinkError:
            return self.close()
        for transaction, request in requests:
            if not self._transport.is_closing():
                self._transport.write(self._framing.encode(self._clients.answer(request), transaction))
                self.has_asked, self.active_mono = True, self._clients.mono()
        return None

    def pause_writing(self) -> None:
        """A client that does not take its replies gets no more."""
        self._transport.pause_reading()

    def resume_writing(self) -> None:
        self._transport.resume_reading()

    def close(self) -> None:
        self._clients.open.pop(self, None)
        self._transport.abort()


class Clients:
    """The open connections, oldest first."""

    def __init__(self, answer: Callable[[bytes], bytes], mono: Callable[[], float]) -> None:
        self.answer, self.mono = answer, mono
        self.open: dict[ClientConnection, None] = {}
        self.most = 0
        self.turned_away = 0

    def admit(self, newcomer: ClientConnection) -> None:
        """At the cap, the oldest that has never asked for anything goes, so a PLC at work never loses its place."""
        self.open[newcomer] = None
        if len(self.open) > self.most:
            next(each for each in self.open if not each.has_asked).close()
            self.turned_away += 1

    def close_idle(self, since_mono: float) -> None:
        for connection in [each for each in self.open if each.active_mono < since_mono]:
            connection.close()
