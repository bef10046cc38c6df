"""The edge node, as a SCADA system sees it: the real daemon, Mosquitto, and Eclipse Tahu's decoder."""

import shutil
import subprocess
import time
from pathlib import Path

import pytest

from daemon.demo.cells import fading_channel
from daemon.demo.plant import commission
from drivers.sim import sections
from drivers.sim.bench import Bench
from drivers.sim.cycler import Cycler
from drivers.sim.generator import Generator
from drivers.sim.ozone import Supply
from tests.hil.instruments import Counter, counter_sections
from tests.hil.rig import wait_until
from tests.hil.sparkplug_host import TAHU, Host

NODE = '[mqtt.sparkplug]\ngroup = "plant"\n'
BAD, GOOD, STALE = 0, 192, 500


@pytest.fixture
def make_host():
    if not (shutil.which("node") and (TAHU / "node_modules").exists()):
        pytest.skip("needs Node.js, and `npm install --no-package-lock` in tests/hil/tahu")
    made = []
    yield lambda *arguments, **options: made.append(Host(*arguments, **options)) or made[-1]
    for host in made:
        host.close()


def test_a_host_finds_every_generator_cell_and_instrument_with_its_units(broker, subscriber, make_host, make_daemon):
    host = make_host(broker.port)
    with Bench(Cycler([fading_channel(step_s=120)]), Supply(Generator())) as bench:
        daemon = make_daemon(broker.port, NODE + sections.all_sections(bench, 0.01, 0.05))
        commission(daemon.state_dir / "models" / "gen1")
        daemon.start()
        host.wait(
            lambda: all((host.tag(*each) or [0])[0] for each in [("batteries-cell1", "soh"), ("ozone-gen1", "low")])
        )
        host.wait(lambda: len(host.seen) > 300, "the sequence number to wrap")
        assert set(host.tags) == {"", "batteries-cell1", "ozone-gen1", "devices-cycler", "devices-psu", "devices-uv"}
        generator, estimate = host.tags["ozone-gen1"], host.tags["ozone-gen1"]["estimate"]
        assert (estimate["type"], host.tag("ozone-gen1", "estimate")[1]) == ("Double", GOOD)
        assert estimate["properties"]["engUnit"]["value"] == generator["unit"]["value"] == "g/Nm3"
        assert estimate["properties"]["readOnly"] == {"type": "Boolean", "value": True}
        assert host.tags["devices-cycler"]["voltage1"]["properties"]["engUnit"]["value"] == "V"
        assert [generator[name]["type"] for name in ("model_version", "in_range", "reason")] == [
            "Int64",
            "Boolean",
            "String",
        ]
        subscriber.wait_for("ozone/gen1/concentration", lambda each: each["estimate"] == estimate["value"])
        assert host.tag("ozone-gen1", "reason") == (None, GOOD)
        assert host.tag("ozone-gen1", "advice_estimate") == (None, STALE)  # it has no control
        assert host.tag("ozone-gen1", "alarms/output_loss") == (False, GOOD)
    host.wait(lambda: set(host.tags) == {"", "batteries-cell1", "ozone-gen1"}, "the instruments' deaths")
    host.wait(lambda: host.tag("ozone-gen1", "estimate") in ((None, BAD), (None, STALE)))
    host.wait(lambda: host.tag("", "faults")[0] >= 3)
    assert host.tag("batteries-cell1", "soh")[1] == GOOD
    assert len(host.all("NBIRTH")) == 1


@pytest.mark.parametrize("version", ["5", "3.1.1"])
def test_births_and_deaths_follow_commands_reloads_outages_and_restarts(version, broker, make_host, make_daemon):
    host, options = make_host(broker.port), f'version = "{version}"'
    with Bench(Counter()) as bench:
        meter = counter_sections(bench.url, 0.1)
        daemon = make_daemon(broker.port, NODE + meter, options).start()
        host.wait(lambda: host.all("DDATA", "devices-meter"))
        host.command("NCMD/test", "Node Control/Rebirth", "Boolean", False)
        host.command("DCMD/test/devices-meter", "count", "Double", 5)
        host.client.publish("spBv1.0/plant/NCMD/test", b"\xff\xff")
        for _ in range(20):
            host.command("NCMD/test", "Node Control/Rebirth", "Boolean", True)
        host.wait(lambda: len(host.all("DBIRTH", "devices-meter")) >= 2)
        (refusal,) = [each["message"] for each in daemon.status()["events"] if each["kind"] == "sparkplug refused"]
        assert "'count'" in refusal and "read-only" in refusal

        daemon.configure(NODE + counter_sections(bench.url, 0.1, "other"), options)
        daemon.reload()
        host.wait(lambda: set(host.tags) == {"", "devices-other"})
        assert host.all("DDEATH", "devices-meter") and not host.all("NDEATH")
        bd_seqs = [each.metrics["bdSeq"]["value"] for each in host.all("NBIRTH")]
        assert set(bd_seqs) == {0} and 3 <= len(bd_seqs) < 10  # requests that come together get one answer
    host.wait(lambda: host.all("DDEATH", "devices-other"))
    with Bench(Counter(), port=bench.port):
        host.wait(lambda: host.tag("devices-other", "online") == (True, GOOD))
        assert daemon.stop() == 0
        host.wait(lambda: not host.tags)
        daemon.start()
        host.wait(lambda: host.tag("devices-other", "count"))
        assert host.bd_seq == 1
        daemon.kill()
        host.wait(lambda: not host.tags, "the will")


def test_it_waits_for_the_primary_host_under_the_example_access_list(
    make_broker, make_host, make_daemon, meter, tmp_path
):
    passwords, acl = tmp_path / "passwords", shutil.copy(Path(__file__).parents[2] / "docs/mosquitto.acl", tmp_path)
    passwords.write_text("test:secret\nscada:secret\n")
    subprocess.run(["mosquitto_passwd", "-U", passwords], check=True, capture_output=True)
    broker = make_broker(f"password_file {passwords}\nacl_file {acl}").start()
    (tmp_path / "secret").write_text("secret")
    login = f'username = "test"\npassword_file = "{tmp_path}/secret"'
    host = make_host(broker.port, login=("scada", "secret"))
    host.state(False, 1000)
    daemon = make_daemon(
        broker.port, f'{NODE}primary_host = "scada"\n{counter_sections(meter.url, 0.1)}', login
    ).start()

    def alarms():
        return [alarm["code"] for alarm in daemon.status()["alarms"]]

    wait_until(lambda: alarms() == ["sparkplug_host"])
    assert host.catch_up() and not host.seen
    host.state(True, 2000)
    host.wait(lambda: host.tag("devices-meter", "count"))
    host.state(False, 1000)  # the late will of its earlier session
    polls = len(host.seen)
    host.wait(lambda: len(host.seen) > polls + 5 and not alarms())
    assert not host.all("NDEATH")
    host.state(False, 2000)
    host.wait(lambda: not host.tags)
    time.sleep(0.5)
    assert host.catch_up() and not host.tags
    host.state(True, 3000)
    host.wait(lambda: host.tag("devices-meter", "count"))
    assert host.bd_seq == 1
    host.command("NCMD/test", "Node Control/Rebirth", "Boolean", True)
    host.wait(lambda: len(host.all("NBIRTH")) == 3)


def test_a_birth_that_the_broker_cannot_take_is_an_alarm(make_broker, make_daemon):
    broker = make_broker("allow_anonymous true\nmax_packet_size 600").start()
    daemon = make_daemon(broker.port, NODE).start()
    (alarm,) = wait_until(lambda: [each for each in daemon.status()["alarms"] if each["code"] == "sparkplug"])
    assert "spBv1.0/plant/NBIRTH/test is over the broker's limit of 600 bytes" in alarm["message"]
