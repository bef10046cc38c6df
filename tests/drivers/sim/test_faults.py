import numpy as np
import pytest

from drivers.sim.faults import KINDS, Fault
from drivers.sim.generator import Analyser, Generator
from drivers.sim.logs import in_service, logged_on_change, service_log
from drivers.sim.plc import Plc


def run(plant, seconds):
    for _ in range(seconds):
        plant.step()
    return plant.points() | {"ozone": plant.ozone, "reading": plant.analyser.reported}


@pytest.mark.parametrize("kind", KINDS)
def test_each_fault_shows_and_then_passes(kind):
    def plant(*script):
        return Generator(analyser=Analyser(), plc=Plc(fall_back=4.5), script=list(script))

    sound, struck = plant(), plant(Fault(kind, 10, for_s=100, ramp_s=0))
    assert run(struck, 9) == run(sound, 9)
    assert run(struck, 90) != run(sound, 90)
    assert run(struck, 900) == pytest.approx(run(sound, 900), rel=0.002)


def test_the_plc_follows_a_heartbeat_and_falls_back_to_its_own_loop():
    plant = Generator(plc=Plc(140))
    plant.write("voltage_set", 5.0)
    assert run(plant, 600)["ozone"] == pytest.approx(140, abs=1)
    plant.write("heartbeat", 1)
    plant.step()
    plant.write("voltage_set", 5.0)
    assert run(plant, 25)["voltage_set"] == 5.0
    plant.write("heartbeat", 1)
    assert run(plant, 600)["ozone"] == pytest.approx(140, abs=1)


def test_a_cold_start_takes_the_warm_up_time():
    plant = Generator(warm_up_s=200, script=[Fault("stop", 1, 1000)])
    full = plant.ozone
    assert run(plant, 1002)["ozone"] < 0.8 * full
    assert run(plant, 200)["ozone"] == pytest.approx(full, rel=0.005)


def test_a_supply_can_regulate_its_power():
    plant = Generator(power_set=300, wander=["pressure"])
    assert run(plant, 50)["power"] == pytest.approx(300, abs=4)


def test_in_an_ordinary_log_fouling_shows_as_power():
    def log(loss):
        plant = in_service(Generator.drawn(4))
        plant.loss, plant.script = loss, [Fault("flagged", 7200, 600)]
        return service_log(plant, days=0.5)

    clean, fouled = log(0), log(0.05)  # at twice that loss, this make runs out of voltage
    assert np.nanmean(fouled["concentration"]) == pytest.approx(np.nanmean(clean["concentration"]), rel=0.01)
    assert fouled["power"].mean() > 1.1 * clean["power"].mean()
    rows = logged_on_change(clean)
    assert [tag for tag, _, _, quality in rows if quality == "Bad"] == ["concentration"]
    assert sum(tag == "running" for tag, *_ in rows) == 12
