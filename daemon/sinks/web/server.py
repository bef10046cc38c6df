"""The HTTP server: its routes, and what goes with every answer."""

import asyncio
import gzip
import hashlib
import logging
from collections.abc import Awaitable, Callable
from pathlib import Path

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from config.schema import Config
from config.service import Http
from daemon.core.dispatch import LARGEST_COMMAND
from daemon.core.messages import encode_json
from daemon.core.sink import SinkPorts
from daemon.errors import USER_ERRORS, InputError
from daemon.sinks.web.access import Access, is_loopback
from daemon.sinks.web.actions import Actions
from daemon.sinks.web.connections import ConnectionLimit
from daemon.sinks.web.console import Console, Document
from daemon.sinks.web.metrics import metric_lines
from daemon.sinks.web.pacing import Turns, in_slices
from daemon.sinks.web.records import Records

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'self'"
)
_HEADERS = {"Content-Security-Policy": _POLICY, "X-Content-Type-Options": "nosniff", "Referrer-Policy": "same-origin"}
_STATIC = Path(__file__).with_name("static")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}

log = logging.getLogger(__name__)
# A port scanner's nonsense is no reason for a traceback in the journal.
log.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)))


async def serve(http: Http, config: Config, token: str | None, ports: SinkPorts) -> None:
    """Until cancelled."""
    access, limit = Access(http, token), ConnectionLimit()
    console = Console(ports, config.site, access.has_actions)
    records = Records(ports, console)

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        access.check_host(request)
        try:
            return await handler(request)
        except USER_ERRORS as error:
            raise web.HTTPInternalServerError(text=f"{error}\n") from None

    app = web.Application(middlewares=[limit.middleware, guard], client_max_size=LARGEST_COMMAND + 1)
    app.on_response_prepare.append(_add_headers)
    app.add_routes(_routes(ports, console, records, Actions(ports, access, Path(config.state_dir))))
    app.add_routes(await asyncio.to_thread(_static_routes))
    runner = web.AppRunner(app, access_log=None, logger=log, shutdown_timeout=1, auto_decompress=False)
    await runner.setup()
    assert runner.server
    listener = None
    try:
        listener = await asyncio.get_running_loop().create_server(limit.before(runner.server), http.host, http.port)
        access.is_loopback_only = all(is_loopback(each.getsockname()[0]) for each in listener.sockets)
        log.info("the console is at http://%s:%d/", f"[{http.host}]" if ":" in http.host else http.host, http.port)
        await limit.close_idle()
    except (OSError, UnicodeError) as error:
        raise InputError(f"http: cannot listen on {http.host} port {http.port}: {error}") from None
    finally:
        if listener:
            listener.close()
        await runner.cleanup()
        records.close()


def _routes(ports: SinkPorts, console: Console, records: Records, actions: Actions) -> list[web.RouteDef]:
    whole_plant, views = Turns(), Turns()

    async def metrics(request: web.Request) -> web.Response:
        async with whole_plant.turn():
            text = "".join(await in_slices(metric_lines(ports.status())))
        return await _answer(request, text.encode(errors="replace"), "text/plain; version=0.0.4")

    def api(document: Callable[[], object]) -> Handler:
        async def show(request: web.Request) -> web.Response:
            async with whole_plant.turn():
                body = encode_json(document())
            return await _answer(request, body)

        return show

    def view(make: Callable[[web.Request], Awaitable[Document]]) -> Handler:
        async def show(request: web.Request) -> web.Response:
            async with views.turn():
                body = encode_json(await make(request) | {"frame": await console.frame()})
            return await _answer(request, body)

        return show

    def record(read: Callable[[web.Request], Awaitable[Document]]) -> Handler:
        async def show(request: web.Request) -> web.Response:
            return await _answer(request, encode_json(await read(request)))

        return show

    return [
        web.get("/metrics", metrics),
        web.get("/api/status", api(lambda: ports.status().document())),
        web.get("/api/alarms", api(ports.alarms.worst_first)),
        web.post("/api/commands", actions.command),
        web.post("/api/commands/{command}", actions.upload),
        # These are the page's own, and change with it.
        web.get("/view/frame", view(console.nothing)),
        web.get("/view/overview", view(console.overview)),
        web.get("/view/alarms", view(console.alarms)),
        web.get("/view/log", record(records.log)),
        web.get("/view/list/{group}", view(console.listing)),
        web.get("/view/subject/{group}/{name}", view(console.subject)),
        web.get("/view/subject/{group}/{name}/charts", record(records.charts)),
        web.get("/view/subject/{group}/{name}/versions", record(records.versions)),
        web.get("/view/subject/{group}/{name}/{export}.csv", records.export, allow_head=False),
    ]


async def _answer(
    request: web.Request, body: bytes, content_type: str = "application/json", packed: bytes | None = None
) -> web.Response:
    headers = {"Content-Type": f"{content_type}; charset=utf-8", "Vary": "Accept-Encoding"}
    if len(body) > 1000 and "gzip" in request.headers.get("Accept-Encoding", ""):
        body, headers["Content-Encoding"] = packed or await asyncio.to_thread(gzip.compress, body, 3), "gzip"
    return web.Response(body=body, headers=headers)


def _static_routes() -> list[web.RouteDef]:
    """Each file is held in memory. A browser asks again at each load, so it never mixes two releases."""

    def route(path: Path) -> web.RouteDef:
        body, kind = path.read_bytes(), _TYPES[path.suffix]
        packed = gzip.compress(body)
        tag = f'W/"{hashlib.sha256(body).hexdigest()[:16]}"'

        async def show(request: web.Request) -> web.Response:
            is_known = request.headers.get("If-None-Match") == tag
            response = web.Response(status=304) if is_known else await _answer(request, body, kind, packed)
            response.headers.update({"ETag": tag, "Cache-Control": "no-cache"})
            return response

        return web.get(f"/{path.relative_to(_STATIC)}".removesuffix("index.html"), show)

    return [route(path) for path in _STATIC.rglob("*") if path.suffix in _TYPES]


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
