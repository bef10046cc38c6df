import json

import pytest

from drivers.sim.discharge import NOMINAL, concentration
from models.library import Library
from models.softsensor.stored import save_model
from tests.models.softsensor.swept import swept_model

AT = "--at temperature=20 pressure=0.15 flow=4 voltage=4.5 frequency=15"


@pytest.fixture
def advise(prognosd, tmp_path):
    save_model(Library(tmp_path), swept_model(), "sweep", {}, {})
    return lambda words: prognosd("ozone", "advise", "--library", tmp_path, *words.split(), "--json")


def test_advice_is_one_object_with_the_prediction_at_its_setpoints(advise):
    status, out, _ = advise(f"--target 170 {AT} --vary voltage=3.9:5.2 frequency=10:20")
    advice = json.loads(out)
    assert (status, advice["reachable"], advice["in_range"], advice["model_version"]) == (0, True, True, 1)
    assert advice["low"] < advice["estimate"] == pytest.approx(170, abs=0.1)
    assert concentration(NOMINAL | advice["setpoints"]) == pytest.approx(170, rel=0.02)


def test_a_target_out_of_reach_is_a_result(advise):
    status, out, err = advise(f"--target 300 {AT} --vary voltage=3.9:5.2")
    assert (status, json.loads(out)["reachable"], json.loads(out)["setpoints"]) == (0, False, {"voltage": 5.2})
    assert "out of reach" in err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--target 150 --at flow=4 --vary voltage=4:5", "lacks temperature, pressure, voltage, frequency"),
        (f"--target 150 {AT} --vary voltge=4:5", "voltage"),
        (f"--target 150 {AT} flow=5 --vary voltage=4:5", "flow twice"),
        (f"--target 150 {AT} --vary voltage=5:4", "LOW is above HIGH"),
        (f"--target 150 {AT} --vary voltage=4", "LOW:HIGH"),
        (f"--target 150 {AT} --vary voltage=4000:5000", "trained from"),
        (f"--target nan {AT} --vary voltage=4:5", "not a usable number"),
        (f"--target 0 {AT} --vary voltage=4:5", "above 0"),
    ],
)
def test_bad_input_is_named_in_one_line(advise, words, cause):
    status, out, err = advise(words)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err
