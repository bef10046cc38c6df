"""A cap on connections, and an end to idle ones: polling and the history need file descriptors too."""

import asyncio
import time
from collections.abc import Callable
from typing import cast

from aiohttp import web
from aiohttp.typedefs import Handler

MOST_CONNECTIONS = 128
IDLE_S = 15.0


class ConnectionLimit:
    """A connection is idle until its request's headers are whole, so sending them slowly does not keep it."""

    def __init__(self) -> None:
        self._idle_since: dict[asyncio.Transport, float] = {}  # the longest idle first
        self._busy: set[asyncio.Transport] = set()

    def before(self, make_protocol: Callable[[], asyncio.Protocol]) -> Callable[[], asyncio.Protocol]:
        admit = self._admit

        class Admission(asyncio.Protocol):
            def connection_made(self, transport: asyncio.BaseTransport) -> None:
                transport.set_protocol(protocol := make_protocol())
                protocol.connection_made(transport)
                admit(cast(asyncio.Transport, transport))

        return Admission

    @web.middleware
    async def middleware(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if (transport := request.transport) is None:
            raise web.HTTPRequestTimeout
        self._idle_since.pop(transport, None)
        self._busy.add(transport)
        try:
            return await handler(request)
        finally:
            self._busy.discard(transport)
            self._idle_since[transport] = time.monotonic()

    async def close_idle(self) -> None:
        """Until cancelled."""
        while True:
            await asyncio.sleep(IDLE_S / 10)
            for transport, since in list(self._idle_since.items()):
                if time.monotonic() - since > IDLE_S:
                    self._close(transport)

    def _admit(self, transport: asyncio.Transport) -> None:
        """The longest idle makes way, so that no one who holds connections open can lock an operator out."""
        self._idle_since = {each: since for each, since in self._idle_since.items() if not _is_gone(each)}
        self._idle_since[transport] = time.monotonic()
        if len(self._idle_since) + len(self._busy) > MOST_CONNECTIONS:
            self._close(next(iter(self._idle_since)))

    def _close(self, transport: asyncio.Transport) -> None:
        del self._idle_since[transport]
        transport.abort()


def _is_gone(transport: asyncio.Transport) -> bool:
    """One that is closing keeps its descriptor for as long as its peer leaves the last answer unread."""
    return transport.is_closing() and not transport.get_write_buffer_size()
