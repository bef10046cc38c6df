"""The demo's followed folder: two of NASA's cells have finished, and a third gains a row now and then."""

from itertools import count
from pathlib import Path

from daemon.data import NASA_TABLES

SECTION = '[batteries.nasa]\nfollow = "exports/{cell}.csv"\nscan_s = 1\neol_ah = 1.4\n'
_FINISHED, _ON_TEST = ("B0006", "B0018"), "B0005"
_FIRST_ROWS, _TURNS_A_ROW = 50, 3


class ExportingCycler:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for cell in _FINISHED:
            (folder / f"{cell}.csv").write_bytes((NASA_TABLES / f"{cell}.csv").read_bytes())
        self._path, self._turns = folder / f"{_ON_TEST}.csv", count()
        lines = (NASA_TABLES / self._path.name).read_bytes().splitlines(keepends=True)
        if not self._path.exists():
            self._path.write_bytes(b"".join(lines[: 1 + _FIRST_ROWS]))
        self._lines = iter(lines[self._path.read_bytes().count(b"\n") :])

    def advance(self) -> str | None:
        """Returns what happened, if it is worth telling."""
        turn = next(self._turns)
        if turn % _TURNS_A_ROW == 0:
            with self._path.open("ab") as file:
                file.write(next(self._lines, b""))
        return None if turn else f"a cycler is writing NASA's recording of {_ON_TEST} to exports/, which is followed"
