"""The HTTP server. It shares the event loop with polling, and gives way to it."""

import asyncio
import ipaddress
import logging
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from config.service import Http
from daemon.core.sink import SinkPorts
from daemon.errors import InputError
from daemon.sinks.web.metrics import metric_lines
from daemon.sinks.web.page import StatusPage

SLICE_S = 0.001  # of rendering, before polling gets a turn
REST_S = 0.002  # after each slice, so that no number of readers takes more than a third of the loop's time
MOST_WAITING = 32
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
}

log = logging.getLogger(__name__)
# A port scanner's nonsense is no reason for a traceback in the journal.
log.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)))


async def serve(http: Http, ports: SinkPorts) -> None:
    """Until cancelled."""
    page, renderer = StatusPage(ports.chart), _Renderer()

    async def show_page(request: web.Request) -> web.Response:
        return await renderer.respond(lambda: page.parts(ports.status(), request.query), "text/html")

    async def show_metrics(request: web.Request) -> web.Response:
        return await renderer.respond(lambda: metric_lines(ports.status()), "text/plain; version=0.0.4")

    @web.middleware
    async def refuse_foreign_names(request: web.Request, handler: Handler) -> web.StreamResponse:
        """Otherwise a web site could point its own name at 127.0.0.1, and read the page through a local browser."""
        if all(_is_loopback(address[0]) for address in runner.addresses) and not _names_this_machine(request, http):
            raise web.HTTPMisdirectedRequest(text="This server answers to localhost only. See `host` under [http].\n")
        return await handler(request)

    app = web.Application(middlewares=[refuse_foreign_names])
    app.add_routes([web.get("/", show_page), web.get("/metrics", show_metrics)])
    app.add_routes([_asset("page.css", "text/css"), _asset("page.js", "text/javascript")])
    runner = web.AppRunner(app, access_log=None, logger=log, keepalive_timeout=30, shutdown_timeout=1)
    await runner.setup()
    try:
        site = web.TCPSite(runner, http.host, http.port)
        await site.start()
        log.info("the status page is at %s/", site.name)
        await asyncio.Event().wait()
    except (OSError, UnicodeError) as error:
        raise InputError(f"http: cannot listen on {http.host} port {http.port}: {error}") from None
    finally:
        await runner.cleanup()


class _Renderer:
    """Renders one response at a time, in slices. A thread would not do: it would hold the interpreter as long."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._waiting = 0

    async def respond(self, render: Callable[[], Iterator[str]], content_type: str) -> web.Response:
        if self._waiting >= MOST_WAITING:
            raise web.HTTPServiceUnavailable(text="Too many requests at once.\n", headers={"Retry-After": "5"})
        self._waiting += 1
        try:
            async with self._turn:
                text = await _collect(render)
        finally:
            self._waiting -= 1
        headers = _HEADERS | {"Content-Type": f"{content_type}; charset=utf-8"}
        return web.Response(body=text.encode(errors="replace"), headers=headers)


async def _collect(render: Callable[[], Iterator[str]]) -> str:
    await asyncio.sleep(REST_S)
    parts = []
    slice_end = time.monotonic() + SLICE_S
    for part in render():
        parts.append(part)
        if time.monotonic() > slice_end:
            await asyncio.sleep(REST_S)
            slice_end = time.monotonic() + SLICE_S
    return "".join(parts)


def _asset(name: str, content_type: str) -> web.RouteDef:
    text = Path(__file__).with_name(name).read_text("utf-8")

    async def show(request: web.Request) -> web.Response:
        return web.Response(text=text, content_type=content_type, headers=_HEADERS)

    return web.get(f"/{name}", show)


def _names_this_machine(request: web.Request, http: Http) -> bool:
    try:
        name = request.url.host or ""
    except ValueError:
        return False
    return name in ("localhost", http.host.lower()) or _is_loopback(name)


def _is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False
