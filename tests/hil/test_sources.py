"""The real daemon on OPC UA and MQTT, and on a source that fails."""

import json
import os

import pytest

from drivers.sim.discharge import RANGES, concentration
from models.library import Library
from models.softsensor.stored import save_model
from tests.daemon.pipelines.ozone.plant import commissioning_model
from tests.drivers.servers import opcua_server, publish
from tests.hil.rig import wait_until

TOPIC = "ozone/gen1/concentration"
INPUTS = {name: (low + high) / 2 for name, (low, high) in RANGES.items()}


def generator_on(link, place):
    points = "\n".join(f"points.{name} = {{ {place.format(name)} }}" for name in INPUTS)
    inputs = ", ".join(f'{name} = "plc.{name}"' for name in INPUTS)
    device = f'[devices.plc]\nlink = "plc"\nperiod_s = 0.1\n{points}'
    return f"[links.plc]\n{link}\n{device}\n[ozone.gen1]\ninputs = {{ {inputs} }}\n"


def started(daemon):
    save_model(Library(daemon.state_dir / "models" / "gen1"), commissioning_model(), "test", {}, {})
    return daemon.start()


def test_a_generator_is_estimated_from_an_encrypted_opcua_server(broker, subscriber, make_daemon, prognosd):
    server = opcua_server()
    for name, value in INPUTS.items():
        server.set(name, value)
    daemon = started(make_daemon(broker.port, generator_on(f'url = "{server.url}"', 'node = "ns=2;s={}"')))
    subscriber.wait_for("devices/plc/status", lambda status: "not trusted" in status["reason"])
    (daemon.state_dir / "opcua/rejected/plc.der").rename(daemon.state_dir / "opcua/trusted/plc.der")
    estimate = subscriber.wait_for(TOPIC, lambda message: message["estimate"])["estimate"]
    assert estimate == pytest.approx(concentration(INPUTS), rel=0.05)
    status, out, _ = prognosd("probe", "-c", daemon.config)
    assert (status, "/Plant/flow" in out) == (0, True)
    server.set("flow", 1.0, "BadSensorFailure")
    subscriber.wait_for(TOPIC, lambda each: each["estimate"] is None and "BadSensorFailure" in each["reason"])
    assert daemon.stop() == 0


def test_a_generator_is_estimated_from_mqtt_only_while_messages_come(broker, subscriber, make_daemon):
    def estimates():
        publish(subscriber, "plant/gen", INPUTS, retain=True)
        return [each["estimate"] for each in subscriber.payloads(TOPIC) if each["estimate"]]

    estimates()
    link = f'url = "mqtt://127.0.0.1:{broker.port}"'
    started(make_daemon(broker.port, generator_on(link, 'topic = "plant/gen", path = "{}"')))
    subscriber.wait_for(TOPIC, lambda each: each["estimate"] is None and "retained" in each["reason"])
    assert wait_until(estimates)[0] == pytest.approx(concentration(INPUTS), rel=0.05)
    subscriber.wait_for(TOPIC, lambda each: each["estimate"] is None and "stale" in each["reason"])
    subscriber.wait_for("alarms/devices/plc/offline", lambda alarm: alarm["active"])


BREAKS_ONCE = """
import asyncio, pathlib
from drivers.mqtt.source import MqttSource
usual, mark = MqttSource.run, pathlib.Path(__file__).with_name("broken")
async def run(self):
    if mark.exists():
        raise asyncio.CancelledError() if mark.read_text() else KeyError("a mistake")
    await usual(self)
MqttSource.run = run
"""


@pytest.mark.parametrize("mistake", ["", "cancel"])
def test_a_source_that_fails_raises_an_alarm_and_stops_nothing_else(
    mistake, tmp_path, broker, subscriber, make_daemon, prognosd
):
    (tmp_path / "sitecustomize.py").write_text(BREAKS_ONCE)
    (tmp_path / "broken").write_text(mistake)
    sections = generator_on(f'url = "mqtt://127.0.0.1:{broker.port}"', 'topic = "plant/gen", path = "{}"')
    daemon = make_daemon(broker.port, sections).start(PYTHONPATH=f"{tmp_path}{os.pathsep}{os.curdir}")
    subscriber.wait_for("devices/plc/status", lambda status: "internal error" in status["reason"])
    status, out, _ = prognosd("status", "-c", daemon.config, "--json")
    assert status == 1
    assert "link plc failed" in json.loads(out)["faults"][0]
    (tmp_path / "broken").unlink()
    wait_until(
        lambda: publish(subscriber, "plant/gen", INPUTS) or subscriber.payloads("devices/plc/status")[-1]["online"]
    )
    assert daemon.stop() == 0
    (daemon.folder / "log.txt").write_text("")  # its traceback is expected
