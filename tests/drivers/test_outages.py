"""Polling outlives whatever the other end does, and a dead device costs the others little."""

import asyncio
import itertools
import logging
import os
import socket
import threading
from asyncio import sleep

import pytest
import serial

from drivers.modbus.reader import ModbusReader
from drivers.poller import STUCK_AFTER_S
from tests.drivers.instruments import NEVER, Modbus
from tests.drivers.plant import WALL_OFFSET, Pty, Server, Watch, clock, in_skipped_time, last_poll, polling

POINT = "points.a = { address = 0 }"
MAX_BACKOFF_S = 10


def descriptors():
    return len(os.listdir("/proc/self/fd"))  # noqa: PTH208


@in_skipped_time
async def test_data_resumes_after_a_late_start_twenty_restarts_and_a_silent_socket():
    plc = Modbus("tcp", {0: 111})
    server = Server(plc, up=False)
    counts = set()
    async with Watch(server.url("tcp"), POINT).running() as watch:
        for outage_s in [40, *range(1, 21)]:
            await sleep(outage_s)
            server.start()
            back = clock()
            await sleep(MAX_BACKOFF_S + 1.1)
            assert watch.good_times()[-1] > back
            counts.add((descriptors(), len(asyncio.all_tasks())))
            server.stop()
        server.start()
        await sleep(3)
        server.loop.remove_reader(server.descriptor)  # open, but never read again
        silent = clock()
        await sleep(MAX_BACKOFF_S + 1)
        assert watch.good_times()[-1] > silent
    server.close()
    assert len(counts) == 1
    assert set(watch.values("a")) == {111, None}


@in_skipped_time
async def test_a_server_that_accepts_and_closes_is_backed_off_and_logged_once(caplog):
    caplog.set_level(logging.INFO)
    async with polling("tcp", Modbus("tcp", {0: 111}), "period_s = 0.01\n" + POINT) as watch:
        await sleep(0.1)
        watch.wire.slams_door = True
        watch.wire.hang_up()
        await sleep(60)
        assert len(watch.wire.accepted) < 15
        assert watch.wire.accepted[-1] - watch.wire.accepted[-2] >= MAX_BACKOFF_S
        watch.wire.slams_door = False
        await sleep(MAX_BACKOFF_S + 0.1)
    assert [online for _, online, _ in watch.changes] == [True, False, True]
    assert [record.levelname for record in caplog.records] == ["WARNING", "INFO"]
    assert watch.health().skipped == 0


@in_skipped_time
async def test_fifty_devices_share_one_attempt_to_connect():
    devices = {f"d{unit}": f"unit_id = {unit}\n{POINT}" for unit in range(1, 51)}
    async with polling("tcp", Modbus("tcp"), devices) as watch:
        watch.wire.slams_door = True
        await sleep(0.9)
    assert len(watch.wire.accepted) == 1
    assert len(watch.changes) == 50


@in_skipped_time
async def test_a_server_that_closes_after_each_reply_loses_nothing():
    class Curt(Modbus):
        def receive(self, data, send):
            super().receive(data, lambda reply: (send(reply), watch.wire.hang_up()))

    async with polling("tcp", Curt("tcp", {0: 111, 9: 222}), POINT + "\npoints.b = { address = 9 }") as watch:
        await sleep(3.5)
    assert watch.values("b") == [222] * 4


@in_skipped_time
async def test_an_unexpected_exception_costs_one_poll(monkeypatch, caplog):
    read, calls = ModbusReader.read, itertools.count()
    monkeypatch.setattr(ModbusReader, "read", lambda reader: 1 / 0 if next(calls) in (1, 3) else read(reader))
    async with polling("tcp", Modbus("tcp", {0: 111}), POINT) as watch:
        await sleep(4.5)
    assert watch.values("a") == [111, None, 111, None, 111]
    assert caplog.text.count("Traceback") == 1


@in_skipped_time
async def test_an_exception_in_the_consumer_does_not_end_polling(caplog):
    async with polling("tcp", Modbus("tcp", {0: 111}), POINT) as watch:
        watch.polls = None
        await sleep(1.5)
        watch.polls = []
        await sleep(1)
    assert watch.values("a") == [111]
    assert caplog.text.count("Traceback") == 1


@in_skipped_time
async def test_a_hung_driver_is_stuck_and_an_offline_or_rarely_polled_device_is_not(monkeypatch):
    plc = Modbus("rtu", {0: 111})
    plc.delay = lambda request: NEVER
    async with polling("rtu", plc, "period_s = 100\n" + POINT, timeout_s=30) as watch:
        for _ in range(60):
            await sleep(5)
            assert not watch.poller.stuck(clock())
        monkeypatch.setattr(ModbusReader, "read", lambda reader: asyncio.Event().wait())
        await sleep(100 + STUCK_AFTER_S + 1)
        assert watch.poller.stuck(clock())


@pytest.mark.parametrize("unplugged", [True, False])
@in_skipped_time
async def test_an_adapter_that_returns_under_a_new_name_is_found(tmp_path, unplugged):
    first, second = Pty(Modbus("rtu", {0: 111})), Pty(Modbus("rtu", {0: 222}))
    by_id = tmp_path / "by-id"
    by_id.symlink_to(first.path)
    async with Watch(f"rtu://{by_id}", POINT).running() as watch:
        await sleep(1.5)
        if unplugged:
            first.close()
            before = descriptors()
            await sleep(0.01)
            assert descriptors() < before
        first.instrument.delay = lambda request: NEVER
        by_id.unlink()
        await sleep(3)
        assert "No such file" in watch.health().reason
        by_id.symlink_to(second.path)
        await sleep(MAX_BACKOFF_S + 1)
    first.close()
    second.close()
    assert [value for value, _ in itertools.groupby(watch.values("a"))] == [111, None, 222]


@pytest.mark.parametrize("scheme", ["rtu", "tcp"])
@in_skipped_time
async def test_a_dead_unit_costs_one_probe_per_backoff_and_recovers(scheme):
    plc = Modbus(scheme, dict.fromkeys(range(100), 5))
    ten_blocks = "\n".join(f"points.p{block} = {{ address = {10 * block} }}" for block in range(10))
    devices = {"one": POINT, "two": f"unit_id = 2\n{ten_blocks}", "three": f"unit_id = 3\n{POINT}"}
    plc.delay = lambda request: NEVER if request.unit == 2 else 0.002
    async with polling(scheme, plc, devices, timeout_s=0.3) as watch:
        await sleep(59.9)
        assert watch.values("a", "one") == watch.values("a", "three") == [5] * 60
        assert sum(request.unit == 2 for request in plc.requests) <= 12
        assert not watch.health("two").online
        plc.delay = lambda request: 0.002
        await sleep(MAX_BACKOFF_S + 1.5)
    assert watch.values("p9", "two")[-1] == 5


@in_skipped_time
async def test_a_gateway_that_cannot_reach_the_device_makes_it_offline():
    plc = Modbus("tcp", {0: 111})
    plc.alter = lambda request, message: b"\x01\x83\x0b"
    async with polling("tcp", plc, POINT) as watch:
        await sleep(30)
        assert watch.changes == [("d", False, "exception 11, no reply behind the gateway")]
        plc.alter = lambda request, message: message
        await sleep(MAX_BACKOFF_S + 1)
    assert watch.values("a")[-1] == 111


@pytest.mark.parametrize("code", [1, 2, 4, 6])
@pytest.mark.parametrize("scheme", ["tcp", "rtu"])
@in_skipped_time
async def test_a_device_that_answers_only_exceptions_is_offline_and_backed_off(scheme, code):
    plc = Modbus(scheme, {0: 111, 1: 112, 9: 222})
    points = f"period_s = 0.1\n{POINT}\npoints.b = {{ address = 1 }}\npoints.c = {{ address = 9 }}"
    async with polling(scheme, plc, points) as watch:
        await sleep(1)
        plc.alter = lambda request, message: bytes([1, 0x83, code]) if request.address == 9 else message
        await sleep(1)
        assert (watch.health().online, watch.polls[-1].values) == (True, {"a": 111, "b": 112, "c": None})
        plc.alter, polls = lambda request, message: bytes([1, 0x83, code]), len(watch.polls)
        await sleep(60)
        assert len(watch.polls) - polls < 15
        assert f"exception {code}," in watch.changes[-1][2]
        assert (await watch.poller.probe("d")).reason == watch.health().reason
        plc.alter = lambda request, message: message
        await sleep(MAX_BACKOFF_S + 1)
    assert [online for _, online, _ in watch.changes] == [True, False, True]


@in_skipped_time
async def test_a_hanging_lookup_delays_no_other_link_and_takes_one_thread(monkeypatch):
    release, lookups, look_up = threading.Event(), [], socket.getaddrinfo

    def hanging(host, *rest):
        if host != "localhost":
            return look_up(host, *rest)
        threading.current_thread().name = "hanging"  # so that the clock does not wait for it
        lookups.append(host)
        release.wait(60)
        raise socket.gaierror(-3, "Temporary failure in name resolution")

    monkeypatch.setattr(socket, "getaddrinfo", hanging)
    async with (
        Watch("tcp://localhost:1", POINT).running() as hung,
        polling("tcp", Modbus("tcp", {0: 1}), POINT) as fine,
    ):
        await sleep(19.5)
    release.set()
    assert fine.values("a") == [1] * 20
    assert "timed out" in hung.health().reason
    assert lookups == ["localhost"]


@in_skipped_time
async def test_a_port_that_another_program_holds_is_named_as_such():
    pty = Pty(Modbus("rtu"))
    with serial.Serial(pty.path, exclusive=True):
        report = await Watch(pty.url("rtu"), POINT).poller.probe("d")
    pty.close()
    assert report.reason.endswith("in use by another program")


@in_skipped_time
async def test_a_babbling_line_fails_each_poll_in_bounded_time():
    async with polling("rtu", Modbus("rtu", {0: 111}), POINT) as watch:
        await sleep(0.5)
        for _ in range(1000):
            watch.wire.send(b"\x55\x01\x03")
            await sleep(0.001)
    assert watch.values("a")[1:] == [None]
    assert "never silent" in watch.polls[1].faults["a"]


@in_skipped_time
async def test_rtu_frames_on_a_modbus_tcp_link_are_named_as_such():
    plc = Modbus("tcp", {0: 111})
    plc.frame = lambda message, transaction: bytes.fromhex("01 03 02 006F F868")
    assert "rtu+tcp://" in (await last_poll("tcp", plc, POINT, seconds=0.1)).faults["a"]


@in_skipped_time
async def test_an_overrun_skips_polls_counts_them_and_never_bursts():
    plc = Modbus("tcp", {0: 111})
    plc.delay = lambda request: 0.035
    async with polling("tcp", plc, "period_s = 0.01\n" + POINT) as watch:
        await sleep(1)
        plc.delay = lambda request: 0.002
        await sleep(1)
    health = watch.health()
    assert health.polls == pytest.approx(24 + 100, abs=3)
    assert health.polls + health.skipped == pytest.approx(200, abs=1)
    assert health.failures == 0


@in_skipped_time
async def test_a_period_of_one_millisecond_is_kept():
    plc = Modbus("tcp", {0: 111})
    plc.delay = lambda request: 0.0002
    async with polling("tcp", plc, "period_s = 0.001\n" + POINT) as watch:
        await sleep(0.2)
    assert watch.health().polls == pytest.approx(200, abs=1)
    assert watch.health().skipped == 0


@in_skipped_time
async def test_a_poll_is_stamped_between_its_request_and_its_reply():
    plc = Modbus("rtu", {0: 111})
    plc.delay = lambda request: 0.1
    at = (await last_poll("rtu", plc, POINT, seconds=0.5)).at
    assert at.mono == pytest.approx(plc.times[-1] + 0.05, abs=0.001)
    assert at.wall - WALL_OFFSET == pytest.approx(at.mono, abs=0.001)


@in_skipped_time
async def test_the_line_is_silent_for_three_and_a_half_characters_before_each_request():
    plc = Modbus("rtu", {0: 1, 9: 2})
    pty = Pty(plc)
    async with Watch(
        f"rtu://{pty.path}?baud=9600", f"period_s = 0.001\n{POINT}\npoints.b = {{ address = 9 }}"
    ).running():
        await sleep(0.3)
    pty.close()
    silences = [later - (earlier + 0.002) for earlier, later in itertools.pairwise(plc.times)]
    assert min(silences) == pytest.approx(3.5 * 11 / 9600, abs=1e-5)
