"""The sink that serves the status page and the metrics."""

import asyncio
from pkgutil import resolve_name

from config.service import Http
from daemon.core.sink import Sink


class WebSink(Sink):
    section = Http

    async def run(self) -> None:
        # aiohttp is slow to import, and polling must not wait for that.
        serve = await asyncio.to_thread(resolve_name, "daemon.sinks.web.server:serve")
        await serve(self.settings, self.ports)
