import json
import shutil

import numpy as np
import pytest

from daemon.data import NASA_TABLES
from tests.models.life.curves import fade

B0005 = NASA_TABLES / "B0005.csv"


@pytest.fixture
def rows(prognosd):
    def run(*words):
        status, out, err = prognosd("battery", *words, "--json")
        assert status == 0, err
        return [json.loads(line) for line in out.splitlines()]

    return run


def write_samples(path, capacities_ah, sign=-1):
    """Each cycle: a 2 A charge, a rest, a 2 A discharge from 4.1 V to 2.7 V, and a rest."""
    time_s, lines = 0.0, ["time_s,voltage_v,current_a"]
    for capacity in capacities_ah:
        steps = [
            (-2, 1800 * capacity, 3.3, 4.2),
            (0, 300, 4.15, 4.15),
            (2, 1800 * capacity, 4.1, 2.7),
            (0, 300, 3, 3.2),
        ]
        for amperes, seconds, first_v, last_v in steps:
            for along in np.linspace(0, 1, 61):
                lines.append(
                    f"{time_s + along * seconds:.3f},{first_v + along * (last_v - first_v):.5f},{sign * amperes}"
                )
            time_s += seconds + 0.01
    path.write_text("\n".join(lines) + "\n")
    return path


def without_file(row):
    return {name: value for name, value in row.items() if name != "file"}


def test_cycles_lists_each_discharge(rows, tmp_path):
    samples = write_samples(tmp_path / "cell.csv", [2.0, 1.99, 1.98], sign=1)
    found = rows("cycles", samples, "--discharge-sign", "positive", "--window-v", 4.0, 3.3, "--cutoff-v", 2.84)
    assert [(row["cycle"], row["valid"], row["reason"]) for row in found] == [(n, True, None) for n in (1, 2, 3)]
    assert [row["capacity_ah"] for row in found] == pytest.approx([1.8, 1.791, 1.782], rel=0.02)
    assert found[0]["window_time_s"] == pytest.approx(1800, rel=0.005)


def test_predict_gives_one_row_a_file_in_order(rows):
    files = [NASA_TABLES / "B0018.csv", B0005]
    ended, alive = rows("predict", *files, "--eol-ah", 1.38, "--at", 110)
    assert [ended["file"], alive["file"]] == list(map(str, files))
    assert (ended["eol_cycle"], ended["rul_cycles"]) == (102, 0)
    assert {"file", "cycle", "eol_cycle", "rul_cycles", "rul_low", "rul_high", "soh", "method", "reason"} <= set(alive)
    assert alive["rul_low"] <= 129 - 110 <= alive["rul_high"]


def test_at_gives_the_same_as_a_table_that_ends_there(rows, tmp_path):
    cut = tmp_path / "cut.csv"
    cut.write_text("".join(B0005.read_text().splitlines(keepends=True)[:91]))
    options = ["--eol-ah", 1.38, "--reference", NASA_TABLES / "B0006.csv", NASA_TABLES / "B0018.csv"]
    assert without_file(*rows("predict", B0005, "--at", 90, *options)) == without_file(*rows("predict", cut, *options))


def test_at_does_not_see_a_later_swap_of_cells_in_samples(rows, tmp_path):
    old, new = fade(60, 40), fade(60, 20)
    whole, cut = write_samples(tmp_path / "whole.csv", [*old, *new]), write_samples(tmp_path / "cut.csv", old[:30])
    early, expected = rows("predict", whole, cut, "--eol-ah", 1.6, "--at", 30)
    assert without_file(early) == without_file(expected)
    assert early["eol_cycle"] == pytest.approx(60, abs=8)


def test_a_cell_is_never_its_own_reference_even_under_another_name(rows, tmp_path):
    copy = shutil.copy(B0005, tmp_path / "copy.csv")
    options = ["--eol-ah", 1.38, "--at", 60, "--reference"]
    others = [NASA_TABLES / f"{name}.csv" for name in ("B0006", "B0007", "B0018")]
    (expected,) = rows("predict", B0005, *options, *others)
    assert expected["method"] == "auto:references"
    assert rows("predict", others[0], B0005, *options, NASA_TABLES, copy)[1] == expected


def test_a_longer_record_of_the_same_cell_is_not_its_reference(rows, tmp_path):
    cut = tmp_path / "cut.csv"
    cut.write_text("".join(B0005.read_text().splitlines(keepends=True)[:61]))
    early, expected = rows("predict", cut, B0005, "--eol-ah", 1.38, "--at", 60, "--reference", NASA_TABLES)
    assert without_file(early) == without_file(expected)


def test_references_that_all_begin_like_the_cell_are_kept(rows, tmp_path):
    def table(name, cycles, knee):
        lines = [f"{n},{2 - n / 1000 - max(n - knee, 0) / 200}" for n in range(1, cycles + 1)]
        (tmp_path / name).write_text("\n".join(["cycle,capacity_ah", *lines]))
        return tmp_path / name

    options = ["--eol-ah", 1.6, "--reference", table("a.csv", 200, 100), table("b.csv", 200, 110)]
    (row,) = rows("predict", table("cell.csv", 80, 105), *options)
    assert row["method"] == "auto:references"
    assert row["rul_low"] <= 155 - 80 <= row["rul_high"]


def test_references_of_no_use_are_pointed_out(prognosd):
    status, out, err = prognosd("battery", "predict", B0005, "--eol-ah", 0.5, "--reference", NASA_TABLES / "B0007.csv")
    assert status == 0 and "auto:own-curve" in out
    assert "1 of 1 references" in err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["predict", B0005], "--eol-ah"),
        (["predict", B0005, "--eol-ah", "nan"], "--eol-ah"),
        (["predict", B0005, "--eol-ah", 1.38, "--at", 0], "--at"),
        (["predict", B0005, "--eol-ah", 1.38, "--seed", -1], "--seed"),
        (["predict", B0005, "--eol-ah", 1.38, "--reference", NASA_TABLES / "absent"], "absent"),
        (["predict", B0005, "--eol-ah", 1.38, "--plot", "picture.doc"], ".png"),
        (["cycles", B0005, "--window-v", 3.5, 3.8], "window"),
        (["backtest", NASA_TABLES, "--eol-ah", 0.1], "nothing to score"),
        (["paper", "--at", 140], "129"),
        ([], "COMMAND"),
    ],
)
def test_bad_input_is_named_in_one_line(prognosd, words, cause):
    status, out, err = prognosd("battery", *words)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err


def test_backtest_scores_each_failed_cell_once_and_draws_it(prognosd, tmp_path):
    copy, picture = shutil.copy(B0005, tmp_path / "copy.csv"), tmp_path / "scores.svg"
    status, out, err = prognosd("battery", "backtest", NASA_TABLES, copy, "--eol-ah", 1.38, "--plot", picture, "--json")
    scores = [json.loads(line) for line in out.splitlines()]
    assert status == 0 and "3 of 4 cells scored" in err and "copy.csv is left out" in err
    assert [row["eol_cycle"] for row in scores] == [129, 113, 102]
    assert np.mean([row["error_pct"] for row in scores]) < 12.9
    assert "B0018.csv: ends at 102" in picture.read_text()


def test_predict_draws_cells_with_and_without_a_forecast(rows, tmp_path):
    young, picture = tmp_path / "$young_$.csv", tmp_path / "cells.svg"
    young.write_text("cycle,capacity_ah\n1,1.9\n")
    result, _ = rows("predict", B0005, young, "--eol-ah", 1.38, "--at", 100, "--plot", picture)
    assert f"at 100: {result['rul_cycles']} left" in picture.read_text()
    assert "$young_$.csv: too few cycles" in picture.read_text()


def test_the_papers_experiment(prognosd):
    status, out, err = prognosd("battery", "paper", "--json")
    outcomes = [json.loads(line) for line in out.splitlines()]
    assert status == 0 and "0.85" in err
    assert len(outcomes) == 8
    assert all((row["true_rul"], row["answered"]) == (29, 20) for row in outcomes)
    assert [row["rul_error"] <= 5 for row in outcomes if row["method"] == "gaaa-elm"] == [True, True]
