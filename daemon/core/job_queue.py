"""Hands an executor one job at a time, so that thousands of them hold up neither its other work nor the disk."""

from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from daemon.core.ports import Executor

T = TypeVar("T")


class JobQueue:
    """Each owner has at most one job. The next starts when `after` calls back, as `History.after_commit` does."""

    def __init__(self, executor: Executor, after: Callable[[Callable[[], None]], None] = lambda then: then()) -> None:
        self._executor, self._after = executor, after
        self._waiting: OrderedDict[object, tuple[Any, Any, Any]] = OrderedDict()
        self._running: object = None
        self._is_busy = False

    def submit(
        self, owner: object, work: Callable[[], T], done: Callable[[T], None], failed: Callable[[Exception], None]
    ) -> None:
        self._waiting[owner] = work, done, failed
        if not self._is_busy:
            self._start_next()

    def hurry(self, owner: object) -> None:
        if owner in self._waiting:
            self._waiting.move_to_end(owner, last=False)

    def cancel(self, owner: object) -> None:
        """The owner hears nothing more of its job, even if that is under way."""
        self._waiting.pop(owner, None)
        if owner is self._running:
            self._running = None

    def _start_next(self) -> None:
        self._is_busy = bool(self._waiting)
        if self._waiting:
            self._running, (work, done, failed) = self._waiting.popitem(last=False)
            self._executor(work, partial(self._finish, done), partial(self._finish, failed))

    def _finish(self, then: Callable[[Any], None], outcome: object) -> None:
        owner, self._running = self._running, None
        try:
            if owner is not None:
                then(outcome)
        finally:
            self._after(self._start_next)
