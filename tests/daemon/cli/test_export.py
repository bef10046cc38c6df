import csv
import json

import pytest

from daemon.cli.export import exports
from daemon.core.alarms import STORAGE
from daemon.core.engine import Engine
from daemon.pipelines.battery.store import BatteryStore
from daemon.storage.history import FILE_NAME, History
from drivers.reading import Instant

FORMULA = '=HYPERLINK("x");@y, z'


@pytest.fixture
def config(tmp_path):
    history = History(tmp_path / FILE_NAME)
    BatteryStore(history).create()
    for channel, cell_id in (("a", "first"), ("b", FORMULA)):
        history.write("INSERT INTO battery_cells (channel, serial, cell_id) VALUES (?, 1, ?)", (channel, cell_id))
        for cycle in (1, 2):
            history.write(
                "INSERT INTO battery_cycles (channel, serial, cycle, wall, capacity_ah, valid, temperature_c)"
                " VALUES (?, 1, ?, ?, ?, ?, -5.5)",
                (channel, cycle, 86400.0 * cycle, 2 / cycle, cycle == 1),
            )
    history.close()
    (tmp_path / "prognosd.toml").write_text('site = "test"\nstate_dir = "."\n')
    return tmp_path / "prognosd.toml"


def test_numbers_stay_numbers_and_text_stays_text(prognosd, config):
    rows = list(csv.DictReader(prognosd("export", "cycles", "-c", config)[1].splitlines()))
    assert [(row["channel"], row["cycle"], row["valid"]) for row in rows[:2]] == [
        ("a", "1", "True"),
        ("a", "2", "False"),
    ]
    assert (rows[0]["time"], rows[0]["temperature_c"], rows[0]["reason"]) == ("1970-01-02T00:00:00.000Z", "-5.5", "")
    assert rows[2]["cell_id"] == "'=HYPERLINK(\"x\");'@y, z"


def test_rows_are_chosen_by_name_and_time(prognosd, config):
    output = prognosd("export", "cycles", "-c", config, "--name", "b", "--since", "1970-01-02T12:00Z", "--json")[1]
    row = json.loads(output)
    assert (row["cell_id"], row["cycle"], row["valid"]) == (FORMULA, 2, False)


def test_an_export_can_be_read_back_and_overwrites_nothing(prognosd, config, tmp_path):
    words = "export", "cycles", "-c", config, "--name", "a", "--out", tmp_path / "a.csv"
    assert prognosd(*words)[0] == 0
    assert json.loads(prognosd("battery", "predict", tmp_path / "a.csv", "--eol-ah", 1.4, "--json")[1])["cycle"] == 2
    assert prognosd(*words)[0] == 2


def test_alarms_and_events_are_chosen_by_name_and_time(prognosd, config):
    history, day = History(config.with_name(FILE_NAME)), 1
    engine = Engine(history, lambda: Instant(wall=86400.0 * day, mono=day), lambda *_: None)
    engine.alarms.check("devices/psu", STORAGE, "old")
    day = 2
    engine.alarms.check("devices/uv", STORAGE, FORMULA)
    engine.alarms.acknowledge("psu", None)
    history.close()

    def export(*words):
        return list(csv.DictReader(prognosd("export", *words, "-c", config)[1].splitlines()))

    assert [row["change"] for row in export("alarms", "--name", "psu")] == ["raised", "acknowledged"]
    assert export("alarms", "--name", "devices/psu") == export("alarms", "--name", "psu")
    assert [row["name"] for row in export("alarms", "--since", "1970-01-02T12:00Z")] == ["uv", "psu"]
    assert [row["message"] for row in export("events", "--name", "psu")] == ["old"]
    (event,) = export("events", "--since", "1970-01-02T12:00Z")
    assert (event["time"], event["source"], event["message"][:2]) == ("1970-01-03T00:00:00.000Z", "devices/uv", "'=")


@pytest.mark.parametrize("subject", [subject for subject in exports() if subject != "cycles"])
def test_with_nothing_stored_there_is_a_header_and_a_note(prognosd, config, subject):
    status, output, note = prognosd("export", subject, "-c", config)
    assert (status, len(output.splitlines())) == (0, 1)
    assert "time" in output.strip().split(",") and "are stored" in note
