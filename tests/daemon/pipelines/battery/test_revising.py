"""What a live channel takes back: an end of life, and a swap. And how it notices that a cell was taken out."""

import pickle

import numpy as np
import pytest

from config.errors import ConfigError
from daemon.pipelines.battery.kind import UndoSwap
from tests.daemon.pipelines.battery.lab import about
from tests.daemon.pipelines.battery.test_counting import exported
from tests.models.cycles.cells import Cycling, cells_in, fade


def cycling(capacities_ah):
    return Cycling(step_s=90).cycles(capacities_ah)


def kinds(lab):
    return [event.kind for event in lab.events() if "life" in event.kind or "swap" in event.kind]


def test_an_end_of_life_that_later_cycles_disprove_is_withdrawn_and_teaches_nothing(lab):
    capacities_ah = fade(28) * np.repeat([1, 0.8, 1], [20, 5, 3])
    cell = cycling(capacities_ah[:25])
    lab.start("ab", type="nca").play(cell.take()).hold()
    assert (kinds(lab), lab.status.eol_cycle, lab.status.model_version) == (["end of life"], 21, 1)
    lab.start("ab", type="nca").play(cell.cycles(capacities_ah[25:]).take()).hold()
    assert kinds(lab) == ["end of life", "end of life withdrawn"]
    assert [row["cycle"] for row in exported(lab) if not row["valid"]] == [21, 22, 23, 24, 25]
    lab.start("ab", type="nca").play(cycling(fade(12)).take(), "b").hold()
    assert lab.status.rul_cycles > 10 and lab.forecasts("b")[-1].model_version is None


def test_a_swap_is_undone_for_good(lab):
    capacities_ah = [*fade(12), *fade(7, 2.4)]
    cell = cycling(capacities_ah[:16])
    assert not lab.start().send(UndoSwap).ok
    assert lab.play(cell.take()).hold().status.cell_id == "a-2"
    assert lab.start().send(UndoSwap).ok and not lab.send(UndoSwap).ok
    lab.start().play(cell.cycles(capacities_ah[16:]).take()).hold()
    assert [(row["cell_id"], row["cycle"]) for row in exported(lab)] == [("a-1", n) for n in range(1, 20)]
    assert [row["capacity_ah"] for row in exported(lab)] == about(capacities_ah)
    assert (kinds(lab), lab.forecasts()[-1].cell_id, lab.status.cycle) == (["cell swapped", "swap undone"], "a-1", 19)


@pytest.mark.parametrize(
    ("meanwhile", "new_ah", "charged", "is_swap"),
    [
        ("taken out", 2.0, 0, True),
        ("taken out", 1.7, 0, True),
        ("taken out", 1.952, 0.5, True),
        ("taken out", 1.952, 0, False),
        ("a dropped sample", 2.0, 0, False),
        ("an outage", 2.0, 0, False),
    ],
)
def test_a_like_cell_is_noticed_by_the_voltage_vanishing(lab, meanwhile, new_ah, charged, is_swap):
    cell = cycling(fade(12))
    before, away = cell.take(), cell.rest(900).take()
    away[: 1 if meanwhile == "a dropped sample" else None, 1] = np.nan if meanwhile == "an outage" else 0.002
    cell.charged = charged
    after = cell.rest().cycles(fade(4, new_ah)).take()[3:]  # by when its voltage has settled
    lab.start().play(before).play(np.where(np.isnan(away[:5]), None, away[:5]))
    lab.start().play(np.where(np.isnan(away[5:]), None, away[5:])).play(after).hold()
    assert (kinds(lab), lab.status.cycle) == ((["cell swapped"], 4) if is_swap else ([], 16))
    assert len(cells_in(np.vstack([before, away, after]), cutoff_v=2.7)) == 1 + is_swap


def test_life_can_end_at_a_share_of_the_first_capacity(lab):
    lab.start(eol_ah=None, eol_pct=90)
    assert lab.status.eol_ah is None
    lab.play(cycling(fade(16, per_cycle_ah=0.02)).take()).hold()
    assert (lab.status.eol_ah, lab.status.eol_cycle) == (pytest.approx(0.9 * 1.96, rel=0.002), 13)
    assert lab.start(eol_ah=None, eol_pct=50, nominal_ah=2.2).status.eol_ah == pytest.approx(1.1)
    assert kinds(lab) == ["end of life", "end of life withdrawn"]
    with pytest.raises(ConfigError, match="not both"):
        lab.reload(eol_pct=80)


def test_the_cycle_columns_are_published_stored_and_given_to_the_worker_with_the_curves(lab):
    jobs, rows = [], cycling(fade(30)).take()
    lab.start(worker=lambda work, *_: jobs.append(work)).play(rows).hold()
    (filed,) = cells_in(rows[:, :3], cutoff_v=2.7)
    for name in "energy_wh", "charge_ah", "cc_charge_s", "cv_charge_s", "cv_charge_ah", "resistance_ohm":
        expected = pytest.approx(filed.measured.columns[name][1:].tolist())
        assert [getattr(cycle, name) for cycle in lab.cycles()[1:]] == expected
        assert [row[name] for row in exported(lab)[1:]] == expected
    source = lab.cell._cell.source()
    assert len(pickle.dumps(source)) < 2000
    assert source().measured.curves.charge == pytest.approx(filed.measured.curves.charge, abs=1e-5, nan_ok=True)
