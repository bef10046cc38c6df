"""Properties of decoding, request planning and framing, and what the parsers make of arbitrary bytes."""

import math
import struct
from contextlib import suppress
from itertools import pairwise
from typing import get_args

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from config.devices import BIT_TABLES, STRUCT_CODES, Device, Order, Point, Table
from drivers.errors import LinkError
from drivers.modbus.codec import decode, encode
from drivers.modbus.framing import AsciiFraming, RtuFraming, TcpFraming
from drivers.modbus.plan import choose_fence, plan_blocks
from drivers.quality import DeviceRules
from drivers.reader import RawPoll
from drivers.text.lines import MAX_LINE_BYTES, LineFramer
from drivers.text.parse import LineParser
from tests.drivers.instruments import Modbus

TYPES = st.sampled_from([kind for kind in STRUCT_CODES if kind != "bool"])
ORDERS = st.sampled_from(get_args(Order))
FRAMINGS = {"tcp": TcpFraming, "rtu": lambda: RtuFraming({1, 2}), "ascii": AsciiFraming}
MEMORY = 300


@st.composite
def points(draw):
    table, address = draw(st.sampled_from(get_args(Table))), draw(st.integers(0, 20) | st.integers(0, MEMORY - 4))
    if table in BIT_TABLES:
        return Point(table=table, address=address)
    scale = draw(st.sampled_from([1, 0.1, -3, 1e300]))
    return Point(table=table, address=address, type=draw(TYPES), order=draw(ORDERS), scale=scale)


@st.composite
def devices(draw):
    return Device(
        link="line",
        max_registers=draw(st.integers(4, 125)),
        max_gap=draw(st.sampled_from([0, 0, 3, 123])),
        points={f"p{index}": point for index, point in enumerate(draw(st.lists(points(), min_size=1, max_size=25)))},
    )


def by_the_letters(data, point):
    """An order spells out which way the registers run, and which way the bytes of each."""
    registers = [data[start : start + 2] for start in range(0, len(data), 2)]
    if point.order[0] in "CD":
        registers.reverse()
    if point.order[0] in "BD":
        registers = [register[::-1] for register in registers]
    return struct.unpack(">" + STRUCT_CODES[point.type], b"".join(registers))[0]


def meaning(raw, kind):
    if kind.startswith("bcd"):
        digits = [raw >> 4 * place & 15 for place in range(8)]
        return math.nan if max(digits) > 9 else sum(digit * 10**place for place, digit in enumerate(digits))
    return -(raw & 0x7FFF) if kind == "sign_magnitude16" and raw >> 15 else raw


def pieces(data, cuts):
    return [data[start:end] for start, end in pairwise([0, *sorted(cut % (len(data) + 1) for cut in cuts), len(data)])]


@given(devices())
def test_a_plan_reads_each_point_once_whole_and_within_the_limits(device):
    blocks = plan_blocks(device)
    assert sorted(span.name for block in blocks for span in block.spans) == sorted(device.points)
    for block in blocks:
        assert block.count <= device.max_registers * (16 if block.table in BIT_TABLES else 1)
        members = [device.points[span.name] for span in block.spans]
        assert {point.table for point in members} == {block.table}
        wanted = sorted({point.address + word for point in members for word in range(point.width)})
        assert (wanted[0], wanted[-1]) == (block.start, block.start + block.count - 1)
        assert all(after - before - 1 <= device.max_gap for before, after in pairwise(wanted))
        assert choose_fence(block, blocks).shape != block.request.shape
        if halves := block.halves():
            assert [*halves[0].spans, *halves[1].spans] == list(block.spans)


@given(st.integers(1, 400), st.integers(2, 125))
def test_neighbours_take_the_fewest_requests(count, limit):
    floats = {f"p{index}": Point(address=2 * index, type="float32") for index in range(count)}
    assert len(plan_blocks(Device(link="line", max_registers=limit, points=floats))) == math.ceil(count / (limit // 2))


@given(devices(), st.binary(min_size=2 * MEMORY, max_size=2 * MEMORY))
def test_any_memory_decodes_to_the_right_finite_value_or_to_null_with_a_reason(device, memory):
    raw, faults = {}, {}
    for block in plan_blocks(device):
        if block.table in BIT_TABLES:
            data = (int.from_bytes(memory, "little") >> block.start).to_bytes(len(memory), "little")
        else:
            data = memory[2 * block.start :]
        block.decoder.decode_into(raw, data[: block.request.reply_size - 3])
    values = DeviceRules(device).apply(raw, faults)
    assert list(values) == list(device.points)
    for name, point in device.points.items():
        if point.table in BIT_TABLES:
            expected = memory[point.address // 8] >> point.address % 8 & 1
        else:
            number = by_the_letters(memory[2 * point.address :][: 2 * point.width], point)
            expected = meaning(number, point.type) * point.scale
        assert values[name] == (pytest.approx(expected, rel=1e-12) if math.isfinite(expected) else None)
        assert (values[name] is None) == (name in faults)


@given(TYPES, ORDERS, st.floats() | st.integers(-70_000, 70_000))
@example("float16", "ABCD", 1e308)
def test_a_value_is_encoded_to_the_nearest_step_or_refused(kind, order, value):
    point = Point(address=0, type=kind, order=order, scale=0.5, offset=10)
    try:
        data = encode(value, point)
    except LinkError:
        assert not 10 <= value <= 16_000
    else:
        assert decode(data, point, order) == by_the_letters(data, point)
        assert decode(data, point, order) * 0.5 + 10 == pytest.approx(value, abs=0.2501, rel=1e-3)


REPLIES = st.one_of(
    st.binary(min_size=1, max_size=250).map(lambda data: bytes([1, 3, len(data)]) + data),
    st.binary(min_size=4, max_size=4).map(lambda data: b"\x02\x06" + data),
    st.binary(min_size=1, max_size=1).map(lambda code: b"\x01\x84" + code),
)


@pytest.mark.parametrize("scheme", FRAMINGS)
@given(st.lists(REPLIES, max_size=4), st.lists(st.integers(0), max_size=8) | st.just(range(2100)))
def test_frames_come_out_the_same_however_the_bytes_arrive(scheme, replies, cuts):
    framing, buffer, frames = FRAMINGS[scheme](), bytearray(), []
    for piece in filter(None, pieces(b"".join(map(Modbus(scheme).frame, replies)), cuts)):
        buffer += piece
        frames += framing.split(buffer)
    assert frames == [(0, reply) for reply in replies]
    assert not buffer


@pytest.mark.parametrize("scheme", ["rtu", "ascii"])
@given(REPLIES, st.integers(0))
def test_a_frame_with_a_flipped_bit_gives_no_other_message(scheme, reply, bit):
    frame = bytearray(Modbus(scheme).frame(reply))
    frame[bit // 8 % len(frame)] ^= 1 << bit % 8
    assert FRAMINGS[scheme]().split(frame) in ([], [(0, reply)])  # the case of a hexadecimal letter does not matter


NOISE = st.binary(max_size=700) | st.sampled_from(
    [b":", b"\r\n", b"01", b"FF", b"\x01\x03", b"\0\0\0\0", b":" + b"0" * 600]
)


@pytest.mark.parametrize("scheme", FRAMINGS)
@given(st.lists(NOISE, max_size=12))
def test_noise_never_crashes_a_framing_or_grows_its_buffer(scheme, chunks):
    framing, buffer = FRAMINGS[scheme](), bytearray()
    with suppress(LinkError):
        for chunk in chunks:
            buffer += chunk
            assert all(len(message) >= 3 for _, message in framing.split(buffer))
            assert len(buffer) <= 516


LINE_PARTS = st.binary(max_size=12) | st.sampled_from(
    [b"\r", b"\n", b"\r\n", b" ", b"3.7", b"1" * (MAX_LINE_BYTES - 2)]
)


@given(st.lists(LINE_PARTS, max_size=20).map(b"".join), st.lists(st.integers(0), max_size=10))
def test_lines_come_out_whole_however_the_bytes_arrive(data, cuts):
    framer = LineFramer(1)
    lines = [line for piece in pieces(data, cuts) for line in framer.feed(piece, 0)]
    ended = [line.lstrip() for line in data.replace(b"\r", b"\n").split(b"\n")[:-1]]
    assert lines == [line for line in ended if 0 < len(line) <= MAX_LINE_BYTES]


@given(st.floats(-1e30, 1e30), st.sampled_from(["{!r}", "{:+.6E}", " {:.3f} V"]))
def test_a_printed_number_is_read_as_printed(number, layout):
    result, text = RawPoll({}, {}), layout.format(number)
    LineParser(Device(link="line"), {"p": Point(unit="V")}).parse_into(result, text.encode())
    assert result.raw == {"p": float(text.removesuffix("V"))}


@given(st.binary(max_size=30) | st.text("0123456789.,+-eE# V", max_size=16).map(str.encode), st.booleans())
def test_any_line_gives_each_point_a_finite_number_or_a_printable_reason(line, checked):
    wanted = {"whole": Point(unit="V"), "second": Point(field=1), "picked": Point(pattern="(.)?,")}
    result = RawPoll({}, {})
    LineParser(Device(link="line", checksum="sum" if checked else None), wanted).parse_into(result, line)
    assert sorted([*result.raw, *result.faults]) == sorted(wanted)
    assert all(map(math.isfinite, result.raw.values()))
    assert all(map(str.isprintable, result.faults.values()))
