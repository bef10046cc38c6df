"""When control takes its turn: each period, and at once after a step in an input or the target."""

import math


class ControlSchedule:
    def __init__(self, period_s: float, may_hurry: bool) -> None:
        self._period_s, self._may_hurry = period_s, may_hurry
        self._due = self._rested = -math.inf
        self._is_hurried = False

    def hurry(self) -> None:
        self._is_hurried = self._may_hurry

    def moved(self, mono: float) -> None:
        """`max_step` is a limit per period, so the next turn comes no sooner than a whole one after a move."""
        self._due = self._rested = mono + self._period_s

    def take_turn(self, mono: float) -> bool:
        is_hurried, self._is_hurried = self._is_hurried, False
        if is_hurried and mono >= self._rested:
            self.moved(mono)
            return True
        if mono < self._due:
            return False
        # Counting from when it was due keeps the pace, though turns can only be taken at polls.
        self._due = (self._due if mono - self._due < self._period_s / 2 else mono) + self._period_s
        return True
