"""The section for advice and closed-loop control."""

import math
from collections.abc import Callable, Mapping
from itertools import combinations
from typing import Annotated, Literal

from msgspec import Meta

from config.base import PointRef, Positive, Section
from config.devices import Interval, Point
from config.errors import ConfigError, suggestion
from config.units import Conversion, conversion

HEARTBEAT_TOP = 32_767


class Output(Section, frozen=True, kw_only=True):
    """A setpoint. Its limits are in the unit of `point`."""

    point: PointRef
    min: float
    max: float
    max_step: Positive

    def __post_init__(self) -> None:
        if not self.min < self.max:
            raise ValueError("min: must be less than max")

    def check(self, point: Callable[[str], Point]) -> None:
        register = point(self.point)
        if register.range and not register.range[0] <= self.min < self.max <= register.range[1]:
            raise ValueError(f"min: the limits must lie inside the `range` of {self.point}")
        if register.address is None or register.is_float:
            return
        if min(self.max_step, self.max - self.min) < abs(register.scale) * (1 - 1e-9):
            raise ValueError(
                f"max_step: {self.point} moves in steps of {abs(register.scale):g}, so it could never move"
            )
        counts = 2 ** (16 * register.width)
        lowest = 0 if register.type.startswith("u") else -counts // 2
        for key, limit in (("min", self.min), ("max", self.max)):
            if not lowest <= round((limit - register.offset) / register.scale) < lowest + counts:
                raise ValueError(f"{key}: {limit:g} does not fit {self.point}, a {register.type}")


class Guard(Section, frozen=True, kw_only=True):
    """While `point` is outside these limits, the output is not raised."""

    point: PointRef
    min: float | None = None
    max: float | None = None

    def __post_init__(self) -> None:
        limits = [limit for limit in (self.min, self.max) if limit is not None]
        if not limits or not all(map(math.isfinite, limits)):
            raise ValueError("a guard needs a number as its `min`, its `max` or both")
        if limits != sorted(limits):
            raise ValueError("min: must not be above max")


class Control(Section, frozen=True, kw_only=True):
    mode: Literal["advise", "write"] = "advise"
    target: Positive | PointRef | None = None
    target_kg_h: Positive | PointRef | None = None
    target_range: tuple[Positive, Positive] | None = None
    period_s: Interval = 10.0
    outputs: Annotated[dict[str, Output], Meta(min_length=1, max_length=8)]
    permit: PointRef | None = None
    heartbeat: PointRef | None = None
    resume: PointRef | None = None
    ride_through_s: Annotated[float, Meta(ge=0, le=86_400)] = 300.0
    guards: Annotated[tuple[Guard, ...], Meta(max_length=32)] = ()
    max_departure: Annotated[float, Meta(gt=0, lt=1)] = 0.25
    max_power: Positive | None = None
    max_temperature: float | None = None
    temperature: PointRef | None = None

    def __post_init__(self) -> None:
        if (self.target is None) == (self.target_kg_h is None):
            raise ValueError("target: give either `target` or `target_kg_h`")
        if self.target_range:
            low, high = self.target_range
            if not low <= (low if isinstance(self.goal, str) else self.goal) <= high:
                raise ValueError(f"target_range: must be [low, high], with `{self._goal_key}` between them")
        elif isinstance(self.goal, str):
            raise ValueError("target_range: a target from a point needs it, so that a wrong value is not followed")

    @property
    def goal(self) -> float | str:
        """Whichever of the two targets is given."""
        return self.target or self.target_kg_h or ""

    @property
    def is_rate(self) -> bool:
        return self.target is None

    @property
    def _goal_key(self) -> str:
        return "target_kg_h" if self.is_rate else "target"

    def goal_unit(self, point: Callable[[str], Point], analyser: str | None) -> str | None:
        return "kg/h" if self.is_rate else point(analyser).unit if analyser else None

    def plant_points(self) -> list[str]:
        """Those through which the plant directs control."""
        named = self.permit, self.resume, self.goal, *(guard.point for guard in self.guards)
        return [each for each in named if isinstance(each, str)]

    def writable(self) -> frozenset[str]:
        """The only points that the daemon may write."""
        return frozenset(self._driven() if self.mode == "write" else ())

    def temperature_point(self, inputs: Mapping[str, str]) -> str | None:
        return self.temperature or inputs.get("temperature")

    def check_for_generator(
        self,
        point: Callable[[str], Point],
        inputs: Mapping[str, str],
        analyser: str | None,
        running: str | None,
        power: str | None,
    ) -> None:
        """The rules that involve the generator's own section, which calls this."""
        for name, output in self.outputs.items():
            if name not in inputs:
                raise ValueError(f"control.outputs.{name}: is not one of `inputs`{suggestion(name, inputs)}")
            try:
                point_conversion(point(output.point), point(inputs[name]).unit)
            except ConfigError as error:
                raise ValueError(f"control.outputs.{name}.point: {error}") from None
        if isinstance(self.goal, str):
            try:
                point_conversion(point(self.goal), self.goal_unit(point, analyser))
            except ConfigError as error:
                raise ValueError(f"control.{self._goal_key}: {error}") from None
        if self.max_power is not None and power is None:
            raise ValueError("control.max_power: needs the generator's `power` point")
        if self.max_temperature is not None and self.temperature_point(inputs) is None:
            raise ValueError("control.max_temperature: needs a `temperature` point, or an input of that name")
        if self.mode == "write":
            if analyser is None:
                raise ValueError('control.mode: "write" needs an `analyser`')
            undriven = [reference for name, reference in inputs.items() if name not in self.outputs]
            # A supply that regulates its power may offer one register as the setpoint, the input and the power.
            metered = None if power in [inputs[name] for name in self.outputs] else power
            self._check_writes(point, [*undriven, *filter(None, (analyser, running, metered)), *self.plant_points()])

    def _driven(self) -> list[str]:
        return [output.point for output in self.outputs.values()] + ([self.heartbeat] if self.heartbeat else [])

    def _check_writes(self, point: Callable[[str], Point], read_only: list[str]) -> None:
        driven = self._driven()
        for reference in driven:
            if not point(reference).can_be_written:
                raise ValueError(f"control: {reference} cannot be written: only whole holding registers can")
        for first, second in combinations([*driven, *read_only], 2):
            if first in driven and _registers(first, point(first)) & _registers(second, point(second)):
                raise ValueError(f"control: writing {first} would also change {second}, which has another job")


def point_conversion(point: Point, unit: str | None) -> Conversion:
    """From a point's unit to another. Where either is unstated, they are the same."""
    return conversion(point.unit, unit) if point.unit and unit else Conversion(1.0)


def _registers(reference: str, point: Point) -> set[tuple[str, str, int]]:
    if point.address is None:
        return set()
    return {(reference.partition(".")[0], point.table, point.address + word) for word in range(point.width)}
