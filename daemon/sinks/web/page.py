"""The status page: chooses and orders what the template shows."""

from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path

import jinja2
from msgspec.structs import replace

from daemon.cli.output import span_text
from daemon.core.status import Chart, Status
from daemon.sinks.web import charts


class StatusPage:
    def __init__(self, chart: Callable[[str], Chart | None]) -> None:
        environment = jinja2.Environment(
            autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
        )
        environment.filters.update(number=_number, percent=_percent, span=span_text, utc=_utc)
        # The template asks for each chart as it comes to it, so that the work is spread over the rendering.
        environment.globals.update(area=charts, drawing_of=lambda source: charts.draw(chart(source)))
        self._template = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))

    def parts(self, status: Status, query: Mapping[str, str]) -> Iterator[str]:
        """`query` picks the charts."""
        urgent_first = {kind: sorted(parts, key=kind.urgency) for kind, parts in status.parts.items()}
        return self._template.generate(status=replace(status, parts=urgent_first).document(), query=query)


def _number(value: float | None, digits: int = 4, unit: str | None = None) -> str:
    if value is None:
        return "\N{EN DASH}"
    is_whole = isinstance(value, int) or abs(value) >= 10 ** (digits - 1)
    return f"{value:{'.0f' if is_whole else f'#.{digits}g'}} {unit or ''}".rstrip()


def _percent(share: float | None) -> str:
    return _number(None) if share is None else f"{share:z.1%}"


def _utc(wall: float) -> str:
    return datetime.fromtimestamp(wall, UTC).strftime("%Y-%m-%d %H:%M:%S")
