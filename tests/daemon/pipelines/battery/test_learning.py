import numpy as np
import pytest

from daemon.core.commands import PauseLearning, ResumeLearning, Retrain
from daemon.core.display import Span
from daemon.core.ports import run_inline
from daemon.pipelines.battery.kind import ImportHistory, NewCell
from daemon.pipelines.battery.learning import fit_type
from daemon.pipelines.battery.store import export_misses
from models.library import Library
from tests.daemon.pipelines.battery.lab import about, write_table
from tests.daemon.pipelines.battery.test_counting import exported
from tests.models.cycles.cells import Cycling, fade


def cycled(capacities_ah):
    return Cycling(step_s=90).cycles(capacities_ah).take()


def references(folder, lives=(60, 70, 80)):
    for life in lives:
        write_table(folder / "earlier" / f"{life}.csv", fade(life + 10, per_cycle_ah=0.4 / life))
    return ["earlier"]


def test_a_new_cell_starts_a_new_history_and_keeps_the_old(lab):
    lab.start().play(cycled(fade(12))).hold()
    assert "B7" in lab.send(NewCell, cell_id="B7").message
    assert (lab.forecasts()[-1].cell_id, lab.forecasts()[-1].rul_cycles) == ("B7", None)
    lab.start().play(cycled([3.0, 3.0])).hold()
    assert [(row["cell_id"], row["cycle"]) for row in exported(lab)[11:]] == [("a-1", 12), ("B7", 1), ("B7", 2)]
    refusal = lab.send(NewCell, cell_id="a-1")
    assert not refusal.ok and "already" in refusal.message


def test_a_discharge_under_way_goes_to_the_new_cell(lab):
    cell = Cycling().cycle().charge().rest().discharge(to=0.5)
    lab.start().play(cell.take())
    lab.send(NewCell)
    lab.play(cell.discharge().rest().take()).hold()
    assert [(cycle.cell_id, cycle.cycle) for cycle in lab.cycles()] == [("a-1", 1), ("a-2", 1)]
    assert lab.valid_capacities() == about([2.0, 2.0])


@pytest.mark.parametrize("new_ah", [2.3, 4.0])
def test_an_unannounced_swap_never_joins_two_cells(lab, new_ah):
    lab.start().play(cycled([*fade(15), *fade(5, new_ah)])).hold()
    assert len(lab.events("cell swapped")) == 1
    assert [(row["cell_id"], row["cycle"]) for row in exported(lab)[14:]] == [("a-1", 15)] + [
        ("a-2", n) for n in range(1, 6)
    ]
    assert all(row["valid"] for row in exported(lab))
    assert all(cycle.cycle <= 15 for cycle in lab.cycles() if cycle.valid and cycle.cell_id == "a-1")
    assert (lab.forecasts()[-1].cell_id, lab.forecasts()[-1].soh) == ("a-2", pytest.approx(1, abs=0.01))
    assert lab.start().cell.charts(Span())()[0].lines["history"].y == about(fade(5, new_ah))


def test_a_finished_cell_is_a_reference_for_its_own_type_only(lab):
    lab.start(type="nca").play(cycled(fade(45, per_cycle_ah=0.0104))).hold()
    assert (lab.forecasts()[-1].eol_cycle, lab.forecasts()[-1].rul_cycles) == (40, 0)
    lab.start(type="nca").wait(2)
    assert [event.kind for event in lab.events() if event.kind != "retraining skipped"] == [
        "alarm",
        "end of life",
        "retrained",
    ]
    for name, cell_type, version in ("b", "nca", 1), ("c", "lfp", None):
        lab.start(name, type=cell_type).play(cycled(fade(13, per_cycle_ah=0.01)), name).wait(15)
        assert lab.forecasts(name)[-1].model_version == version
    assert lab.forecasts("b")[-1].eol_cycle == pytest.approx(41, abs=6)


def test_cells_of_a_type_share_one_fit_which_a_restart_does_not_repeat(lab):
    jobs = []

    def worker(work, done, failed):
        jobs.append(work.func)
        run_inline(work, done, failed)

    keys = {"type": "nca", "reference": references(lab.folder), "worker": worker}
    lab.start("abc", **keys).play(cycled(fade(13, per_cycle_ah=0.006)), "abc").wait(15)
    assert jobs.count(fit_type) == 1
    assert [lab.forecasts(name)[-1].model_version for name in "abc"] == [1, 1, 1]
    assert lab.start("abc", **keys).wait(2).library.numbers() == [1]


def test_misses_are_logged_and_enough_of_them_retrain(lab):
    capacities_ah = fade(40, per_cycle_ah=0.007)
    capacities_ah[[25, 31, 37]] += 0.1
    keys = {"reference": references(lab.folder), "tolerance_ah": 0.045, "retrain_after": 3}
    lab.start(**keys).play(cycled(capacities_ah)).hold()
    lab.history.commit()
    header, rows = export_misses(lab.history)
    assert {row[header.index("cycle")] for row in rows} >= {26, 32, 38}
    assert "missed their forecast" in lab.events("retrained")[1].message
    assert lab.library.load(2).manifest.parent == 1
    # The new version learned from this cell, so it serves the next one.
    assert lab.forecasts()[-1].model_version == 1
    lab.send(PauseLearning)
    lab.send(NewCell)
    assert lab.play(cycled(fade(12))).hold().forecasts()[-1].model_version == lab.library.index().live > 1


def test_paused_learning_survives_a_restart_and_retrains_nothing(lab):
    lab.start().send(PauseLearning)
    lab.start().play(cycled(fade(30, per_cycle_ah=0.02))).hold()
    assert (lab.status.learning, lab.library.numbers()) == (False, [])
    lab.send(ResumeLearning)
    assert lab.wait(1).library.numbers() == [1]


def test_a_retraining_with_nothing_to_learn_says_so(lab):
    lab.start().send(Retrain)
    assert [event.kind for event in lab.wait(1).events()] == ["command", "retraining skipped"]


def test_rollback_and_pin_are_honoured_across_restarts(lab):
    lab.start(reference=references(lab.folder)).play(cycled(fade(12))).hold()
    lab.start(reference=references(lab.folder, [90])).wait(2)
    assert lab.forecasts()[-1].model_version == 2
    outside = Library(lab.library.folder)
    outside.rollback()
    assert lab.wait(2).forecasts()[-1].model_version == 1
    assert len(lab.events("rolled back")) == 1
    assert lab.start(reference=["earlier"]).wait(2).forecasts()[-1].model_version == 1
    outside.pin()
    lab.start(reference=references(lab.folder, [100])).wait(2)
    assert (outside.numbers(), lab.forecasts()[-1].model_version, lab.status.pinned) == ([1, 2, 3], 1, True)


def test_a_damaged_model_is_fitted_again(lab):
    lab.start(reference=references(lab.folder)).play(cycled(fade(12))).hold()
    for file in lab.library.folder.rglob("*.npz"):
        file.write_bytes(b"damaged")
    lab.start(reference=["earlier"]).wait(2)
    assert lab.events("model damaged")
    assert lab.forecasts()[-1].model_version == 2


def test_an_unreadable_reference_is_named_and_the_others_are_used(lab):
    lab.start(reference=[*references(lab.folder), "absent.csv"]).play(cycled(fade(12))).hold()
    assert "absent.csv" in lab.events("reference unreadable")[0].message
    assert lab.forecasts()[-1].model_version == 1


def test_a_failed_forecast_is_null_with_its_reason(lab):
    lab.start(worker=lambda work, done, failed: failed(OSError("no memory"))).play(cycled(fade(2))).hold()
    assert [forecast.reason for forecast in lab.forecasts()] == ["the forecast failed: no memory"] * 2


def test_a_forecast_that_returns_after_the_cell_was_changed_is_dropped(lab):
    jobs = []
    lab.start(worker=lambda *job: jobs.append(job)).play(cycled(fade(2))).hold()
    lab.send(NewCell)
    run_inline(*jobs[0])
    assert [(forecast.cell_id, forecast.cycle) for forecast in lab.forecasts()] == [("a-2", 0)]


@pytest.mark.parametrize("form", ["table", "samples"])
def test_earlier_history_is_imported_ahead_of_the_measured_cycles(lab, form):
    cell, file = Cycling(step_s=90), write_table(lab.folder / "before.csv", fade(40))
    if form == "samples":
        np.savetxt(file, cycled(fade(40))[:, :3], delimiter=",", header="time_s,voltage_v,current_a", comments="")
    lab.start().play(cell.cycles(fade(42)[40:]).take()).hold()
    for _ in range(2):
        assert lab.send(ImportHistory, file=str(file)).ok
        assert lab.forecasts()[-1].cycle == 42 and lab.forecasts()[-1].rul_cycles > 0
    lab.start().play(cell.cycle(fade(43)[-1]).take()).hold()
    assert [row["capacity_ah"] for row in exported(lab)] == about(fade(43))
    assert (lab.cycles()[-1].cycle, lab.cycles()[-1].valid) == (43, True)


def test_another_cells_history_is_refused_and_nothing_is_lost(lab):
    lab.start().play(cycled(fade(4))).hold()
    refusal = lab.send(ImportHistory, file=str(write_table(lab.folder / "other.csv", fade(40, 3.0))))
    assert not refusal.ok and "another cell" in refusal.message
    assert [row["capacity_ah"] for row in exported(lab)] == about(fade(4))


def test_a_lowered_threshold_puts_the_cell_back_on_test(lab):
    lab.start().play(cycled(fade(30, per_cycle_ah=0.02))).hold()
    assert lab.forecasts()[-1].rul_cycles == 0
    lab.start(eol_ah=1.2).wait(2)
    assert lab.forecasts()[-1].rul_cycles > 0
    assert lab.library.numbers() == []
