"""Which requests read a device's points."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice, pairwise
from typing import NamedTuple

from config.devices import BIT_TABLES, Device, Point, Table
from drivers.modbus.codec import BlockDecoder
from drivers.modbus.requests import ModbusRequest, read_request

MAX_BITS = 2000


class PointSpan(NamedTuple):
    table: Table
    start: int
    end: int
    name: str
    words: int  # at each address


class ReadBlock:
    """Neighbouring points that share a request."""

    def __init__(self, device: Device, spans: Sequence[PointSpan]) -> None:
        self._device = device
        self.spans = spans
        self.table, self.start = spans[0].table, spans[0].start
        self.count = max(span.end for span in spans) - self.start
        self.words = spans[0].words
        self.request = read_request(device.unit_id, self.table, self.start, self.count, self.words)
        self.decoder = BlockDecoder([(self.offset(span.start), span.name, device.points[span.name]) for span in spans])

    def offset(self, address: int) -> int:
        """In the reply, in registers or bits."""
        return (address - self.start) * self.words

    def halves(self) -> list["ReadBlock"]:
        """Two blocks in its place, cut at a gap if it has any; none where all its points share one place."""
        pairs = list(enumerate(pairwise(self.spans), 1))
        at_gaps = [index for index, (before, after) in pairs if after.start > before.end]
        cuts = at_gaps or [index for index, (before, after) in pairs if before[:3] != after[:3]]
        if not cuts:
            return []
        middle = cuts[len(cuts) // 2]
        return [ReadBlock(self._device, self.spans[:middle]), ReadBlock(self._device, self.spans[middle:])]


def plan_blocks(device: Device) -> list[ReadBlock]:
    """No point is split, no request passes the device's limit, and no gap over `max_gap` is read."""
    groups: list[list[PointSpan]] = []
    end = 0
    for span in _spans(device.points):
        limit = min(16 * device.max_registers, MAX_BITS) if span.table in BIT_TABLES else device.max_registers
        first = groups[-1][0] if groups else None
        if (
            first
            and (first.table, first.words) == (span.table, span.words)
            and span.start - end <= device.max_gap
            and (span.end - first.start) * span.words <= limit
        ):
            groups[-1].append(span)
            end = max(end, span.end)
        else:
            groups.append([span])
            end = span.end
    return [ReadBlock(device, spans) for spans in groups]


def point_block(device: Device, name: str) -> ReadBlock:
    return ReadBlock(device, _spans({name: device.points[name]}))


def choose_fence(block: ReadBlock, others: Iterable[ReadBlock]) -> ModbusRequest:
    """A short read whose reply cannot be mistaken for `block`'s, of mapped addresses where the map allows."""
    unit = block.request.shape[0]
    for candidate in chain([block], islice(others, 8)):
        first = candidate.spans[0]
        fence = read_request(unit, first.table, first.start, first.end - first.start, first.words)
        if fence.shape != block.request.shape:
            return fence
    # A refusal of half a value, or of the next register, proves as much as an answer would.
    count = 1 if block.request.shape[2] > 2 * block.words else 9 if block.table in BIT_TABLES else 2
    return read_request(unit, block.table, min(block.start, 65536 - count), count, block.words)


def _spans(points: Mapping[str, Point]) -> list[PointSpan]:
    return sorted(
        PointSpan(
            point.table, point.address, point.address + (1 if point.enron else point.width), name, 1 + point.enron
        )
        for name, point in points.items()
        if point.address is not None
    )
