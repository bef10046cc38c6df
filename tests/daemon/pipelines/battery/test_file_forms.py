"""The daemon's own export is a file of cells, and its references may come in any form."""

import json

import numpy as np

from daemon.files.cells import read_references
from daemon.files.cyclers import Naming
from models.cycles.cycle import CycleSettings
from tests.daemon.files.laboratory import records, write_text, write_workbook
from tests.daemon.pipelines.battery.test_learning import cycled
from tests.models.cycles.cells import fade


def test_exported_cycles_give_the_channels_forecasts(lab, prognosd):
    lab.start("ab").play(cycled(fade(20)), "a").hold()
    lab.play(cycled(fade(14)), "b").hold()
    lab.history.commit()
    config, table = lab.folder / "export.toml", lab.folder / "cycles.csv"
    config.write_text('site = "s"\nstate_dir = "."\n')
    assert prognosd("export", "cycles", "-c", config, "-o", table)[0] == 0
    status, out, err = prognosd("battery", "predict", table, "--eol-ah", 1.6, "--json")
    assert status == 0, err
    rows = [(row["cell"], row["cycle"], row["rul_cycles"]) for row in map(json.loads, out.splitlines())]
    assert rows == [(last.cell_id, last.cycle, last.rul_cycles) for name in "ab" for last in lab.forecasts(name)[-1:]]


def test_references_may_be_workbooks_of_many_cells_and_folders_of_pieces(tmp_path):
    write_workbook(tmp_path / "two.xlsx", Fade=[["Cycle", "A (Ah)", "B (Ah)"], [1, 2, 2.1], [2, 1.9, 2]])
    for name, rows in enumerate(np.array_split(np.array(records([2.0, 1.99, 1.98])), 2)):
        write_text(tmp_path / "C" / f"{name}.csv", rows)
    (tmp_path / "broken.csv").write_text("nothing")
    cells, problems = read_references([str(tmp_path)], CycleSettings(), Naming())
    assert {path.name: len(cell) for path, cell in cells.items()} == {"A": 2, "B": 2, "C": 3}
    assert "broken.csv" in problems[str(tmp_path)]


def test_the_config_names_the_columns_of_its_references(lab):
    rows = "".join(f"{cycle};{2000 - 12 * cycle}\n" for cycle in range(1, 41))
    (lab.folder / "alt.csv").write_text(f"Zyklus;Entladung\n{rows}")
    (lab.folder / "ours.toml").write_text(
        '[ours]\ncolumns = { cycle = ["Zyklus"], capacity = ["Entladung"] }\nunits = { capacity = "mAh" }\n'
    )
    assert lab.start(reference=["alt.csv"]).alarms() == ["batteries/a/unreadable"]
    assert lab.start(reference=["alt.csv"], column=["age=Zyklus", "capacity=Entladung:mAh"]).alarms() == []
    assert lab.start(reference=["alt.csv"], layouts="ours.toml").alarms() == []
    assert lab.library.numbers() == [1]
