"""What a probe found."""

import zlib

import msgspec

from config.devices import Device, Link
from drivers.reader import Exchange


class PointReport(msgspec.Struct, kw_only=True):
    name: str
    source: str  # table, address and type, or the query
    words: str | None  # the registers as they came, in hexadecimal
    value: float | None
    unit: str | None
    fault: str | None
    orders: dict[str, float | None]  # the scaled value in each byte order


class NodeReport(msgspec.Struct, kw_only=True):
    """Something that the server offers. A folder has neither a value nor a fault."""

    node: str
    path: str
    value: float | None = None
    fault: str | None = None


class ProbeReport(msgspec.Struct, kw_only=True):
    device: str
    link: str
    url: str
    settings: int  # the digest of the link and device sections that were used
    online: bool
    reason: str | None = None
    latency_s: float | None = None
    exchanges: list[Exchange] = []
    points: list[PointReport] = []
    nodes: list[NodeReport] = []
    hints: list[str] = []


def settings_digest(link: Link, device: Device) -> int:
    """Shows whether a running daemon probed with the settings that are in the file now."""
    return zlib.crc32(msgspec.json.encode((link, device)))
