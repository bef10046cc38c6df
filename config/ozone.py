"""The section for one ozone generator."""

from collections.abc import Callable
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta

from config.base import PointRef, Positive, Section
from config.control import Control
from config.devices import Point


class Ceiling(NamedTuple):
    point: str
    limit: float
    is_power: bool


class Ozone(Section, frozen=True, kw_only=True):
    inputs: Annotated[dict[str, PointRef], Meta(min_length=1, max_length=64)]
    analyser: PointRef | None = None
    analyser_lag_s: Annotated[float, Meta(ge=0, le=3600)] | None = None
    running: PointRef | None = None
    warm_up_s: Annotated[float, Meta(ge=0, le=86400)] | None = None
    power: PointRef | None = None
    library: Annotated[str, Meta(min_length=1)] | None = None
    method: Literal["auto", "paper"] = "auto"
    tolerance: Positive | None = None
    retrain_after: Annotated[int, Meta(ge=1)] = 200
    loss_limit: Annotated[float, Meta(gt=0, lt=1)] = 0.1
    control: Control | None = None

    def __post_init__(self) -> None:
        if self.analyser in self.inputs.values():
            raise ValueError(f"analyser: {self.analyser} is also an input, so the model would only copy it")

    def check(self, point: Callable[[str], Point]) -> None:
        if self.control:
            self.control.check_for_generator(point, self.inputs, self.analyser, self.running, self.power)

    def ceilings(self) -> list[Ceiling]:
        control, found = self.control, []
        if control and control.max_power is not None and self.power:
            found.append(Ceiling(self.power, control.max_power, is_power=True))
        if control and control.max_temperature is not None and (point := control.temperature_point(self.inputs)):
            found.append(Ceiling(point, control.max_temperature, is_power=False))
        return found

    def points(self) -> list[str]:
        """All that it reads or writes."""
        named = [*self.inputs.values(), self.analyser, self.running, self.power]
        if control := self.control:
            named += [control.heartbeat, *control.plant_points(), *(each.point for each in control.outputs.values())]
        return [*filter(None, named), *(each.point for each in self.ceilings())]

    def library_folder(self, name: str) -> str:
        """Relative to `state_dir`."""
        return self.library or f"models/{name}"
