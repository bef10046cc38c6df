"""Sections for links, devices and their points."""

import re
import struct
from typing import Annotated, Literal, get_args

from msgspec import Meta
from msgspec.structs import force_setattr

from config.base import FilePath, Name, Section
from config.endpoint import Endpoint, TcpAddress, parse_url
from config.errors import shown, suggestion
from config.service import BrokerAccess, Tls

Table = Literal["holding", "input", "coil", "discrete"]
Order = Literal["ABCD", "CDAB", "BADC", "DCBA"]
CodedType = Literal["bcd16", "bcd32", "sign_magnitude16"]
PointType = Literal[
    "int16", "uint16", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64", "bool", CodedType
]
Tolerance = Literal["transaction-id", "unit-id", "length"]
BitNumber = Annotated[int, Meta(ge=0, le=63)]
Interval = Annotated[float, Meta(ge=0.001, le=86_400)]
Text = Annotated[str, Meta(min_length=1, max_length=200)]

CODED_TYPES = get_args(CodedType)
BIT_TABLES = ("coil", "discrete")
STRUCT_CODES: dict[PointType, str] = {
    "int16": "h",
    "int32": "i",
    "int64": "q",
    "uint16": "H",
    "uint32": "I",
    "uint64": "Q",
    "float16": "e",
    "float32": "f",
    "float64": "d",
    "bool": "H",
    "bcd16": "H",
    "bcd32": "I",
    "sign_magnitude16": "H",
}
PERIODS_TO_STALE = 3
_NODE_ID = re.compile(
    r"(ns=[0-9]{1,4};|nsu=[^;]+;)?(i=[0-9]{1,9}|i=[0-3][0-9]{9}|s=.+|g=(?i:[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12})"
    r"|b=[A-Za-z0-9+/]+=*)"
)
_TABLE_OF_DIGIT: dict[str, Table] = {"0": "coil", "1": "discrete", "3": "input", "4": "holding"}


class Link(Section, frozen=True, kw_only=True):
    url: str
    timeout_s: Annotated[float, Meta(ge=0.001, le=60)] = 1.0
    gap_s: Annotated[float, Meta(ge=0, le=10)] = 0.0
    echo: bool = False
    connect_delay_s: Annotated[float, Meta(ge=0, le=60)] = 0.0
    tolerate: tuple[Tolerance, ...] = ()
    reply_gap_s: Annotated[float, Meta(ge=0.001, le=60)] | None = None
    retry_s: Annotated[float, Meta(ge=0.01, le=3600)] = 0.5
    retry_max_s: Annotated[float, Meta(ge=0.01, le=3600)] = 10.0
    # MQTT and OPC UA.
    username: Text | None = None
    password_file: FilePath | None = None
    password_credential: Name | None = None
    # MQTT.
    version: Literal["5", "3.1.1"] = "5"
    client_id: Text | None = None
    tls: Tls | None = None
    # OPC UA. The loader puts `pki_dir` under the state folder, unless it is given.
    security: Literal["sign-and-encrypt", "none"] = "sign-and-encrypt"
    server_cert_file: FilePath | None = None
    cert_file: FilePath | None = None
    key_file: FilePath | None = None
    pki_dir: FilePath | None = None

    def __post_init__(self) -> None:
        try:
            parse_url(self.url)
        except ValueError as error:
            raise ValueError(f"url: {error}") from None
        if self.retry_max_s < self.retry_s:
            raise ValueError("retry_max_s: must not be less than retry_s")
        if self.password_file and self.password_credential:
            raise ValueError("password_credential: set this or password_file, not both")
        if (self.password_file or self.password_credential) and not self.username:
            raise ValueError("username: a password needs one")
        if bool(self.cert_file) != bool(self.key_file):
            raise ValueError(f"{'key_file' if self.cert_file else 'cert_file'}: cert_file and key_file go together")
        if self.security == "none" and (self.server_cert_file or self.cert_file):
            raise ValueError('security: "none" checks no certificate, so leave out either it or the certificates')

    def broker_access(self) -> BrokerAccess:
        address = self.endpoint.carrier
        assert isinstance(address, TcpAddress)
        shared = ("version", "client_id", "username", "password_file", "password_credential")
        tls = self.tls or (Tls() if self.url.lower().startswith("mqtts:") else None)
        return BrokerAccess(
            host=address.host, port=address.port, tls=tls, **{key: getattr(self, key) for key in shared}
        )

    @property
    def endpoint(self) -> Endpoint:
        return parse_url(self.url)


class Point(Section, frozen=True, kw_only=True):
    # Where a Modbus device keeps it. A `reference` fills in `table` and `address`.
    address: Annotated[int, Meta(ge=0, le=65535)] | None = None
    reference: Annotated[int, Meta(ge=1, le=465_536)] | None = None
    table: Table = "holding"
    type: PointType = "uint16"
    order: Order = "ABCD"
    enron: bool = False  # the device hands its own to each 32-bit point
    # Where a text instrument says it.
    query: Text | None = None
    field: Annotated[int, Meta(ge=0, le=999)] | None = None
    pattern: Text | None = None
    # Where an OPC UA server keeps it.
    node: Annotated[str, Meta(max_length=4096)] | None = None
    # Where it is published on MQTT. With `time_path` true, the sender's time is looked for under the usual names.
    topic: Annotated[str, Meta(min_length=1, max_length=1024)] | None = None
    path: Text | None = None
    time_path: Text | bool = True
    max_age_s: Interval | None = None
    # From the raw number to the value, in this order.
    invalid: tuple[int | float, ...] = ()
    bit: BitNumber | None = None
    bits: tuple[BitNumber, BitNumber] | None = None
    scale: float = 1.0
    exponent: Name | None = None
    offset: float = 0.0
    range: tuple[float, float] | None = None
    valid_when: dict[Name, float | tuple[float, ...]] = {}
    unit: Text | None = None

    def __post_init__(self) -> None:
        if self.reference is not None:
            self._resolve_reference(self.reference)
        if self.unit and not self.unit.isprintable():
            raise ValueError("unit: must not hold control characters")
        if self.scale == 0:
            raise ValueError("scale: must not be 0")
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError("range: must be [low, high], with low under high")
        if self.bits and (self.bit is not None or self.bits[0] > self.bits[1]):
            raise ValueError("bits: must be [lowest, highest], in place of `bit`")
        _check_node("node", self.node)
        if self.topic and (not self.topic.isprintable() or {"+", "#"} & set(self.topic) or "$share/" in self.topic):
            raise ValueError("topic: must be one whole topic, with no +, #, $share or control character")
        if self.enron and self.width != 2:
            raise ValueError(f"enron: is for 32-bit types, not {self.type}")
        if self.address is None:
            if self.type in CODED_TYPES:
                raise ValueError(f"type: {self.type} is for Modbus registers, and needs an `address`")
            self._check_pattern()
        else:
            self._check_registers(self.address)

    @property
    def width(self) -> int:
        """How many registers, or bits of a bit table, it takes."""
        return struct.calcsize(">" + STRUCT_CODES[self.type]) // 2

    @property
    def is_float(self) -> bool:
        return self.type.startswith("float")

    @property
    def can_be_written(self) -> bool:
        """Only whole holding registers are ever written: never a coil or a bit, which could switch something on."""
        is_plain = not (self.bit_field or self.exponent or self.enron or self.type in CODED_TYPES)
        return self.address is not None and self.table == "holding" and is_plain

    @property
    def bit_field(self) -> tuple[int, int] | None:
        """The lowest and the highest bit, from `bit` or `bits`."""
        return self.bits if self.bit is None else (self.bit, self.bit)

    def sentinels(self) -> frozenset[float]:
        """`invalid` as the decoder sees it: 0x8000 is -32768 in an int16, and -999.9 is rounded in a float32."""
        if self.address is None:
            return frozenset(self.invalid)
        code = ">" + STRUCT_CODES[self.type]
        if self.is_float:
            return frozenset(struct.unpack(code, struct.pack(code, value))[0] for value in self.invalid)
        if any(value != int(value) for value in self.invalid):
            raise OverflowError
        patterns = (int(value).to_bytes(2 * self.width, signed=value < 0) for value in self.invalid)
        return frozenset(struct.unpack(code, pattern)[0] for pattern in patterns)

    def _resolve_reference(self, reference: int) -> None:
        place = locate_reference(reference)
        if place is None:
            raise ValueError("reference: must count from 1, 10001, 30001 or 40001 (or 100001, 300001, 400001)")
        table, address = place
        if self.address not in (None, address) or self.table not in ("holding", table):
            raise ValueError(f"reference: {reference} is {table} address {address}; leave out `address` and `table`")
        force_setattr(self, "table", table)
        force_setattr(self, "address", address)

    def _check_registers(self, address: int) -> None:
        if self.query or self.pattern or self.field is not None:
            raise ValueError("give `address` for a Modbus device, or `query`, `field` and `pattern` for text, not both")
        if self.table in BIT_TABLES:
            if self.type not in ("bool", "uint16") or self.bit_field:
                raise ValueError(f"a {self.table} is one bit: leave out `type` and `bit`")
        elif self.type == "bool":
            raise ValueError("type: bool is for coils and discrete inputs; for a flag in a register, set `bit`")
        if address + self.width > 65536:
            raise ValueError(f"address: a {self.type} at {address} runs past the last register")
        if self.bit_field and (self.is_float or self.bit_field[1] >= 16 * self.width):
            raise ValueError(f"{'bits' if self.bits else 'bit'}: a {self.type} has no bit {self.bit_field[1]}")
        try:
            self.sentinels()
        except (OverflowError, struct.error):
            raise ValueError(f"invalid: lists raw values, before scaling, so each must fit a {self.type}") from None

    def _check_pattern(self) -> None:
        try:
            if self.pattern and re.compile(self.pattern).groups != 1:
                raise ValueError("pattern: needs exactly one group, around the number")
        except (re.error, OverflowError) as error:
            raise ValueError(f"pattern: {error}") from None


class Device(Section, frozen=True, kw_only=True):
    link: str
    profile: str | None = None
    unit_id: Annotated[int, Meta(ge=0, le=255)] = 1
    period_s: Interval = 1.0
    counter: Name | None = None
    counter_timeout_s: Interval = 5.0
    # Modbus. The loader hands `order` to the points that have none.
    order: Order = "ABCD"
    max_registers: Annotated[int, Meta(ge=1, le=125)] = 125
    max_gap: Annotated[int, Meta(ge=0, le=123)] = 0
    write_multiple: bool = False
    enron: bool = False
    # Text.
    terminator: Literal["\n", "\r", "\r\n", ""] = "\n"
    separator: Text = ","
    fields: Annotated[int, Meta(ge=1, le=1000)] | None = None
    checksum: Literal["sum"] | None = None
    # OPC UA: where a probe starts to list nodes.
    browse_from: Annotated[str, Meta(max_length=4096)] | None = None
    points: dict[Name, Point] = {}

    def __post_init__(self) -> None:
        _check_node("browse_from", self.browse_from)
        if self.counter and self.counter not in self.points:
            raise ValueError(f"counter: no point {self.counter!r}{suggestion(self.counter, self.points)}")
        for name, point in self.points.items():
            if point.width > self.max_registers:
                raise ValueError(f"max_registers: too few for {name}, a {point.type}, which is never split")
            if self.fields and (point.field or 0) >= self.fields:
                raise ValueError(f"points.{name}.field: counts from 0, and a line has {self.fields} fields")
            for status in point.valid_when:
                if status not in self.points:
                    hint = suggestion(status, self.points)
                    raise ValueError(f"points.{name}.valid_when: this device has no point {status!r}{hint}")
                if self.points[status].valid_when:
                    raise ValueError(f"points.{name}.valid_when: {status} has a valid_when of its own")
            if point.exponent:
                self._check_exponent(name, point.exponent)
            if self.enron and point.width > 1:
                if point.width > 2:
                    raise ValueError(f"points.{name}.type: an Enron device has no {point.type}")
                force_setattr(point, "enron", True)

    def _check_exponent(self, name: str, exponent: str) -> None:
        if exponent not in self.points:
            hint = suggestion(exponent, self.points)
            raise ValueError(f"points.{name}.exponent: this device has no point {exponent!r}{hint}")
        if self.points[exponent].exponent or self.points[exponent].valid_when:
            raise ValueError(f"points.{name}.exponent: {exponent} has an exponent or a valid_when of its own")

    @property
    def pushes(self) -> bool:
        """Whether it sends its values without being asked."""
        return all(point.address is None and point.query is None for point in self.points.values())

    def valid_for_s(self, link: Link) -> float:
        """How long a reading can be believed. One poll may be skipped, and the next may take all of its timeout."""
        return PERIODS_TO_STALE * self.period_s + link.timeout_s


def _check_node(key: str, node: str | None) -> None:
    if node is not None and not _NODE_ID.fullmatch(node):
        raise ValueError(f'{key}: must be a node id, such as "ns=2;s=Flow" or "ns=3;i=1001", not {shown(node)}')


def locate_reference(reference: int) -> tuple[Table, int] | None:
    """The table and wire address of a manual's five- or six-digit register number, such as 40001."""
    digits = f"{reference:05}"
    table, number = _TABLE_OF_DIGIT.get(digits[0]), int(digits[1:])
    return (table, number - 1) if table and 1 <= number <= 65536 else None
