"""Finding Modbus frames in a stream of bytes, without touching a port.

pymodbus encodes every frame and checks CRC and LRC. Its TCP and RTU decoders log each stray byte as an error, and the
RTU one waits for whatever length noise seems to announce, so those two are cut here.
"""

import struct
from abc import ABC, abstractmethod
from collections.abc import Container

from pymodbus.framer.base import FramerAscii, FramerRTU, FramerSocket

from drivers.errors import LinkError
from drivers.modbus.requests import EXCEPTION_FLAG, READ_FUNCTIONS, WRITE_MANY, WRITE_ONE

Frame = tuple[int, bytes]  # the transaction id, or 0 without one, and the message

SHORTEST_RTU = 5
_MBAP = struct.Struct(">HHH")
_READS = frozenset(READ_FUNCTIONS.values())


class Framing(ABC):
    _framer: FramerSocket | FramerRTU | FramerAscii

    def encode(self, message: bytes, transaction: int) -> bytes:
        return self._framer.intern_encode(message, transaction)

    @abstractmethod
    def split(self, buffer: bytearray) -> list[Frame]:
        """Take the whole frames, and any noise before them, out of `buffer`."""


class TcpFraming(Framing):
    _framer = FramerSocket(False, None)
    shortest = 3  # message: an exception

    def split(self, buffer: bytearray) -> list[Frame]:
        """Raises LinkError where the stream is not Modbus TCP, as nothing marks the start of the next frame."""
        frames = []
        while len(buffer) >= _MBAP.size:
            transaction, protocol, length = _MBAP.unpack_from(buffer)
            if protocol or not self.shortest <= length <= 254:
                raise LinkError("the reply is not Modbus TCP; a plain serial converter needs rtu+tcp://")
            end = _MBAP.size + length
            if len(buffer) < end:
                break
            frames.append((transaction, bytes(buffer[_MBAP.size : end])))
            del buffer[:end]
        return frames


class LooseTcpFraming(TcpFraming):
    """Goes by the message's own length, whatever the header says, and passes over the padding between frames."""

    def __init__(self, units: Container[int]) -> None:
        self._units = units

    def split(self, buffer: bytearray) -> list[Frame]:
        frames = []
        while len(buffer) >= _MBAP.size + self.shortest:
            transaction, protocol, _ = _MBAP.unpack_from(buffer)
            size = 0 if protocol else _message_size(buffer[_MBAP.size : _MBAP.size + 3], self._units)
            if len(buffer) < _MBAP.size + size:
                break
            if size:
                frames.append((transaction, bytes(buffer[_MBAP.size : _MBAP.size + size])))
            del buffer[: _MBAP.size + size if size else 1]
        return frames


class RtuFraming(Framing):
    """Goes by length and CRC, since USB adapters and networks do not keep the silence between frames."""

    def __init__(self, units: Container[int]) -> None:
        self._units = units
        self._framer = FramerRTU(False, None)

    def split(self, buffer: bytearray) -> list[Frame]:
        frames = []
        while len(buffer) >= SHORTEST_RTU:
            size = _message_size(buffer, self._units)
            if len(buffer) < size + 2:
                break
            message = bytes(buffer[:size])
            if size and FramerRTU.check_CRC(message, int.from_bytes(buffer[size : size + 2])):
                frames.append((0, message))
                del buffer[: size + 2]
            else:
                del buffer[0]
        return frames


class AsciiFraming(Framing):
    _framer = FramerAscii(False, None)

    def split(self, buffer: bytearray) -> list[Frame]:
        frames: list[Frame] = []
        while True:
            used, _, _, message = self._framer.intern_decode(bytes(buffer))
            del buffer[:used]
            if not message:
                del buffer[: -FramerAscii.MAX_SIZE]
                return frames
            if len(message) >= 3:
                frames.append((0, message))


def _message_size(start: bytearray, units: Container[int]) -> int:
    """0 where no reply can start."""
    unit, function, byte_count = start[:3]
    if unit not in units:
        return 0
    if function in _READS:
        return 3 + byte_count
    if function in (WRITE_ONE, WRITE_MANY):
        return 6
    return 3 if function & EXCEPTION_FLAG else 0
