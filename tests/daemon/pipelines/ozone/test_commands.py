import json

import numpy as np
import pytest

from drivers.sim.discharge import UNITS
from drivers.sim.generator import NOISE_FLOOR, steady_table
from models.library import Library
from models.softsensor.stored import live_models


def write(path, columns, separator=","):
    rows = [columns, *zip(*columns.values(), strict=True)]
    path.write_text("".join(separator.join(map(str, row)) + "\n" for row in rows))
    return path


def parsed(text):
    return [json.loads(line) for line in text.splitlines()]


@pytest.fixture
def library(tmp_path, prognosd):
    table = write(tmp_path / "train.csv", steady_table(800))
    status, _, _ = prognosd(
        "ozone", "train", table, "--target", "concentration", "--power", "power", "--library", tmp_path / "lib"
    )
    assert status == 0
    return tmp_path / "lib"


def test_training_names_what_it_left_out(tmp_path, prognosd):
    table = {name: list(column) for name, column in steady_table(1500).items()}
    table = {
        "Time": [f"2026-01-01 00:{row // 60:02}:{row % 60:02}" for row in range(1500)],
        **table,
        "gap": [0.3] * 1500,
    }
    table["flow"][10] = table["concentration"][20] = ""
    table["pressure"][30] = table["concentration"][40] = -9999
    words = (
        "--target",
        "Concentration",
        "--power",
        "power",
        "--units",
        "concentration=g/Nm3",
        "--library",
        tmp_path / "lib",
    )
    status, out, _ = prognosd("ozone", "train", write(tmp_path / "log.csv", table, ";"), *words, "--json")
    (summary,) = parsed(out)
    assert status == 0 and summary["inputs"] == [*UNITS, "gap"]
    assert (summary["constant_columns"], summary["ignored_columns"]) == (["gap"], ["Time"])
    assert (summary["rows"], summary["skipped_rows"], summary["first_skipped_lines"]) == (1496, 4, [12, 22, 32, 42])
    assert NOISE_FLOOR * 0.85 < summary["mae"] < NOISE_FLOOR * 1.2
    assert summary["mae"] < summary["rmse"] < summary["max_error"] and summary["power_mae"] < 1.2
    assert live_models(Library(tmp_path / "lib"))[0].units.target == "g/Nm3"


@pytest.mark.parametrize("words", [("--method", "bp"), ("--optimiser", "gd"), ("--inputs", "flow", "voltage")])
def test_training_is_repeatable(tmp_path, prognosd, words):
    table = write(tmp_path / "train.csv", steady_table(200))
    common = "ozone", "train", table, "--target", "concentration", *words, "--library"
    first, again, other = (prognosd(*common, tmp_path / name, "--seed", seed) for name, seed in ("a1", "b1", "c2"))
    assert first == again != other and first[0] == 0


def test_predict_gives_a_row_for_each_row(tmp_path, prognosd, library):
    table = steady_table(300, seed=1)
    inputs = {name: list(table[name]) for name in reversed(UNITS)}
    inputs["flow"][0], inputs["voltage"][1] = "", 9.0
    status, out, _ = prognosd("ozone", "predict", write(tmp_path / "new.csv", inputs), "--library", library, "--json")
    blank, far, *rows = parsed(out)
    assert status == 0 and blank["estimate"] is None and blank["reason"] == "no number for flow"
    assert far["in_range"] is False and far["high"] - far["low"] > 5 * (rows[0]["high"] - rows[0]["low"])
    assert all(row["in_range"] and row["model_version"] == 1 for row in rows)
    truth = table["concentration"][2:]
    assert np.abs([row["estimate"] for row in rows] - truth).mean() < 1.2 * NOISE_FLOOR
    assert 0.83 < np.mean([row["low"] < value < row["high"] for row, value in zip(rows, truth, strict=True)]) < 0.97


def test_replay_learns_draws_and_leaves_the_library_alone(tmp_path, prognosd, library):
    table = {name: list(column) for name, column in steady_table(700, seed=2, output=0.85).items()}
    table["concentration"][600:] = [""] * 100
    before = {file: file.read_bytes() for file in library.rglob("*") if file.is_file()}
    words = "--library", library, "--delay", 24, "--plot", tmp_path / "replay.png", "--json"
    status, out, err = prognosd("ozone", "replay", write(tmp_path / "later.csv", table), *words)
    rows = parsed(out)
    assert status == 0 and len(rows) == 700 and all(row["low"] < row["estimate"] < row["high"] for row in rows)
    assert (rows[0]["model_version"], rows[-1]["model_version"]) == (1, 2) and "1 retrainings went live" in err
    assert before == {file: file.read_bytes() for file in library.rglob("*") if file.is_file()}
    assert (tmp_path / "replay.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("train {table} --target ozone --library {new}", "no column 'ozone'"),
        ("train {table} --target flow --inputs flow --library {new}", "named twice"),
        ("train {short} --target flow --library {new}", "at least 20"),
        ("train {table} --target flow --units kV --library {new}", "COLUMN=UNIT"),
        ("predict {table} --library {new}", "not a model library"),
        ("predict {short} --library {library}", "no column 'temperature'"),
        ("replay {table} --library {library} --delay 0", "1 or more"),
    ],
)
def test_bad_input_gets_one_line(tmp_path, prognosd, library, words, cause):
    short = write(tmp_path / "short.csv", {"flow": [1, 2, 4], "voltage": [3, 1, 2]})
    paths = {"table": tmp_path / "train.csv", "short": short, "new": tmp_path / "new", "library": library}
    status, out, err = prognosd("ozone", *words.format(**paths).split())
    assert (status, out, err.count("\n")) == (2, "", 1) and cause in err
    assert not paths["new"].exists()


def test_the_papers_experiments_are_repeated(prognosd):
    status, out, _ = prognosd("ozone", "paper", "--seeds", 1, "--json")
    rows = {(row["method"], row.get("optimiser")): row for row in parsed(out)}
    assert status == 0 and rows["ga-bp", "lm"]["mae"] < 1.15 * NOISE_FLOOR
    assert rows["ga-bp", "gd"]["mae"] < 2 * NOISE_FLOOR and rows["bp", "gd"]["mae"] < 2 * NOISE_FLOOR
    assert rows["auto", None]["mae"] < rows["paper", None]["mae"] < rows["frozen", None]["mae"] / 2
