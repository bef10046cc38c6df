"""The thread that writes and syncs files for the pipelines, in order, so that a slow card does not hold up polling."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


class DiskThread:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._thread = ThreadPoolExecutor(1, "disk")

    def submit(self, work: Callable[[], T], done: Callable[[T], None], failed: Callable[[Exception], None]) -> None:
        def report(future: Future[T]) -> None:
            error = future.exception()
            if isinstance(error, Exception):
                self._loop.call_soon_threadsafe(failed, error)
            else:
                self._loop.call_soon_threadsafe(done, future.result())

        self._thread.submit(work).add_done_callback(report)

    async def run(self, work: Callable[[], T]) -> T:
        return await self._loop.run_in_executor(self._thread, work)

    def wait_until_idle(self) -> None:
        self._thread.submit(lambda: None).result()
