import math
from dataclasses import replace

import pytest

from daemon.core.commands import PauseLearning, Retrain
from daemon.errors import InputError
from drivers.sim.generator import NOISE_FLOOR
from models.library import Library
from models.softsensor.model import Units
from models.softsensor.stored import save_model
from tests.daemon.pipelines.ozone.plant import Plant, commissioning_model


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (lambda value, frozen: frozen, "frozen"),
        (lambda value, frozen: None, "flagged"),
        (lambda value, frozen: value + 900, "far above"),
        (lambda value, frozen: 3e38, "no measurement"),
    ],
)
def test_a_faulty_analyser_teaches_nothing(tmp_path, fault, reason):
    plant = Plant(tmp_path)
    plant.run(100)
    frozen = plant.generator.analyser.reading
    plant.reading = lambda value: fault(value, frozen)
    assert plant.error(400) < NOISE_FLOOR
    assert reason in plant.messages[-1].paused
    assert reason in plant.alarms["analyser_fault"].message
    assert plant.status().samples <= 105 and plant.library.numbers() == [1]
    plant.reading = lambda value: value
    assert plant.run(5)[-1].paused is None


@pytest.mark.parametrize("method", ["auto", "paper"])
def test_readings_that_do_not_follow_the_inputs_make_no_version(tmp_path, method):
    plant = Plant(tmp_path, method=method)
    plant.reading = lambda value: plant.random.uniform(100, 200)
    plant.run(1000)
    assert plant.library.numbers() == [1]
    assert any("check the analyser" in event.message for event in plant.events)
    plant.reading = lambda value: value
    plant.run(1000)
    assert plant.blind_error() < 2 * NOISE_FLOOR


@pytest.mark.parametrize("jumping", [True, False])
@pytest.mark.parametrize("lag_s", [6, 25])
def test_a_reading_that_slides_to_zero_through_the_lag_is_not_learned(tmp_path, jumping, lag_s):
    plant = Plant(tmp_path, jumping=jumping)
    plant.run(400)
    plant.reading = lambda value: value * math.exp((400 - plant.time) / lag_s) + plant.random.normal(0, 0.3)
    plant.run(4 * lag_s)
    assert plant.error(100) < NOISE_FLOOR
    plant.run(300)
    assert plant.library.numbers() == [1]


def test_a_stop_that_no_point_reports_is_not_learned(tmp_path):
    plant = Plant(tmp_path)
    plant.run(100)
    stopped = plant.run(400, lambda: plant.generator.inputs.update(voltage=0.0))
    assert stopped[-1].estimate is None and stopped[-1].plant_state == "off"
    assert plant.library.numbers() == [1] and not plant.raised()
    plant.run(10)
    assert plant.error(50) < NOISE_FLOOR


def test_spikes_are_not_learned(tmp_path):
    plant = Plant(tmp_path)
    plant.reading = lambda value: value + 50 * (plant.random.random() < 0.2)
    assert plant.error(1200) < 0.5 * NOISE_FLOOR
    assert plant.kinds() == []


@pytest.mark.parametrize("trained", [True, False])
def test_a_wild_input_does_not_become_part_of_the_trained_range(tmp_path, trained):
    plant = Plant(tmp_path, trained=trained)
    plant.generator.loss = 0.15
    plant.sent = lambda values: {**values, "flow": 65535.0} if plant.time % 100 == 50 else values
    plant.run(420)
    assert "retrained" in plant.kinds() and plant.live.model.high[2] < 7
    assert plant.run(30)[-1].in_range is False


def test_a_steady_plant_with_a_coarse_analyser_is_not_frozen(tmp_path):
    plant = Plant(tmp_path, jumping=False, noise=0.2)
    plant.reading = lambda value: 2.0 * round(value / 2)
    plant.sent = lambda values: {**values, "voltage": values["voltage"] + plant.random.normal(0, 0.002)}
    assert not any(message.paused for message in plant.run(600)[1:])


def test_a_noisy_analyser_that_stops_is_frozen_even_on_a_steady_plant(tmp_path):
    plant = Plant(tmp_path, jumping=False)
    plant.run(200)
    plant.generator.analyser.frozen = True
    assert "frozen" in plant.run(40)[-1].paused


def test_a_constant_input_that_first_moves_is_flagged_and_then_learned(tmp_path):
    plant, flow = Plant(tmp_path, trained=False), [4.0]

    def hold_flow():
        plant.generator.inputs["flow"] = flow[0]

    plant.run(10_000, hold_flow)
    flow[0] = 4.4
    for message, truth in zip(plant.run(50, hold_flow), plant.truth[-50:], strict=True):
        assert math.isfinite(message.estimate) and abs(message.estimate - truth) < 15
        assert message.in_range is False
    plant.run(600, hold_flow)
    assert plant.error(100, hold_flow) < NOISE_FLOOR and plant.messages[-1].in_range
    versions, samples = plant.library.numbers(), plant.status().samples
    plant.generator.analyser.frozen = True
    assert plant.error(400, hold_flow) < NOISE_FLOOR
    assert plant.library.numbers() == versions and plant.status().samples <= samples + 2
    earlier = plant.library.rollback()
    plant.run(2, hold_flow)
    plant.start()
    assert plant.run(1, hold_flow)[0].model_version == earlier == versions[-2]
    assert "rolled back" in plant.kinds()


def test_there_is_no_estimate_and_no_learning_while_the_generator_is_off(tmp_path):
    plant = Plant(tmp_path, jumping=False, lag_s=12.0, analyser_lag_s=12.0)
    plant.run(100)
    plant.generator.running = False
    assert {(message.estimate, message.reason) for message in plant.run(300)} == {(None, "the generator is off")}
    plant.generator.running = True
    assert plant.run(40)[0].reason == "the generator is warming up"
    assert plant.error(100) < NOISE_FLOOR
    assert plant.status().misses < 5


def test_a_bad_or_stale_input_gives_a_null_with_its_reason(tmp_path):
    plant = Plant(tmp_path)
    plant.sent = lambda values: {**values, "flow": None}
    assert plant.run(1)[0].reason == "input flow: psu.flow is not valid: flagged"
    plant.sent = lambda values: values
    assert plant.run(1)[0].estimate
    plant.time += 10
    plant.engine.tick()
    assert plant.messages[-1].estimate is None and "stale" in plant.messages[-1].reason


def test_points_in_other_units_are_converted_and_the_library_keeps_its_own(tmp_path):
    plant = Plant(tmp_path)
    plant.run(20)
    plant.units |= {"voltage": "V", "temperature": "K", "concentration": "mg/Nm3"}
    plant.sent = lambda v: {**v, "voltage": v["voltage"] * 1000, "temperature": v["temperature"] + 273.15}
    plant.reading = lambda value: value * 1000
    plant.start()
    first = plant.run(1)[0]
    assert first.unit == "mg/Nm3" and first.estimate == pytest.approx(1000 * plant.truth[-1], rel=0.02)
    plant.generator.loss = 0.15
    plant.run(400)
    version = plant.library.live()
    assert version.manifest.version == 2 and version.manifest.meta["target_unit"] == "g/Nm3"
    assert version.arrays["high"] == pytest.approx(commissioning_model().high, rel=0.01)


@pytest.mark.parametrize("stated", [True, False], ids=["stated in training", "taken from the first config"])
def test_a_switch_to_weight_percent_is_refused_not_learned(tmp_path, stated):
    if stated:
        model = replace(commissioning_model(), units=Units((None,) * 5, "g/Nm3"))
        save_model(Library(tmp_path / "models" / "gen1"), model, "test", {}, {})
    plant = Plant(tmp_path, trained=not stated)
    plant.units["concentration"], plant.reading = "wt%", lambda value: value / 14.3
    for _ in range(2):
        plant.start()
        assert all(each.estimate is None and "g/Nm3" in each.reason for each in plant.run(300))
    assert plant.kinds() == ["model refused"] * 2 and plant.library.numbers() == [1]


def test_a_model_of_other_inputs_is_refused(tmp_path):
    plant = Plant(tmp_path, inputs={"flow": "psu.flow"})
    assert "the model's inputs are" in plant.run(1)[0].reason
    assert plant.status().state == "refused"


def test_a_live_commissioning_version_is_held_once(tmp_path):
    live = Plant(tmp_path).live
    assert live.model.version == 1 and live.commissioning is live.model


def test_a_pinned_version_stays_live(tmp_path):
    plant = Plant(tmp_path)
    plant.library.pin()
    plant.generator.loss = 0.15
    assert {message.model_version for message in plant.run(500)} == {1}
    with pytest.raises(InputError, match="pinned"):
        plant.send(Retrain)
    plant.library.unpin()
    assert plant.run(120)[-1].model_version == 2


def test_a_training_that_a_rollback_overtook_is_dropped(tmp_path):
    plant, jobs = Plant(tmp_path, analyser_lag_s=0.0), []
    plant.generator.loss = 0.1
    plant.run(350)
    plant.worker, plant.generator.loss = lambda *job: jobs.append(job), 0.2
    plant.run(250)
    plant.library.rollback()
    plant.run(1)
    ((work, done, _),) = jobs
    done(work())
    assert plant.run(150)[-1].model_version == 1


def test_state_that_cannot_be_saved_is_one_alarm_per_outage(tmp_path):
    plant = Plant(tmp_path)
    file = plant.library.folder / "state.zip"
    for outage in (1, 2):
        file.unlink()
        file.mkdir()
        for _ in range(3):
            plant.live.save_learned()
        assert plant.kinds().count("storage failing") == outage
        file.rmdir()
        plant.live.save_learned()
        plant.run(11)
        assert not plant.alarms


def test_a_pause_outlasts_a_restart(tmp_path):
    plant = Plant(tmp_path)
    plant.send(PauseLearning)
    plant.start()
    plant.generator.loss = 0.15
    assert plant.error(400) > 15
    assert plant.messages[-1].paused == "learning is paused" and plant.kinds() == ["output loss"]


def test_a_pause_holds_while_the_model_is_refused(tmp_path):
    plant = Plant(tmp_path, inputs={"flow": "psu.flow"})
    plant.send(PauseLearning)
    plant.section.clear()
    plant.start()
    assert plant.run(50)[-1].paused == "learning is paused" and plant.status().samples == 0


def test_a_reload_leaves_no_old_setting_and_keeps_what_was_learned(tmp_path):
    plant = Plant(tmp_path)
    before, samples = plant.run(60)[-1], plant.status().samples
    plant.link["timeout_s"] = 20
    plant.reload()
    assert plant.run(1)[0].valid_for_s == 23 > before.valid_for_s
    plant.time += 15
    plant.engine.tick()
    assert plant.messages[-1].estimate is not None
    plant.section |= {"tolerance": 9.0, "retrain_after": 70, "analyser_lag_s": 5.0, "method": "paper"}
    plant.reload()
    status = plant.status()
    assert (status.tolerance, status.retrain_after, status.lag_s, status.method) == (9, 70, 5, "paper")
    assert status.samples >= samples > 50


def test_a_first_training_that_the_worker_gave_up_on_is_tried_again(tmp_path):
    plant, failures = Plant(tmp_path, trained=False, analyser_lag_s=0.0, retrain_after=100), []
    working, plant.worker = plant.worker, lambda work, done, failed: failures.append(failed(OSError("it died")))
    plant.run(150)
    assert len(failures) == 1
    plant.worker = working
    assert plant.run(100)[-1].model_version == 1


def test_a_failed_training_or_a_damaged_file_does_not_stop_the_estimates(tmp_path):
    plant = Plant(tmp_path, jumping=False)
    plant.generator.loss = 0.15
    working, plant.worker = plant.worker, lambda work, done, failed: failed(OSError("the worker died"))
    plant.run(250)
    plant.worker = working
    assert plant.run(300)[-1].model_version == 2
    for file in [*plant.library.folder.rglob("*2*.npz"), plant.library.folder / "state.zip"]:
        file.write_bytes(file.read_bytes()[:100])
    plant.start()
    assert plant.run(1)[0].model_version == 1
    assert plant.kinds().count("data dropped") == 2
