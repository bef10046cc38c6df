"""Commands, over MQTT and from the command line."""

import json
import subprocess

import pytest

from daemon.core.dispatch import MOST_PER_MINUTE
from tests.hil.instruments import counter_sections
from tests.hil.rig import PROGNOSD, wait_until

CELL = '[batteries.cell1]\nvoltage = "meter.count"\ncurrent = "meter.count"\neol_ah = 1.0\n'


@pytest.fixture
def daemon(broker, make_daemon, meter):
    return make_daemon(broker.port, counter_sections(meter.url, 1) + CELL, "commands = true")


def start(daemon, subscriber):
    seen = len(subscriber.payloads("status"))
    daemon.start()
    subscriber.wait_for("status", lambda word: word == "online", after=seen)


def reply_to(subscriber, command, retain=False):
    seen = len(subscriber.payloads("replies"))
    subscriber.publish("commands", command, retain)
    return subscriber.wait_for("replies", after=seen)


def cell(daemon):
    return daemon.status()["batteries"]["cell1"]


def new_cell(command_id, cell_id):
    return {"id": command_id, "command": "new_cell", "name": "cell1", "cell_id": cell_id}


def test_a_command_acts_once_even_when_sent_again_after_a_restart(daemon, subscriber):
    start(daemon, subscriber)
    reply = reply_to(subscriber, new_cell("a1", "first"))
    assert (reply["id"], reply["ok"], cell(daemon)["cell_id"]) == ("a1", True, "first")
    assert not reply_to(subscriber, new_cell("a1", "second"))["ok"]
    daemon.stop()
    start(daemon, subscriber)
    assert "used before" in reply_to(subscriber, new_cell("a1", "third"))["message"]
    assert cell(daemon)["cell_id"] == "first"


def test_a_retained_command_never_runs(daemon, subscriber):
    start(daemon, subscriber)
    original = cell(daemon)["cell_id"]
    subscriber.publish("commands", new_cell("r1", "retained"), retain=True)
    for count in (1, 2, 3):
        assert "retained" in subscriber.wait_for_count("replies", count)[-1]["message"]
        assert cell(daemon)["cell_id"] == original
        daemon.stop()
        start(daemon, subscriber)
    assert "command 'r1' refused" in daemon.log()


def test_bad_commands_get_a_reason_and_do_nothing(daemon, subscriber):
    start(daemon, subscriber)
    before = cell(daemon)["cell_id"]
    for command, cause in [
        (b"\xff{", "not a valid command"),
        (b"[" * 4000, "not a valid command"),
        ({"command": "new_cell", "name": "cell1"}, "`id`"),
        ({"id": "1", "command": "format_disk", "name": "cell1"}, "format_disk"),
        ({"id": "2", "command": "import_history", "name": "cell1", "file": "x.csv"}, "import_history"),
        (new_cell("3", "a/b"), "cell_id"),
        (new_cell("4", "x") | {"celid": 1}, "celid"),
        (new_cell("5", "x" * 5000), "at most 4096 bytes"),
        (new_cell("6", "x") | {"name": "cell9"}, "no cell or generator named 'cell9'"),
        ({"id": "7", "command": "set_target", "name": "cell1", "value": 1}, "does not take set_target"),
        ({"id": "8", "command": "rollback", "name": "cell1"}, "library"),
    ]:
        reply = reply_to(subscriber, command)
        assert not reply["ok"] and cause in reply["message"], reply
    assert cell(daemon)["cell_id"] == before


def test_a_flood_is_ignored_past_the_limit(daemon, subscriber):
    start(daemon, subscriber)
    for _ in range(MOST_PER_MINUTE + 50):
        subscriber.client.publish("prognosd/test/commands", b"?")
    wait_until(lambda: "ignoring the rest" in daemon.log())
    subscriber.wait_for_count("replies", MOST_PER_MINUTE)
    daemon.stop()
    subscriber.wait_for("status", lambda word: word == "offline")
    assert len(subscriber.payloads("replies")) == MOST_PER_MINUTE


def test_mqtt_commands_are_off_by_default_and_the_command_line_works_regardless(daemon, subscriber, meter):
    daemon.configure(counter_sections(meter.url, 1) + CELL)
    start(daemon, subscriber)
    subscriber.publish("commands", new_cell("m1", "remote"))
    assert daemon.cli("send", "pause-learning", "cell1").returncode == 0
    assert not cell(daemon)["learning"] and cell(daemon)["cell_id"] != "remote"

    words = ["send", "new-cell", "cell1", "--cell-id", "local", "-c", daemon.config, "--json"]
    assert json.loads(subprocess.run([*PROGNOSD, *words], capture_output=True, check=True).stdout)["ok"]
    assert cell(daemon)["cell_id"] == "local"
    refused = daemon.cli("send", "lab-value", "cell1", "150", "2027-01-01T10:00")
    assert refused.returncode == 2
    assert refused.stderr == "prognosd: batteries/cell1 is a cell, which does not take lab_value\n"
    assert not subscriber.payloads("replies")
