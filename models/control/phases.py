"""Who has the setpoints, and the one table of every hold and hand-over."""

from enum import Enum, StrEnum, auto


class Phase(StrEnum):
    STANDING_BY = "standing_by"  # the plant does not want control
    HOLDING = "holding"  # it does, but control cannot serve; nobody else has moved a setpoint
    HANDED_BACK = "handed_back"  # the same, and the plant has taken the setpoints
    STEPPING_DOWN = "stepping_down"  # holding, but over a ceiling
    TAKING_OVER = "taking_over"  # until the PLC has heard the heartbeat and let go
    CONTROLLING = "controlling"
    RIDING_THROUGH = "riding_through"  # by the model alone
    DISTRUSTING = "distrusting"  # the analyser is not followed, and neither is the plant left to a loop that would
    YIELDING = "yielding"  # a setpoint was moved, perhaps by a hand-over whose permit has not been read yet
    WAITING = "waiting"  # for an operator to resume


class Cue(Enum):
    # How things stand. At each turn, the first of these that is true is given.
    RELEASED = auto()  # the permit or the generator is off
    FAULT = auto()
    NO_FEEDBACK = auto()
    DEPARTED = auto()
    READY = auto()
    # What has happened.
    TIME_UP = auto()
    OVER_CEILING = auto()
    PLANT_MOVED = auto()  # a setpoint, while it had the right to
    OVERRULED = auto()  # a setpoint was moved while it was ours, or would not take a write
    RESUMED = auto()


_ANY = {Cue.RELEASED: Phase.STANDING_BY, Cue.OVERRULED: Phase.YIELDING}
_NOT_STEERING = _ANY | {
    Cue.FAULT: Phase.HOLDING,
    Cue.NO_FEEDBACK: Phase.HOLDING,
    Cue.DEPARTED: Phase.HOLDING,
    Cue.READY: Phase.TAKING_OVER,
}
_STEERING = _ANY | {
    Cue.FAULT: Phase.HOLDING,
    Cue.NO_FEEDBACK: Phase.RIDING_THROUGH,
    Cue.DEPARTED: Phase.DISTRUSTING,
    Cue.READY: Phase.CONTROLLING,
    Cue.PLANT_MOVED: Phase.HANDED_BACK,  # the heartbeat was late
}
# A cue that a phase does not list leaves it as it is.
TRANSITIONS: dict[Phase, dict[Cue, Phase]] = {
    Phase.STANDING_BY: _NOT_STEERING,
    Phase.HOLDING: _NOT_STEERING | {Cue.OVER_CEILING: Phase.STEPPING_DOWN, Cue.PLANT_MOVED: Phase.HANDED_BACK},
    Phase.HANDED_BACK: _ANY | {Cue.READY: Phase.TAKING_OVER},
    Phase.STEPPING_DOWN: _NOT_STEERING | {Cue.PLANT_MOVED: Phase.HANDED_BACK},
    Phase.TAKING_OVER: _NOT_STEERING | {Cue.TIME_UP: Phase.CONTROLLING},
    Phase.CONTROLLING: _STEERING,
    Phase.RIDING_THROUGH: _STEERING | {Cue.TIME_UP: Phase.HOLDING},
    Phase.DISTRUSTING: _STEERING,
    Phase.YIELDING: {Cue.RELEASED: Phase.STANDING_BY, Cue.TIME_UP: Phase.WAITING, Cue.RESUMED: Phase.HOLDING},
    Phase.WAITING: {Cue.RESUMED: Phase.HOLDING},
}
STEERING = frozenset({Phase.CONTROLLING, Phase.RIDING_THROUGH, Phase.DISTRUSTING})
BEATING = STEERING | {Phase.TAKING_OVER, Phase.STEPPING_DOWN}
LATCHED = frozenset({Phase.YIELDING, Phase.WAITING})
