"""Finding a device's numbers in a line of text."""

import re

from config.devices import Device, Point
from drivers.reader import RawPoll

_NUMBER = re.compile(r"((?:[-+] *)?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)\s*([^\s0-9.,;+-]\S*)?")
_LONE_SIGN = re.compile(r"(?<!\S)([-+]) +(?=\.?[0-9])")
_SCPI_NO_VALUE = 9.9e37  # SCPI says 9.9E37 for an overflow and 9.91E37 for not a number


class LineParser:
    """For the points that share one query, or all the points of a pushed line."""

    def __init__(self, device: Device, points: dict[str, Point]) -> None:
        self._device = device
        self._points = [
            (name, point, re.compile(with_unit_id(point.pattern, device)) if point.pattern else None)
            for name, point in points.items()
        ]

    def parse_into(self, result: RawPoll, line: bytes) -> None:
        try:
            text = self._checked(line).decode(errors="replace").strip()
            fields = self._fields(text)
            if self._device.fields not in (None, len(fields)):
                raise ValueError(f"expected {self._device.fields} fields in {_quoted(text)}")
        except ValueError as error:
            result.faults.update((name, str(error)) for name, _, _ in self._points)
            return
        for name, point, pattern in self._points:
            try:
                result.raw[name] = _number(_part(text, fields, point.field, pattern), point.unit)
            except ValueError as error:
                result.faults[name] = str(error)

    def _fields(self, text: str) -> list[str]:
        """Among blanks, a lone sign may belong to the next number or stand for a missing one. The count tells."""
        if self._device.separator != " ":
            return text.split(self._device.separator)
        apart, joined = text.split(), _LONE_SIGN.sub(r"\1", text).split()
        if apart != joined and not self._device.fields and any(point.field is not None for _, point, _ in self._points):
            raise ValueError(f"a sign stands alone in {_quoted(text)}: set `fields`, to show whether it is a field")
        return apart if len(apart) == self._device.fields else joined

    def _checked(self, line: bytes) -> bytes:
        if self._device.checksum is None:
            return line
        body, mark, checksum = line.strip().rpartition(b"#")
        if not mark or checksum.lstrip(b"0") != str(sum(body)).encode():
            raise ValueError(f"wrong checksum in {_quoted(line.decode(errors='replace'))}")
        return body


def with_unit_id(text: str, device: Device) -> str:
    return text.replace("{unit_id}", str(device.unit_id))


def _part(text: str, fields: list[str], field: int | None, pattern: re.Pattern[str] | None) -> str:
    if field is not None:
        if field >= len(fields):
            raise ValueError(f"no field {field} in {_quoted(text)}")
        text = fields[field].strip()
    if pattern is None:
        return text
    found = pattern.search(text)
    if not found or found[1] is None:
        raise ValueError(f"{_quoted(text)} does not match the pattern")
    return found[1].strip()


def _number(text: str, unit: str | None) -> float:
    found = _NUMBER.fullmatch(text) if len(text) <= 80 else None
    if not found:
        raise ValueError(f"{_quoted(text)} is not a number")
    # Instruments write AH for Ah. Anything else after the number may be a prefix, which changes its meaning.
    if found[2] and found[2] not in (unit, (unit or "").upper()):
        raise ValueError(f"{_quoted(text)} is not in the point's unit ({unit or 'none is set'})")
    value = float(found[1].replace(" ", ""))
    if abs(value) >= _SCPI_NO_VALUE:
        raise ValueError(f"the instrument's code for no data ({found[1]})")
    return value


def _quoted(text: str) -> str:
    return ascii(text[:60])
