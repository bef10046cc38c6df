"""`prognosd battery cycles`."""

import argparse
import math
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from daemon.cli.battery.settings import add_reading_options, cells_in, read_options
from daemon.cli.output import note, print_rows, without_empty_columns, write_csv
from daemon.errors import InputError
from daemon.files.cells import FoundCell
from models.cycles.history import CellHistory, judge_cells, judge_one
from models.cycles.measurements import CurveTable

_AGE_COLUMNS = {"cycles": "cycle", "days": "days", "hours": "hours", "Ah": "throughput_ah"}
_CAPACITY_COLUMNS = {"Ah": "capacity_ah", "%": "capacity_pct", "mAh/g": "capacity_mah_g"}


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", metavar="PATH", help="samples, cyclers' exports, or folders of them")
    add("--curves", action="store_true", help="add each discharge curve, as columns such as ah_at_3.200v")
    add("-o", "--out", type=Path, metavar="FILE", help="write the table to this new CSV file, which `predict` reads")
    add_reading_options(parser)


def run(args: argparse.Namespace) -> int:
    if args.json and args.out:
        raise InputError("--out writes CSV; with --json, redirect the output")
    cells = cells_in(args.files, read_options(args))
    problems = [each.problem for each in cells if each.problem]
    if len(cells) == len(problems) == 1:
        raise InputError(problems[0])
    rows = [row for found in cells for row in _rows(found, args, is_named=len(cells) > 1)]
    names = list(dict.fromkeys(name for row in sorted(rows, key=len, reverse=True) for name in row))
    rows = [dict.fromkeys(names) | row for row in rows]
    if args.out:
        with args.out.open("x", encoding="utf-8", newline="") as file:
            write_csv(file, names, (list(row.values()) for row in rows))
    else:
        print_rows(rows if args.json else without_empty_columns(rows), args.json)
    for problem in problems:
        note(f"prognosd: {problem}")
    if not rows:
        note("no discharge was found")
    return 2 if problems else 0


def _rows(found: FoundCell, args: argparse.Namespace, is_named: bool) -> Iterator[dict[str, object]]:
    named: dict[str, object] = {"file": found.file, "cell": found.cell} if is_named else {}
    if found.measured is None:
        yield named | {"reason": found.problem}
        return
    histories = [judge_one(found.measured)] if args.no_swaps else judge_cells(found.measured)
    for number, history in enumerate(histories, 1):
        renamed = {
            "cycle": _AGE_COLUMNS[history.age_unit],
            "capacity_ah": _CAPACITY_COLUMNS[history.measured.capacity_unit],
        }
        curves = history.measured.curves if args.curves else None
        for at, row in enumerate(history.rows()):
            own = {renamed.get(name, name): value for name, value in row.items()}
            yield (named | own | {"cell_number": number} | _date(history, at) | (_curve(curves, at) if curves else {}))


def _date(history: CellHistory, row: int) -> dict[str, str]:
    wall = history.measured.wall
    if wall is None or math.isnan(wall[row]):
        return {}
    return {"time": datetime.fromtimestamp(wall[row], UTC).replace(tzinfo=None).isoformat(timespec="seconds")}


def _curve(curves: CurveTable, row: int) -> dict[str, float | None]:
    pairs = zip(curves.voltage_v.tolist(), curves.charge[row].tolist(), strict=True)
    return {f"ah_at_{volts:.3f}v": None if math.isnan(charge) else float(f"{charge:.7g}") for volts, charge in pairs}
