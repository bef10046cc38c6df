"""What control keeps: the target and hold that must outlive a restart, and the log of writes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from daemon.storage.history import History
from models.library.disk import write_atomically
from models.library.sealed import DamagedError, seal, unseal

_WRITE_COLUMNS = ("time", "generator", "point", "before", "value", "read_back", "error", "target")


class Remembered(msgspec.Struct, frozen=True):
    hold: str | None = None  # lasts until an operator resumes
    target: float | None = None  # set by a command
    configured_target: float | None = None  # when that command came: a later edit of the config wins


def load_remembered(path: Path) -> Remembered:
    try:
        return unseal(path.read_bytes(), Remembered, str(path))
    except FileNotFoundError:
        return Remembered()
    except (DamagedError, OSError) as error:
        return Remembered(hold=f"an earlier hold or target may have been lost ({error})")


def save_remembered(path: Path, remembered: Remembered) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, seal(remembered))


class WriteLog:
    def __init__(self, history: History, generator: str) -> None:
        self._history, self._generator = history, generator
        history.create(
            "CREATE TABLE IF NOT EXISTS control_writes (wall REAL, generator TEXT, point TEXT,"
            " before REAL, value REAL, read_back REAL, error TEXT, target REAL)"
        )
        history.expire("control_writes", "wall")

    def add(
        self,
        wall: float,
        point: str,
        before: float | None,
        value: float,
        read_back: float | None,
        error: str | None,
        target: float,
    ) -> None:
        row = (wall, self._generator, point, before, value, read_back, error, target)
        self._history.write("INSERT INTO control_writes VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)


def export_writes(history: History) -> tuple[tuple[str, ...], Iterator[tuple[Any, ...]]]:
    return _WRITE_COLUMNS, history.rows("SELECT * FROM control_writes ORDER BY rowid")
