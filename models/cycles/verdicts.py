"""What the judge can find: of one measurement, and of a cell's history as a whole."""

from enum import IntEnum
from typing import NamedTuple


class Verdict(IntEnum):
    VALID = 0
    FLAGGED = 1  # by the table itself, or it has no capacity
    FAULTY = 2  # its data cannot be trusted
    PARTIAL = 3  # it began or ended early
    OTHER_CONDITIONS = 4  # another rate, temperature or depth, which has not lasted
    FORMATION = 5  # before the cell had settled
    EXCURSION = 6  # a departure from the trend that has passed, or has yet to last


class ConditionChange(NamedTuple):
    """A change that has lasted. From here on, capacities are scaled to continue the trend before it."""

    age: float
    capacity_share: float  # what the cell gives under the new conditions, over what it gives under the first
    conditions: str


class Swap(NamedTuple):
    """Another cell is inferred to have taken the place of the one before."""

    row: int  # the new cell's first, among all the measurements that were judged
    age: float  # as the measurements number it
    evidence: str
