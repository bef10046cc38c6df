import csv
from collections import defaultdict

import numpy as np
import pytest

from daemon.errors import InputError
from daemon.files.cells import ReadOptions, find_cells, read_cell
from daemon.files.folders import data_files
from models.cycles.cycle import CycleSettings
from tests.daemon.files.test_samples import EXPORTS


@pytest.mark.parametrize(
    "content",
    [
        "cycle,capacity_ah\n1,1.856\n2,1.846\n",
        "cycle, capacity_ah\n1, 1.856\n2, 1.846\n",
        "Cell 7\n\nCYCLE;Capacity (Ah)\n2;1,846\n;\n1;1,856\n",
        "Cycle Index,Chg. Cap.(mAh),DChg. Cap.(mAh),End Voltage(V)\n1,1900,1856,2.7\n2,1890,1846,2.7\n",
    ],
)
def test_a_cycle_table_comes_in_order_and_in_ampere_hours(save, content):
    cell = read_cell(save(content), CycleSettings())
    assert cell.age.tolist() == [1, 2]
    assert cell.capacity == pytest.approx([1.856, 1.846])
    assert cell.valid.all() and np.isnan(cell.window_time_s).all()


def test_cycles_marked_invalid_or_without_a_capacity_are_not_valid(save):
    table = "cycle,capacity_ah,window_time_s,valid\n1,2,900,true\n2,1,,FALSE\n3,,880,\n4,0,,yes\n"
    cell = read_cell(save(table), CycleSettings())
    assert cell.valid.tolist() == [True, False, False, False]
    np.testing.assert_equal(cell.window_time_s, [900, np.nan, 880, np.nan])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("cycle,capacity\n1,2\n", "'capacity' states no unit"),
        ("cycle,window_time_s\n1,2\n", "no column capacity_ah"),
        ("Zyklus,capacity_ah\n0,2\n100,1.9\n", "try --column age=Zyklus:cycles"),
        ("age,capacity_ah\n0,2\n100,1.9\n", "'age' states no unit"),
        ("cycle,capacity_ah\n1,2\n2,2\n3,2\n1,3\n2,3\n3,3\n", "line 5: the age is there twice.*--column cell="),
        ("cycle,capacity_ah\n1,2\n1,3\n2,2\n2,3\n3,2\n3,3\n", "the age is there twice"),
        ("cycle,capacity_ah\n1,2\n1e12,2\n", "line 3: the age is not a number from 0"),
        ("date,capacity_ah\n01/01/2026,2\n01/02/2026,2\n", "the day or the month first"),
        ("date,capacity_ah\n2026-01-01,ca.2.01\n2026-02-01,2\n2026-03-01,1.99\n", "line 2: 'ca.2.01'"),
        ("cycle,capacity_ah\n1,2\n2,-2\n", "line 3: the capacity is negative"),
        ("cycle,capacity_ah\n1,2\n2,ca. 2\n", "line 3: 'ca. 2' in column 'capacity_ah' is not a number"),
    ],
)
def test_a_doubtful_cycle_table_is_refused(save, content, cause):
    with pytest.raises(InputError, match=cause):
        read_cell(save(content), CycleSettings())


def test_samples_go_through_the_cycle_detector(save):
    assert read_cell(save(EXPORTS["maccor in minutes"]), CycleSettings()).capacity == pytest.approx([0.75])


def test_a_folder_gives_its_data_files_by_name(save, tmp_path):
    with pytest.raises(InputError, match="holds no data files"):
        find_cells([tmp_path], ReadOptions())
    for name in ("b.csv.gz", "a.078", "README.txt", ".DS_Store", "~$a.csv", "fade.png"):
        save("", name)
    assert [path.name for path in data_files(tmp_path)] == ["a.078", "b.csv.gz"]


def test_real_exports_give_the_cyclers_own_capacities(public_data):
    folder = public_data / "battery/exports"
    expected = defaultdict(lambda: defaultdict(float))
    for row in csv.DictReader((folder / "expected.csv").read_text().splitlines()):
        # The Neware half cell discharges in three steps.
        discharge = row["file_cycle" if row["file"].startswith("neware") else "discharge"]
        expected[row["file"]][discharge] += float(row["capacity_ah"])
    assert len(expected) == 5
    for name, capacities in expected.items():
        found = find_cells([folder / name], ReadOptions())[0].measured.capacity
        assert found == pytest.approx(list(capacities.values()), rel=0.015), name
    assert len(read_cell(folder / "basytec.txt", CycleSettings())) == 0
