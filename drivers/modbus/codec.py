"""Between registers and numbers, in the four byte orders."""

import math
import struct
from collections.abc import Sequence

from config.devices import BIT_TABLES, STRUCT_CODES, Order, Point
from drivers.errors import LinkError

# Order: (whether the two bytes of each register are exchanged first, the endianness of the result).
_LAYOUTS: dict[Order, tuple[bool, str]] = {
    "ABCD": (False, ">"),
    "DCBA": (False, "<"),
    "BADC": (True, ">"),
    "CDAB": (True, "<"),
}


def decode(data: bytes, point: Point, order: Order) -> float:
    """The raw number in one point's registers."""
    exchanged, endian = _LAYOUTS[order]
    raw: float = struct.unpack(endian + STRUCT_CODES[point.type], _exchange_bytes(data) if exchanged else data)[0]
    return raw


def encode(value: float, point: Point) -> bytes:
    """The registers whose value is nearest to `value`. Raises LinkError where the point cannot hold it."""
    raw = (value - point.offset) / point.scale
    if not math.isfinite(raw) or (point.range and not point.range[0] <= value <= point.range[1]):
        raise LinkError(f"{value:g} is outside the point's range")
    try:
        return pack(raw if point.is_float else round(raw), point)
    except (struct.error, OverflowError):
        raise LinkError(f"{value:g} does not fit the point's {point.type}") from None


def pack(raw: float, point: Point) -> bytes:
    """The registers that hold a raw number."""
    exchanged, endian = _LAYOUTS[point.order]
    data = struct.pack(endian + STRUCT_CODES[point.type], raw)
    return _exchange_bytes(data) if exchanged else data


class BlockDecoder:
    """Decodes a reply with one precompiled struct, or one more for each further byte order or overlap."""

    def __init__(self, points: Sequence[tuple[int, str, Point]]) -> None:
        """`points` are (offset from the start of the block, name, point), by rising offset."""
        self._bits = [(name, offset) for offset, name, point in points if point.table in BIT_TABLES]
        layers: list[_Layer] = []
        for offset, name, point in [] if self._bits else points:
            layer = next((layer for layer in layers if layer.order == point.order and layer.end <= offset), None)
            if layer is None:
                layers.append(layer := _Layer(point.order))
            layer.add(offset, name, point)
        self._layers = [
            (_LAYOUTS[layer.order][0], struct.Struct(layer.format).unpack_from, layer.names) for layer in layers
        ]

    def decode_into(self, raw: dict[str, float], data: bytes) -> None:
        for exchanged, unpack, names in self._layers:
            raw.update(zip(names, unpack(_exchange_bytes(data) if exchanged else data), strict=True))
        for name, offset in self._bits:
            raw[name] = data[offset >> 3] >> (offset & 7) & 1


class _Layer:
    """Points of one byte order that do not overlap."""

    def __init__(self, order: Order) -> None:
        self.order = order
        self.format = _LAYOUTS[order][1]
        self.names: list[str] = []
        self.end = 0

    def add(self, offset: int, name: str, point: Point) -> None:
        self.format += f"{2 * (offset - self.end)}x{STRUCT_CODES[point.type]}"
        self.names.append(name)
        self.end = offset + point.width


def _exchange_bytes(data: bytes) -> bytes:
    exchanged = bytearray(data)
    exchanged[::2], exchanged[1::2] = data[1::2], data[::2]
    return bytes(exchanged)
