import numpy as np
import pytest

from models.cycles.cycle import CycleSettings, Samples
from models.errors import ModelError
from tests.models.cycles.cells import CUTOFF_V, Cycling, cells_in, counter, cycles_in, find_cycles

TIME, VOLTAGE, CURRENT = range(3)


def assert_whole(cycles, capacities_ah, within=0.005):
    assert [cycle.reason for cycle in cycles] == [None] * len(capacities_ah)
    assert [cycle.capacity_ah for cycle in cycles] == pytest.approx(capacities_ah, rel=within)
    assert [cycle.cycle for cycle in cycles] == list(range(1, len(capacities_ah) + 1))


def three_cycles():
    return Cycling().cycles([2.0] * 3).take()


def in_discharge(rows, number, share):
    """The position that far into the discharge."""
    loaded = np.flatnonzero(rows[:, CURRENT] < -0.1)
    discharge = np.split(loaded, np.flatnonzero(np.diff(loaded) > 1) + 1)[number - 1]
    return discharge[int(share * (len(discharge) - 1))]


def test_measures_capacity_window_current_and_temperature():
    (cycle,) = cycles_in(Cycling().cycle().take(), window_v=(3.93, 3.73))
    assert cycle.capacity_ah == pytest.approx(2.0, rel=1e-6)
    # There the voltage under load falls by 0.7 V per full charge.
    assert cycle.window_time_s == pytest.approx(0.2 / 0.7 * 3600, rel=1e-4)
    assert (cycle.current_a, cycle.temperature_c) == pytest.approx((2.0, 25.0))


def test_capacity_stops_at_a_cutoff_above_the_cyclers_own():
    assert_whole(cycles_in(three_cycles(), cutoff_v=3.495), [1.8] * 3)


def test_a_window_that_is_not_crossed_has_no_time():
    assert cycles_in(three_cycles(), window_v=(4.18, 3.5))[0].window_time_s is None


@pytest.mark.parametrize(("cells_in_series", "capacity_ah"), [(0.25, 0.002), (1, 280.0), (13, 20.0), (96, 150.0)])
def test_needs_no_setting_from_coin_cells_to_packs(cells_in_series, capacity_ah):
    rows = Cycling(capacity_ah).cycles([capacity_ah] * 2, amperes=capacity_ah / 2).take()
    rows[:, VOLTAGE] *= cells_in_series
    assert_whole(cycles_in(rows, cutoff_v=CUTOFF_V * cells_in_series), [capacity_ah] * 2)


@pytest.mark.parametrize("offset_a", [0, -0.004, -0.02, 0.02])
@pytest.mark.parametrize("noise_a", [0, 0.003, 0.03])
def test_noise_and_offset_at_rest_make_no_cycle(noise_a, offset_a):
    rows = Cycling(charged=0).rest(7200).cycle().rest(36000).cycle().rest(36000).take()
    rows[:, CURRENT] += np.random.default_rng(1).normal(0, noise_a, len(rows)) + offset_a * (rows[:, CURRENT] == 0)
    assert_whole(cycles_in(rows), [2.0] * 2)


@pytest.mark.parametrize("offset_a", [0, -0.004])
def test_an_idle_channel_has_no_cycles(offset_a):
    rows = Cycling(charged=0).rest(36000).take()
    rows[:, CURRENT] += np.random.default_rng(2).normal(offset_a, 0.002, len(rows))
    assert cycles_in(rows) == []


@pytest.mark.parametrize("width", [1, 2])
@pytest.mark.parametrize(
    ("column", "value"),
    [(CURRENT, -80), (CURRENT, 0), (CURRENT, 30), (CURRENT, np.nan), (CURRENT, 9.9e37), (VOLTAGE, 0), (VOLTAGE, 8.4)],
)
def test_a_glitch_changes_nothing(column, value, width):
    rows = three_cycles()
    window_s = cycles_in(rows)[1].window_time_s
    for start in 20, in_discharge(rows, 2, 0.6), in_discharge(rows, 2, 1) + 200:
        rows[start : start + width, column] = value
    cycles = cycles_in(rows, cutoff_v=CUTOFF_V)
    assert_whole(cycles, [2.0] * 3)
    assert cycles[1].window_time_s == pytest.approx(window_s, rel=0.005)


def test_a_longer_voltage_dropout_does_not_end_the_discharge():
    rows = three_cycles()
    start = in_discharge(rows, 2, 0.5)
    rows[start : start + 3, VOLTAGE] = 0
    assert_whole(cycles_in(rows, cutoff_v=CUTOFF_V), [2.0] * 3, within=0.01)


def test_pulses_that_move_the_voltage_are_counted():
    rows = three_cycles()
    pulses = np.arange(in_discharge(rows, 2, 0.1), in_discharge(rows, 2, 0.9), 10)
    rows[pulses, 1:3] += -0.1, -4.0
    assert cycles_in(rows)[1].capacity_ah == pytest.approx(2.0 + len(pulses) * 4 * 10 / 3600, rel=1e-3)


def test_a_drive_cycle_gives_its_net_charge():
    rows = Cycling(step_s=1).cycles([2.0] * 2).take()
    loaded = rows[:, CURRENT] < 0
    swing_a = 3 * np.sin(np.arange(len(rows)) / 3)[loaded]
    rows[loaded, CURRENT] += swing_a
    rows[loaded, VOLTAGE] += 0.025 * swing_a
    assert_whole(cycles_in(rows), [2.0] * 2, within=0.01)


@pytest.mark.parametrize("cutoff_v", [None, CUTOFF_V])
def test_pauses_and_steps_make_one_discharge(cutoff_v):
    cell = Cycling()
    for _ in range(2):
        cell.charge(to=0.5).rest(3600).charge().rest().discharge(to=0.6).rest(20_000)
        cell.discharge(to=0.03).rest(900).discharge(0.2, to=0.01).discharge(0.05).rest()
    assert_whole(cycles_in(cell.take(), cutoff_v=cutoff_v), [2.0] * 2)


def test_a_test_pulse_during_the_charge_is_no_cycle():
    cell = Cycling(step_s=1).cycle().charge(to=0.5).rest(60).discharge(to=0.497).rest(60).cycle()
    assert_whole(cycles_in(cell.take()), [2.0] * 2)


@pytest.mark.parametrize("cutoff_v", [None, CUTOFF_V])
@pytest.mark.parametrize("what_is_logged", ["no current while charging", "no charges", "discharges only"])
def test_discharges_are_told_apart_without_their_charges(what_is_logged, cutoff_v):
    rows = three_cycles()
    if what_is_logged == "no current while charging":
        rows[:, CURRENT] = np.minimum(rows[:, CURRENT], 0)
    else:
        rows = rows[rows[:, CURRENT] <= 0 if what_is_logged == "no charges" else rows[:, CURRENT] < 0]
    assert_whole(cycles_in(rows, cutoff_v=cutoff_v), [2.0] * 3)


def test_a_silence_beside_a_discharge_adds_no_charge():
    seconds = np.linspace(0, 3600, 61)
    rows = np.vstack([np.c_[9000 * n + seconds, 4.2 - seconds / 3000, np.full(61, -2.0)] for n in range(3)])
    assert_whole(cycles_in(rows, cutoff_v=3.0), [2.0] * 3, within=1e-6)


@pytest.mark.parametrize("cutoff_v", [None, CUTOFF_V])
@pytest.mark.parametrize("lost", [(0, 0.018), (0.984, 1)])
@pytest.mark.parametrize("spoilt", [1, 2])
def test_a_few_samples_lost_at_either_end_leave_no_valid_cycle_over_a_percent_short(lost, cutoff_v, spoilt):
    rows = three_cycles()
    rows = np.delete(rows, slice(in_discharge(rows, spoilt, lost[0]), in_discharge(rows, spoilt, lost[1]) + 1), 0)
    assert [cycle.valid for cycle in cycles_in(rows, cutoff_v=cutoff_v)] == [spoilt != 1, spoilt != 2, True]


def test_a_short_gap_is_bridged():
    rows = three_cycles()
    assert_whole(cycles_in(np.delete(rows, slice(in_discharge(rows, 2, 0.5), in_discharge(rows, 2, 0.53)), 0)), [2] * 3)


def test_a_long_gap_spoils_only_the_discharge_that_it_falls_in():
    rows = three_cycles()
    rows[in_discharge(rows, 2, 1) + 30 :, TIME] += 1e6
    cycles = cycles_in(np.delete(rows, slice(in_discharge(rows, 2, 0.5), in_discharge(rows, 2, 0.75)), 0))
    assert [cycle.valid for cycle in cycles] == [True, False, True]
    assert "gap" in cycles[1].reason
    assert (cycles[1].capacity_ah, cycles[1].window_time_s) == (pytest.approx(1.5, rel=0.01), None)


@pytest.mark.parametrize(("left_at", "back_at"), [(0.7, 0.3), (0.3, 0.7), (0.5, 0.5), (0.01, 0.99)])
def test_a_gap_from_one_discharge_into_the_next_gives_no_valid_cycle(left_at, back_at):
    rows = Cycling().cycles([2.0] * 4).take()
    cycles = cycles_in(np.delete(rows, slice(in_discharge(rows, 2, left_at), in_discharge(rows, 3, back_at)), 0))
    assert [cycle.capacity_ah for cycle in cycles if cycle.valid] == pytest.approx([2.0] * 2, rel=0.005)


@pytest.mark.parametrize("fault", ["wraps", "resets each step", "drops to zero", "leaps for a sample"])
def test_a_faulty_clock_changes_nothing(fault):
    rows = three_cycles()
    steps = np.flatnonzero(np.diff(rows[:, CURRENT])) + 1
    if fault == "wraps":
        rows[:, TIME] %= 2500
    elif fault == "resets each step":
        for step in steps:
            rows[step:, TIME] -= rows[step, TIME]
    else:
        rows[[*steps, in_discharge(rows, 2, 0.5)], TIME] = 0 if fault == "drops to zero" else 4e8
    assert_whole(cycles_in(rows), [2.0] * 3)


def test_the_other_sign_convention_is_a_setting():
    rows = three_cycles() * [1, 1, -1, 1]
    assert_whole(cycles_in(rows, discharge_sign="positive"), [2.0] * 3)
    with pytest.raises(ModelError, match=r"voltage rises.*discharge_sign"):
        cycles_in(rows)


def test_the_unsigned_current_of_a_load_is_refused_by_default():
    rows = three_cycles()
    rows[:, CURRENT] = np.maximum(-rows[:, CURRENT], 0)
    with pytest.raises(ModelError, match=r"voltage falls.*--discharge-sign"):
        cycles_in(rows)


def with_counter(rows, counter_ah):
    return find_cycles([Samples(*rows.T, counter_ah)], CycleSettings())


@pytest.mark.parametrize("reset", ["step", "cycle", "rest", "never"])
def test_the_cyclers_counter_gives_the_capacity_however_it_is_reset(reset):
    cell = Cycling().cycle().charge(to=0.5).rest().charge().discharge(to=0.5).rest().discharge().rest().cycle()
    rows = cell.take()
    counter_ah = counter(rows, reset).round(3)
    rows[:, CURRENT] *= 1.04
    assert_whole(with_counter(rows, counter_ah), [2.0] * 3)


def test_the_counter_bridges_a_gap():
    rows = three_cycles()
    kept = np.r_[: in_discharge(rows, 2, 0.5), in_discharge(rows, 2, 0.75) : len(rows)]
    assert_whole(with_counter(rows[kept], counter(rows, "never")[kept]), [2.0] * 3)


def test_a_counter_that_reads_zero_once_adds_nothing():
    rows = three_cycles()
    counter_ah = counter(rows, "never")
    counter_ah[in_discharge(rows, 2, 0.5)] = 0
    assert_whole(with_counter(rows, counter_ah), [2.0] * 3)


def test_a_counter_that_contradicts_the_current_is_named():
    rows = three_cycles()
    cycle = with_counter(rows, counter(rows, "cycle") * 1000)[0]
    assert cycle.capacity_ah == pytest.approx(2.0, rel=0.005)
    assert cycle.valid and "counter gives 1000.00 times" in cycle.note


@pytest.mark.parametrize("settings", [{"window_v": (3.5, 3.8)}, {"cutoff_v": 0.0}, {"cutoff_v": float("nan")}])
def test_impossible_settings_are_refused(settings):
    with pytest.raises(ModelError):
        CycleSettings(**settings)


@pytest.mark.parametrize("rest_step_s", [60, 600, 1800])
def test_rests_that_are_logged_slowly_are_no_gaps(rest_step_s):
    cell = Cycling(step_s=1)
    for _ in range(2):
        cell.charge()
        for left in np.arange(0.9, -0.05, -0.1):
            cell.step_s = rest_step_s
            cell.rest(7200).step_s = 1
            cell.discharge(3, to=left + 0.09).rest(40).discharge(0.5, to=max(left, 0))
        cell.step_s = rest_step_s
        cell.rest(7200).step_s = 1
    assert_whole(cycles_in(cell.take()), [2.0] * 2)


@pytest.mark.parametrize("is_logged", [True, False])
@pytest.mark.parametrize("left", [0.995, 0.97, 0.5, 0.03])
@pytest.mark.parametrize("rebound", [1.02, 1.08, 1.15])
def test_a_short_stop_does_not_split_a_discharge(left, rebound, is_logged):
    cell = Cycling(step_s=2).cycle().charge().rest().discharge(0.1, to=left)
    before, stop, after = cell.take(), cell.rest(40).take(), cell.discharge(0.1).rest().take()
    stop[:, VOLTAGE] *= rebound
    after[:10, VOLTAGE] *= np.linspace(rebound, 1, 10)
    cycles = cycles_in(np.vstack([before, stop[: 99 * is_logged], after]))
    assert [cycle.capacity_ah for cycle in cycles] == pytest.approx([2.0] * 2, rel=0.005)


@pytest.mark.parametrize("reset", ["step", "never"])
@pytest.mark.parametrize("true_a", [0.00007, 0.00014, 0.00017, 0.00026, 0.00084])
def test_the_counter_is_used_where_the_current_is_rounded_and_that_is_said(true_a, reset):
    rows = Cycling(0.007, step_s=600).cycles([0.007] * 2, amperes=true_a).take()
    counter_ah = counter(rows, reset).round(6)
    rows[:, CURRENT] = rows[:, CURRENT].round(4)
    cycles = with_counter(rows, counter_ah)
    assert_whole(cycles, [0.007] * 2, within=0.01)
    assert ("the counter is used" in (cycles[0].note or "")) == (abs(true_a / round(true_a, 4) - 1) > 0.05)


@pytest.mark.parametrize("digits", [1, 0])
def test_the_current_is_used_where_the_counter_is_rounded(digits):
    rows = Cycling().cycles([1.94] * 3).take()
    assert_whole(with_counter(rows, counter(rows, "step").round(digits)), [1.94] * 3)


def test_a_cycle_is_not_valid_if_nothing_says_whether_the_counter_or_the_current_is_right():
    rows = Cycling().cycles([2.0] * 2, amperes=1.23).take()
    assert "counter gives 1.20 times" in with_counter(rows, 1.2 * counter(rows, "step"))[0].reason


@pytest.mark.parametrize("step_s", [1, 10, 30])
@pytest.mark.parametrize("noise_v", [0, 0.001])
@pytest.mark.parametrize("held_s", [0, 600, 3000])
def test_the_cycle_columns_are_measured(step_s, noise_v, held_s):
    def step(seconds, voltage_v, current_a):
        time_s = np.arange(step_s / 2, seconds, step_s)
        return np.column_stack(np.broadcast_arrays(voltage_v(time_s), current_a(time_s)))

    cycle = [
        step(3600, lambda t: 3.4 + 0.8 * t / 3600, lambda t: 1.5),
        step(held_s, lambda t: 4.2 + 0 * t, lambda t: 1.5 * np.exp(-3 * t / max(held_s, 1))),
        step(600, lambda t: 4.18 + 0 * t, lambda t: 0),
        step(3000, lambda t: 4.0 - t / 3000, lambda t: -2),
        step(600, lambda t: 3.3 + 0 * t, lambda t: 0),
    ]
    rows = np.vstack(cycle * 2)
    rows[:, 0] += np.random.default_rng(0).normal(0, noise_v, len(rows))
    rows = np.column_stack([step_s * np.arange(len(rows)), rows])
    found, held_ah = cycles_in(rows)[1], 1.5 * held_s / 3 * (1 - np.exp(-3)) / 3600
    assert (found.energy_wh, found.charge_ah) == pytest.approx((3.5 * 2 * 3000 / 3600, 1.5 + held_ah), rel=0.005)
    assert (found.cc_charge_s, found.cv_charge_s) == pytest.approx((3600, held_s), abs=10 + 1.5 * step_s)
    assert found.cv_charge_ah == pytest.approx(held_ah, abs=(10 + step_s) * 1.5 / 3600)
    assert found.resistance_ohm == pytest.approx(0.09, abs=0.004)
    assert cycles_in(rows, cutoff_v=3.5)[1].energy_wh == pytest.approx(3.75 * 2 * 1500 / 3600, rel=0.02)
    curves = cells_in(rows)[0].measured.curves.at(np.array([3.8, 3.5, 3.1]))
    assert curves.charge[1] == pytest.approx(np.array([0.2, 0.5, 0.9]) * 2 * 3000 / 3600, abs=0.01)
