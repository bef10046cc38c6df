"""Work for readers shares the event loop and the interpreter with polling, and gives way to it."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import TypeVar

from aiohttp import web

T = TypeVar("T")
SLICE_S = 0.002  # of work on the loop, before polling gets a turn
REST_S = 0.001
MOST_WAITING = 48
# A poll wakes the loop several times, and each waits this long for a thread that computes. The default is 5 ms.
SWITCH_S = 0.0005


class Turns:
    """One job at a time, and a quick refusal when too many wait."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._waiting = 0

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        if self._waiting >= MOST_WAITING:
            raise web.HTTPServiceUnavailable(text="Too many requests at once.\n", headers={"Retry-After": "5"})
        self._waiting += 1
        try:
            async with self._turn:
                await asyncio.sleep(REST_S)
                yield
        finally:
            self._waiting -= 1


class ReadingThread(Turns):
    """For the history and the libraries. A query's rows must be fetched on the thread that began it."""

    def __init__(self) -> None:
        super().__init__()
        sys.setswitchinterval(SWITCH_S)
        self._thread = ThreadPoolExecutor(1, "console")

    async def run(self, work: Callable[[], T]) -> T:
        async with self.turn():
            return await asyncio.get_running_loop().run_in_executor(self._thread, work)

    def later(self, work: Callable[[], None]) -> None:
        self._thread.submit(work)

    def close(self) -> None:
        self._thread.shutdown(wait=False)


async def in_slices(items: Iterable[T]) -> list[T]:
    """For work that touches the pipelines, and so must be done on the loop."""
    found = []
    slice_end = time.monotonic() + SLICE_S
    for item in items:
        found.append(item)
        if time.monotonic() > slice_end:
            await asyncio.sleep(REST_S)
            slice_end = time.monotonic() + SLICE_S
    return found
