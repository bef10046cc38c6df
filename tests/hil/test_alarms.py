"""Alarms and durable messages, through the real process."""

import json
import os
import signal
import sys
from pathlib import Path

from daemon.demo.cells import fading_channel
from drivers.sim import sections
from drivers.sim.bench import Bench
from drivers.sim.cycler import Cycler
from tests.hil import rig
from tests.hil.instruments import Counter, counter_sections
from tests.hil.rig import free_port, wait_until

OFFLINE = "alarms/devices/meter/offline"


def lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_an_outage_is_retained_acknowledged_kept_across_a_kill_cleared_and_on_record(broker, subscribe, make_daemon):
    port = free_port()
    daemon = make_daemon(broker.port, counter_sections(f"tcp://127.0.0.1:{port}")).start()
    raised = subscribe(broker.port).wait_for(OFFLINE)
    assert (raised["active"], raised["severity"], raised["acknowledged"]) == (True, "fault", False)
    assert daemon.cli("send", "acknowledge", "meter").returncode == 0
    daemon.kill()
    daemon.start()
    (listed,) = lines(daemon.cli("alarms", "--json"))
    assert (listed["code"], listed["since"], listed["acknowledged"]) == ("offline", raised["since"], True)
    assert daemon.cli("status").returncode == 1
    late = subscribe(broker.port)
    late.wait_for(OFFLINE, lambda alarm: alarm["acknowledged"])
    with Bench(Counter(), port=port):
        late.wait_for(OFFLINE, lambda alarm: not alarm["active"])
        assert daemon.cli("status").returncode == 0
    changes = [row["change"] for row in lines(daemon.cli("export", "alarms", "--json"))]
    assert changes[:3] == ["raised", "acknowledged", "cleared"]


def test_a_taken_port_is_an_alarm_and_stops_nothing_else(broker, subscriber, make_daemon, meter):
    daemon = make_daemon(broker.port, f"[http]\nport = {broker.port}\n{counter_sections(meter.url)}").start()
    assert "in use" in subscriber.wait_for("alarms/system/daemon/http")["message"].lower()
    subscriber.wait_for("devices/meter/values", after=len(subscriber.payloads("devices/meter/values")))
    daemon.configure(counter_sections(meter.url))
    daemon.reload()
    subscriber.wait_for("alarms/system/daemon/http", lambda alarm: not alarm["active"])


def test_a_killed_worker_raises_an_alarm_and_its_job_is_done_after_all(broker, subscriber, make_daemon):
    with Bench(Cycler([fading_channel(step_s=120)])) as bench:
        daemon = make_daemon(broker.port, sections.link_section(bench) + sections.cycler_sections(bench, 0.02)).start()
        children = Path(f"/proc/{daemon.process.pid}/task/{daemon.process.pid}/children")
        os.kill(int(wait_until(children.read_text).split()[0]), signal.SIGKILL)
        assert subscriber.wait_for("alarms/system/daemon/worker")["active"]
        first = subscriber.wait_for("batteries/cell1/rul")
        assert first["cycle"] == 1 and "failed" not in first["reason"]


DIES_BEFORE_QUEUEING = """
import os, sys, daemon.cli.main
from daemon.sinks.mqtt.publisher import Publisher
queue = Publisher._queue
Publisher._queue = lambda self, *row: os._exit(9) if row[1].endswith("/cycle") else queue(self, *row)
sys.exit(daemon.cli.main.main())
"""


def test_a_kill_between_storing_a_cycle_and_queueing_it_loses_no_message(broker, subscriber, make_daemon, monkeypatch):
    channel = fading_channel(step_s=120)
    with Bench(Cycler([channel])) as bench:
        daemon = make_daemon(broker.port, sections.link_section(bench) + sections.cycler_sections(bench, 0.02))
        with monkeypatch.context() as patch:
            patch.setattr(rig, "PROGNOSD", [sys.executable, "-c", DIES_BEFORE_QUEUEING])
            assert daemon.start().process.wait(60) == 9
        channel.paused = True
        stored = [row["cycle"] for row in lines(daemon.cli("export", "cycles", "--json"))]
        assert stored and not subscriber.payloads("batteries/cell1/cycle")
        for _ in range(2):
            daemon.start()
            subscriber.wait_for_count("batteries/cell1/cycle", len(stored))
            daemon.stop()
        assert [each["cycle"] for each in subscriber.payloads("batteries/cell1/cycle")] == stored
