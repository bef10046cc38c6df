"""What a link's URL says: the protocol, and the serial port or TCP address that carries it."""

import re
from typing import Literal, NamedTuple
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from config.errors import suggestion

WireProtocol = Literal["tcp", "rtu", "ascii", "text", "mqtt", "opcua"]

_ON_SERIAL: dict[str, WireProtocol] = {"rtu": "rtu", "ascii": "ascii", "serial": "text"}
_ON_TCP: dict[str, WireProtocol] = {"tcp": "tcp", "rtu+tcp": "rtu", "ascii+tcp": "ascii", "serial+tcp": "text"}
_ON_TCP |= {"mqtt": "mqtt", "mqtts": "mqtt", "opc.tcp": "opcua"}
_USUAL_PORTS = {"tcp": 502, "mqtt": 1883, "mqtts": 8883, "opc.tcp": 4840}


class TcpAddress(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class SerialLine(NamedTuple):
    path: str
    baud: int
    data_bits: int
    parity: str
    stop_bits: int

    def __str__(self) -> str:
        return self.path

    @property
    def character_s(self) -> float:
        return (1 + self.data_bits + (self.parity != "N") + self.stop_bits) / self.baud


class Endpoint(NamedTuple):
    protocol: WireProtocol
    carrier: TcpAddress | SerialLine


def parse_url(url: str) -> Endpoint:
    """Raises ValueError with the cause."""
    if not unquote(url).isprintable():
        raise ValueError("holds a control character")
    parts = urlsplit(url)
    if parts.scheme in _ON_TCP:
        return Endpoint(_ON_TCP[parts.scheme], _tcp_address(parts))
    if parts.scheme in _ON_SERIAL:
        return Endpoint(_ON_SERIAL[parts.scheme], _serial_line(parts))
    raise ValueError(f"must start with one of {', '.join(f'{scheme}://' for scheme in _ON_TCP | _ON_SERIAL)}")


def _tcp_address(parts: SplitResult) -> TcpAddress:
    if "@" in parts.netloc:
        raise ValueError(f"must be {parts.scheme}://HOST:PORT, with no login in it")
    has_path = parts.path.strip("/") and parts.scheme != "opc.tcp"  # an OPC UA endpoint may have one
    if not parts.hostname or has_path or parts.query or parts.fragment:
        raise ValueError(f"must be {parts.scheme}://HOST:PORT")
    try:
        port = parts.port
    except ValueError:
        port = 0
    if port is None:
        port = _USUAL_PORTS.get(parts.scheme)
    if not port:
        raise ValueError("needs a port from 1 to 65535")
    return TcpAddress(parts.hostname, port)


def _serial_line(parts: SplitResult) -> SerialLine:
    if parts.netloc or not parts.path.startswith("/") or parts.fragment:
        raise ValueError(f"needs the port's full path after three slashes, as in {parts.scheme}:///dev/serial/by-id/X")
    options = {"baud": "9600", "format": "8N1"}
    for name, value in parse_qsl(parts.query, keep_blank_values=True):
        if name not in options:
            raise ValueError(f"unknown option {name!r}{suggestion(name, options)}")
        options[name] = value
    if not re.fullmatch(r"[0-9]{2,7}", options["baud"]) or not 50 <= int(options["baud"]) <= 4_000_000:
        raise ValueError(f"baud must be a number from 50 to 4000000, not {options['baud']!r}")
    if not re.fullmatch(r"[78][NEOneo][12]", options["format"]):
        raise ValueError(f"format must be data bits, parity and stop bits, as in 8N1, not {options['format']!r}")
    data_bits, parity, stop_bits = list(options["format"].upper())
    if parts.scheme == "rtu" and data_bits != "8":
        raise ValueError("Modbus RTU needs 8 data bits")
    return SerialLine(unquote(parts.path), int(options["baud"]), int(data_bits), parity, int(stop_bits))
