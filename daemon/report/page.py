"""Puts the report together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from importlib.metadata import version
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from daemon.report import figures
from daemon.report.accuracy import LEAST_SCORED, Accuracy
from daemon.report.cells import ReportedCell, next_to_fail, ranked
from daemon.report.groups import comparisons, lives_of
from models.life.backtest import SHORTEST_LIFE


@dataclass(frozen=True, kw_only=True)
class BatteryReport:
    title: str
    made: date
    end_of_life: str
    as_of: float | None  # the age after which measurements were ignored
    cells: Sequence[ReportedCell]
    accuracy: Accuracy
    settings: Mapping[str, str]
    problems: Sequence[str]  # why files or cells are missing
    properties: Sequence[str] = ()  # the columns of the sheet
    remarks: Sequence[str] = ()  # on the sheet

    def html(self) -> str:
        templates = Environment(
            loader=FileSystemLoader(Path(__file__).parent),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        templates.filters |= {"amount": _amount, "share": _share, "counted": _counted}
        cells = ranked(self.cells)
        by_unit = {
            unit: [cell for cell in cells if cell.history.age_unit == unit]
            for unit in sorted({cell.history.age_unit for cell in cells})
        }
        return templates.get_template("report.html").render(
            vars(self),
            cells=cells,
            next_to_fail=next_to_fail(cells),
            by_unit=by_unit,
            numbers={cell: number for number, cell in enumerate(cells, 1)},
            furthest={unit: figures.furthest_age(each) for unit, each in by_unit.items()},
            comparisons=comparisons(cells, self.properties),
            figures=figures,
            lives_of=lives_of,
            least_scored=LEAST_SCORED,
            shortest_life=SHORTEST_LIFE,
            version=version("prognosd"),
        )


def _amount(value: float | None) -> str:
    if value is None:
        return "\N{EN DASH}"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _share(value: float | None, digits: int = 0) -> str:
    return "\N{EN DASH}" if value is None else f"{value:.{digits}%}"


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
