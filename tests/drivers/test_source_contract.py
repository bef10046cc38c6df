"""What every kind of source promises, on every carrier. A new kind adds its rig to RIGS."""

import asyncio
import os
from contextlib import asynccontextmanager
from functools import partial

import pytest

from drivers.errors import LinkError
from drivers.source import SOURCES
from tests.drivers.instruments import NEVER, Modbus, Talker
from tests.drivers.plant import Watch, clock, in_skipped_time, wire_for
from tests.drivers.servers import Relay, mosquitto, opcua_server, publish

VALUES = {"a": 111, "b": 222}


class PolledRig:
    """The far end of a link, which serves VALUES as the points of `device`, unless it is `down`."""

    skips_time = True  # a rig with threads or processes of its own needs the real clock

    def __init__(self, scheme):
        if scheme.startswith("serial"):
            self.instrument, places = Talker({b"A?\n": b"111\n", b"B?\n": b"222\n"}), ('query = "A?"', 'query = "B?"')
        else:
            self.instrument, places = Modbus(scheme, {0: 111, 9: 222}), ("address = 0", "address = 9")
        self.scheme, self.down = scheme, False
        self.device = "period_s = 0.1\npoints.a = {{ {} }}\npoints.b = {{ {} }}".format(*places)
        self.instrument.delay = lambda request: NEVER if self.down else 0.002

    @asynccontextmanager
    async def serving(self):
        """Yields the link's URL."""
        wire = wire_for(self.scheme, self.instrument)
        try:
            yield wire.url(self.scheme)
        finally:
            wire.close()


class PushingRig:
    skips_time = True
    device = "period_s = 0.1\npoints.a = { field = 0 }\npoints.b = { field = 1 }"

    def __init__(self, scheme):
        self.scheme, self.down = scheme, False

    @asynccontextmanager
    async def serving(self):
        async def push():
            while True:
                await asyncio.sleep(0.1)
                wire.send(b"" if self.down else b"111,222\n")

        wire, task = wire_for(self.scheme, Talker()), asyncio.create_task(push())
        try:
            yield wire.url(self.scheme)
        finally:
            task.cancel()
            wire.close()


class MqttRig:
    skips_time = down = False
    device = 'period_s = 0.1\npoints.a = { topic = "t", path = "a" }\npoints.b = { topic = "t", path = "b" }'

    @asynccontextmanager
    async def serving(self):
        async def push():
            while True:
                await asyncio.sleep(0.05)
                if not self.down:
                    publish(sender, "t", VALUES)

        with mosquitto() as (broker, sender):
            task = asyncio.create_task(push())
            try:
                yield f"mqtt://127.0.0.1:{broker.port}"
            finally:
                task.cancel()


class OpcUaRig:
    skips_time = down = False
    link = {"security": "none"}
    device = 'period_s = 0.1\npoints.a = { node = "ns=2;s=a" }\npoints.b = { node = "ns=2;s=b" }'

    @asynccontextmanager
    async def serving(self):
        for name, value in VALUES.items():
            opcua_server().set(name, value)
        async with Relay(opcua_server().port, is_stalled=lambda: self.down) as relay:
            yield f"opc.tcp://127.0.0.1:{relay.port}"


RIGS = {
    "mqtt": MqttRig,
    "opcua": OpcUaRig,
    "tcp": partial(PolledRig, "tcp"),
    "rtu": partial(PolledRig, "rtu"),
    "rtu+tcp": partial(PolledRig, "rtu+tcp"),
    "ascii": partial(PolledRig, "ascii"),
    "ascii+tcp": partial(PolledRig, "ascii+tcp"),
    "text": partial(PolledRig, "serial"),
    "text+tcp": partial(PolledRig, "serial+tcp"),
    "text pushed": partial(PushingRig, "serial"),
    "text+tcp pushed": partial(PushingRig, "serial+tcp"),
}


def on_every_source(check):
    @pytest.mark.parametrize("kind", RIGS)
    def test(kind):
        async def run():
            async with rig.serving() as url:
                await check(rig, Watch(url, rig.device, retry_max_s=0.5, **getattr(rig, "link", {})))

        rig = RIGS[kind]()
        if rig.skips_time:
            in_skipped_time(run)()
        else:
            asyncio.run(run())

    return test


async def until(condition):
    deadline = clock() + 30
    while not condition():
        assert clock() < deadline
        await asyncio.sleep(0.05)


def resources():
    return len(os.listdir("/proc/self/fd")), asyncio.all_tasks()  # noqa: PTH208


def has_released(before):
    """Descriptors of earlier tests may be collected meanwhile, so fewer is fine."""
    descriptors, tasks = resources()
    return descriptors <= before[0] and tasks <= before[1]


def test_every_registered_protocol_has_a_rig():
    assert set(SOURCES) <= set(RIGS)


@on_every_source
async def test_readings_hold_every_point_and_their_time(rig, watch):
    began = clock()
    async with watch.running():
        await until(lambda: len(watch.polls) >= 3)
        assert not watch.poller.stuck(clock())
    assert all((poll.device, poll.values, poll.faults) == ("d", VALUES, {}) for poll in watch.polls)
    times = [began, *watch.good_times(), clock()]
    assert times == sorted(times)
    assert (watch.health().online, watch.health().reason, watch.health().link) == (True, None, "line")


@on_every_source
async def test_an_outage_gives_nulls_with_reasons_and_is_announced_once_as_is_its_end(rig, watch):
    async with watch.running():
        await until(watch.good_times)
        rig.down = True
        await until(lambda: not watch.health().online)
        await asyncio.sleep(3)
        assert watch.polls[-1].values == dict.fromkeys(VALUES)
        assert all(watch.polls[-1].faults[name] for name in VALUES)
        assert watch.health().reason
        assert not watch.poller.stuck(clock())
        rig.down = False
        await until(lambda: watch.polls[-1].values == VALUES)
    assert [(online, bool(reason)) for _, online, reason in watch.changes] == [(True, 0), (False, 1), (True, 0)]
    assert all(poll.values in (VALUES, dict.fromkeys(VALUES)) for poll in watch.polls)


@on_every_source
async def test_a_cancel_at_any_stage_leaves_no_descriptor_task_or_further_reading(rig, watch):
    before = resources()
    for rig.down, seconds in [(False, 0), (False, 0.1), (False, 0.7), (True, 0.1), (True, 1)]:
        async with watch.running():
            await asyncio.sleep(seconds)
        count = len(watch.polls)
        await asyncio.sleep(0.3)
        await until(lambda: has_released(before))
        assert len(watch.polls) == count


@on_every_source
async def test_a_write_that_is_not_enabled_is_refused(rig, watch):
    async with watch.running():
        await until(watch.good_times)
        with pytest.raises(LinkError, match="not enabled"):
            await watch.poller.write("d.a", 5)
        count = len(watch.polls)
        await until(lambda: len(watch.polls) > count + 1)
    assert watch.polls[-1].values == VALUES


@on_every_source
async def test_a_probe_works_alone_and_beside_the_run(rig, watch):
    before = resources()
    reports = [await watch.poller.probe("d")]
    await until(lambda: has_released(before))
    async with watch.running():
        await until(watch.good_times)
        reports.append(await watch.poller.probe("d"))
    assert [{point.name: point.value for point in report.points} for report in reports] == [VALUES] * 2
