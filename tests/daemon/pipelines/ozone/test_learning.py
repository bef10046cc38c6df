from datetime import UTC, datetime

import numpy as np
import pytest

from daemon.core.display import Span
from daemon.errors import InputError
from daemon.pipelines.ozone.kind import LabValue
from daemon.pipelines.ozone.store import export_concentrations, export_errors
from drivers.sim.discharge import NOMINAL, RANGES, UNITS, concentration, supply_power
from drivers.sim.generator import NOISE_FLOOR
from tests.daemon.pipelines.ozone.plant import EPOCH, Plant


def wandering(plant):
    plant.jumping, plant.generator.wander = False, RANGES
    return plant


def test_an_empty_library_collects_and_then_trains_a_first_model(tmp_path):
    plant = Plant(tmp_path, trained=False)
    early = plant.run(120)[-1]
    assert early.estimate is None and "collecting" in early.reason and early.measured
    plant.close()
    plant.start()
    plant.run(90)
    assert plant.kinds() == ["collecting", "collecting", "retrained"]
    assert plant.library.live().manifest.meta["target_unit"] == "g/Nm3"
    assert plant.error(300) < 2 * NOISE_FLOOR


@pytest.mark.parametrize("jumping", [True, False], ids=["roaming", "at one setpoint"])
@pytest.mark.parametrize("noise", [1.5, 0.0])
def test_a_sudden_loss_is_learned_across_the_range_and_survives_a_kill(tmp_path, jumping, noise):
    plant = Plant(tmp_path, jumping=jumping, noise=noise)
    plant.run(200)
    plant.generator.loss = 0.15
    plant.run(40)
    assert plant.error(600) < NOISE_FLOOR
    assert sorted(plant.kinds()) == ["output loss", "retrained"]
    assert plant.status().loss == pytest.approx(0.15, abs=0.01)
    assert plant.blind_error(100) < NOISE_FLOOR
    plant.start()
    assert plant.blind_error(100) < NOISE_FLOOR
    assert plant.kinds().count("output loss") == 1


def test_a_correction_with_no_retraining_survives_a_kill(tmp_path):
    plant = Plant(tmp_path, tolerance=100.0)
    plant.generator.loss = 0.15
    plant.run(400)
    plant.start()
    assert plant.blind_error(100) < 2 * NOISE_FLOOR
    assert plant.library.numbers() == [1]


def test_state_is_seldom_written_even_while_every_sample_is_a_miss(tmp_path):
    plant, saves = Plant(tmp_path), []
    plant.library.pin()
    plant.live.slot.library.save_state = lambda *state: saves.append(state)
    plant.run(4000, lambda: setattr(plant.generator, "loss", 0.1 + 0.1 * (plant.time // 100 % 2)))
    assert 1 <= len(saves) <= 11


def test_after_a_cleaning_the_earlier_version_returns(tmp_path):
    plant = Plant(tmp_path)
    plant.generator.fouling = 0.15
    plant.run(400)
    plant.generator.fouling = 0
    plant.run(450)
    assert "a return to version 1" in plant.library.live().manifest.reason
    assert "output restored" in plant.kinds()


def test_a_healthy_plant_is_left_alone_and_its_interval_is_honest(tmp_path):
    plant = Plant(tmp_path)
    messages = plant.run(1200)
    readings = [message.measured for message in messages[1:]]
    inside = [each.low <= reading <= each.high for each, reading in zip(messages, readings, strict=False)]
    assert 0.86 < np.mean(inside) < 0.94
    assert plant.kinds() == []


def test_a_candidate_that_loses_on_later_samples_is_rejected(tmp_path):
    plant = Plant(tmp_path)
    plant.generator.loss = 0.08
    while plant.status().state != "on trial":
        plant.run(1)
    plant.generator.loss = 0
    plant.run(150)
    assert plant.kinds() == ["rejected"] and plant.library.numbers() == [1]


def test_retraining_under_closed_loop_control_keeps_the_response(tmp_path):
    plant = Plant(tmp_path, jumping=False)
    generator, target = plant.generator, plant.generator.ozone
    generator.fouling_per_s = 0.15 / 2500

    def plc():
        generator.inputs["voltage"] += 0.002 * (target - generator.analyser.reading)

    plant.run(2500, plc)
    assert plant.kinds().count("retrained") >= 2
    probes = [{**NOMINAL, "voltage": kv, "frequency": khz} for kv in (3.9, 4.8, 5.4) for khz in (10, 20)]
    modelled = plant.live.sensor.steady(np.array([[probe[name] for name in UNITS] for probe in probes]))
    assert modelled == pytest.approx([0.85 * concentration(probe) for probe in probes], rel=0.02)
    generator.fouling_per_s = 0
    plant.blind_error(100)
    assert plant.blind_error(100) < NOISE_FLOOR


@pytest.mark.parametrize(("flows", "most_change"), [((4.5, 3.3), 1e-9), ((2.2, 3.5), 0.03)], ids=["known", "new"])
def test_repeated_retraining_in_a_loop_with_an_unknown_lag_keeps_the_shape(tmp_path, flows, most_change):
    plant = Plant(tmp_path, jumping=False, lag_s=60.0)
    generator, first = plant.generator, plant.live.model

    def plc():
        generator.inputs["voltage"] += 0.0001 * (135 - generator.analyser.reading)

    for spell in range(6):
        generator.inputs["flow"], generator.loss = flows[spell % 2], 0.12 * (spell % 3 > 0)
        plant.run(500, plc)
    assert plant.kinds().count("retrained") >= 3
    x = first.memory[:, :5]
    ratio = plant.live.model.predict(x) / first.predict(x)
    assert np.quantile(np.abs(ratio / np.median(ratio) - 1), 0.95) < most_change


@pytest.mark.parametrize("section", [{}, {"analyser_lag_s": 12.0}], ids=["found", "configured"])
def test_the_estimate_leads_a_lagging_analyser(tmp_path, section):
    plant = wandering(Plant(tmp_path, lag_s=12.0, **section))
    plant.run(700)
    assert plant.live.sensor.lag.total == pytest.approx(12, abs=1)
    assert plant.error(300) < 0.75 * NOISE_FLOOR
    assert np.mean([abs(message.error) for message in plant.messages[-300:]]) > 3 * NOISE_FLOOR
    plant.close()
    plant.start()
    assert plant.live.sensor.lag.total == pytest.approx(12, abs=1)


@pytest.mark.parametrize("holding", [False, True], ids=["polled rarely", "holding its value"])
def test_a_slow_analyser_still_corrects_drift(tmp_path, holding):
    plant, shown = wandering(Plant(tmp_path)), {}
    if holding:
        plant.reading = lambda value: shown.setdefault(plant.time // 20, value)
    else:
        plant.analyser_every = 20
        plant.start()
    plant.run(200)
    plant.generator.loss = 0.1
    plant.run(700)
    assert plant.error(300) < 1.5 * NOISE_FLOOR
    assert not any("frozen" in (message.paused or "") for message in plant.messages[200:])


def test_without_an_analyser_the_estimate_goes_on_and_its_interval_widens(tmp_path):
    plant = Plant(tmp_path, poll_s=600)
    before = plant.run(300)[-1]
    plant.reading = lambda _: None
    assert plant.error(1000) < NOISE_FLOOR
    after = plant.messages[-1]
    assert after.measured is None and after.error is None and "flagged" in after.paused
    assert after.high - after.low > 1.1 * (before.high - before.low)


@pytest.mark.parametrize("restart", [False, True], ids=["from memory", "from the history"])
def test_laboratory_values_stand_in_for_the_analyser(tmp_path, restart):
    plant = wandering(Plant(tmp_path, analyser=None))
    plant.generator.loss = 0.1
    plant.analyser_every = 10**4
    assert plant.error(400) > 10
    if restart:
        plant.history.commit()
        plant.start()
    for second in range(41, 400, 50):
        plant.send(LabValue, value=plant.truth[second - 1], sampled_at=datetime.fromtimestamp(EPOCH + second, UTC))
    plant.start()
    assert plant.error(200) < 1.5 * NOISE_FLOOR
    for value, wall, cause in ((150, EPOCH - 500, "no inputs"), (150, EPOCH + 9e4, "future"), (9, EPOCH + 550, "unit")):
        with pytest.raises(InputError, match=cause):
            plant.send(LabValue, value=value, sampled_at=datetime.fromtimestamp(wall, UTC))


def test_power_is_learned_live_and_energy_is_published(tmp_path):
    plant = Plant(tmp_path, power="psu.power")
    last = plant.run(250)[-1]
    grams_per_hour = plant.generator.ozone * plant.generator.inputs["flow"] * 60 / 1000
    assert last.kwh_per_kg == pytest.approx(plant.generator.power / grams_per_hour, rel=0.02)
    plant.start()
    learned = plant.live.model.predict_power(np.array([list(NOMINAL.values())]))
    assert learned == pytest.approx([supply_power(NOMINAL)], rel=0.02)


def test_misses_and_concentrations_are_stored_with_their_inputs(tmp_path):
    plant = Plant(tmp_path, tolerance=8.0)
    plant.run(100)
    plant.generator.loss = 0.2
    plant.run(100)
    plant.history.commit()
    header, rows = export_errors(plant.history)
    misses = [dict(zip(header, row, strict=True)) for row in rows]
    assert len(misses) == plant.status().misses > 90
    for miss in misses:
        assert miss["time"] > EPOCH + 100 and miss["error"] == miss["estimate"] - miss["measured"]
        assert miss["estimate"] == pytest.approx(concentration(miss), abs=2)
    assert (
        len(list(export_concentrations(plant.history)[1]))
        == len(plant.pipeline.charts(Span())()[0].lines["estimate"].x)
        == 20
    )


@pytest.mark.parametrize(("early_s", "later_share"), [(0.5, 0.0), (0.5, 0.5), (0.5, 1.0), (0.1, 0.0)])
def test_a_reading_between_two_polls_is_paired_with_the_inputs_behind_it(tmp_path, early_s, later_share):
    plant = Plant(tmp_path)
    plant.generator.loss = 0.15
    poll, readings = plant.poll, [None]

    def poll_midway(device, values, late_s=0.0):
        if device == "psu":
            readings[:] = readings[-1], plant.generator.analyser.reading
            reading = readings[plant.random.random() < later_share]
            poll("uv", {"concentration": reading}, -early_s * plant.random.uniform(0.6, 1.4))
            poll(device, values)

    plant.poll = poll_midway
    plant.run(1000)
    plant.poll = poll
    assert plant.blind_error() < NOISE_FLOOR


def test_quick_corrections_from_before_a_restart_wait_for_a_reading(tmp_path):
    plant = Plant(tmp_path)
    wandering(plant)
    plant.run(800)
    plant.close()
    plant.start()
    plant.reading = lambda _: None
    corner = {name: low for name, (low, _) in RANGES.items()}
    plant.sent = lambda values: values | corner
    messages = plant.run(400)
    assert messages[0].estimate == pytest.approx(messages[-1].estimate, abs=0.02)


@pytest.mark.parametrize("seed", range(2))
def test_a_step_of_ageing_is_known_everywhere_when_the_analyser_leaves(tmp_path, seed):
    plant = Plant(tmp_path, noise=1.0, seed=seed)
    plant.run(100)
    plant.generator.fouling = 0.15
    plant.run(3000)
    assert plant.blind_error(500) <= 1.5
