import math

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from msgspec.structs import astuple

from models.cycles import runs
from models.cycles.cycle import DischargeCurve, Samples
from models.cycles.detector import CycleDetector
from models.errors import ModelError
from tests.models.cycles.cells import Cycling, counter, cycles_in

seeds = st.integers(0, 2**32 - 1)


def rough_recording(seed, step_s=100):
    """Random steps, with noise, glitches, gaps, repeats and clock resets."""
    random = np.random.default_rng(seed)
    cell = Cycling(step_s=step_s, charged=random.random()).rest()
    for _ in range(8):
        to, rate = random.choice([0, 1, random.random()]), random.choice([0.5, 1, 3])
        (cell.charge if to > cell.charged else cell.discharge)(rate, to).rest(random.choice([0, 600]))
    rows = cell.take()
    rows = np.column_stack([rows, counter(rows, "step")])
    rows[:, 1:3] += random.normal(0, random.choice([0, 0.002, 0.02]), (len(rows), 2))
    for at in random.integers(len(rows), size=8):
        rows[at : at + random.integers(1, 4), random.integers(5)] = random.choice([0, -50, 50, np.nan])
    for at in random.integers(len(rows), size=2):
        rows[at:, 0] += random.choice([-1e4, 1e4])
    return np.repeat(rows, random.choice([0, 1, 1, 1, 1, 2], len(rows)), axis=0)


def detect(chunks, restarting=False):
    detector, found = CycleDetector(), []
    for chunk in chunks:
        found += detector.feed(Samples(*chunk.T))
        if restarting:
            detector.preview()
            detector = CycleDetector.restore(detector.save())
    return [
        np.array([*astuple(discharge), curve.capacity_ah(3.0), curve.seconds_between(3.8, 3.5)], dtype=float)
        for discharge, curve in found + detector.finish()
    ]


def assert_same(found, expected):
    assert len(found) == len(expected)
    for one, other in zip(found, expected, strict=True):
        assert one == pytest.approx(other, rel=1e-6, abs=1e-6, nan_ok=True)


@given(seeds, st.booleans())
def test_chunks_and_restarts_do_not_change_the_result(seed, restarting):
    rows = rough_recording(seed)
    cuts = np.sort(np.random.default_rng(seed).integers(len(rows), size=20))
    assert_same(detect(np.split(rows, cuts), restarting), detect([rows]))


@settings(max_examples=15)
@given(seeds)
def test_sample_by_sample_is_the_same_as_whole(seed):
    rows = rough_recording(seed)
    assert_same(detect(rows[:, None]), detect([rows]))


def test_an_absurd_burst_of_current_is_forgotten(monkeypatch):
    monkeypatch.setattr(runs, "EPOCH_SAMPLES", 500)
    rows = Cycling().cycles([2.0] * 5).take()
    rows[10:15, 2] = 5e4
    assert_same(detect(np.array_split(rows, 13)), detect([rows]))
    assert [cycle.capacity_ah for cycle in cycles_in(rows)[-3:]] == pytest.approx([2.0] * 3, rel=0.005)


@given(seeds, st.floats(-3, 2), st.floats(0.7, 1), st.sampled_from([5, 30]), st.floats(0, 0.005))
def test_finds_each_discharge_and_its_charge(seed, log_ah, kept, step_s, noise):
    random = np.random.default_rng(seed)
    cell, given_ah = Cycling(10**log_ah, step_s), []
    for _ in range(random.integers(1, 4)):
        cell.charge(random.uniform(0.5, 2)).rest(random.choice([60, 5000]))
        stops = np.sort(random.uniform(0, 0.7, random.integers(1, 4)))[::-1]
        rate = random.uniform(0.2, 1)
        for to in stops:
            cell.discharge(rate, to).rest(random.choice([0, 300]))
        given_ah.append((1 - stops[-1]) * cell.capacity_ah)
    rows = cell.rest().take()
    rows[:, 2] += random.normal(0, noise * 0.2 * cell.capacity_ah, len(rows))
    polled = np.repeat(rows, random.integers(1, 3, len(rows)) * (random.random(len(rows)) < kept), axis=0)
    slack_ah = 6 * step_s / 3600 * cell.capacity_ah * (kept < 1)
    assert [cycle.capacity_ah for cycle in cycles_in(polled)] == pytest.approx(given_ah, rel=0.01, abs=slack_ah)


readings = st.one_of(st.sampled_from([0.0, -2.0, 2.0, 3.7, 4.2, 2.7]), st.floats())


@given(st.lists(st.tuples(st.one_of(st.just(10.0), st.floats()), readings, readings, st.integers(1, 30)), max_size=12))
@example([])
def test_any_numbers_give_finite_cycles_or_a_refusal(steps):
    rows = np.repeat(np.array(steps).reshape(-1, 4)[:, :3], [step[3] for step in steps], axis=0)
    with np.errstate(all="ignore"):
        rows[:, 0] = rows[:, 0].cumsum()
    try:
        cycles = cycles_in(rows)
    except ModelError as error:
        assert "sign" in str(error)
    else:
        assert all(math.isfinite(cycle.capacity_ah) and cycle.capacity_ah >= 0 for cycle in cycles)
        assert all(cycle.valid != bool(cycle.reason) for cycle in cycles)


@given(seeds, st.integers(300, 360), st.integers(361, 410))
def test_a_stored_curve_gives_the_time_in_any_window(seed, low_cv, high_cv):
    random = np.random.default_rng(seed)
    voltage_v = (np.linspace(4.2, 2.7, 200) + random.normal(0, 0.02, 200)).round(3) + 1e-4
    seconds = random.uniform(1, 30, 199)
    curve = DischargeCurve.from_bytes(DischargeCurve.of(voltage_v, seconds / 3600, seconds).to_bytes())
    moments = np.linspace(0, seconds.sum(), 100_000)
    traced_v = np.interp(moments, np.append(0, seconds.cumsum()), voltage_v)
    inside_s = np.mean((low_cv / 100 < traced_v) & (traced_v <= high_cv / 100)) * seconds.sum()
    assert curve.seconds_between(high_cv / 100, low_cv / 100) == pytest.approx(inside_s, abs=1)
    assert curve.capacity_ah() == pytest.approx(seconds.sum() / 3600)
