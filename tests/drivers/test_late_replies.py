"""No reply is taken for the answer to another request."""

from asyncio import sleep

import pytest

from tests.drivers.harsh_line import QUIRKY_LINES, Gateway, faulty_polls, polls_across_kills
from tests.drivers.instruments import NEVER, Modbus, with_quirk
from tests.drivers.plant import Pty, Watch, clock, in_skipped_time, polling

BLOCKS = {0: 111, 1: 111, 100: 222, 101: 222}
POINTS = """
points.a = { address = 0 }
points.a2 = { address = 1 }
points.b = { address = 100 }
points.b2 = { address = 101 }
"""
FAST = "period_s = 0.05" + POINTS
TIMEOUT_S = 0.2


def assert_never_mixed(watch, device="d"):
    assert set(watch.values("a", device)) <= {111, None}
    assert set(watch.values("b", device)) <= {222, None}


@in_skipped_time
async def test_a_late_tcp_reply_is_dropped_and_counted():
    plc = Modbus("tcp", BLOCKS)
    plc.delay_once(0.3, lambda request: request.address == 0)
    async with polling("tcp", plc, FAST) as watch:
        await sleep(1)
    assert watch.polls[0].faults["a"].startswith("timeout")
    assert_never_mixed(watch)
    assert watch.polls[-1].values["b"] == 222
    assert watch.health().discarded == 1


@pytest.mark.parametrize("manner", ["queueing", "deaf"])
@pytest.mark.parametrize("late_s", [0.21, 0.3, 0.41, 0.55, 0.9, 2.5, 45])
@pytest.mark.parametrize("scheme", ["rtu", "rtu+tcp", "ascii"])
@in_skipped_time
async def test_a_late_serial_reply_is_never_the_next_answer(scheme, late_s, manner):
    plc = Modbus(scheme, BLOCKS, manner=manner)
    async with polling(scheme, plc, FAST) as watch:
        await sleep(0.3)
        plc.delay_once(late_s, lambda request: request.address == 0)
        await sleep(late_s + 0.05)
        fell_quiet = clock()
        await sleep(11 if late_s > 1 else 5 * TIMEOUT_S)  # it was backed off
    assert None in watch.values("a")
    assert_never_mixed(watch)
    assert watch.good_times()[-1] > fell_quiet


@pytest.mark.parametrize("address", [0, 100])
@in_skipped_time
async def test_a_reply_out_of_order_is_caught_wherever_it_lands(address):
    plc = Modbus("rtu", BLOCKS, manner="reordering")
    async with polling("rtu", plc, "period_s = 0.001" + POINTS) as watch:
        for step in range(12):
            await sleep(0.15)
            plc.delay_once(0.45 + step * 0.0013, lambda request: (request.address, request.count) == (address, 2))
            await sleep(0.5)
    assert_never_mixed(watch)
    assert watch.health().discarded == watch.health().failures > 5


@pytest.mark.parametrize("late_s", [0.3, 0.402, 0.7])
@in_skipped_time
async def test_a_late_frame_of_one_unit_is_not_the_answer_of_another(late_s):
    plc = Modbus("rtu", BLOCKS, manner="reordering")
    plc.delay_once(late_s, lambda request: request.unit == 1)
    devices = {
        "one": "period_s = 0.05\npoints.a = { address = 0 }",
        "two": "period_s = 0.001\nunit_id = 2\npoints.b = { address = 100 }",
    }
    async with polling("rtu", plc, devices) as watch:
        await sleep(1)
    assert set(watch.values("b", "two")) == {222}
    assert watch.values("a", "one")[0] is None
    assert watch.values("a", "one")[-1] == 111
    assert (watch.health("one").discarded, watch.health("two").discarded) == (1, 0)


@in_skipped_time
async def test_one_lost_request_neither_backs_off_nor_takes_the_device_offline():
    plc = Modbus("rtu", BLOCKS)
    async with polling("rtu", plc, FAST) as watch:
        await sleep(0.3)
        plc.delay_once(NEVER, lambda request: True)
        await sleep(0.05 + 3 * TIMEOUT_S)
    assert watch.values("a").count(None) == 1
    assert watch.values("a")[-1] == 111
    assert watch.changes == [("d", True, None)]


@in_skipped_time
async def test_a_device_with_one_register_gets_back_in_step_through_a_refusal():
    plc = Modbus("rtu", {7: 111})
    plc.delay_once(NEVER, lambda request: True)
    async with polling("rtu", plc, "points.a = { address = 7 }") as watch:
        await sleep(1.5)
    assert watch.values("a") == [None, 111]


@in_skipped_time
async def test_a_device_that_is_always_too_slow_gives_nothing_and_is_backed_off():
    plc = Modbus("rtu", BLOCKS)
    plc.delay = lambda request: 0.5
    async with polling("rtu", plc, FAST) as watch:
        await sleep(120)
    assert set(watch.values("a") + watch.values("b")) == {None}
    assert len(plc.requests) < 30


@pytest.mark.parametrize("late_s", [0.3, 0.7])
@in_skipped_time
async def test_a_tcp_server_that_numbers_every_reply_zero(late_s):
    plc = Modbus("tcp", BLOCKS)
    plc.number = lambda transaction: b"\0\0"
    plc.delay_once(late_s, lambda request: request.address == 0)
    async with polling("tcp", plc, FAST) as watch:
        await sleep(2)
    assert_never_mixed(watch)
    assert watch.values("b")[-1] == 222


@in_skipped_time
async def test_a_gateway_that_puts_the_present_id_on_a_late_reply():
    plc = Gateway("tcp", BLOCKS)
    plc.delay_once(0.3, lambda request: request.address == 100)
    async with polling("tcp", plc, FAST) as watch:
        await sleep(1)
    assert_never_mixed(watch)
    assert watch.values("b")[-1] == 222


@pytest.mark.parametrize("manner", ["queueing", "deaf", "reordering"])
@pytest.mark.parametrize("scheme", ["rtu", "ascii", "rtu+tcp", "tcp", "serial", "serial+tcp"])
@in_skipped_time
async def test_replies_owed_to_earlier_runs_are_never_believed(scheme, manner):
    for seed in range(3):
        verdicts = await polls_across_kills(scheme, manner, seed, lives=8)
        assert verdicts["right"]
        assert not verdicts["wrong"]


@in_skipped_time
async def test_a_gateway_that_answers_on_a_new_connection_what_was_asked_on_the_last():
    plc = Gateway("tcp", BLOCKS)
    plc.delay = lambda request: 0.05
    async with polling("tcp", plc, FAST) as watch:
        for _ in range(5):
            await sleep(1.013)
            watch.wire.hang_up()
        await sleep(1)
    assert_never_mixed(watch)
    assert watch.values("b")[-1] == 222


def left_open(plc, wire, *requests):
    """As by a program that was killed."""
    for unit, address, count in requests:
        plc.receive(plc.frame(bytes([unit, 3, 0, address, 0, count])), wire.send)


@pytest.mark.parametrize("delay_s", [0.01, 0.12, 0.199])
@pytest.mark.parametrize("scheme", ["rtu", "ascii"])
@in_skipped_time
async def test_neither_a_probe_nor_a_write_takes_an_inherited_reply(scheme, delay_s):
    plc = Modbus(scheme, BLOCKS)
    plc.delay = lambda request: delay_s
    pty = Pty(plc)
    source = Watch(pty.url(scheme), FAST, writable=["d.a"]).poller
    inherited = [(1, 100, 1), (1, 100, 2), (1, 100, 2), (1, 100, 1), (1, 100, 1)]
    left_open(plc, pty, *inherited)
    assert [point.value for point in (await source.probe("d")).points] == [111, 111, 222, 222]
    left_open(plc, pty, *inherited)
    assert await source.write("d.a", 7) == 7
    pty.close()
    assert len(plc.writes) == 1


@pytest.mark.parametrize("stall_s", [0.3, 0.55, 0.9, 5])
@in_skipped_time
async def test_a_unit_that_was_stalled_on_an_inherited_request_is_not_misread(stall_s):
    plc = Modbus("rtu", BLOCKS)
    plc.delay = lambda request: 0.05
    plc.delay_once(stall_s, lambda request: True)
    pty = Pty(plc)
    left_open(plc, pty, (1, 100, 2))
    async with Watch(pty.url("rtu"), FAST, retry_max_s=0.5).running() as watch:
        await sleep(stall_s + 3)
    pty.close()
    assert_never_mixed(watch)
    assert watch.values("b")[-1] == 222


@in_skipped_time
async def test_a_healthy_line_of_many_units_pays_one_timeout_and_one_request_despite_stray_bytes():
    plc, began = Modbus("rtu", BLOCKS), clock()
    async with polling("rtu", plc, {f"d{unit}": f"unit_id = {unit}{POINTS}" for unit in range(1, 9)}) as watch:
        for _ in range(25):
            await sleep(0.1)
            watch.wire.send(b"\xff")
    assert watch.good_times("d1")[0] - began < TIMEOUT_S + 0.02
    assert [poll.faults for poll in watch.polls] == [{}] * 24
    assert len(plc.requests) == 1 + 2 * 24


@in_skipped_time
async def test_values_that_never_repeat_are_still_read_after_a_lost_request():
    plc = Modbus("rtu", BLOCKS)
    plc.alter = lambda request, message: message[:-2] + len(plc.requests).to_bytes(2)
    async with polling("rtu", plc, FAST) as watch:
        await sleep(0.5)
        plc.delay_once(NEVER, lambda request: True)
        await sleep(2)
    counts = watch.values("a2")
    counts.remove(None)
    assert counts == sorted(set(counts))
    assert len(counts) > 30


@pytest.mark.parametrize("scheme", ["tcp", "rtu"])
@pytest.mark.parametrize("registers", [1, 4])
@in_skipped_time
async def test_a_reply_of_the_wrong_length_is_not_used(scheme, registers):
    plc = Modbus(scheme, BLOCKS)
    plc.alter = lambda request, message: message[:2] + bytes([2 * registers]) + b"\0\7" * registers
    async with polling(scheme, plc, FAST) as watch:
        await sleep(1)
    assert set(watch.values("a")) == {None}
    assert "length" in watch.polls[0].faults["a"]


@in_skipped_time
async def test_a_tcp_frame_that_breaks_off_is_not_completed_by_the_next():
    plc = Modbus("tcp", BLOCKS)
    whole = plc.frame
    plc.frame = lambda *parts: whole(*parts)[: -3 if len(plc.requests) == 2 else None]
    async with polling("tcp", plc, FAST) as watch:
        await sleep(1)
    assert_never_mixed(watch)
    assert watch.values("a").count(None) == 1


@pytest.mark.parametrize(
    ("scheme", "manner"),
    [("rtu", "queueing"), ("rtu", "deaf"), ("rtu", "reordering"), ("rtu+tcp", "reordering"), ("tcp", "reordering")],
)
@in_skipped_time
async def test_random_delays_losses_and_noise_never_give_a_wrong_or_old_value(scheme, manner):
    verdicts = await faulty_polls(scheme, manner, seed=0, seconds=120)
    assert set(verdicts) == {"right", "null"}
    assert verdicts["right"] > 10


@pytest.mark.parametrize(("scheme", "quirk"), QUIRKY_LINES)
@in_skipped_time
async def test_no_tolerance_lets_a_late_reply_pass_on_a_harsh_line(scheme, quirk):
    for verdicts in (
        await faulty_polls(scheme, "reordering", 1, 20, quirk) + await faulty_polls(scheme, "queueing", 2, 20, quirk),
        await polls_across_kills(scheme, "queueing", 0, 8, quirk),
    ):
        assert verdicts["right"]
        assert set(verdicts) <= {"right", "null"}


@pytest.mark.parametrize("manner", ["queueing", "reordering"])
@pytest.mark.parametrize(("scheme", "quirk"), QUIRKY_LINES)
@in_skipped_time
async def test_no_tolerance_lets_one_units_late_reply_pass_for_anothers(scheme, quirk, manner):
    plc = Modbus(scheme, BLOCKS, manner=manner)
    plc.delay = lambda request: 0.03
    devices = {
        "one": "period_s = 0.05\npoints.a = { address = 0 }",
        "two": "period_s = 0.05\nunit_id = 2\npoints.b = { address = 100 }",
    }
    async with polling(scheme, plc, devices, retry_max_s=0.5, **with_quirk(plc, quirk)) as watch:
        for late_s in (0.21, 0.25, 0.41, 0.45, 0.5, 0.9):
            await sleep(2)
            plc.delay_once(late_s, lambda request: request.unit == 1)
        await sleep(3)
    assert set(watch.values("a", "one")) == {111, None}
    assert set(watch.values("b", "two")) - {None} == {222}


@pytest.mark.parametrize("late_s", [0.21, 0.41, 0.9])
@in_skipped_time
async def test_a_late_enron_reply_is_never_the_next_answer(late_s):
    plc = Modbus("rtu", BLOCKS)
    plc.enron = True
    points = 'points.a = { address = 0, type = "uint32" }\npoints.b = { address = 100, type = "uint32" }'
    async with polling("rtu", plc, f"period_s = 0.05\nenron = true\n{points}") as watch:
        await sleep(0.5)
        plc.delay_once(late_s, lambda request: request.address == 0)
        await sleep(3)
    assert None in watch.values("a")
    assert_never_mixed(watch)
    assert watch.values("b")[-1] == 222


@pytest.mark.parametrize(("quirk", "unit"), [("none", 1), ("unit 0", 2)])
@pytest.mark.parametrize("late_s", [0.45, 0.47, 0.5, 0.52])
@in_skipped_time
async def test_the_reply_that_a_late_one_displaced_is_not_forgotten_on_a_busy_line(quirk, unit, late_s):
    plc = Modbus("rtu", BLOCKS, manner="reordering")
    plc.delay = lambda request: 0.03
    devices = {
        "one": "period_s = 0.001\npoints.a = { address = 0 }",
        "two": f"period_s = 0.001\nunit_id = {unit}\npoints.b = {{ address = 100 }}",
    }
    async with polling("rtu", plc, devices, **with_quirk(plc, quirk)) as watch:
        await sleep(1)
        plc.delay_once(late_s, lambda request: request.address == 0)
        await sleep(6)
    assert set(watch.values("a", "one")) == {111, None}
    assert set(watch.values("b", "two")) - {None} == {222}
