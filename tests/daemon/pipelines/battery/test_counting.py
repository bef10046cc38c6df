import sqlite3
import string
from contextlib import closing

import numpy as np
import pytest

from config.errors import ConfigError
from daemon.core.display import Span
from daemon.core.ports import run_inline
from daemon.pipelines.battery.discharges import ChannelState
from daemon.pipelines.battery.kind import CycleMessage, RulMessage
from daemon.pipelines.battery.store import BatteryStore, export_cycles
from daemon.storage.history import FILE_NAME
from models.cycles.accounting import discharge_in
from tests.daemon.pipelines.battery.lab import about
from tests.models.cycles.cells import Cycling, counter, cycles_in, fade


def exported(lab):
    lab.history.commit()
    header, rows = export_cycles(lab.history)
    return [dict(zip(header, row, strict=True)) for row in rows]


def test_live_cycles_are_those_of_the_file_and_each_gets_a_forecast(lab):
    rows = Cycling(step_s=30).cycles(fade(14)).cycle(to=0.5).cycles(fade(20)[15:]).take()
    lab.start(points=("time", "temperature")).play(np.repeat(rows, 2, axis=0)).hold()
    for live, filed in zip(lab.cycles(), cycles_in(rows, cutoff_v=2.7), strict=True):
        assert (live.cycle, live.valid, live.reason, live.cell_id) == (filed.cycle, filed.valid, filed.reason, "a-1")
        assert (live.capacity_ah, live.temperature_c) == pytest.approx((filed.capacity_ah, 25))
    assert [forecast.cycle for forecast in lab.forecasts()] == list(range(1, 21))
    assert lab.forecasts()[0].rul_cycles is None and lab.forecasts()[0].reason
    status, chart, last = lab.status, lab.cell.charts(Span())()[0], lab.forecasts()[-1]
    assert 0 < last.rul_low <= last.rul_cycles <= last.rul_high
    assert (status.cycle, status.rul_cycles, status.activity) == (20, last.rul_cycles, "resting")
    assert len(chart.lines["history"].x + chart.lines["invalid"].x) == len(exported(lab)) == 20
    assert chart.lines["forecast"].y
    assert lab.events() == []


def test_points_in_other_units_are_converted(lab):
    rows = Cycling().cycle().take() * [1 / 60, 1000, -1000, 1] + [0, 0, 0, 273.15]
    units = {"time": "min", "voltage": "mV", "current": "mA", "temperature": "K"}
    lab.start(points=("time", "temperature"), units=units, discharge_sign="positive").play(rows).hold()
    (cycle,) = lab.cycles()
    assert (cycle.capacity_ah, cycle.current_a, cycle.temperature_c) == pytest.approx((2, 2, 25))


@pytest.mark.parametrize(
    ("keys", "named"),
    [({"units": {"current": "V"}}, "current"), ({"window_v": [3.5, 3.8]}, "window_v"), ({"nominal_ah": 1.5}, "eol_ah")],
)
def test_an_impossible_section_is_refused(lab, keys, named):
    with pytest.raises(ConfigError, match=f"batteries.a.{named}"):
        lab.start(**keys)


def test_a_point_on_another_device_is_used_only_while_fresh(lab):
    lab.start("ab", points=(), of={"a": {"voltage": "b.voltage"}}).play([[0, 3.7, 0]], "b")
    assert lab.play([[0, None, -2]]).status.activity == "discharging"
    assert lab.wait(50).play([[0, None, -2]]).status.activity == "no data"


def test_wall_clock_jumps_do_not_touch_the_capacity(lab):
    lab.start(points=())
    for part, jump_s in zip(
        np.array_split(Cycling(1.0, 1).rest(60).discharge().rest(300).take(), 3), (0, 259_200, -3600), strict=True
    ):
        lab.wall_offset += jump_s
        lab.mono += 1
        lab.play(part, every_s=None)
    assert lab.valid_capacities() == about([1.0], 1e-4)


def test_a_finished_discharge_is_published_within_seconds(lab):
    cell = Cycling(step_s=1).cycle()
    lab.start(points=()).play(cell.charge().rest().discharge().rest(5).take(), every_s=None)
    assert lab.valid_capacities() == about([2.0] * 2)


@pytest.mark.parametrize("cutoff", [{}, {"cutoff_v": None}])
def test_data_that_stops_on_the_last_sample_under_load_loses_no_cycle(lab, cutoff):
    lab.start(**cutoff).play(Cycling().cycle().charge().rest().discharge().take()).hold()
    assert lab.valid_capacities() == about([2.0] * 2)


def test_a_pause_or_an_outage_in_mid_discharge_publishes_nothing_early(lab):
    cell = Cycling(step_s=5).rest().discharge(to=0.7).rest(3000).discharge(to=0.4)
    lab.start(period_s=5).play(cell.take(), every_s=None).wait(100)
    assert lab.cycles() == []
    lab.play(cell.discharge().rest(5000).take(), every_s=None)
    assert lab.valid_capacities() == about([2.0])


def test_further_steps_correct_the_first_cycle_and_are_awaited_from_then_on(lab):
    cell = Cycling(step_s=5)
    for _ in range(2):
        cell.charge().rest().discharge(to=0.02).rest(900).discharge(0.2).rest(1800)
    lab.start(period_s=5, cutoff_v=None).play(cell.take(), every_s=None)
    assert [cycle.cycle for cycle in lab.cycles()] == [1, 1, 2]
    assert lab.valid_capacities() == about([1.96, 2.0, 2.0])
    assert [row["capacity_ah"] for row in exported(lab)] == about([2.0, 2.0])


@pytest.mark.parametrize("reset", ["step", "cycle", "rest", "never"])
def test_counters_a_pause_in_the_charge_and_a_start_in_mid_discharge(lab, reset):
    rows = Cycling().cycle().charge(to=0.5).rest(1800).cycles([2.0] * 2).take()
    rows = np.column_stack([rows, counter(rows, reset)])[200:]
    lab.start(points=("time", "capacity_counter")).play(rows).hold()
    assert [(cycle.cycle, cycle.valid) for cycle in lab.cycles()] == [(1, False), (2, True), (3, True)]
    assert "partial" in lab.cycles()[0].reason
    assert lab.valid_capacities() == about([2.0] * 2)
    assert lab.forecasts()[-1].soh == pytest.approx(1, abs=0.005)


def test_the_wrong_sign_is_reported_once_and_gives_no_valid_cycle(lab):
    lab.start().play(Cycling(charged=0).cycles([2.0] * 3).take() * [1, 1, -1, 1]).hold()
    assert lab.cycles() and all("discharge_sign" in cycle.reason for cycle in lab.cycles())
    assert len(lab.events("wrong sign")) == 1
    assert lab.start().alarms() == ["batteries/a/wrong_sign"]
    assert lab.reload(discharge_sign="positive").alarms() == []


@pytest.mark.parametrize("points", [(), ("time",)])
@pytest.mark.parametrize("how", ["stop", "kill"])
def test_a_restart_in_mid_discharge_loses_nothing(lab, how, points):
    rows = Cycling(step_s=2).cycles([2.0] * 2).take()
    lab.start(points=points, period_s=2).play(rows[:-1000], every_s=None)
    getattr(lab, how)()
    lab.mono += 9
    lab.start(points=points, period_s=2).play(rows[-996:], every_s=None)
    assert [cycle.cycle for cycle in lab.cycles()] == [1, 2]
    assert lab.valid_capacities() == about([2.0] * 2, 1e-3)


@pytest.mark.parametrize("fault", ["a long outage", "a reboot", "a clock reset"])
def test_a_discharge_whose_lost_time_is_long_or_unknown_is_not_valid(lab, fault):
    rows, points = Cycling().cycles([2.0] * 3).take(), () if fault == "a reboot" else ("time",)
    lab.start(points=points, period_s=10).play(rows[:1000], every_s=None).stop()
    if fault == "a reboot":
        lab.mono, lab.wall_offset = lab.mono + 10, lab.wall_offset + 300
    rest = rows[1100 if fault == "a long outage" else 1030 :] - [rows[1030, 0] * (fault == "a clock reset"), 0, 0, 0]
    lab.start(points=points, period_s=10).play(rest, every_s=None)
    assert [cycle.valid for cycle in lab.cycles()] == [True, False, True]
    assert "gap" in lab.cycles()[1].reason


def test_a_kill_at_any_moment_counts_no_cycle_twice(lab):
    rows = Cycling().cycles(fade(8)).take()
    for part in np.array_split(rows, 13):
        lab.start(period_s=10).play(part, every_s=None).kill()
    lab.start()
    assert [row["cycle"] for row in exported(lab)] == list(range(1, 9))
    assert all(
        row["capacity_ah"] == pytest.approx(ah, rel=0.005)
        for row, ah in zip(exported(lab), fade(8), strict=True)
        if row["valid"]
    )
    assert lab.events("cycles missed") == []


@pytest.mark.parametrize("into_next", [0, 230])
@pytest.mark.parametrize("down", ["the daemon", "the device"])
def test_cycles_missed_in_an_outage_are_counted(lab, down, into_next):
    cell = Cycling(step_s=20).cycles(fade(6))
    lab.start().play(cell.take()).hold()
    cell.cycles(fade(13)[6:]).take()
    lab.start() if down == "the daemon" else lab.play([[None] * 3])
    lab.play(cell.cycles(fade(15)[13:]).take()[into_next:]).hold()
    assert [(cycle.cycle, cycle.missed_before) for cycle in lab.cycles()[5:]] == [(6, 0), (14, 7), (15, 0)]
    assert len(lab.events("cycles missed")) == 1


def test_scatter_in_the_capacities_does_not_make_an_outage_look_idle(lab):
    capacities_ah = fade(17) + np.array([0.012, 0, 0.004, -0.008] * 5)[:17]
    cell = Cycling(step_s=60).cycles(capacities_ah[:10])
    lab.start().play(cell.take()).hold()
    cell.cycles(capacities_ah[10:16]).take()
    lab.start().play(cell.cycle(capacities_ah[16]).take()).hold()
    assert lab.cycles()[-1].cycle == 17


def test_an_outage_in_which_the_cell_did_not_age_is_flagged_and_not_counted(lab):
    cell = Cycling(step_s=20).cycles(fade(6))
    lab.start().play(cell.take()).hold()
    cell.rest(200_000).take()
    lab.start().play(cell.cycle(fade(7)[-1]).take()).hold()
    assert lab.cycles()[-1].cycle == 7
    assert "none was counted" in lab.events("cycles missed")[0].message


def test_a_test_that_stands_idle_in_plain_sight_misses_nothing(lab):
    cell = Cycling(step_s=20).cycles([2.0] * 3)
    cell.time_s += 500_000
    lab.start().play(cell.cycle().take()).hold()
    assert (lab.cycles()[-1].cycle, lab.events()) == (4, [])


def test_the_cyclers_cycle_counter_settles_how_many_were_missed(lab):
    cell, points = Cycling(step_s=20), ("time", "cycle_counter")

    def numbered(number):
        rows = cell.cycle().take()
        return np.column_stack([rows, np.zeros(len(rows)), np.full(len(rows), 300 + number)])

    lab.start(points=points).play(np.concatenate([numbered(1), numbered(2)])).hold()
    cell.time_s += 500_000
    lab.start(points=points).play(numbered(6)).hold()
    assert [cycle.cycle for cycle in lab.cycles()] == [1, 2, 6]


def test_a_changed_cutoff_and_window_are_recomputed_from_the_stored_curves(lab):
    rows = Cycling().cycles(fade(4)).take()
    lab.start().play(rows[:-200])
    lab.start(cutoff_v=3.4, window_v=[3.9, 3.6]).play(rows[-200:]).hold()
    expected = cycles_in(rows, cutoff_v=3.4, window_v=(3.9, 3.6))
    assert [row["capacity_ah"] for row in exported(lab)] == about([cycle.capacity_ah for cycle in expected], 1e-5)
    assert [row["window_time_s"] for row in exported(lab)] == about([cycle.window_time_s for cycle in expected], 1e-5)
    assert len(lab.start(cutoff_v=3.4, window_v=[3.9, 3.6]).events("recomputed")) == 1


def test_a_lasting_change_of_rate_survives_restarts_and_is_not_the_end(lab):
    cell = Cycling(step_s=40).cycles(fade(15))
    lab.start().play(cell.take()).hold()
    for capacity_ah in 0.8 * fade(25)[15:]:
        lab.start().play(cell.cycle(capacity_ah, amperes=4.0).take()).hold()
    assert [cycle.valid for cycle in lab.cycles()[15:]] == [False] * 4 + [True] * 6
    assert all(row["valid"] for row in exported(lab))
    assert lab.cell.charts(Span())()[0].lines["history"].y == about(fade(25))
    assert [event.kind for event in lab.events()] == ["conditions changed"]
    assert lab.forecasts()[-1].rul_cycles > 20


def test_a_stuck_instrument_clock_is_reported(lab):
    rows = Cycling().cycle().take()
    rows[50:, 0] = rows[50, 0]
    lab.start().play(rows, every_s=1.0)
    assert ([event.kind for event in lab.events()], lab.valid_capacities()) == (["clock stuck"], [])
    assert lab.hold(100).alarms() == ["batteries/a/clock_stuck"]
    assert lab.play(Cycling().rest().take()).hold().alarms() == []


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE state SET value = x'c1'",
        "DELETE FROM state",
        "UPDATE battery_cycles SET measured = x'c1'",
        "UPDATE battery_details SET curve = x'c1'",
        "DELETE FROM battery_details",
    ],
)
def test_damaged_state_costs_no_stored_cycle(lab, damage):
    cell = Cycling().cycles(fade(3))
    lab.start().play(cell.take()).hold().stop()
    with closing(sqlite3.connect(lab.folder / FILE_NAME)) as database, database:
        database.execute(damage)
    lab.start(window_v=[3.9, 3.6]).play(cell.cycle(fade(4)[-1]).take()).hold()
    assert [row["capacity_ah"] for row in exported(lab) if row["valid"]] == about(fade(4))


@pytest.mark.parametrize("period_s", [0.001, 0.05])
def test_a_discharge_of_a_few_seconds_is_counted_on_the_hosts_clock(lab, period_s):
    rows = Cycling(step_s=1000 * period_s).rest(2000).discharge().rest(4000).take()
    lab.start(points=(), period_s=period_s, eol_ah=0.001).play(rows * [0.001, 1, 1, 1], every_s=None)
    assert lab.valid_capacities() == about([0.002], 0.01)


def test_rows_state_and_messages_agree_wherever_a_commit_can_fall(lab):
    """That is between any two callbacks. Durable messages are committed with the history."""

    def check():
        assert {row["cycle"] for row in exported(lab)} == {cycle.cycle for cycle in lab.cycles()}
        (cell,) = store.cells()
        assert len(lab.events("end of life")) == bool(cell.eol_cycle)
        for last in store.cycles(cell).rows[-1:]:
            saved = lab.engine.ports.state.get("channel a", ChannelState)
            assert saved.discharge.announced_s == discharge_in(last).started_s

    jobs = []
    store = BatteryStore(lab.start(worker=lambda *job: jobs.append(job)).history)
    for part in np.array_split(Cycling(step_s=90).cycles(fade(17, per_cycle_ah=0.035)).take(), 100):
        lab.play(part, every_s=1.0)
        check()
        while jobs:
            run_inline(*jobs.pop(0))
            check()
    assert CycleMessage.durable and RulMessage.durable and len(lab.start().events("end of life")) == 1


def test_a_forecast_that_a_kill_cut_off_is_made_at_the_start(lab):
    lab.start(worker=lambda *job: None).play(Cycling(step_s=90).cycles(fade(12)).take()).hold().kill()
    assert lab.forecasts() == []
    assert [(each.cycle, each.rul_cycles > 0) for each in lab.start().forecasts()] == [(12, True)]


def test_a_kept_channel_saves_less_often_once_a_reload_adds_others(lab):
    def saves(rows):
        times = set()
        for row in rows:
            lab.play([row], every_s=10.0).history.commit()
            times.update(lab.history.query("SELECT value FROM state WHERE key = 'channel a'"))
        return len(times)

    rows, kept = Cycling(step_s=30).rest().discharge().take(), lab.start().cell
    assert saves(rows[:60]) > 20
    assert lab.reload(string.ascii_letters).cell is kept
    assert saves(rows[60:120]) <= 600 / 50 + 2
