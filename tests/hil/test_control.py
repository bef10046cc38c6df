"""The real daemon steering the simulated generator over Modbus. The plant runs in lock-step, a second per poll."""

import numpy as np
import pytest

from drivers.sim.bench import Bench
from drivers.sim.discharge import NOMINAL, concentration
from drivers.sim.generator import Generator
from drivers.sim.ozone import Supply
from drivers.sim.plc import Plc
from drivers.sim.sections import link_section, ozone_sections
from models.library import Library
from models.softsensor.stored import save_model
from tests.hil.rig import wait_until
from tests.models.softsensor.swept import swept_model

ADVICE = "ozone/gen1/advice"
POLL_S = 0.01
READS = {1, 2, 3, 4}


class RecordedGenerator(Generator):
    def __post_init__(self):
        self.record = []
        super().__post_init__()

    def step(self, step_s=1.0):
        super().step(step_s)
        self.record.append(self.ozone)

    def watch(self, seconds):
        """The true concentration over that many more simulated seconds."""
        start = len(self.record)
        wait_until(lambda: len(self.record) >= start + seconds, 120, "the plant to be polled")
        return np.array(self.record[start : start + seconds])


@pytest.fixture
def bench():
    with Bench(supply=Supply(RecordedGenerator())) as bench:
        yield bench


@pytest.fixture
def start(bench, broker, subscriber, make_daemon):
    def start(control, ozone="", mqtt=""):
        sections = f"""{link_section(bench, timeout_s=10)}{ozone_sections(bench, POLL_S)}library = "gen1"
{ozone}
[ozone.gen1.control]
period_s = {5 * POLL_S}
outputs = {{ voltage = {{ point = "psu.voltage_set", min = 3.9, max = 5.2, max_step = 0.05 }} }}
heartbeat = "psu.heartbeat"
{control}"""
        daemon = make_daemon(broker.port, sections, mqtt)
        save_model(Library(daemon.state_dir / "gen1"), swept_model(), "sweep", {}, {})
        return daemon.start()

    return start


def test_it_holds_the_target_through_flow_steps_fouling_and_a_retraining(bench, subscriber, start):
    plant = bench.supply.generator
    start('mode = "write"\ntarget = 135', ozone="retrain_after = 60\ntolerance = 4")
    subscriber.wait_for(ADVICE, lambda advice: advice["hold"] is None)
    for flow in (4.5, 3.8):
        plant.inputs["flow"] = flow
        assert plant.watch(200)[120:] == pytest.approx(135, rel=0.02)

    plant.fouling_per_s = 1e-4
    since = len(plant.record)
    wait_until(lambda: plant.fouling > 0.07, 120, "fouling")
    plant.fouling_per_s = 0
    subscriber.wait_for(ADVICE, lambda advice: (advice["model_version"] or 0) > 1, 120)
    plant.watch(60)
    assert plant.record[since:] == pytest.approx([135] * len(plant.record[since:]), rel=0.02)

    plant.inputs["flow"] = 4.4
    assert plant.watch(200)[120:] == pytest.approx(135, rel=0.02)
    assert bench.supply.heartbeat > 0


def test_without_write_mode_no_write_function_reaches_a_device(bench, subscriber, start):
    daemon = start("target = 170\ntarget_range = [100, 200]", mqtt="commands = true")
    subscriber.wait_for_count(ADVICE, 20)
    assert daemon.cli("send", "set-target", "gen1", "160").returncode == 0
    assert daemon.cli("send", "resume-control", "gen1").returncode == 0
    advice = subscriber.wait_for(ADVICE, lambda advice: advice["target"] == 160 and advice["setpoints"])
    assert (advice["mode"], advice["reachable"]) == ("advise", True)
    assert concentration(NOMINAL | advice["setpoints"]) == pytest.approx(160, rel=0.02)
    assert daemon.stop() == 0
    assert 3 in bench.supply.function_codes
    assert bench.supply.function_codes | bench.analyser.function_codes <= READS


def test_an_operators_move_stops_every_write_across_a_kill_until_a_resume_command(bench, subscriber, start):
    plant = bench.supply.generator
    daemon = start('mode = "write"\ntarget = 150\ntarget_range = [100, 200]', mqtt="commands = true")
    subscriber.wait_for(ADVICE, lambda advice: advice["hold"] is None)
    plant.inputs["voltage"] = 4.2
    subscriber.wait_for(ADVICE, lambda advice: "someone else" in (advice["hold"] or ""))
    subscriber.publish("commands", {"id": "1", "command": "set_target", "name": "gen1", "value": 160})
    assert subscriber.wait_for("replies", lambda reply: reply["id"] == "1")["ok"]  # sent once the target is on disk
    daemon.kill()
    bench.supply.function_codes.clear()
    daemon.start()
    plant.watch(100)
    assert bench.supply.function_codes <= READS
    assert "someone else" in subscriber.payloads(ADVICE)[-1]["hold"]

    subscriber.publish("commands", {"id": "2", "command": "resume_control", "name": "gen1"})
    wait_until(lambda: plant.ozone == pytest.approx(160, rel=0.01), 60, "the new target")


def test_it_shares_the_plant_with_a_plc(bench, subscriber, start):
    plant = bench.supply.generator
    plc = plant.plc = Plc(145, watchdog_s=100, fall_back=4.3)
    shared = 'permit = "psu.permit"\nresume = "psu.resume"\ntarget = "psu.target"\ntarget_range = [100, 200]'
    daemon = start(f'mode = "write"\n{shared}\nguards = [{{ point = "psu.dew_point", max = -60 }}]')

    def reaches(phase, target=None):
        subscriber.wait_for(ADVICE, lambda advice: advice["phase"] == phase, after=len(subscriber.payloads(ADVICE)))
        if target:
            wait_until(lambda: plant.ozone == pytest.approx(target, rel=0.01), 60, f"a concentration of {target}")

    reaches("controlling", 145)
    plant.analyser.flagged = True
    reaches("riding_through")
    assert plant.watch(150) == pytest.approx(145, rel=0.02) and plc.in_charge == "remote"
    plant.analyser.flagged, plc.local = False, 4.1
    reaches("standing_by")
    plc.target, plc.local = 155, None
    reaches("controlling", 155)
    assert max(plant.record) < 1.02 * 155
    assert "control held" not in [event["kind"] for event in subscriber.payloads("events")]

    plant.inputs["voltage"] = 4.2
    reaches("yielding")
    plc.resume = True
    reaches("controlling", 155)
    assert daemon.stop() == 0
