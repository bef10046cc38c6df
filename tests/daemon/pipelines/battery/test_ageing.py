"""A channel with a long history, a damaged one, or a disk that refuses."""

import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from daemon.core.exports import Selection, export_alarms, export_events
from daemon.core.ports import run_inline
from daemon.pipelines.battery import discharges, learning, ledger, pipeline
from daemon.pipelines.battery.kind import ImportHistory, NewCell
from daemon.pipelines.battery.store import BatteryStore, export_cycles, export_misses
from daemon.storage.history import FILE_NAME, History
from tests.daemon.pipelines.battery.lab import about, write_table
from tests.daemon.pipelines.battery.test_counting import exported
from tests.models.cycles.cells import Cycling, cycles_in, fade


class HeldJobs(list):
    def __call__(self, *job):
        self.append(job)

    def run(self, lab):
        while self:
            run_inline(*self.pop(0))
            lab.wait(2)


def change(lab, *statements):
    lab.stop()
    with closing(sqlite3.connect(lab.folder / FILE_NAME)) as database, database:
        for statement in statements:
            database.execute(statement)


def losses(lab):
    return [event.message for event in lab.events("data dropped")]


def refuse(history):
    raise sqlite3.OperationalError("database or disk is full")


def test_a_restart_reads_no_history_and_publishes_the_stored_forecast(lab, monkeypatch):
    lab.start().play(Cycling(step_s=90).cycles(fade(14)).take()).hold()
    before, jobs = lab.status, HeldJobs()
    lab.sent.clear()
    monkeypatch.setattr(BatteryStore, "cycles", lambda *_, **__: pytest.fail("a history was read"))
    lab.start(worker=jobs).wait(3)
    assert (lab.status.rul_cycles, lab.status.soh, lab.status.cycle) == (before.rul_cycles, before.soh, 14)
    assert [(each.cycle, each.rul_high) for each in lab.forecasts()] == [(14, before.rul_high)]
    assert before.rul_cycles > 0 and jobs == []


@pytest.mark.parametrize("keys", [{"eol_ah": 1.4}, {"method": "elm"}, {"cutoff_v": 3.3}])
def test_a_stored_forecast_does_not_outlive_its_settings(lab, keys):
    lab.start().play(Cycling(step_s=90).cycles(fade(14)).take()).hold().sent.clear()
    assert lab.start(worker=HeldJobs(), **keys).wait(3).status.rul_cycles is None
    assert lab.forecasts() == []
    assert [each.cycle for each in lab.start(**keys).wait(3).forecasts()] == [14]


def test_finished_cells_are_not_read_at_a_start(lab, monkeypatch):
    lab.start().play(Cycling(step_s=90).cycles(fade(17, per_cycle_ah=0.035)).take()).hold()
    assert lab.send(NewCell).ok and lab.wait(3).cell.model.slot.version
    monkeypatch.setattr(learning, "_stored_cells", lambda *_: pytest.fail("the cells were read"))
    assert lab.start().wait(3).cell.model.slot.version


@pytest.mark.parametrize("kills", [False, True])
def test_cycles_wait_for_a_changed_cutoff_and_nothing_is_shown_on_the_old_one(lab, monkeypatch, kills):
    monkeypatch.setattr(pipeline, "SHORT_HISTORY", 2)
    monkeypatch.setattr("daemon.pipelines.battery.store._CURVES_AT_ONCE", 3)
    cell, jobs = Cycling(step_s=90), HeldJobs()
    first, later = cell.cycles(fade(12)).take(), cell.cycles(fade(14)[12:]).take()
    lab.start().play(first).hold().sent.clear()
    lab.start(worker=jobs, cutoff_v=3.4).play(later).hold()
    assert (lab.status.cycle, lab.status.capacity_ah, lab.status.soh, lab.cycles()) == (12, None, None, [])
    assert [(each.rul_cycles, "measured" in each.reason) for each in lab.forecasts()] == [(None, True)]
    if kills:
        lab.kill()
        jobs.clear()
        lab.start(worker=jobs, cutoff_v=3.4)
    jobs.run(lab)
    expected = [cycle.capacity_ah for cycle in cycles_in(np.concatenate((first, later)), cutoff_v=3.4)]
    assert [row["capacity_ah"] for row in exported(lab)] == about(expected, 1e-5)
    assert [each.cycle for each in lab.cycles()] == [13, 14] and lab.forecasts()[-1].cycle == 14


@pytest.mark.parametrize("then", ["runs", "killed", "new cell"])
def test_a_long_history_is_judged_off_the_loop_and_each_cycle_counts_once(lab, monkeypatch, then):
    monkeypatch.setattr(discharges, "SHORT_HISTORY", 2)
    jobs = HeldJobs()
    monkeypatch.setattr(lab.start().cell.shared.judging, "_executor", jobs)
    lab.play(Cycling(step_s=90).cycles(fade(6)).take()).hold()
    assert (len(lab.cycles()), len(jobs)) == (3, 1)
    if then == "killed":
        lab.kill()
        jobs.clear()
        lab.start()
    elif then == "new cell":
        assert lab.send(NewCell).ok
    jobs.run(lab)
    assert [(row["cell_id"], row["cycle"]) for row in exported(lab)] == [("a-1", n) for n in range(1, 7)]
    assert lab.valid_capacities() == about(fade(6), 0.01)


def test_a_long_table_is_imported_by_the_worker_while_cycles_wait(lab):
    capacities, jobs, cell = np.linspace(2.2, 2.0, 1500), HeldJobs(), Cycling(step_s=90)
    lab.start(worker=jobs).play(cell.cycles(fade(2)).take()).hold()
    jobs.run(lab)
    assert lab.send(ImportHistory, file=str(write_table(lab.folder / "earlier.csv", capacities))).ok
    lab.play(cell.cycle(fade(3)[-1]).take()).hold()
    jobs.run(lab)
    assert len(lab.events("history imported")) == 1 and lab.status.cycle == 1503
    assert [row["capacity_ah"] for row in exported(lab)] == about([*capacities, *fade(3)], 0.01)
    assert losses(lab.start()) == []


@pytest.mark.parametrize("lost", ["the records", "the records and the ledger", "all since the first cell"])
def test_a_cell_never_gets_the_past_or_the_id_of_another(lab, lost):
    cell = Cycling(step_s=90)
    lab.start().play(cell.cycles(fade(4)).take()).hold().stop()
    shutil.copy(lab.folder / FILE_NAME, lab.folder / "earlier")
    assert lab.start().send(NewCell).ok
    lab.play(cell.cycles(fade(2)).take()).hold()
    change(lab, "DELETE FROM battery_cells")
    if lost == "the records and the ledger":
        (lab.folder / ledger.FILE_NAME).unlink()
    elif lost == "all since the first cell":
        shutil.copy(lab.folder / "earlier", lab.folder / FILE_NAME)
    lab.start().play(cell.cycle(fade(3)[-1]).take()).hold()
    assert [(each.cell_id, each.cycle) for each in lab.cycles()][4:] == [("a-2", 1), ("a-2", 2), ("a-2", 3)]
    assert [row["cycle"] for row in exported(lab) if row["cell_id"] == "a-1"] == [1, 2, 3, 4]
    assert any("a-2" in message for message in losses(lab))


def test_cycles_lost_from_the_middle_are_named(lab):
    lab.start().play(Cycling(step_s=90).cycles(fade(6)).take()).hold()
    change(lab, "DELETE FROM battery_cycles WHERE cycle IN (3, 4)", "DELETE FROM summaries")
    assert losses(lab.start().start()) == ["the history of a-1 has lost cycles 3 to 4"]


@pytest.mark.parametrize("cut", [0, 20, 50])
def test_no_number_is_used_again_after_a_full_disk_and_a_restart(lab, monkeypatch, cut):
    cell = Cycling(step_s=90)
    first, second = cell.cycles(fade(2)).take(), cell.cycles(fade(5)[2:]).take()
    lab.start().play(first).hold().play(np.concatenate((first[-1:], second[:cut])))
    lab.start()
    with monkeypatch.context() as full:
        full.setattr(History, "_write_held", refuse)
        lab.play(second[cut:]).hold().stop()
    lab.start().play(cell.cycles(fade(7)[5:]).take()).hold()
    assert [each.cycle for each in lab.cycles()] == [1, 2, 3, 4, 5, 6, 7]
    assert [(row["cycle"], row["missed_before"]) for row in exported(lab)] == [(1, 0), (2, 0), (6, 3), (7, 0)]
    assert "cycles 3 to 5" in losses(lab)[0]


@pytest.mark.parametrize("export", [export_cycles, export_misses, export_events, export_alarms])
def test_an_export_since_a_time_scans_no_table(lab, monkeypatch, export):
    history, asked = lab.start().history, []
    monkeypatch.setattr(history, "rows", lambda *query: asked.append(query) or iter(()))
    list(export(history, Selection(since=1e9))[1])
    ((sql, params),) = asked
    plan = [step for *_, step in history.query(f"EXPLAIN QUERY PLAN {sql}", params)]
    assert any("_by_time" in step for step in plan) and not any(step.startswith("SCAN") for step in plan)
