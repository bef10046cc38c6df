"""`prognosd battery report`."""

import argparse
from collections.abc import Sequence
from datetime import date
from pathlib import Path

from daemon.cli.battery import predict
from daemon.cli.battery.batch import GivenCells, names_of
from daemon.cli.battery.settings import limit_text
from daemon.cli.output import cell_text, end_progress, note, print_rows, show_progress
from daemon.errors import InputError
from daemon.files.properties import CellProperties, read_properties
from daemon.report.accuracy import accuracy_of
from daemon.report.cells import ReportedCell
from daemon.report.page import BatteryReport

_MOST_LISTED = 12
_OPTIONS = ("nominal_ah", "cutoff_v", "join", "no_swaps", "column", "layouts", "features", "properties")


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--out", type=Path, required=True, metavar="FILE", help="the .html file to write, or to replace")
    add("--properties", type=Path, metavar="SHEET", help="a row for each cell: compare them by its other columns")
    add("--title", default="Battery life report", help="default: %(default)s")
    predict.configure(parser)


def run(args: argparse.Namespace) -> int:
    if args.out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out {args.out}: the name must end in .html, so that no data is written over")
    batch = GivenCells(args, args.files)
    names = names_of(batch.cells)
    sheet = CellProperties([], {}, [])
    if args.properties:
        found = zip(names, (each.found for each in batch.cells), strict=True)
        aliases = {name: [name, each.cell, *([] if each.part else [each.name, each.file])] for name, each in found}
        sheet = read_properties(args.properties, aliases)
    predictions = predict.predict(batch, args.at)
    cells = [
        ReportedCell(name, each.file, history, result, each.notes, sheet.by_cell.get(name, {}))
        for name, (each, history, result) in zip(names, predictions, strict=True)
        if history is not None and result
    ]
    show_progress("scoring the finished cells")
    report = BatteryReport(
        title=args.title,
        made=date.today(),
        end_of_life=_end_of_life(batch),
        as_of=args.at,
        cells=cells,
        accuracy=accuracy_of(
            {cell.name: cell.history for cell in cells}, batch.earlier, batch.references, batch.settings
        ),
        settings=_settings(args, batch),
        problems=batch.problems,
        properties=sheet.names,
        remarks=_remarks(sheet, cells) if args.properties else [],
    )
    args.out.write_text(report.html(), encoding="utf-8", errors="replace")
    end_progress()
    if args.plot:
        predict.plot(args.plot, predictions)
    for remark in report.remarks:
        note(remark)
    if args.json:
        print_rows([each.row() for each in predictions], as_json=True)
    else:
        failed = sum(cell.has_failed for cell in cells)
        counts = f"{len(cells) - failed} on test, {failed} failed, {len(batch.problems)} not read"
        print(f"{cell_text(str(args.out))}: {counts}")
    return batch.exit_status()


def _end_of_life(batch: GivenCells) -> str:
    whole = f"{batch.limit.nominal_ah:g} Ah" if batch.limit.nominal_ah else "its first capacity"
    return limit_text(batch.limit) + (f" of {whole}" if batch.limit.eol_pct else "")


def _settings(args: argparse.Namespace, batch: GivenCells) -> dict[str, str]:
    references = f"{len(batch.references.cells)} cells, from {_listed(args.reference)}" if args.reference else "none"
    given = {f"--{name.replace('_', '-')}": value for name in _OPTIONS if (value := getattr(args, name))}
    return {
        "Cells": _listed(args.files),
        "References": references,
        "Method": f"{args.method}, by {args.indicator}, with seed {args.seed}",
    } | {name: cell_text(value) for name, value in given.items()}


def _remarks(sheet: CellProperties, cells: Sequence[ReportedCell]) -> list[str]:
    lists = {
        "Cells with no row in the sheet": [cell.name for cell in cells if cell.name not in sheet.by_cell],
        "Rows of the sheet that name none of the cells": sheet.unmatched,
    }
    return [f"{what}: {_listed(names)}." for what, names in lists.items() if names]


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")
