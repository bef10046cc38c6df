"""How the loop follows its target."""

from dataclasses import replace

import numpy as np
import pytest

from daemon.errors import InputError
from daemon.pipelines.ozone.kind import SetTarget
from daemon.pipelines.ozone.messages import Advice
from daemon.pipelines.ozone.store import export_writes
from drivers.sim.discharge import NOMINAL, concentration, supply_power
from drivers.sim.generator import Generator
from models.library import Library
from models.softsensor.stored import save_model
from tests.daemon.pipelines.ozone.control.loop import FREQUENCY, VOLTAGE, Loop
from tests.models.softsensor.swept import swept_model


def worst(ozone, target):
    return np.abs(ozone / target - 1).max()


def test_by_default_it_advises_each_period_and_writes_nothing(tmp_path):
    loop = Loop(tmp_path, Generator(loss=0.08), mode="advise", control='heartbeat = "psu.heartbeat"')
    loop.overrides["psu.voltage_set"] = 4.3  # a register that does not drive the plant must not bias the advice
    loop.run(200)
    assert loop.writes == []
    assert len(loop.messages[Advice]) == pytest.approx(20, abs=1)
    assert (loop.advice.mode, loop.advice.reachable, loop.advice.hold) == ("advise", True, 'mode is "advise"')
    assert 0.92 * concentration(NOMINAL | loop.advice.setpoints) == pytest.approx(150, rel=0.02)


def test_it_starts_from_the_present_setpoint_and_keeps_to_its_limits(tmp_path):
    loop = Loop(tmp_path, target=220)
    loop.run(400)
    assert np.diff([4.5, *loop.written()]) == pytest.approx([0.05] * 14)
    assert (loop.advice.reachable, loop.advice.setpoints, loop.advice.hold) == (False, {"voltage": 5.2}, None)


@pytest.mark.parametrize("lag", ["analyser_lag_s = 12", "analyser_lag_s = 4", "analyser_lag_s = 30", ""])
def test_it_holds_the_target_through_steps_and_fouling_with_any_idea_of_the_lag(tmp_path, lag):
    loop = Loop(tmp_path, Generator(fouling_per_s=6e-5), ozone=lag)
    for flow in (4.0, 4.4, 3.3, 4.0):
        loop.plant.inputs["flow"] = flow
        assert worst(loop.run(300)[160:], 150) < 0.02


def test_it_holds_the_target_with_an_analyser_that_updates_once_a_minute(tmp_path):
    loop = Loop(tmp_path, Generator(loss=0.1), target=140)
    for flow in (4.0, 4.4, 3.4):
        loop.plant.inputs["flow"] = flow
        ozone = []
        for _ in range(12):
            loop.overrides["uv.concentration"] = 0.7 * loop.plant.ozone + 0.3 * loop.plant.analyser.reading
            ozone.extend(loop.run(60))
        assert worst(np.array(ozone[400:]), 140) < 0.02


def test_it_is_quiet_on_target_though_every_reading_is_noisy(tmp_path):
    loop, random = Loop(tmp_path, target=160), np.random.default_rng(0)
    loop.measure = lambda name, value: value * random.normal(1, 0.005)
    loop.run(200)
    loop.writes.clear()
    assert worst(loop.run(1000), 160) < 0.01
    assert len(loop.writes) <= 5  # of 100 periods


def test_a_step_is_answered_at_once_but_never_with_two_moves_in_a_period(tmp_path):
    loop = Loop(tmp_path, control="target_range = [100, 200]")
    loop.run(63)
    loop.plant.inputs["flow"] = 4.5
    loop.run(1)
    assert len(loop.writes) == 1
    for target in range(160, 169):
        loop.send(SetTarget, value=target)
        loop.run(1)
    assert len(loop.writes) == 1


def test_a_spike_moves_nothing_and_stops_nothing(tmp_path):
    loop = Loop(tmp_path, target=concentration(NOMINAL), control="period_s = 1")
    loop.run(60)
    loop.overrides["uv.concentration"] = 90.0
    loop.run(1)
    loop.overrides.clear()
    loop.run(30)
    assert loop.writes == []
    assert not any(advice.hold for advice in loop.messages[Advice][-40:])


def test_it_leaves_a_limit_at_once_however_long_it_stood_there(tmp_path):
    loop = Loop(tmp_path)
    loop.plant.inputs["flow"] = 6.0
    loop.run(600)
    loop.plant.inputs["flow"] = 4.0
    loop.writes.clear()
    assert loop.run(300).min() > 0.98 * 150
    assert loop.written()[:3] == pytest.approx([5.15, 5.1, 5.05])


def test_it_moves_to_the_least_power_without_leaving_the_target(tmp_path):
    loop = Loop(tmp_path, outputs=f"{VOLTAGE}, {FREQUENCY}")
    assert worst(loop.run(400), 150) < 0.01
    assert supply_power(loop.plant.inputs) < 0.955 * supply_power(NOMINAL)
    assert loop.advice.kwh_per_kg == pytest.approx(supply_power(loop.plant.inputs) / 36, rel=0.02)
    assert np.abs(np.diff([15, *loop.written("frequency_set")])).max() < 0.25 + 1e-9
    loop.writes.clear()
    loop.run(400)
    assert len(loop.writes) <= 2


def test_a_coarse_register_gets_whole_steps_and_does_not_hunt(tmp_path):
    halfway = concentration(NOMINAL | {"voltage": 4.75})
    outputs = VOLTAGE.replace("0.05", "0.15")
    loop = Loop(tmp_path, target=halfway, register='type = "uint16", scale = 0.1', outputs=outputs)
    loop.run(800)
    assert loop.written() in (pytest.approx([4.6, 4.7]), pytest.approx([4.6, 4.7, 4.8]))


def test_a_float_register_is_never_rounded_past_a_limit(tmp_path):
    loop = Loop(tmp_path, target=220, register='type = "float32"', outputs=VOLTAGE.replace("5.2", "4.9"))
    loop.on_write = lambda name, value: loop.store(name, float(np.float32(value)))
    loop.run(200)
    stored = np.float32([4.5, *loop.written()]).astype(float)
    assert 4.8999 < stored.max() <= 4.9
    assert np.diff(stored).max() <= 0.05


def test_a_setpoint_may_be_in_another_unit_than_its_input(tmp_path):
    outputs = 'voltage = { point = "psu.voltage_set", min = 3900, max = 5200, max_step = 50 }'
    loop = Loop(tmp_path, target=165, register='type = "int16", unit = "V", range = [0, 9000]', outputs=outputs)
    assert worst(loop.run(300)[150:], 165) < 0.01


def test_a_supply_that_is_slow_and_misses_its_setpoint_still_reaches_the_target(tmp_path):
    loop = Loop(tmp_path, target=165)
    loop.follow = lambda name, setpoint: 0.8 * loop.plant.inputs[name] + 0.2 * 0.96 * setpoint
    ozone = loop.run(600)
    assert ozone.max() < 1.02 * 165
    assert worst(ozone[300:], 165) < 0.01


def test_a_retraining_under_control_neither_bumps_the_loop_nor_spoils_the_response(tmp_path):
    plant = Generator(fouling_per_s=1e-4)
    ozone = "analyser_lag_s = 12\nretrain_after = 60\ntolerance = 4\nloss_limit = 0.24"
    loop = Loop(tmp_path, plant, target=135, ozone=ozone)
    assert worst(loop.run(1800)[150:], 135) < 0.02
    assert loop.advice.model_version > 1
    for move in ({"voltage": 4.0}, {"voltage": 5.4}, {"frequency": 11}, {"frequency": 20}):
        here, there = loop.live.model.predict(np.array([[*(plant.inputs | each).values()] for each in ({}, move)]))
        assert there / here == pytest.approx(concentration(plant.inputs | move) / concentration(plant.inputs), rel=0.02)


def test_a_retrained_version_with_a_bent_response_is_not_steered_by(tmp_path):
    loop, model = Loop(tmp_path), swept_model()
    twice_as_steep = replace(model, members=(model.members[0].with_output(2.0, -150.0),))
    loop.run(100)
    save_model(Library(tmp_path / "library"), twice_as_steep, "retrained", {}, {}, parent=1)
    loop.run(5)
    loop.plant.inputs["flow"] = 4.4
    assert worst(loop.run(100)[60:], 150) < 0.01
    assert (loop.live.model.version, loop.advice.model_version) == (2, 1)


def test_a_commanded_target_is_limited_and_remembered_until_the_config_changes(tmp_path):
    loop = Loop(tmp_path, control="target_range = [120, 170]")
    for value in (171, float("nan")):
        with pytest.raises(InputError, match="120 to 170"):
            loop.send(SetTarget, value=value)
    loop.send(SetTarget, value=135)
    loop.restart()
    assert worst(loop.run(200)[150:], 135) < 0.01
    assert loop.advice.target == 135
    loop.restart(target=160)
    assert loop.control.target == 160
    loop.restart(target=150)
    assert loop.control.target == 150


def test_with_no_range_the_target_is_fixed(tmp_path):
    loop = Loop(tmp_path)
    with pytest.raises(InputError, match="target_range"):
        loop.send(SetTarget, value=151)


def test_every_write_is_logged(tmp_path):
    loop = Loop(tmp_path, target=160, control='heartbeat = "psu.heartbeat"')
    loop.run(100)
    loop.history.commit()
    header, rows = export_writes(loop.history)
    logged = [dict(zip(header, row, strict=True)) for row in rows]
    assert [(row["point"], row["value"]) for row in logged] == loop.writes
    first = next(row for row in logged if row["point"] == "psu.voltage_set")
    assert (first["before"], first["read_back"], first["target"]) == (4.5, pytest.approx(4.55), 160)
