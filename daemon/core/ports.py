"""What a pipeline is handed. Pipelines are synchronous, and know no socket and no clock of their own."""

import logging
from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeVar

from daemon.core.alarms import INTERNAL, AlarmBoard, AlarmRule, event_source
from daemon.core.latest import LatestValues
from daemon.core.messages import Alarm, Event, Message, Publish
from daemon.core.state import StateStore
from daemon.storage.history import History
from drivers.reading import Instant

T = TypeVar("T")
log = logging.getLogger(__name__)


class Executor(Protocol):
    def __call__(self, work: Callable[[], T], done: Callable[[T], None], failed: Callable[[Exception], None]) -> None:
        """Run `work` elsewhere, then call one of `done` and `failed` on the caller's thread.

        Work for the worker process must be picklable: a `functools.partial` of a module-level function.
        """


def run_inline(work: Callable[[], T], done: Callable[[T], None], failed: Callable[[Exception], None]) -> None:
    """The executor of file commands and tests."""
    try:
        result = work()
    except Exception as error:
        failed(error)
    else:
        done(result)


class WritePoint(Protocol):
    def __call__(self, point: str, value: float, done: Callable[[float | None, str | None], None]) -> None:
        """Write `device.point` once and read it back. `done` gets the value read back, or None and the reason."""


class Executors(NamedTuple):
    """Where slow work runs. Forecasts go ahead of training, and the disk thread works in order."""

    forecast: Executor = run_inline
    train: Executor = run_inline
    disk: Executor = run_inline
    # A process of its own for each key, for work that may hang, as reading from a share can.
    apart: Callable[[str], Executor] = lambda _: run_inline


class Ports(NamedTuple):
    """All that one call of a pipeline writes, stores and publishes is committed in one transaction."""

    now: Callable[[], Instant]
    publish: Publish
    alarms: AlarmBoard
    latest: LatestValues
    history: History
    state: StateStore
    executors: Executors
    write: WritePoint


class Reporter:
    """Publishes the messages, events and alarms of one `source`, such as `ozone/gen1`."""

    def __init__(self, ports: Ports, source: str) -> None:
        self.source, self.name = source, source.partition("/")[2]
        self._publish, self._now, self._alarms = ports.publish, ports.now, ports.alarms

    def publish(self, message: Message, at: Instant | None = None) -> None:
        self._publish(self.name, message, at or self._now())

    def event(self, kind: str, message: str) -> None:
        self.publish(Event(kind, event_source(self.source), message))

    def check(self, rule: AlarmRule, problem: str | None, cause: str = "") -> None:
        """Say what is wrong and what to do, or None if nothing is. While that is not known, say nothing."""
        self._alarms.check(self.source, rule, problem, cause)

    def check_limit(self, rule: AlarmRule, value: float, limit: float, clear_at: float, problem: str) -> None:
        """The alarm is raised above `limit`, and then lasts until the value is down to `clear_at`."""
        self.check(rule, problem if value > (clear_at if self.alarm(rule) else limit) else None)

    def alarm(self, rule: AlarmRule) -> Alarm | None:
        """None unless it is active."""
        return self._alarms.active.get(f"{self.source}/{rule.code}")

    def crashed(self, error: Exception, part: str = "") -> None:
        """A mistake of ours in one part must not stop the others, nor fill the journal."""
        if not self.alarm(INTERNAL):
            log.error("%s failed", part or self.source, exc_info=error)
        self.check(INTERNAL, f"{part or self.source} failed: {error!r}. Report this, with the log")
        self.check(INTERNAL, None)
