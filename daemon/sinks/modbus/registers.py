"""The register map: which tag stands at which address, checked against the config, and as words on the wire."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from config.devices import Point
from config.errors import Key, key_error, key_text, shown, suggestion
from config.meaning import SHARE
from config.modbus_server import ModbusServer, Register
from config.schema import Config
from config.shorthand import repeat_template
from daemon.core.alarms import SYSTEM
from daemon.core.subjects import ConfiguredSubjects
from daemon.core.tags import HEARTBEAT, HEARTBEAT_TOP, Tag, TagValue, tags_of
from drivers.errors import LinkError
from drivers.modbus.codec import decode, encode, pack

_GAP = b"\xff\xff"  # unknown as an unsigned integer and as a float, where 0 would look like a value


class MappedTag(NamedTuple):
    address: int
    value: str  # as the config names it
    source: str
    tag: Tag
    point: Point

    @property
    def unknown(self) -> float:
        """The raw number that stands for no value."""
        bits = 16 * self.point.width
        if self.point.is_float:
            return math.nan
        return (1 << bits) - 1 if self.point.type.startswith("u") else -(1 << bits - 1)

    def words(self, value: TagValue) -> bytes:
        if isinstance(value, int | float):
            try:
                return encode(value, self.point)
            except LinkError:
                pass
        return pack(self.unknown, self.point)


class RegisterMap:
    def __init__(self, settings: ModbusServer, config: Config) -> None:
        """Raises ConfigError, which names the key."""
        self._subjects = ConfiguredSubjects(config)
        self._tags: dict[str, Mapping[str, Tag]] = {}
        self._at: dict[int, MappedTag] = {}  # by each address that it takes
        keys: dict[int, Key] = {}
        for index, register in enumerate(settings.registers):
            key: Key = ("modbus_server", "registers", index)
            for mapped in self._written_out(register, key):
                for address in range(mapped.address, mapped.address + mapped.point.width):
                    if other := self._at.get(address):
                        theirs = (
                            f"{other.value}, a {other.point.type} at {other.address} ({key_text(keys[address][1:])})"
                        )
                        field = "stride" if keys[address] == key else "address"
                        raise key_error((*key, field), f"{mapped.value} at {mapped.address} overlaps {theirs}")
                    self._at[address], keys[address] = mapped, key
        self._first, self._last = min(self._at), max(self._at)

    def __iter__(self) -> Iterator[MappedTag]:
        return (mapped for address, mapped in sorted(self._at.items()) if address == mapped.address)

    def read(self, first: int, count: int, value_of: Callable[[MappedTag], TagValue]) -> bytes | None:
        """None where the range leaves the map, or holds nothing but a gap in it."""
        address, end, data, is_mapped = first, first + count, bytearray(), False
        if first < self._first or end > self._last + 1:
            return None
        while address < end:
            if mapped := self._at.get(address):
                data += mapped.words(value_of(mapped))[2 * (address - mapped.address) :]
                is_mapped = True
            else:
                data += _GAP
            address = first + len(data) // 2
        return bytes(data[: 2 * count]) if is_mapped else None

    def _written_out(self, register: Register, key: Key) -> Iterator[MappedTag]:
        template = {"address": register.address, "channels": register.channels, "stride": register.stride}
        for value, channel in repeat_template(register.value, template, key).items():
            address, (source, tag) = channel["address"], self._find(value, (*key, "value"))
            if not 0 <= address <= 65536 - Point(type=register.type).width:
                raise key_error((*key, "address"), f"{value} at {address} runs outside the addresses 0 to 65535")
            point = Point(type=register.type, order=register.order, scale=register.scale, offset=register.offset)
            mapped = MappedTag(address, value, source, tag, point)
            _check_capacity(mapped, key)
            yield mapped

    def _find(self, value: str, key: Key) -> tuple[str, Tag]:
        stem, _, name = value.partition(".")
        source = SYSTEM if stem == "system" else stem
        if source not in self._tags:
            if not (subject := self._subjects.get(source)):
                known = ["system", *(each for each in self._subjects.sources() if each != SYSTEM)]
                meant = next((each for each in known if each.endswith(f"/{stem}")), stem)
                raise key_error(key, f"there is no {shown(stem)} for {shown(value)}{suggestion(meant, known)}")
            self._tags[source] = tags_of(subject)
        if name not in (tags := self._tags[source]):
            numbers = [each for each, tag in tags.items() if tag.kind is not str]
            raise key_error(key, f"{stem} has no value {shown(name)}{suggestion(name, numbers)}")
        return source, tags[name]


def _check_capacity(mapped: MappedTag, key: Key) -> None:
    """Refuse a register that could only ever mislead. Whether a measurement fits is known only when it comes."""
    tag, point = mapped.tag, mapped.point
    if tag.kind is str:
        raise key_error((*key, "value"), f"{mapped.value} is text, which a register cannot hold")
    if tag.unit == SHARE and not point.is_float and abs(point.scale) >= 1:
        cause = f"{mapped.value} is a share of 1, which a {point.type} would round to 0 or 1"
        raise key_error((*key, "type"), f"{cause}; set scale = 0.001, or use float32")
    needed = (0, 1, HEARTBEAT_TOP) if tag == HEARTBEAT else (0, 1) if tag.kind is bool or not tag.origin else ()
    for value in needed:
        raw = decode(mapped.words(value), point, point.order)
        if not abs(raw * point.scale + point.offset - value) < 0.01:
            cause = f"{mapped.value} can be {value}, which a {point.type} with scale {point.scale:g} cannot hold"
            raise key_error((*key, "type"), cause)
