"""Devices that break the standard, or code their numbers in their own way."""

import fcntl
import os
import struct
import termios
from asyncio import sleep

import pytest

from config.errors import ConfigError
from drivers.errors import LinkError
from drivers.modbus.quirks import intended_id, spaced_id
from drivers.port import check_parity
from drivers.text.lines import LineFramer
from tests.drivers.instruments import NEVER, Modbus, Talker, with_crc, words
from tests.drivers.plant import Pty, Server, Watch, clock, in_skipped_time, last_poll, polling, wire_for

TIOCGEXCL = 0x80045440
POINT = "period_s = 0.1\npoints.p = { address = 0 }"


class Literal:
    """Answers each literal request, after its transaction id, with a literal reply."""

    def __init__(self, replies, number=lambda sent: sent):
        self.replies, self.number = {bytes.fromhex(key): bytes.fromhex(text) for key, text in replies.items()}, number

    def receive(self, data, send):
        if data[2:] in self.replies:
            send(self.number(data[:2]) + self.replies[data[2:]])


async def probe(scheme, instrument, device, **link):
    wire = wire_for(scheme, instrument)
    try:
        return await Watch(wire.url(scheme), device, **link).poller.probe("d")
    finally:
        wire.close()


def off_by(step):
    return lambda sent: ((int.from_bytes(sent) + step) % 65536).to_bytes(2)


@in_skipped_time
async def test_a_device_that_is_deaf_after_connecting():
    plc = Modbus("tcp", {0: 7})
    wire = Server(plc)
    plc.delay = lambda request: NEVER if clock() - wire.accepted[-1] < 2 else 0.002
    assert "connect_delay_s" in (await Watch(wire.url("tcp"), POINT).poller.probe("d")).hints[0]
    async with Watch(wire.url("tcp"), POINT, connect_delay_s=2.1).running() as watch:
        await sleep(3)
        wire.hang_up()
        await sleep(3)
    wire.close()
    assert set(watch.values("p")) == {7}
    assert watch.good_times()[-1] > wire.accepted[-1]


@pytest.mark.parametrize(
    ("key", "reply", "number"),
    [
        ("transaction-id", "0000 0005 01 03 02 0007", lambda sent: sent[::-1]),
        ("transaction-id", "0000 0005 01 03 02 0007", off_by(1)),
        ("transaction-id", "0000 0005 01 03 02 0007", off_by(-1)),
        ("unit-id", "0000 0005 00 03 02 0007", off_by(0)),
        ("unit-id", "0000 0005 FF 03 02 0007", off_by(0)),
        ("length", "0000 0006 01 03 02 0007", off_by(0)),
        ("length", "0000 0004 01 03 02 0007", off_by(0)),
        ("length", "0000 0000 01 03 02 0007", off_by(0)),
        ("length", "0000 0500 01 03 02 0007", off_by(0)),
        ("length", "0000 0006 01 03 02 0007 00", off_by(0)),
        ("length", "0000 0005 01 03 02 0007 00", off_by(0)),
        ("length", "0000 0005 01 03 02 0007 FF", off_by(0)),
    ],
)
@in_skipped_time
async def test_a_reply_that_breaks_the_standard_is_used_with_the_key_that_a_probe_suggests(key, reply, number):
    plc = Literal({"0000 0006 01 03 0000 0001": reply}, number)
    report = await probe("tcp", plc, POINT)
    assert [hint for hint in report.hints if "tolerate" in hint and f'["{key}"]' in hint], report
    async with polling("tcp", plc, POINT.replace("0.1", "0.01"), tolerate=[key]) as watch:
        await sleep(3)
    assert set(watch.values("p")) == {7}
    assert len(watch.polls) > 256
    assert len(watch.wire.accepted) == 1


@in_skipped_time
async def test_a_serial_reply_from_unit_255_is_tolerated_and_one_from_another_real_unit_is_not():
    meter = Talker({with_crc(bytes.fromhex("01 03 0000 0001")): with_crc(bytes.fromhex("FF 03 02 0007"))})
    assert 'set tolerate = ["unit-id"] on the link' in (await probe("rtu", meter, POINT)).hints
    assert (await last_poll("rtu", meter, POINT, tolerate=["unit-id"])).values == {"p": 7}
    other = Literal({"0000 0006 01 03 0000 0001": "0000 0005 02 03 02 0007"})
    assert (await last_poll("tcp", other, POINT, tolerate=["unit-id"])).values == {"p": None}


def test_no_mangled_id_is_taken_for_another():
    ids = [spaced_id(count) for count in range(1024)]
    assert len(set(ids)) == 1024
    for sent in ids:
        near = [sent + step for step in (0, 1, -1, 256, -256)]
        assert {intended_id(int.from_bytes(each.to_bytes(2), end)) for each in near for end in ("big", "little")} == {
            sent
        }


@in_skipped_time
async def test_enron_values_take_one_address_each_beside_16_bit_ones():
    meter = Literal(
        {
            "0000 0006 01 03 1B58 0001": "0000 0005 01 03 02 0009",
            "0000 0006 01 03 1B59 0003": "0000 000F 01 03 0C 406CCCCD C0200000 00010000",
            "0000 0006 01 03 1B59 0002": "0000 000B 01 03 08 406CCCCD C0200000",
        }
    )
    first = 'points.a = { address = 7001, type = "float32" }\n'
    assert "set enron = true" in " ".join((await probe("tcp", meter, first)).hints)
    device = f"""enron = true\n{first}points.short = {{ address = 7000 }}
    points.b = {{ address = 7002, type = "float32" }}\npoints.c = {{ address = 7003, type = "uint32" }}"""
    assert (await last_poll("tcp", meter, device)).values == {
        "a": pytest.approx(3.7),
        "short": 9,
        "b": -2.5,
        "c": 65536,
    }
    assert (await probe("tcp", meter, device)).points[2].words == "C020 0000"


@pytest.mark.parametrize(
    ("registers", "keys", "expected"),
    [
        ("1234", 'type = "bcd16"', 1234),
        ("3412", 'type = "bcd16", order = "BADC", scale = 0.1', 123.4),
        ("5678 1234", 'type = "bcd32", order = "CDAB"', 12345678),
        ("12A4", 'type = "bcd16"', "not BCD"),
        ("1234 567F", 'type = "bcd32"', "not BCD"),
        ("FFFF", 'type = "bcd16", invalid = [0xFFFF]', "no data"),
        ("80FA", 'type = "sign_magnitude16", scale = 0.01', -2.5),
        ("00FA", 'type = "sign_magnitude16", scale = 0.01', 2.5),
        ("8000", 'type = "sign_magnitude16"', 0),
        ("FE19", "bits = [8, 15]", 254),
        ("FE19", "bits = [0, 7]", 25),
        ("FE19", 'bits = [8, 15], type = "int16"', -2),
        ("FE19", 'bit = 15, type = "int16"', 1),
        ("FE19", 'bits = [0, 7], type = "bcd16"', 19),
        ("0001 8000", 'bits = [15, 16], type = "uint32"', 3),
        ("0172 0000 FFFE", 'exponent = "e", range = [0, 5]', 3.7),
        ("0172 0000 0001", 'exponent = "e", scale = 2, offset = 1', 7401),
        ("0172 0000 8000", 'exponent = "e"', "is -32768"),
        ("0172", 'exponent = "e"', "e, is unknown"),
    ],
)
@in_skipped_time
async def test_coded_numbers_are_read_and_never_written(registers, keys, expected):
    device = f'points.p = {{ address = 0, {keys} }}\npoints.e = {{ address = 2, type = "int16" }}'
    plc = Modbus("rtu", words(registers))
    async with polling("rtu", plc, device, writable=["d.p"]) as watch:
        await sleep(0.5)
        with pytest.raises(LinkError, match="not a whole holding register"):
            await watch.poller.write("d.p", 1)
    poll = watch.polls[-1]
    assert poll.values["p"] == (None if isinstance(expected, str) else expected)
    assert not isinstance(expected, str) or expected in poll.faults["p"]
    assert not plc.writes


@pytest.mark.parametrize(
    ("register", "keys", "hint"),
    [
        ("80FA", "scale = 0.01, range = [-10, 10]", 'type = "sign_magnitude16" gives -2.5'),
        ("1234", "range = [1000, 2000]", 'type = "bcd16" gives 1234'),
        ("C819", "range = [0, 100]", "bits = [0, 7] gives 25"),
        ("0E74", "range = [0, 5]", "`exponent`"),
    ],
)
@in_skipped_time
async def test_a_probe_suggests_the_coding_that_fits_the_range(register, keys, hint):
    report = await probe("tcp", Modbus("tcp", words(register)), f"points.p = {{ address = 0, {keys} }}")
    assert hint in " ".join(report.hints)


@pytest.mark.parametrize(
    ("device", "error"),
    [
        ("points.p = { address = 0, bits = [8, 16] }", "p.bits: a uint16 has no bit 16"),
        ("points.p = { address = 0, bits = [8, 7] }", "p.bits: must be"),
        ('points.p = { address = 0, exponent = "q" }', "p.exponent: this device has no point 'q'"),
        ('points.p = { address = 0, exponent = "p" }', "p.exponent: p has an exponent"),
        ('enron = true\npoints.p = { address = 0, type = "float64" }', "p.type: an Enron device has no float64"),
    ],
)
def test_bad_keys_are_named(device, error):
    with pytest.raises(ConfigError, match=f"devices.d.points.{error}"):
        Watch("tcp://127.0.0.1:1", device)


def test_an_enron_point_cannot_be_written():
    config = Watch("tcp://127.0.0.1:1", 'enron = true\npoints.p = { address = 0, type = "float32" }').config
    assert not config.point("d.p").can_be_written


@pytest.mark.parametrize(
    ("reply", "device", "expected"),
    [
        (b"-  3.71\r\n", "", -3.71),
        (b"+ .5\n", "", 0.5),
        (b"- 3.71\n", 'separator = " "', -3.71),
        (b"1,- 3.71\n", "points.p.field = 1", -3.71),
        (b"1 - 3.71\n", 'separator = " "\nfields = 2\npoints.p.field = 1', -3.71),
        (b"1 - 3.71\n", 'separator = " "\nfields = 3\npoints.p.field = 2', 3.71),
        (b"- 3.71\n", 'separator = " "\npoints.p.field = 1', None),
    ],
)
@in_skipped_time
async def test_blanks_between_the_sign_and_the_digits(reply, device, expected):
    poll = await last_poll("serial", Talker({b"Q?\n": reply}), f'points.p.query = "Q?"\n{device}')
    assert poll.values["p"] == expected


UNENDED = {b"V?": b"371", b"I?": b"20"}
QUERIES = 'period_s = 0.05\nterminator = ""\npoints.v.query = "V?"\npoints.i.query = "I?"'


@in_skipped_time
async def test_replies_with_no_line_end_are_ended_by_silence():
    report = await probe("serial", Talker(UNENDED), QUERIES)
    assert [point.value for point in report.points] == [371, 20]
    assert "reply_gap_s" in report.hints[0]
    async with polling("serial", Talker(UNENDED), QUERIES, reply_gap_s=0.01) as watch:
        await sleep(2)
    assert set(watch.values("v")) == {371}
    assert len(watch.polls) > 15


@pytest.mark.parametrize("manner", ["queueing", "deaf"])
@pytest.mark.parametrize("link", [{}, {"reply_gap_s": 0.02}])
@pytest.mark.parametrize("query", UNENDED)
@in_skipped_time
async def test_a_late_reply_with_no_line_end_is_never_joined_to_or_taken_for_another(query, link, manner):
    load = Talker(UNENDED, manner)
    async with polling("serial", load, QUERIES, retry_max_s=0.5, **link) as watch:
        for late_s in (0.19, 0.21, 0.3, 0.41, 0.55, 0.9, 2.5):
            load.delay_once(late_s, lambda request: request == query)
            await sleep(late_s + 3)
    assert (set(watch.values("v")), set(watch.values("i"))) == ({371, None}, {20, None})


@in_skipped_time
async def test_an_instrument_that_ends_its_lines_is_not_believed_without():
    load = Talker({b"Q?\n": b"3.71\n"})
    async with polling("serial", load, 'points.p.query = "Q?"', reply_gap_s=0.01) as watch:
        await sleep(1.5)
        load.replies[b"Q?\n"] = b"3."
        await sleep(5)
    assert set(watch.values("p")) == {3.71, None}
    assert any("no line end" in poll.faults.get("p", "") for poll in watch.polls)


@in_skipped_time
async def test_a_serial_port_is_exclusive_while_it_is_open():
    def is_exclusive():
        return struct.unpack("i", fcntl.ioctl(pty.slave, TIOCGEXCL, bytes(4)))[0]

    pty = Pty(Modbus("rtu", {0: 7}))
    async with Watch(pty.url("rtu"), POINT).running():
        await sleep(1)
        assert is_exclusive()
    assert not is_exclusive()
    pty.close()


def test_a_byte_with_bad_parity_spoils_its_line():
    """A pty has no parity bit, so the two halves are checked apart."""
    master, slave = os.openpty()
    check_parity(slave)
    assert termios.tcgetattr(slave)[0] & (termios.INPCK | termios.IGNPAR | termios.PARMRK) == termios.INPCK
    os.close(master)
    os.close(slave)
    assert LineFramer(1, has_parity=True).feed(b"3.\x001\n3.71\n", 0) == [b"3.71"]
