"""A made-up cell on test, and files of its samples."""

from datetime import datetime, timedelta

import numpy as np
import xlsxwriter

from daemon.files.cells import ReadOptions, find_cells

START = datetime(2026, 3, 14, 8)
ARBIN = ["Data_Point", "Test_Time(s)", "Date_Time", "Cycle_Index", "Current(A)", "Voltage(V)"]


def records(capacities_ah, start=START):
    """Rows under ARBIN. Each cycle is a charge and a discharge at 1 A, with rests."""
    rows, time_s = [], 0.0
    for cycle, capacity in enumerate(capacities_ah, 1):
        steps = (1, 3600 * capacity, 3.4, 4.2), (0, 600, 4.15, 4.15), (-1, 3600 * capacity, 4.1, 2.7), (0, 600, 3, 3.2)
        for amperes, seconds, first_v, last_v in steps:
            for along in np.linspace(0, 1, 31 if amperes else 6).tolist():
                at = round(time_s + along * seconds, 2)
                date = start + timedelta(seconds=int(at))
                rows.append([len(rows) + 1, at, date, cycle, amperes, round(first_v + along * (last_v - first_v), 4)])
            time_s += seconds + 1
    return rows


def write_text(path, rows, header=ARBIN):
    path.parent.mkdir(exist_ok=True, parents=True)
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in [header, *rows]))
    return path


def write_workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd hh:mm:ss"}) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)
    return path


def cells(*paths, **options):
    """The measurements, by the cell's name."""
    found = find_cells(paths, ReadOptions(**options))
    assert [each.problem for each in found if each.problem] == []
    return {each.cell: each.measured for each in found}


def only(*paths, **options):
    (measured,) = cells(*paths, **options).values()
    return measured


def problem(*paths, **options):
    (found,) = find_cells(paths, ReadOptions(**options))
    return found.problem
