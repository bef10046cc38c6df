"""How a kind of subject shows itself to a person: its headline figures, its state in plant words, and its charts."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec


class Figure(NamedTuple):
    """A headline value. A field is named as `section.field`, where the section is a status's or ends a topic."""

    field: str
    label: str
    interval: tuple[str, str] | None = None  # the fields that hold its ends
    note: str | None = None  # the field that says why it is null
    is_column: bool = True  # whether the list of its kind has it


class Glance(NamedTuple):
    """A subject in a few words."""

    state: str
    detail: str | None = None
    is_well: bool = True  # False where it needs watching, even before an alarm's delay has passed
    is_live: bool = True  # False where its figures are only the last that were known
    is_finished: bool = False
    order: tuple[Any, ...] = ()  # a list shows its lowest first
    withheld: frozenset[str] = frozenset()  # fields that are left over from before a fault, and no longer true
    restated: Mapping[str, tuple[Any, str]] = {}  # fields that are shown as another value, with its unit


class Display(NamedTuple):
    """Fields that it does not name are shown too, by their meanings."""

    title: str | None = None  # of the list
    figures: tuple[Figure, ...] = ()
    glance: Callable[[Mapping[str, Any]], Glance] = lambda _: Glance("Running")  # from its statuses, by section
    labels: Mapping[str, str] = {}  # plant words for a section, a field or a command
    # Whether a subject has use for a command or an export just now, from its name and the statuses.
    offers: Callable[[str, Mapping[str, Any]], bool] = lambda *_: True
    by_age: bool = False  # whether its life comes to an end, and its charts run along its age and not the clock


class Span(NamedTuple):
    """A range of a chart's x."""

    start: float = -math.inf
    end: float = math.inf


class ChartLine(NamedTuple):
    x: Sequence[float]  # rising
    y: Sequence[float | None]


class Chart(msgspec.Struct, kw_only=True):
    """A part of a subject's past, and its outlook, thinned to what a screen can show."""

    title: str
    unit: str | None
    x_unit: str | None = None  # None for wall-clock seconds
    # By role. "history", "estimate" and "forecast" are lines, "measured" and "invalid" dots, "low" and "high" a band.
    # A "state" is 1 or 0 until its next point.
    lines: dict[str, ChartLine]
    threshold: float | None = None
    marks: list[tuple[float, str]] = []


# It reads the history on a connection of its own, and touches nothing of the pipeline, so any thread may run it.
ChartWork = Callable[[], list[Chart]]
