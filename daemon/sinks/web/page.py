"""The status page: chooses and orders what the template shows."""

import math
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

import jinja2

from daemon.core.status import Status
from daemon.pipelines.battery.status import BatteryChart, BatteryStatus
from daemon.pipelines.ozone.status import OzoneChart
from daemon.sinks.web import charts

MOST_CHARTS = 3  # of each kind, until the reader picks one
MOST_EVENTS = 15


class Page:
    def __init__(
        self, battery_chart: Callable[[str], BatteryChart | None], ozone_chart: Callable[[str], OzoneChart | None]
    ) -> None:
        environment = jinja2.Environment(
            autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
        )
        environment.filters.update(number=_number, percent=_percent, span=_span, utc=_utc)
        # The template asks for each chart as it comes to it, so that the work is spread over the rendering.
        environment.globals.update(
            area=charts,
            battery_drawing=lambda name: (chart := battery_chart(name)) and charts.battery_drawing(chart),
            ozone_drawing=lambda name: (chart := ozone_chart(name)) and charts.ozone_drawing(chart),
        )
        self._template = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))

    def parts(self, status: Status, cell: str | None, generator: str | None) -> Iterator[str]:
        """`cell` and `generator` pick the charts."""
        cells = sorted(status.batteries.values(), key=_urgency)
        return self._template.generate(
            status=status,
            cells=cells,
            devices=sorted(status.devices, key=lambda device: device.online),
            events=status.events[:MOST_EVENTS],
            charted_cells=_charted([battery.name for battery in cells], cell),
            charted_generators=_charted(list(status.ozone), generator),
        )


def _urgency(cell: BatteryStatus) -> tuple[float, float]:
    return math.inf if cell.rul_cycles is None else cell.rul_cycles, cell.rul_low or 0


def _charted(names: Sequence[str], picked: str | None) -> Sequence[str]:
    return [picked] if picked and picked in names else names[:MOST_CHARTS]


def _number(value: float | None, digits: int = 4, unit: str | None = None) -> str:
    if value is None:
        return "\N{EN DASH}"
    is_whole = isinstance(value, int) or abs(value) >= 10 ** (digits - 1)
    return f"{value:{'.0f' if is_whole else f'#.{digits}g'}} {unit or ''}".rstrip()


def _percent(share: float | None) -> str:
    return _number(None) if share is None else f"{share:z.1%}"


def _span(seconds: float) -> str:
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def _utc(wall: float) -> str:
    return datetime.fromtimestamp(wall, UTC).strftime("%Y-%m-%d %H:%M:%S")
