"""What operators' own tools get from a live daemon: the API, metrics, schemas, discovery, exports and backups."""

import csv
import json
import re
import shutil
import subprocess
import tarfile
from urllib.request import urlopen

import jinja2
import pytest
from jsonschema import Draft202012Validator

from daemon.cli.schemas import payload_schema, payload_types
from daemon.demo.cells import fading_channel
from drivers.sim.bench import Bench
from drivers.sim.cycler import Cycler
from drivers.sim.generator import Generator
from drivers.sim.ozone import Supply
from drivers.sim.sections import cycler_sections, link_section, ozone_sections
from tests.hil.rig import PROGNOSD, free_port, strict_json

CONTROL = """
[ozone.gen1.control]
target = 150.0
period_s = 0.1
outputs = { voltage = { point = "psu.voltage_set", min = 3.9, max = 5.2, max_step = 0.05 } }
"""
CYCLES = "batteries/cell1/cycle"


def fetch(port, path="/"):
    with urlopen(f"http://127.0.0.1:{port}{path}", timeout=30) as response:
        return response.read().decode()


def test_the_starting_config_runs_on_the_simulator_and_every_view_says_when_that_stops(
    broker, subscriber, make_daemon, prognosd
):
    daemon, port = make_daemon(broker.port), free_port()
    daemon.config.unlink()
    prognosd("init", "-c", daemon.config, "--site", "test")
    with subprocess.Popen([*PROGNOSD, "sim", "--port", "0", "--json"], stdout=subprocess.PIPE) as simulator:
        try:
            url = json.loads(simulator.stdout.readline())["url"]
            text = daemon.config.read_text().replace("tcp://127.0.0.1:5020", url).replace("= 0.02", "= 0.002")
            daemon.config.write_text(text.replace("= 1883", f"= {broker.port}").replace("= 9180", f"= {port}"))
            daemon.start()
            assert subscriber.wait_for("batteries/sim-cell3/cycle", lambda cycle: cycle["valid"])["capacity_ah"] > 1.7
            subscriber.wait_for("ozone/sim-generator/concentration", lambda payload: payload["measured"])
            assert json.loads(fetch(port, "/api/status"))["healthy"]
        finally:
            simulator.terminate()
    subscriber.wait_for("alarms/devices/sim-cycler/offline", lambda alarm: alarm["active"], 60)
    assert re.search("sim-cycler gives no readings: .*refused", fetch(port, "/api/alarms"))
    assert json.loads(fetch(port, "/api/status")).keys() == daemon.status().keys()
    assert 'name="sim-cycler",code="offline",severity="fault",acknowledged="false"} 1' in fetch(port, "/metrics")

    assert prognosd("send", "acknowledge", "sim-cycler", "offline", "-c", daemon.config)[0] == 0
    status, listed, _ = prognosd("alarms", "-c", daemon.config, "--json")
    alarms = {(alarm["name"], alarm["code"]): alarm for alarm in map(json.loads, listed.splitlines())}
    assert status == 0 and alarms["sim-cycler", "offline"]["acknowledged"]
    status, screen, _ = prognosd("status", "-c", daemon.config)
    summary, first_table, *_ = screen.split("\n\n")
    assert status == 1 and "NEEDS ATTENTION" in summary
    assert re.search("fault, acknowledged +devices/sim-cycler +offline", first_table)
    daemon.stop()
    assert prognosd("alarms", "-c", daemon.config, "--json")[:2] == (1, "")
    rows = csv.DictReader(prognosd("export", "alarms", "--name", "sim-cycler", "-c", daemon.config)[1].splitlines())
    assert [row["change"] for row in rows][-2:] == ["raised", "acknowledged"]


def test_live_messages_fit_their_schemas_and_discovery_and_the_exports(broker, subscriber, make_daemon, prognosd):
    port = free_port()
    with Bench(Cycler([fading_channel(step_s=120)]), Supply(Generator(), speed=None)) as bench:
        sections = link_section(bench) + cycler_sections(bench, 0.003) + ozone_sections(bench, 0.01) + CONTROL
        daemon = make_daemon(
            broker.port, f"[http]\nport = {port}\n{sections}", "commands = true\nhome_assistant = true"
        )
        daemon.start()
        subscriber.wait_for("batteries/cell1/rul", lambda payload: payload["rul_cycles"], 90)
        subscriber.wait_for("ozone/gen1/concentration", lambda payload: payload["estimate"], 90)
        subscriber.publish("commands", {"command": "pause_learning", "id": "1", "name": "gen1"})
        subscriber.wait_for("replies")
        charts = [fetch(port, f"/view/subject/{source}/charts") for source in ("batteries/cell1", "ozone/gen1")]
        metrics = fetch(port, "/metrics")
        assert daemon.stop() == 0
    lines = {role: line for each in charts for role, line in json.loads(each)["charts"][0]["lines"].items()}
    assert all(any(lines[role][1]) for role in ("history", "forecast", "estimate", "measured"))
    assert 'prognosd_battery_rul_cycles{site="test",battery="cell1"}' in metrics

    by_topic = {}
    for message in subscriber.received:
        by_topic.setdefault(message.topic, []).append(message.payload)
    unchecked = {topic for topic in by_topic if topic.startswith("prognosd/")}
    for kind in payload_types().values():
        validator = Draft202012Validator(payload_schema(kind) | {"additionalProperties": False})
        topics = {
            topic for topic in by_topic if re.fullmatch("prognosd/test/" + kind.topic.format(name=r"[\w/]+"), topic)
        }
        assert topics, kind
        unchecked -= topics
        for payloads in map(by_topic.get, topics):
            for payload in payloads[:30] + payloads[-30:]:
                validator.validate(strict_json(payload))
    assert unchecked == {"prognosd/test/status", "prognosd/test/commands"}

    entities = [json.loads(payloads[-1]) for topic, payloads in by_topic.items() if topic.startswith("homeassistant/")]
    assert sum(entity.get("device_class") != "problem" for entity in entities) == 14
    for entity in entities:
        template = jinja2.Template(entity["value_template"], undefined=jinja2.StrictUndefined)
        state = template.render(value_json=json.loads(by_topic[entity["state_topic"]][-1]))
        assert re.fullmatch(r"ON|OFF|None|[-+\d.e]+", state), entity

    def export(subject):
        return list(csv.DictReader(prognosd("export", subject, "-c", daemon.config)[1].splitlines()))

    published = {cycle["cycle"]: cycle["capacity_ah"] for cycle in subscriber.payloads(CYCLES)}
    assert {int(row["cycle"]): float(row["capacity_ah"]) for row in export("cycles")} == pytest.approx(published)
    assert {row["generator"] for row in export("concentrations")} == {"gen1"}


def test_a_restored_backup_carries_on_with_the_same_cell_in_a_new_stream(broker, subscriber, make_daemon, tmp_path):
    with Bench(Cycler([fading_channel(step_s=120)])) as bench:
        daemon = make_daemon(broker.port, link_section(bench) + cycler_sections(bench, 0.003)).start()
        before = subscriber.wait_for_count(CYCLES, 3)[-1]
        assert daemon.stop() == 0
        with tarfile.open(tmp_path / "backup.tar", "w") as backup:
            backup.add(daemon.state_dir, "state")
        shutil.rmtree(daemon.state_dir)
        with tarfile.open(tmp_path / "backup.tar") as backup:
            backup.extractall(daemon.folder, filter="tar")
        daemon.start()
        after = subscriber.wait_for(CYCLES, lambda cycle: cycle["stream"] != before["stream"])
    assert after["cell_id"] == before["cell_id"]
    assert after["cycle"] > before["cycle"]
