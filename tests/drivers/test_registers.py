"""From literal registers on a real link to values, or to null with a reason."""

import json
from asyncio import sleep

import msgspec
import pytest

from tests.drivers.instruments import Modbus, Seen, words
from tests.drivers.plant import TO_GET_IN_STEP, in_skipped_time, last_poll, polling

ORDERS = ["ABCD", "CDAB", "BADC", "DCBA"]


@pytest.mark.parametrize(
    ("kind", "value", "in_each_order"),
    [
        ("float32", 3.7, ["406C CCCD", "CCCD 406C", "6C40 CDCC", "CDCC 6C40"]),
        ("int32", -123456789, ["F8A4 32EB", "32EB F8A4", "A4F8 EB32", "EB32 A4F8"]),
        ("uint32", 4171510507, ["F8A4 32EB", "32EB F8A4", "A4F8 EB32", "EB32 A4F8"]),
        ("int16", -2, ["FFFE", "FFFE", "FEFF", "FEFF"]),
        ("float16", 1.5, ["3E00", "3E00", "003E", "003E"]),
        ("float64", 3.7, ["400D 9999 9999 999A", "999A 9999 9999 400D", "0D40 9999 9999 9A99", "9A99 9999 9999 0D40"]),
        ("int64", -2, ["FFFF FFFF FFFF FFFE", "FFFE FFFF FFFF FFFF", "FFFF FFFF FFFF FEFF", "FEFF FFFF FFFF FFFF"]),
        (
            "uint64",
            2**56 + 2,
            ["0100 0000 0000 0002", "0002 0000 0000 0100", "0001 0000 0000 0200", "0200 0000 0000 0001"],
        ),
    ],
)
@in_skipped_time
async def test_each_type_in_all_four_byte_orders(kind, value, in_each_order):
    width = len(in_each_order[0].split())
    points = "\n".join(
        f'points.{order} = {{ address = {width * index}, type = "{kind}", order = "{order}" }}'
        for index, order in enumerate(ORDERS)
    )
    plc = Modbus("tcp", words(" ".join(in_each_order)))
    poll = await last_poll("tcp", plc, points)
    assert poll.values == dict.fromkeys(ORDERS, pytest.approx(value) if "float" in kind else value)
    assert set(plc.requests) == {Seen(1, 3, 0, 4 * width)}


@in_skipped_time
async def test_a_word_swapped_float_fails_its_range_and_the_probe_shows_the_right_order():
    point = 'points.v = { address = 0, type = "float32", range = [0, 5] }'
    async with polling("tcp", Modbus("tcp", words("CCCD 406C")), point) as watch:
        report = await watch.poller.probe("d")
        await sleep(0.5)
    assert watch.polls[0].values == {"v": None}
    assert "outside the range 0 to 5" in watch.polls[0].faults["v"]
    assert list(report.points[0].orders) == ORDERS
    assert report.points[0].orders["ABCD"] == -107610976
    assert "CDAB gives 3.7" in report.hints[0]


@in_skipped_time
async def test_a_manuals_reference_and_a_wire_address_are_never_confused():
    points = """
    points.by_reference = { reference = 40001 }
    points.by_address = { address = 0 }
    points.literal = { address = 40001 }
    points.six_digits = { reference = 440002 }
    points.input = { reference = 30003 }
    """
    async with polling("tcp", Modbus("tcp", {0: 0, 40001: 40001}, inputs={2: 7}), points) as watch:
        report = await watch.poller.probe("d")
    values = {point.name: point.value for point in report.points}
    assert values == {"by_reference": 0, "by_address": 0, "literal": 40001, "six_digits": 40001, "input": 7}
    assert len(report.hints) == 1
    assert "literal" in report.hints[0]
    assert "reference = 40001" in report.hints[0]


HOLED = "\n".join(f"points.p{address} = {{ address = {address} }}" for address in (11174, 11176, 11177))


@pytest.mark.parametrize("settings", ["", "max_gap = 5\n"])
@in_skipped_time
async def test_a_hole_in_the_map_loses_no_point(settings):
    plc = Modbus("tcp", {11174: 1, 11176: 2, 11177: 3})
    poll = await last_poll("tcp", plc, settings + HOLED)
    assert list(poll.values.values()) == [1, 2, 3]
    assert plc.requests[-2:] == [Seen(1, 3, 11174, 1), Seen(1, 3, 11176, 2)]
    assert len(plc.requests) == TO_GET_IN_STEP["tcp"] + (5 if settings else 4)


@pytest.mark.parametrize("scheme", ["tcp", "rtu"])
@in_skipped_time
async def test_a_refused_address_nulls_only_its_point_and_is_tried_again(scheme):
    plc = Modbus(scheme, {11174: 1, 11177: 3})
    async with polling(scheme, plc, HOLED) as watch:
        await sleep(2.5)
        assert list(watch.polls[-1].values.values()) == [1, None, 3]
        assert watch.polls[-1].faults == {"p11176": "holding 11176 refused: exception 2, illegal data address"}
        plc.holding[11176] = 2
        await sleep(60)
    assert watch.values("p11176")[3] == 2
    assert plc.requests[-1] == Seen(1, 3, 11176, 2)
    assert watch.changes == [("d", True, None)]


@pytest.mark.parametrize("settings", ["max_registers = 50\n", ""])
@in_skipped_time
async def test_a_device_that_refuses_long_reads_never_has_a_float_split(settings):
    plc = Modbus("tcp", {address: address for address in range(120)} | words("406C CCCD", 49))
    plc.limit = 50
    points = "\n".join(f"points.p{n} = {{ address = {n} }}" for n in range(120) if n not in (49, 50))
    poll = await last_poll("tcp", plc, f'{settings}{points}\npoints.v = {{ address = 49, type = "float32" }}')
    assert (poll.values["v"], poll.values["p119"], poll.faults) == (pytest.approx(3.7), 119, {})
    assert all(50 not in (request.address, request.address + request.count) for request in plc.requests)
    if settings:
        assert [request.count for request in plc.requests[TO_GET_IN_STEP["tcp"] :]] == [49, 50, 21] * 2


@in_skipped_time
async def test_nan_and_infinities_are_null_beside_a_good_value():
    points = 'points."p{n}" = { address = 0, type = "float32", channels = 4, stride = 2 }'
    poll = await last_poll("tcp", Modbus("tcp", words("7FC0 0000 7F80 0000 FF80 0000 406C CCCD")), points)
    assert poll.values == {"p1": None, "p2": None, "p3": None, "p4": pytest.approx(3.7)}
    assert list(poll.faults.values()) == [f"not a finite number ({word})" for word in ("nan", "inf", "-inf")]
    json.dumps(msgspec.to_builtins(poll), allow_nan=False)


@pytest.mark.parametrize(
    ("point", "good", "value", "sentinel"),
    [
        ('type = "int16", scale = 0.1, invalid = [-32768]', "0025", 3.7, "8000"),
        ('type = "int16", scale = 0.1, invalid = [0x8000]', "0025", 3.7, "8000"),
        ('type = "int32", order = "CDAB", invalid = [0x7FFFFFFF]', "0005 0000", 5, "FFFF 7FFF"),
        ("offset = -40, invalid = [0]", "0028", 0, "0000"),
        ("invalid = [-1]", "0001", 1, "FFFF"),
        ('type = "float32", invalid = [-999.9]', "3F80 0000", 1, "C479 F99A"),
        ('type = "uint64", invalid = [0xFFFFFFFFFFFFFFFF]', "FFFF FFFF FFFF FFFE", 2**64 - 2, "FFFF FFFF FFFF FFFF"),
    ],
)
@in_skipped_time
async def test_a_sentinel_is_null_and_never_the_last_good_value(point, good, value, sentinel):
    plc = Modbus("tcp", words(good))
    async with polling("tcp", plc, f"points.p = {{ address = 0, {point} }}") as watch:
        await sleep(0.5)
        plc.holding.update(words(sentinel))
        await sleep(1)
    assert watch.values("p") == [value, None]
    assert "no data" in watch.polls[1].faults["p"]


@pytest.mark.parametrize("scheme", ["tcp", "rtu", "rtu+tcp", "ascii", "ascii+tcp"])
@in_skipped_time
async def test_every_table_and_bits_on_every_link(scheme):
    coils = {address: int(address in (3, 12)) for address in range(3, 13)}
    plc = Modbus(scheme, words("8004"), inputs=words("406C CCCD"), coils=coils, discrete={0: 1})
    points = """
    unit_id = 0
    [points]
    word = { address = 0 }
    bit2 = { address = 0, bit = 2 }
    bit3 = { address = 0, bit = 3 }
    bit15 = { address = 0, type = "int16", bit = 15 }
    edge = { table = "input", address = 0, type = "float32", range = [0, 3.7] }
    "coil{n}" = { table = "coil", address = 3, channels = [3, 12], stride = 1 }
    door = { table = "discrete", address = 0, type = "bool" }
    """
    poll = await last_poll(scheme, plc, points)
    expected = {"word": 0x8004, "bit2": 1, "bit3": 0, "bit15": 1, "edge": pytest.approx(3.7), "door": 1}
    assert poll.values == expected | {f"coil{address}": bit for address, bit in coils.items()}
    assert len(plc.requests) == TO_GET_IN_STEP[plc.framing] + 2 * 4


@in_skipped_time
async def test_a_status_point_nulls_others_also_when_it_cannot_be_read():
    plc = Modbus("tcp", {0: 150}, coils={4: 0})
    points = """
    points.ozone = { address = 0, valid_when = { zeroing = 0 } }
    points.zeroing = { table = "coil", address = 4 }
    """
    async with polling("tcp", plc, points) as watch:
        await sleep(0.5)
        plc.tables[1][4] = 1
        await sleep(1)
        plc.tables[1].clear()
        await sleep(1)
    assert watch.values("ozone") == [150, None, None]
    assert [poll.faults["ozone"] for poll in watch.polls[1:]] == [
        "not valid while zeroing is 1",
        "not valid while zeroing is unknown",
    ]


@in_skipped_time
async def test_the_registers_of_a_stopped_plc_are_not_values():
    plc = Modbus("tcp", {0: 150, 1: 65534})
    async with polling("tcp", plc, 'counter = "n"\npoints.v = { address = 0 }\npoints.n = { address = 1 }') as watch:
        await sleep(7.5)
        assert set(watch.values("v")) == {None}
        for count in (65535, 0, 1):
            plc.holding[1] = count
            await sleep(1)
        assert watch.values("v")[-3:] == [150] * 3
        await sleep(6)
    assert watch.values("v")[-1] is None
    assert [online for _, online, _ in watch.changes] == [False, True, False]
    assert "counter (n) has stopped" in watch.health().reason


@in_skipped_time
async def test_six_hundred_points_take_ten_requests():
    plc = Modbus("tcp", words("406C CCCD " * 600))
    poll = await last_poll("tcp", plc, 'points."v{n}" = { address = 0, type = "float32", channels = 600, stride = 2 }')
    assert list(poll.values.values()) == [pytest.approx(3.7)] * 600
    assert len(plc.requests) == TO_GET_IN_STEP["tcp"] + 2 * 10


@pytest.mark.parametrize("echo", [True, False])
@pytest.mark.parametrize("scheme", ["rtu", "ascii"])
@in_skipped_time
async def test_an_echoing_adapter_gives_right_values_with_the_option_on_or_off(scheme, echo):
    # The request for these coils is itself a well-formed reply to it.
    plc = Modbus(scheme, {0: 111, 768: 222}, coils=dict.fromkeys(range(768, 792), 1))
    plc.echoes = True
    points = """
    points.a = { address = 0 }
    points.b = { address = 768 }
    points."c{n}" = { table = "coil", address = 768, channels = 24, stride = 1 }
    """
    async with polling(scheme, plc, points, echo=echo) as watch:
        await sleep(2.5)
    assert [poll.values for poll in watch.polls] == [{"a": 111, "b": 222} | {f"c{n}": 1 for n in range(1, 25)}] * 3
    assert watch.health().discarded == 0
