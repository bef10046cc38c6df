"""What a pipeline is handed, and what it offers. Pipelines are synchronous, and know no socket and no clock."""

from collections.abc import Callable
from typing import Protocol, TypeVar

from daemon.core.messages import Message
from drivers.reading import Instant, Readings

T = TypeVar("T")


class Publish(Protocol):
    def __call__(self, name: str, message: Message, at: Instant) -> None:
        """Send `message` on its topic for the device, battery or generator `name`, stamped with `at`."""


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


class Pipeline(Protocol):
    @property
    def devices(self) -> frozenset[str]:
        """The devices whose polls it wants."""

    def on_readings(self, poll: Readings) -> None: ...

    def tick(self, now: Instant) -> None:
        """Called about once a second, also while every device is silent."""

    def close(self) -> None:
        """Save whatever a successor needs to carry on, after a restart or a changed config."""
