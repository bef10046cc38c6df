"""MQTT as a source, against Mosquitto."""

import asyncio
import functools
import subprocess
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from config.devices import Point
from config.errors import ConfigError
from daemon.core.latest import LatestValues
from drivers.mqtt import source
from drivers.mqtt.payload import number, parse, sent_wall
from tests.drivers.plant import WALL_OFFSET, Watch, clock
from tests.drivers.servers import Relay, mosquitto, publish
from tests.drivers.test_source_contract import until
from tests.hil.relay import MqttRelay

BARE = 'period_s = 0.05\npoints.p = { topic = "t", max_age_s = 20 }'
JSON = 'period_s = 0.05\npoints.p = { topic = "t", path = "v", max_age_s = 20 }'


def with_broker(test):
    def run():
        with mosquitto() as (broker, sender):
            asyncio.run(test(broker, functools.partial(publish, sender)))

    return run


def url(server):
    return f"mqtt://127.0.0.1:{server.port}"


def fault(watch, point="p"):
    return watch.polls[-1].faults.get(point, "") if watch.polls else ""


async def subscribed(watch):
    await until(lambda: "has come on" in fault(watch))


@pytest.mark.parametrize(
    ("payload", "path", "expected"),
    [
        (b"-62.5", None, -62.5),
        (b" +1.5e1\r\n", None, 15),
        (b'"3.7"', None, 3.7),
        (b"ON", None, 1),
        (b'{"a": {"b": [0, false]}}', "a.b.1", 0),
        (b'{"PLC.Flow": "2.5"}', "PLC.Flow", 2.5),
        (b"", None, "not a number"),
        (b"3,7", None, "not a number"),
        (b"1_0", None, "not a number"),
        (b"\xff\xfe", None, "not a number"),
        (b'{"a": null}', "a", "a is null"),
        (b'{"a": 1}', None, "pick one with `path`"),
        (b'{"a": 1}', "b", "has no b"),
        (b'{"a": 1', "a", "not a JSON object"),
        pytest.param(b"[" * 100_000, "0", "not a JSON object", id="deep"),
        pytest.param(b" " * 300_000 + b"1", None, "over the limit", id="long"),
    ],
)
def test_what_counts_as_a_number(payload, path, expected):
    if isinstance(expected, str):
        with pytest.raises(ValueError, match=expected):
            number(parse(payload), path)
    else:
        assert number(parse(payload), path) == expected


@pytest.mark.parametrize("stated", [1.8e9, 1800000000000, "1800000000", 18 * 10**17, "2027-01-15T09:00:00+01:00"])
def test_the_senders_time_is_found_in_its_usual_forms(stated):
    document = {"Timestamp": stated, "dryer": {"v": 1, "time": 3600}}
    assert sent_wall(document, Point(path="dryer.v")) == 1.8e9
    assert sent_wall(document, Point(path="dryer.v", time_path=False)) is None
    with pytest.raises(ValueError, match="neither a Unix time"):
        sent_wall(document, Point(path="dryer.v", time_path="dryer.time"))


KEYS = st.sampled_from(["v", "ts", "0"])
LEAVES = st.none() | st.booleans() | st.integers(-(10**400), 10**400) | st.floats() | st.text()


@given(st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner)), st.lists(KEYS, max_size=2))
def test_any_document_gives_a_number_or_a_reason(document, steps):
    try:
        assert isinstance(number(document, ".".join(steps)), float)
        assert isinstance(sent_wall(document, Point(path=".".join(steps))), float | None)
    except ValueError as error:
        assert str(error)


@with_broker
async def test_neither_a_retained_message_nor_one_sent_while_away_is_a_reading(broker, send):
    send("t", "1", retain=True)
    for version in ("5", "3.1.1"):
        watch = Watch(url(broker), BARE, version=version, client_id="same")
        async with watch.running():
            await until(lambda: "only a retained message" in fault(watch))  # noqa: B023
            send("t", "2", retain=True)
            await until(watch.good_times)
        send("t", "3")
        assert set(watch.values("p")) == {None, 2}


@with_broker
async def test_old_repeated_and_overtaken_messages_are_not_fresh(broker, send):
    async with Watch(url(broker), JSON).running() as watch:
        await subscribed(watch)
        now = clock() + WALL_OFFSET
        send("t", {"v": 1, "ts": datetime.fromtimestamp(now - 600, UTC).isoformat()})
        await until(lambda: "s old" in fault(watch))
        send("t", {"v": 2, "ts": now + 600})
        await until(lambda: "ahead" in fault(watch))
        send("t", {"v": 3, "ts": now - 5})
        await until(watch.good_times)
        send("t", {"v": 3, "ts": now - 5})
        send("t", {"v": 4, "ts": now - 6})
        await until(lambda: watch.health().discarded == 2)
        await asyncio.sleep(0.2)
    assert set(watch.values("p")) == {None, 3}
    assert watch.polls[-1].freshness["p"].read_mono == pytest.approx(now - 5 - WALL_OFFSET, abs=0.01)


@with_broker
async def test_each_point_keeps_its_own_time_and_goes_stale_by_itself(broker, send):
    watch, latest = Watch(url(broker), f'{BARE}\npoints.q = {{ topic = "u", max_age_s = 1 }}'), LatestValues()
    latest.configure(watch.config)
    async with watch.running():
        await subscribed(watch)
        send("t", "1")
        send("u", "2")
        await until(lambda: "stale" in fault(watch, "q"))
        assert watch.polls[-1].values == {"p": 1, "q": None}
        assert watch.health().online
        send("t", "broken")
        await until(lambda: "not a number" in fault(watch))
    both = [poll for poll in watch.polls if not poll.faults]
    latest.add(both[-1])
    read = latest.read("d.q", both[-1].at.mono)
    assert read.value == 2
    assert read.mono <= both[0].at.mono
    assert latest.read("d.q", read.mono + 1.001).fault == "d.q is stale"


@with_broker
async def test_a_message_that_waited_in_a_stalled_connection_is_not_fresh(broker, send):
    async with Relay(broker.port) as relay, Watch(url(relay), BARE).running() as watch:
        await subscribed(watch)
        relay.stalled = True
        send("t", "1")
        await asyncio.sleep(2.5)
        relay.stalled = False
        await until(lambda: "had stalled" in fault(watch))
        await until(lambda: send("t", "2") or watch.good_times())
        relay.cut()
        await until(lambda: relay.connections == 2)
        await subscribed(watch)
    assert set(watch.values("p")) == {None, 2}


@with_broker
async def test_a_refused_subscription_is_named_and_a_probe_ends_with_its_link(broker, send):
    with MqttRelay(broker.port, lambda topic, payload: "refuse") as relay:
        async with Watch(url(relay), BARE).running() as watch:
            await until(lambda: "refused the subscription to t" in fault(watch))
    async with Watch(url(broker), BARE.replace("0.05", "60")).running() as watch:
        probe = asyncio.create_task(watch.poller.probe("d"))
        await asyncio.sleep(0.1)
    assert (await probe).reason == "link line was closed"


def test_a_flood_is_null_until_it_ends(monkeypatch):
    @with_broker
    async def check(broker, send):
        async with Watch(url(broker), BARE).running() as watch:
            await subscribed(watch)
            await until(lambda: any(send("t", "1") for _ in range(20)) or "over the limit" in fault(watch))
            await asyncio.sleep(1)
            send("t", "2")
            await until(lambda: watch.values("p")[-1] == 2)

    monkeypatch.setattr(source, "MOST_MESSAGES", 10)
    check()


def test_a_login_comes_from_a_file_and_a_probe_shows_the_payload(tmp_path):
    async def check(broker, sender):
        def probe(password):
            (tmp_path / "password").write_text(password)
            return Watch(url(broker), JSON, username="u", password_file=str(tmp_path / "password")).poller.probe("d")

        publish(sender, "t", {"v": 1}, retain=True)
        assert "Not authorized" in (await probe("wrong")).reason
        report = await probe("right\n")
        assert (report.online, report.exchanges[0].reply) == (False, '{"v": 1}')
        assert "retained" in report.reason

    subprocess.run(["mosquitto_passwd", "-b", "-c", tmp_path / "users", "u", "right"], check=True)
    with mosquitto(f"password_file {tmp_path / 'users'}", login=("u", "right")) as served:
        asyncio.run(check(*served))


@pytest.mark.parametrize(
    ("scheme", "point", "link", "error"),
    [
        ("mqtt", 'topic = "a/#"', {}, "points.p.topic: must be one whole topic"),
        ("mqtt", "", {}, "points.p: needs a `topic`"),
        ("mqtt", "address = 0", {}, "points.p.address: has no meaning on a link that speaks MQTT"),
        ("mqtt", 'topic = "t"', {"security": "none"}, "links.line.security: has no meaning"),
        ("mqtt", 'topic = "t"', {"username": "u", "password_file": "/none"}, "links.line.password_file: cannot read"),
        ("mqtts", 'topic = "t"', {"tls": {"ca_file": "/none"}}, "links.line.tls.ca_file: cannot load"),
        ("tcp", 'address = 0, topic = "t"', {}, "points.p.topic: has no meaning on a link that speaks Modbus"),
        ("opc.tcp", 'node = "Flow"', {}, "points.p.node: must be a node id"),
        ("opc.tcp", "", {}, "points.p: needs a `node`"),
        ("opc.tcp", 'node = "i=1"', {"cert_file": "/none"}, "links.line.key_file: "),
        ("opc.tcp", 'node = "i=1"', {"server_cert_file": "/none"}, "links.line.server_cert_file: cannot read"),
    ],
)
def test_bad_config_names_its_key(scheme, point, link, error):
    with pytest.raises(ConfigError, match=error):
        Watch(f"{scheme}://127.0.0.1:1", f"points.p = {{ {point} }}", **link)
