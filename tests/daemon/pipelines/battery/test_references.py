"""What a channel learns from, and that a file with its samples gives its answers."""

import json
import shutil

import numpy as np
import pytest

from daemon.core.commands import PauseLearning, ResumeLearning, Retrain
from daemon.core.ports import run_inline
from daemon.data import NASA_TABLES
from daemon.pipelines.battery.kind import ImportHistory, NewCell
from daemon.pipelines.battery.learning import RETRY_S, fit_type
from models.library import Library
from tests.daemon.pipelines.battery.lab import write_table
from tests.daemon.pipelines.battery.test_counting import exported
from tests.daemon.pipelines.battery.test_learning import cycled, references
from tests.models.cycles.cells import Cycling, fade
from tests.released.state import unpack

FORECAST = "cycle", "eol_cycle", "rul_cycles", "rul_low", "rul_high", "soh", "method", "reason"


@pytest.fixture
def battery(prognosd):
    def run(*words):
        status, out, err = prognosd("battery", *words, "--json")
        assert status == 0, err
        return [json.loads(line) for line in out.splitlines()]

    return run


def write_samples(path, rows):
    path.parent.mkdir(exist_ok=True)
    np.savetxt(path, rows[:, :3], delimiter=",", header="time_s,voltage_v,current_a", comments="")
    return path


def assert_same_forecast(message, row):
    assert {field: getattr(message, field) for field in FORECAST} == pytest.approx({key: row[key] for key in FORECAST})


def test_a_file_and_a_channel_give_the_same_cycles_and_forecasts(lab, battery):
    cell = Cycling(step_s=60).discharge().rest().cycles(fade(16)[1:]).cycles(fade(8, 2.3, 0.01)).cycle(2.22, to=0.5)
    rows = cell.cycles(fade(22, 2.3, 0.01)[9:]).take()
    rows[:, 0] -= rows[0, 0]  # the test begins under load
    file, earlier = write_samples(lab.folder / "cell.csv", rows), lab.folder / references(lab.folder)[0]
    shutil.copy(earlier / "60.csv", earlier / "again.csv")
    shutil.copy(file, earlier / "own.csv")
    lab.start(reference=["earlier"]).play(rows).hold()

    filed = battery("cycles", file, "--cutoff-v", 2.7)
    assert [(row["cell_number"], row["cycle"]) for row in filed if not row["valid"]] == [(2, 9)]
    assert lab.cycles()[0].valid
    for live, row in zip(exported(lab), filed, strict=True):
        assert row.pop("note") is None
        assert live["cell_id"] == f"a-{row.pop('cell_number')}"
        assert {field: live[field] for field in row} == pytest.approx(row | {"valid": int(row["valid"])})
    options = "--cutoff-v", 2.7, "--eol-ah", 1.6, "--reference", earlier
    forecasts = {(each.cell_id, each.cycle): each for each in lab.forecasts()}
    for key, at in (("a-1", 14), ["--at", 14]), (("a-2", 20), ["--at", 20]), (("a-2", 22), []):
        assert forecasts[key].rul_cycles > 0
        assert_same_forecast(forecasts[key], *battery("predict", file, *at, *options))


@pytest.mark.parametrize("given", ["imported", "measured"])
def test_a_cells_own_file_among_the_references_teaches_it_nothing(lab, battery, given):
    own = shutil.copytree(NASA_TABLES, lab.folder / "nasa") / "B0005.csv"
    capacities_ah = np.loadtxt(own, delimiter=",", skiprows=1)[:40, 1]
    lab.start(reference=["nasa"], eol_ah=1.38)
    start = write_table(lab.folder / "start.csv", capacities_ah)
    if given == "imported":
        assert lab.send(ImportHistory, file=str(start)).ok
    else:
        lab.play(cycled(1.001 * capacities_ah)).hold()
    others = [path for path in sorted(own.parent.glob("*.csv")) if path != own]
    (expected,) = battery("predict", start, "--eol-ah", 1.38, "--reference", *others)
    assert lab.forecasts()[-1].model_version == 1
    assert lab.forecasts()[-1].rul_cycles == pytest.approx(expected["rul_cycles"], abs=4 * (given == "measured"))


@pytest.mark.parametrize(("channel_sign", "file_sign"), [("positive", 1), ("positive", -1), ("negative", -1)])
def test_a_files_sign_is_its_own(lab, channel_sign, file_sign):
    file = write_samples(lab.folder / "earlier.csv", cycled(fade(25, per_cycle_ah=0.02)) * [1, 1, file_sign, 1])
    lab.start(reference=[file.name], discharge_sign=channel_sign).send(ImportHistory, file=str(file))
    assert (lab.library.numbers(), lab.alarms(), lab.status.cycle) == ([1], ["batteries/a/near_end"], 25)


@pytest.mark.parametrize("channels", ["a", "ab"])
def test_a_cell_that_finishes_during_a_pause_is_not_learned_at_a_restart(lab, channels):
    keys = {"type": "nca", "reference": references(lab.folder, (17, 28))}
    lab.start(channels, **keys).send(PauseLearning)
    lab.play(cycled(fade(22, per_cycle_ah=0.023))).hold()
    assert lab.events("end of life")
    lab.start(channels, **keys).wait(3)
    assert (lab.library.numbers(), lab.events("rejected"), lab.status.learning) == ([1], [], False)
    lab.send(ResumeLearning)
    assert lab.wait(2).library.live().manifest.span["cells"] == 3


def test_a_candidate_goes_live_only_if_it_beats_the_live_version(lab):
    lab.start(reference=references(lab.folder, (60, 70, 80)))
    # It ages like the others, until its test is broken off.
    broken = write_table(lab.folder / "broken.csv", [*fade(30, per_cycle_ah=0.4 / 70), *fade(12, 1.55)])
    lab.reload(reference=["earlier", broken.name]).wait(1)
    assert (len(lab.events("rejected")), lab.library.numbers()) == (1, [1])
    assert len(lab.start(reference=["earlier", broken.name]).wait(2).events("rejected")) == 1
    manifest = lab.start(reference=references(lab.folder, (65, 90))).wait(1).library.live().manifest
    assert manifest.version == 2 and manifest.scores["error"] < manifest.scores["live_error"]


def test_a_cell_that_fails_without_warning_is_learned_once_a_second_bears_it_out(lab):
    lab.start(reference=references(lab.folder, (150, 160, 170)))
    for life, versions in (60, [1]), (63, [1, 2]):
        capacities_ah = [*fade(life, per_cycle_ah=0.25 / life), *fade(12, 1.55)]
        write_table(lab.folder / "earlier" / f"{life}.csv", capacities_ah)
        assert lab.start(reference=["earlier"]).wait(1).library.numbers() == versions


def test_a_reference_that_is_withdrawn_with_its_channel_is_forgotten(lab):
    references(lab.folder)
    own = {"a": {"reference": ["earlier/60.csv"]}, "b": {"reference": ["earlier"]}}
    kept = lab.start("ab", type="nca", of=own).cell
    lab.reload("a", type="nca", of={"a": own["a"]}).wait(1)
    assert (lab.cell, lab.library.live().manifest.span["cells"], lab.status.retrain_after) == (kept, 1, 10)


def test_a_model_from_the_first_release_answers_until_a_better_one_has_beaten_it(lab):
    unpack(lab.folder / "old", broker_port=1, device_port=1)
    shutil.copytree(lab.folder / "old" / "state" / "models", lab.folder / "models")
    keys = {"type": "nasa", "eol_ah": 1.47, "reference": [f"old/B00{number}.csv" for number in ("06", "07", "18")]}
    lab.start(**keys).play(cycled(fade(30, per_cycle_ah=0.002))).hold()
    assert (lab.status.model_version, lab.status.pinned) == (1, True)
    assert lab.status.rul_cycles > 0 and "0.1.0" in lab.status.basis
    Library(lab.library.folder).unpin()
    assert lab.wait(2).send(Retrain).ok
    assert lab.wait(2).library.numbers() == [1, 2] and "0.1.0" in lab.status.basis
    for life in 250, 265, 280:
        write_table(lab.folder / "later" / f"{life}.csv", fade(life + 10, per_cycle_ah=0.53 / life))
    manifest = lab.start(**keys | {"reference": [*keys["reference"], "later"]}).wait(2).library.live().manifest
    assert manifest.version == lab.status.model_version == 3
    assert manifest.scores["error"] < manifest.scores["live_error"]


def test_a_cell_that_leaves_its_batch_is_alarmed_until_it_is_replaced(lab):
    lab.start("abcde", type="nca").play(cycled(fade(24, per_cycle_ah=0.002)), "bcde").hold()
    lab.play(cycled(fade(24, per_cycle_ah=0.008))).hold()
    idle = [f"batteries/{name}/stalled" for name in "bcde"]  # they stood still while `a` ran
    assert (lab.alarms(), lab.forecasts()[-1].warnings) == (["batteries/a/abnormal", *idle], ["abnormal"])
    assert lab.send(NewCell).ok and lab.alarms() == idle


def test_a_knee_and_the_near_end_are_alarmed_once_and_before_the_end(lab):
    spent = np.arange(1, 59) / 60
    lab.start().play(cycled(2 - 0.1 * spent - 0.3 * spent**6)).hold()
    assert sorted(lab.alarms()) == ["batteries/a/knee", "batteries/a/near_end"]
    assert (len(lab.events("alarm")), lab.events("alarm cleared")) == (2, [])
    assert lab.status.warnings == ["near_end", "knee"] and lab.status.rul_cycles > 0
    assert lab.status.eol_date_low <= lab.status.eol_date <= lab.status.eol_date_high


def test_a_failed_fit_and_a_failed_forecast_are_tried_again_later(lab):
    def worker(work, done, failed):
        jobs.append(work.func)
        failed(OSError("no memory")) if broken else run_inline(work, done, failed)

    jobs, broken = [], True
    lab.start(reference=references(lab.folder), worker=worker).play(cycled(fade(12))).hold()
    assert (jobs.count(fit_type), len(lab.events("retraining failed")), lab.status.rul_cycles) == (1, 1, None)
    broken = False
    assert lab.wait(int(RETRY_S)).status.model_version == 1 and lab.status.rul_cycles > 0


def test_the_alarm_for_an_unreadable_reference_clears_once_it_is_mended(lab):
    assert lab.start("ab", type="nca", reference=["late.csv"]).alarms() == ["batteries/a/unreadable"]
    write_table(lab.folder / "late.csv", fade(40, per_cycle_ah=0.012))
    assert (lab.wait(int(RETRY_S) + 2).alarms(), lab.library.numbers()) == ([], [1])
    assert lab.reload(reference=["absent.csv"]).alarms() and lab.reload().alarms() == []
