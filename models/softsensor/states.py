"""The states that a generator can be in, and the one table of what moves it between them."""

from enum import Enum, StrEnum, auto
from typing import NamedTuple


class PlantState(StrEnum):
    RUNNING_WELL = "running_well"
    OFF = "off"
    WARMING_UP = "warming_up"
    INPUT_WRONG = "input_wrong"
    ANALYSER_ZEROING = "analyser_zeroing"
    ANALYSER_WRONG = "analyser_wrong"
    PLANT_CHANGED = "plant_changed"
    CANNOT_TELL = "cannot_tell"


class Sign(Enum):
    """What the inputs, the power and the analyser show together."""

    STOPPED = auto()
    BAD_INPUT = auto()
    NO_READING = auto()  # the analyser is flagged, holds its reading or shows zero
    WILD_READING = auto()
    AGREEMENT = auto()
    SHIFT = auto()
    CONFLICT = auto()
    TIME_UP = auto()  # the state has lasted as long as it may


class Diagnosis(NamedTuple):
    state: PlantState
    since: float
    reason: str | None = None  # for people
    suspect: str | None = None  # the input that is wrong, or may be


_ANYWHERE = {Sign.STOPPED: PlantState.OFF, Sign.BAD_INPUT: PlantState.INPUT_WRONG}
_RUNNING = _ANYWHERE | {
    Sign.NO_READING: PlantState.ANALYSER_ZEROING,
    Sign.WILD_READING: PlantState.ANALYSER_WRONG,
    Sign.AGREEMENT: PlantState.RUNNING_WELL,
    Sign.SHIFT: PlantState.PLANT_CHANGED,
    Sign.CONFLICT: PlantState.CANNOT_TELL,
}
# A sign that a state does not list leaves it as it is.
TRANSITIONS: dict[PlantState, dict[Sign, PlantState]] = {
    PlantState.RUNNING_WELL: _RUNNING,
    PlantState.OFF: dict.fromkeys(_RUNNING, PlantState.WARMING_UP) | _ANYWHERE,
    PlantState.WARMING_UP: _ANYWHERE | {Sign.TIME_UP: PlantState.RUNNING_WELL},
    PlantState.INPUT_WRONG: _RUNNING,
    PlantState.ANALYSER_ZEROING: _RUNNING | {Sign.TIME_UP: PlantState.ANALYSER_WRONG},
    PlantState.ANALYSER_WRONG: _RUNNING | {Sign.NO_READING: PlantState.ANALYSER_WRONG},
    PlantState.PLANT_CHANGED: _RUNNING,
    PlantState.CANNOT_TELL: _RUNNING,
}
