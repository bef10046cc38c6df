"""What the console reads from the disk: charts, the log, model versions and CSV. None of it runs on the loop."""

import asyncio
import io
import math
from collections.abc import Generator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from aiohttp import web

from daemon.cli.output import write_csv
from daemon.core.alarms import event_source
from daemon.core.display import ChartLine, ChartWork, Span
from daemon.core.exports import LOGS, Exporter, Selection, presented
from daemon.core.messages import encode_json
from daemon.core.sink import SinkPorts
from daemon.core.status import RecentEvent
from daemon.errors import InputError
from daemon.sinks.web.connections import IDLE_S
from daemon.sinks.web.console import PAGE_ROWS, Console, Document
from daemon.sinks.web.pacing import ReadingThread
from daemon.storage.history import History
from models.errors import ModelError
from models.library import Library
from models.library.folder import VersionFolder

MOST_VERSIONS = 50
MOST_DOWNLOADS = 4
_CSV_BATCH = 200
_LONGEST_TEXT = 2000
# An alarm's event says the same as its row in the alarm log, which has more to it.
_LOG = """
SELECT wall, source, kind, substr(message, 1, :longest), NULL, NULL FROM events
WHERE wall < :before AND (:source IS NULL OR source = :event_source) AND (NOT :actions OR kind LIKE 'command%')
    AND (:q = '' OR instr(lower(source || ' ' || kind || ' ' || message), :q))
UNION ALL
SELECT wall, "group" || '/' || name, change, substr(message, 1, :longest), code, severity FROM alarms
WHERE wall < :before AND (:source IS NULL OR "group" || '/' || name = :source) AND NOT :actions
    AND (:q = '' OR instr(lower("group" || '/' || name || ' ' || code || ' ' || message), :q))
ORDER BY 1 DESC LIMIT :rows
"""


class LogEntry(NamedTuple):
    wall: float
    source: str
    kind: str
    message: str
    code: str | None = None  # these two for a change of an alarm
    severity: str | None = None


class Records:
    def __init__(self, ports: SinkPorts, console: Console) -> None:
        self._views, self._path, self._console = ports.views, ports.history.path, console
        # A long download must not hold up the charts.
        self._reading, self._exporting = ReadingThread(), ReadingThread()
        self._subjects, self._now, self._downloads = ports.values, ports.clock.now, 0

    async def charts(self, request: web.Request) -> Document:
        """`from` and `to` are in the charts' x. `last` is seconds up to now, by the daemon's clock."""
        span = Span(_number(request, "from", -math.inf), _number(request, "to", math.inf))
        if "last" in request.query:
            span = Span((now := self._now().wall) - _number(request, "last", 0), now)
        work = self._views.charts(self._console.subject_of(request)[1], span)
        return {"span": span, "charts": await self._reading.run(partial(_rounded, work, "main" in request.query))}

    async def log(self, request: web.Request) -> Document:
        query = request.query
        source, text, before = query.get("source"), query.get("q", "").lower(), _number(request, "before", math.inf)
        wanted = {"source": source, "event_source": source and event_source(source), "actions": "actions" in query}
        wanted |= {"q": text, "before": before}  # type: ignore[dict-item]
        entries, older = await self._reading.run(partial(_read_log, self._path, wanted, self._views.recent_events()))
        title = self._console.alarm_title
        rows = [
            each._asdict()
            | {"title": each.code and title(each.source, each.code), "has_page": each.source in self._subjects.subjects}
            for each in entries
        ]
        return {"entries": rows, "older": older}

    async def versions(self, request: web.Request) -> Document:
        folder = self._views.library(self._console.subject_of(request)[1])
        return await self._reading.run(partial(_read_versions, folder)) if folder else {"versions": None}

    async def export(self, request: web.Request) -> web.StreamResponse:
        (subject, source), what = self._console.subject_of(request), request.match_info["export"]
        kind = self._views.kind(subject.group)
        if not (exporter := (LOGS | dict(kind.exports if kind else {})).get(what)):
            raise web.HTTPNotFound(text="There is no such export.\n")
        if self._downloads >= MOST_DOWNLOADS:
            raise web.HTTPServiceUnavailable(text="Too many downloads at once.\n", headers={"Retry-After": "5"})
        name = event_source(source) if what in LOGS else subject.name
        chosen = Selection(name, _number(request, "from", 0) or None, _number(request, "to", 0) or None)
        pieces = _csv(exporter, self._path, chosen)
        response = web.StreamResponse(
            headers={"Content-Disposition": f'attachment; filename="{subject.name}-{what}.csv"'}
        )
        response.content_type, response.charset = "text/csv", "utf-8"
        self._downloads += 1
        try:
            piece = await self._exporting.run(partial(next, pieces, b""))  # a refusal comes before the first byte
            await response.prepare(request)
            while piece:
                await asyncio.wait_for(response.write(piece), IDLE_S)
                piece = await self._exporting.run(partial(next, pieces, b""))
        except (TimeoutError, ConnectionError, InputError):
            if not response.prepared:
                raise
            if request.transport:  # half a file must not look like a whole one
                request.transport.abort()
        finally:
            self._downloads -= 1
            self._exporting.later(pieces.close)
        return response

    def close(self) -> None:
        self._reading.close()
        self._exporting.close()


def _number(request: web.Request, name: str, default: float) -> float:
    if name not in request.query:
        return default
    with suppress(ValueError):
        if abs(value := float(request.query[name])) < 1e12:
            return value
    raise web.HTTPBadRequest(text=f"`{name}` must be a number.\n")


def _rounded(work: ChartWork, is_main_only: bool) -> msgspec.Raw:
    """To the digits that a chart can show, which halves the answer."""
    charts = work()[: 1 if is_main_only else None]
    for chart in charts:
        chart.lines = {
            role: ChartLine([round(each, 3) for each in x], [each and float(f"{each:.5g}") for each in y])
            for role, (x, y) in chart.lines.items()
        }
    return msgspec.Raw(encode_json(charts))


def _read_log(path: Path, wanted: dict[str, Any], recent: Sequence[RecentEvent]) -> tuple[list[LogEntry], float | None]:
    """A page of it, newest first, and the time before which the next page starts."""
    params = wanted | {"rows": 2 * PAGE_ROWS + 1, "longest": _LONGEST_TEXT}
    stored = [LogEntry(*row) for row in History.read_only(path).query(_LOG, params)]  # type: ignore[arg-type]
    unsaved = [
        LogEntry(each.wall, each.source, each.kind, each.message[:_LONGEST_TEXT])
        for each in recent
        if each.wall < wanted["before"] and wanted["event_source"] in (None, each.source)
        if wanted["q"] in f"{each.source} {each.kind} {each.message}".lower()
        if each.kind.startswith("command") or not wanted["actions"]
    ]
    entries = sorted(dict.fromkeys([*stored, *unsaved]), key=lambda each: -each.wall)
    changes = [each for each in entries if each.code]

    def repeats_an_alarm(event: LogEntry) -> bool:
        return any(
            (event_source(each.source), each.message) == (event.source, event.message)
            and abs(each.wall - event.wall) < 1
            for each in changes
        )

    entries = [each for each in entries if each.code or not repeats_an_alarm(each)]
    is_whole = len(entries) <= PAGE_ROWS and len(stored) <= 2 * PAGE_ROWS
    return entries[:PAGE_ROWS], None if is_whole else entries[:PAGE_ROWS][-1].wall


def _read_versions(folder: Path) -> Document:
    index, files, versions = Library(folder, read_only=True).index(), VersionFolder(folder), []
    for number in reversed(files.numbers()[-MOST_VERSIONS:]):
        try:
            manifest = files.manifest(number)
        except ModelError as error:
            versions.append({"version": number, "reason": f"It cannot be read: {error}"})
        else:
            versions.append({"version": number, "created": manifest.created, "reason": manifest.reason})
    return {"versions": versions, "live": index.live, "pinned": index.pinned}


def _csv(exporter: Exporter, path: Path, chosen: Selection) -> Generator[bytes, None, None]:
    """Its connection is opened, read and closed by whichever thread drives it."""
    header, rows = presented(exporter(History.read_only(path), chosen))
    batch = [header, *islice(rows, _CSV_BATCH)]
    while batch:
        write_csv(text := io.StringIO(), batch[0], batch[1:])
        yield text.getvalue().encode(errors="replace")
        batch = list(islice(rows, _CSV_BATCH))
