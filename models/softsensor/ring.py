"""The latest rows of a stream, in bounded memory."""

from collections.abc import Sequence

import numpy as np

from models.arrays import Floats


class Ring:
    def __init__(self, capacity: int, width: int) -> None:
        self._rows = np.empty((capacity, width))
        self._added = 0

    def __len__(self) -> int:
        return min(self._added, len(self._rows))

    def add(self, row: Sequence[float] | Floats) -> None:
        self._rows[self._added % len(self._rows)] = row
        self._added += 1

    def extend(self, rows: Floats) -> None:
        self._rows[np.arange(self._added, self._added + len(rows)) % len(self._rows)] = rows
        self._added += len(rows)

    def clear(self) -> None:
        self._added = 0

    def rows(self) -> Floats:
        """A copy, oldest first."""
        return np.roll(self._rows[: len(self)], -self._added, axis=0)
