import numpy as np
import pytest

from drivers.sim.discharge import NOMINAL, RANGES, UNITS, concentration, supply_power
from drivers.sim.generator import Generator, steady_table
from models.control.advice import Response, best_setpoints, is_reached
from models.control.checks import check_steerable
from models.errors import ModelError
from tests.models.softsensor.swept import model_of, swept_model

VOLTAGE, FREQUENCY = 3, 4
BOTH = {"voltage": (3.9, 5.2), "frequency": (10, 20)}


def advise(model, at, target, limits, max_power=None):
    """The conditions with the advice applied, and whether the model calls the target reached."""
    columns = [model.inputs.index(name) for name in limits]
    response = Response(model, model.predict, np.array([at[name] for name in UNITS]), columns)
    low, high = response.within_training(*np.array(list(limits.values()), dtype=float).T)
    setpoints = best_setpoints(response, target, low, high, response.present[columns], max_power)
    assert (low <= setpoints).all()
    assert (setpoints <= high).all()
    return at | dict(zip(limits, setpoints, strict=True)), is_reached(response.ozone(setpoints[None])[0], target)


def unseen_cases(count, limits):
    """Conditions, each with a target that some setpoints inside the limits really give."""
    table, random = steady_table(count, seed=99), np.random.default_rng(5)
    for row in range(count):
        at = {name: table[name][row] for name in UNITS}
        inside = {name: low + (high - low) * random.uniform(0.1, 0.9) for name, (low, high) in limits.items()}
        yield at, concentration(at | inside)


def on_target(at, target):
    """Every pair of setpoints on a fine grid that truly gives the target."""
    voltage, frequency = np.meshgrid(*(np.linspace(*BOTH[name], 300) for name in BOTH))
    near = np.abs(concentration(at | {"voltage": voltage, "frequency": frequency}) / target - 1) < 0.001
    return at | {"voltage": voltage[near], "frequency": frequency[near]}


@pytest.mark.parametrize("limits", [{"voltage": (3.9, 5.2)}, BOTH, BOTH | {"flow": (3, 6)}])
def test_advice_gives_the_target_on_unseen_conditions(limits):
    for at, target in unseen_cases(30, limits):
        advised, reachable = advise(swept_model(), at, target, limits)
        assert reachable
        assert concentration(advised) == pytest.approx(target, rel=0.02)


def test_with_a_power_model_the_advice_takes_the_least_power():
    for at, target in unseen_cases(15, BOTH):
        advised, _ = advise(swept_model(), at, target, BOTH)
        assert supply_power(advised) < 1.01 * supply_power(on_target(at, concentration(advised))).min()


def test_without_one_it_takes_the_smallest_move():
    def move(to):
        return np.hypot(*((to[name] - NOMINAL[name]) / np.ptp(RANGES[name]) for name in BOTH))

    advised, _ = advise(swept_model(power=False), NOMINAL, 170, BOTH)
    assert move(advised) < 1.03 * move(on_target(NOMINAL, concentration(advised))).min()


@pytest.mark.parametrize(("target", "nearest"), [(400, 5.6), (20, 3.6)])
def test_a_target_out_of_reach_gets_the_edge_of_the_trained_range(target, nearest):
    advised, reachable = advise(swept_model(), NOMINAL, target, {"voltage": (0, 100)})
    assert not reachable
    assert advised["voltage"] == pytest.approx(nearest, abs=0.01)


def test_a_power_ceiling_comes_before_the_target():
    advised, reachable = advise(swept_model(), NOMINAL, 190, BOTH, max_power=350)
    assert not reachable
    assert supply_power(advised) == pytest.approx(350, rel=0.01)
    assert advised["voltage"] == pytest.approx(5.2, abs=0.1)


def test_limits_outside_the_trained_range_are_refused():
    with pytest.raises(ModelError, match=r"trained from 3\.6"):
        advise(swept_model(), NOMINAL, 150, {"voltage": (6, 7)})


def logged(output=1.0, **inputs):
    table = {name: values for name, values in steady_table(800).items() if name in UNITS} | inputs
    return table | {"concentration": output * concentration(table) + np.random.default_rng(1).normal(0, 1.5, 800)}


def under_a_loop(table, output=1.0):
    """The voltage at which a PLC's own loop would settle."""
    low, high = np.full(800, 2.5), np.full(800, 12.0)
    for _ in range(30):
        middle = (low + high) / 2
        short = output * concentration(table | {"voltage": middle}) < 130
        low, high = np.where(short, middle, low), np.where(short, high, middle)
    return low


def test_an_input_that_never_moved_is_refused_even_with_sensor_noise():
    for frequency in (np.full(800, 15.0), np.random.default_rng(2).normal(15, 0.02, 800)):
        model = model_of(logged(frequency=frequency))
        check_steerable(model, None, [VOLTAGE])
        with pytest.raises(ModelError, match="frequency never moved"):
            check_steerable(model, None, [VOLTAGE, FREQUENCY])


def test_a_voltage_that_only_followed_the_other_inputs_is_refused():
    with pytest.raises(ModelError, match="voltage never moved independently"):
        check_steerable(model_of(logged(voltage=under_a_loop(logged()))), None, [VOLTAGE])


@pytest.mark.parametrize(("droop", "learned"), [(0.0, "hardly changes"), (0.3, "falls")])
def test_a_voltage_that_rose_as_the_cell_fouled_is_refused(droop, learned):
    steady = {name: np.random.default_rng(3).normal(value, 0.002 * value, 800) for name, value in NOMINAL.items()}
    output = np.linspace(1, 0.8, 800)
    steady["voltage"] = under_a_loop(steady, output ** (1 - droop))
    with pytest.raises(ModelError, match=f"implausible: concentration {learned} as voltage rises"):
        check_steerable(model_of(logged(output, **steady)), None, [VOLTAGE])


@pytest.mark.parametrize("wander_s", [60, 300])
def test_a_log_of_a_real_loop_is_refused_though_its_lag_and_fouling_loosen_the_voltage(wander_s):
    plant, rows = Generator(wander=["flow", "temperature"], wander_s=wander_s, fouling_per_s=5e-5), []
    for _ in range(3000):
        plant.step()
        rows.append([*plant.inputs.values(), plant.analyser.reading])
        plant.inputs["voltage"] += 0.001 * (135 - plant.analyser.reading)
    with pytest.raises(ModelError, match="commissioning sweep"):
        check_steerable(model_of(dict(zip([*UNITS, "concentration"], np.array(rows).T, strict=True))), None, [VOLTAGE])
