"""Brokers that refuse, ignore or limit what the daemon sends."""

import asyncio
import json
import signal
import time
from pathlib import Path

import pytest

from daemon.core.messages import Delivery
from daemon.sinks.mqtt.outbox import Outbox
from tests.hil.instruments import counter_sections
from tests.hil.relay import MqttRelay
from tests.hil.rig import wait_until

VALUES, SECRET = "devices/meter/values", "devices/secret/values"


def alarm(daemon, code):
    return next((each["message"] for each in daemon.status()["alarms"] if each["code"] == code), "")


def two_meters(meter):
    return counter_sections(meter.url, 0.05) + counter_sections(meter.url, 0.05, name="secret")


def assert_whole_and_in_order(subscriber, topic):
    """Repeats are allowed."""
    firsts = list(dict.fromkeys(each["seq"] for each in subscriber.payloads(topic)))
    assert firsts == list(range(1, len(firsts) + 1))


def wait_for_fresh(subscriber, topic):
    """Until a message arrives that was measured after this call."""
    now = time.strftime("%Y-%m-%dT%H:%M:%S.999Z", time.gmtime())
    subscriber.wait_for(topic, lambda each: each["ts"] > now, 60)


def guarded(make_broker, acl, rules):
    acl.write_text(rules)
    return make_broker(f"allow_anonymous true\nacl_file {acl}").start()


def test_what_a_wrong_access_list_refuses_outlives_a_kill_and_arrives_once_it_is_mended(
    tmp_path, make_broker, make_daemon, subscribe, meter
):
    broker = guarded(make_broker, tmp_path / "acl", "topic read #\n")
    subscriber = subscribe(broker.port)
    daemon = make_daemon(broker.port, counter_sections(meter.url, 0.01)).start()
    assert "Not authorized" in wait_until(lambda: alarm(daemon, "backlog"))
    assert daemon.cli("status").returncode == 1
    stored = daemon.status()["outbox"]["backlog"]
    wait_until(lambda: daemon.status()["outbox"]["backlog"] > stored + 150)
    daemon.kill()
    daemon.start()
    wait_until(lambda: "refuses messages" in daemon.log().rpartition("is online")[2])

    (tmp_path / "acl").write_text("topic readwrite #\n")
    broker.process.send_signal(signal.SIGHUP)
    subscriber.wait_for("alarms/system/daemon/backlog", lambda each: not each["active"], 60)
    seqs = [each["seq"] for each in subscriber.payloads(VALUES)]
    assert seqs == sorted(set(seqs)) and seqs[:stored] == list(range(1, stored + 1))
    assert subscriber.payloads("status") == ["online"]
    outbox = daemon.status()["outbox"]
    assert (outbox["dropped"], outbox["refused"]) == (0, 0)


def test_the_first_releases_access_list_holds_up_only_the_alarms_and_costs_no_writes(
    tmp_path, make_broker, make_daemon, subscribe, meter
):
    broker = guarded(make_broker, tmp_path / "acl", "topic readwrite #\ntopic deny prognosd/test/alarms/#\n")
    subscriber = subscribe(broker.port)
    daemon = make_daemon(broker.port, counter_sections(meter.url, 0.02), "home_assistant = true").start()
    wait_until(lambda: "prognosd/test/alarms/" in alarm(daemon, "backlog"))
    log = daemon.state_dir / "outbox.sqlite-wal"
    wait_until(lambda: time.time() - log.stat().st_mtime > 3 and daemon.status()["outbox"]["backlog"] == 1)
    wait_for_fresh(subscriber, VALUES)
    assert_whole_and_in_order(subscriber, VALUES)
    assert subscriber.payloads("status") == ["online"]
    assert subscriber.wait_for("events", lambda event: "alarms/" in event["message"])


@pytest.mark.parametrize(
    ("treatment", "version", "said"), [("ignore", "5", "never acknowledged"), ("close", "3.1.1", "connection closes")]
)
def test_a_topic_that_is_ignored_or_closes_the_connection_waits_while_the_others_flow(
    broker, subscriber, make_daemon, meter, treatment, version, said
):
    with MqttRelay(broker.port, lambda topic, _: treatment if topic.endswith(SECRET) else None) as relay:
        daemon = make_daemon(relay.port, two_meters(meter), f'keepalive_s = 2\nversion = "{version}"').start()
        wait_until(lambda: SECRET in (text := alarm(daemon, "backlog")) and said in text)
        wait_for_fresh(subscriber, VALUES)
        assert not subscriber.payloads(SECRET) and relay.connections < 10
        relay.treat = lambda *_: None
        wait_for_fresh(subscriber, SECRET)
        for topic in (VALUES, SECRET):
            assert_whole_and_in_order(subscriber, topic)
        daemon.stop()


def test_one_lost_message_is_sent_again_and_raises_the_alarm(broker, subscriber, make_daemon, meter):
    once = ["ignore"]

    def treat(topic, payload):
        return once.pop() if once and topic.endswith(VALUES) and b'"seq":5,' in payload else None

    with MqttRelay(broker.port, treat) as relay:
        daemon = make_daemon(relay.port, counter_sections(meter.url, 0.05), "keepalive_s = 2").start()
        assert subscriber.wait_for("alarms/system/daemon/backlog")["active"]
        wait_for_fresh(subscriber, VALUES)
        seqs = [each["seq"] for each in subscriber.payloads(VALUES)]
        again = seqs[seqs.index(5) :]
        assert again == list(range(5, 5 + len(again))) and relay.connections == 2
        daemon.stop()


@pytest.mark.parametrize("treatment", ["refuse", "close"])
def test_a_refused_command_subscription_is_an_alarm_and_is_tried_again(
    broker, subscriber, make_daemon, meter, treatment
):
    with MqttRelay(broker.port, lambda _, payload: treatment if payload is None else None) as relay:
        daemon = make_daemon(relay.port, counter_sections(meter.url, 0.05), "commands = true").start()
        subscriber.wait_for("alarms/system/daemon/broker", lambda each: "prognosd/test/commands" in each["message"])
        wait_for_fresh(subscriber, VALUES)
        if treatment == "refuse":
            relay.treat = lambda *_: None
            subscriber.wait_for("alarms/system/daemon/broker", lambda each: not each["active"])
            subscriber.publish("commands", {"id": "a", "command": "acknowledge", "name": "system"})
            assert subscriber.wait_for("replies")["id"] == "a"
        daemon.stop()


@pytest.mark.parametrize(
    ("limits", "mqtt"),
    [
        ("retain_available false\nmax_qos 0", ""),
        ("retain_available false\nmax_qos 0", 'version = "3.1.1"\nqos = 0\nretain = false'),
        ("max_inflight_messages 1\nmax_packet_size 400", "home_assistant = true"),
    ],
)
def test_it_keeps_to_the_brokers_limits(make_broker, make_daemon, subscribe, meter, limits, mqtt):
    broker = make_broker(f"allow_anonymous true\n{limits}").start()
    subscriber = subscribe(broker.port)
    daemon = make_daemon(broker.port, counter_sections(meter.url, 0.01), mqtt).start()
    subscriber.wait_for_count(VALUES, 30)
    if "home_assistant" in mqtt:
        wait_until(lambda: "config (Packet too large)" in alarm(daemon, "backlog"))
    assert_whole_and_in_order(subscriber, VALUES)
    assert daemon.stop() == 0
    assert daemon.log().count("is online") == 1 and "is offline" not in daemon.log()
    subscriber.wait_for("status", lambda word: word == "offline")


def test_results_and_estimates_pass_a_backlog_of_raw_values(broker, subscriber, subscribe, make_daemon):
    async def fill(state_dir: Path):
        state_dir.mkdir()
        outbox = Outbox(state_dir, 10**8)
        for number in range(1, 20_001):
            payload = json.dumps({"seq": number}).encode()
            outbox.put(f"prognosd/test/{VALUES}", payload, time.time(), False, Delivery.RAW)
            if number % 50 == 0:
                outbox.put("prognosd/test/estimate", payload, time.time(), True, Delivery.ESTIMATE)
        outbox.put("prognosd/test/result", b'{"seq":1}', time.time(), True, Delivery.RESULT)
        await outbox.close()

    with MqttRelay(broker.port, pause_s=0.002) as relay:
        daemon = make_daemon(relay.port, mqtt="commands = true")
        asyncio.run(fill(daemon.state_dir))
        daemon.start()
        assert [each["seq"] for each in subscriber.wait_for_count("estimate", 400)] == list(range(50, 20_001, 50))
        assert subscriber.payloads("result")
        subscriber.publish("commands", {"id": "a", "command": "acknowledge", "name": "system"})
        subscriber.wait_for("replies")
        assert 0 < len(subscriber.payloads(VALUES)) < 5000
        assert_whole_and_in_order(subscriber, VALUES)
        assert subscribe(broker.port).wait_for("estimate")["seq"] == 20_000
        daemon.kill()
