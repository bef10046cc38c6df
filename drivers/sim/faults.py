"""What can befall a simulated ozone plant. A `Fault` goes into a generator's `script`."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

from drivers.sim.discharge import NOMINAL
from drivers.sim.generator import DRY_DEGC, FULL_WATER_FLOW, Generator

_NUMBER = r"\d+(?:\.\d+)?"
_TEXT = re.compile(rf"(\w+)(?::(\w+))?@({_NUMBER})(?:\+({_NUMBER}))?(?:=(-?{_NUMBER}))?")


@dataclass
class Fault:
    kind: str
    start_s: float
    for_s: float = math.inf
    size: float | None = None  # or else that of its kind
    ramp_s: float | None = None  # from its start to its full size; or else that of its kind
    input: str = "flow"  # for the kinds that strike one
    _share: float = 0.0

    @classmethod
    def parse(cls, text: str) -> Self:
        """From KIND[:INPUT]@START[+SECONDS][=SIZE]. Raises ValueError."""
        if not (match := _TEXT.fullmatch(text)):
            raise ValueError(f"{text}: write KIND[:INPUT]@START[+SECONDS][=SIZE], such as leak@600+900=0.2")
        kind, name, start, seconds, size = match.groups()
        if kind not in KINDS:
            raise ValueError(f"{text}: there is no fault {kind}; choose from {', '.join(KINDS)}")
        if name and name not in NOMINAL:
            raise ValueError(f"{text}: there is no input {name}; choose from {', '.join(NOMINAL)}")
        return cls(kind, float(start), float(seconds or math.inf), float(size) if size else None, input=name or "flow")

    def __call__(self, plant: Generator) -> None:
        kind, age_s = KINDS[self.kind], plant.time_s - self.start_s
        ramp_s = kind.ramp_s if self.ramp_s is None else self.ramp_s
        share = (min(age_s / ramp_s, 1.0) if ramp_s else 1.0) if 0 <= age_s < self.for_s else 0.0
        if share != self._share:
            self._share = share
            kind.apply(plant, share * (kind.size if self.size is None else self.size), self.input)


class FaultKind(NamedTuple):
    cause: Literal["input", "analyser", "plant", "none"]  # what is truly wrong; "none" is ordinary running
    size: float
    ramp_s: float
    apply: Callable[[Generator, float, str], None]  # with its present size, which is 0 once it is over


def _misread(reading: Callable[[float, float, float], float | None]) -> Callable[[Generator, float, str], None]:
    """`reading` is given the size, the true value when it failed, and the true value now."""

    def apply(plant: Generator, size: float, name: str) -> None:
        then = plant.conditions[name]
        plant.misread.pop(name, None)
        if size:
            plant.misread[name] = lambda now: reading(size, then, now)

    return apply


def _local(plant: Generator, size: float, _: str) -> None:
    assert plant.plc, "LOCAL is a mode of the PLC"
    plant.plc.local = size * (plant.power_set or plant.inputs["voltage"]) if size else None


def _of_plant(name: str, value: Callable[[float], object]) -> Callable[[Generator, float, str], None]:
    return lambda plant, size, _: setattr(plant, name, value(size))


def _of_analyser(name: str, value: Callable[[float], object]) -> Callable[[Generator, float, str], None]:
    return lambda plant, size, _: setattr(plant.analyser, name, value(size))


KINDS = {
    "stuck": FaultKind("input", 2.5, 0, _misread(lambda size, then, now: size * then)),
    "misread": FaultKind("input", 0.3, 0, _misread(lambda size, then, now: (1 + size) * now)),
    "unread": FaultKind("input", 1, 0, _misread(lambda size, then, now: None)),
    "frozen": FaultKind("analyser", 1, 0, _of_analyser("frozen", bool)),
    "flagged": FaultKind("analyser", 1, 0, _of_analyser("flagged", bool)),
    "leak": FaultKind("analyser", 0.3, 3600, _of_analyser("gain", lambda size: 1 - size)),
    "loss": FaultKind("plant", 0.15, 0, _of_plant("loss", float)),
    "collapse": FaultKind("plant", 0.8, 0, _of_plant("loss", float)),
    "wet_gas": FaultKind("plant", 40, 60, _of_plant("dew_point", lambda size: DRY_DEGC + size)),
    "cooling": FaultKind("plant", 0.75, 0, _of_plant("water_flow", lambda size: FULL_WATER_FLOW * (1 - size))),
    "zeroing": FaultKind("none", 1, 0, _of_analyser("zero_now", bool)),
    "stop": FaultKind("none", 1, 0, _of_plant("running", lambda size: not size)),
    "local": FaultKind("none", 0.95, 0, _local),
    "season": FaultKind("none", 20, 86_400, lambda plant, size, _: plant.shifts.update(temperature=size)),
    "excursion": FaultKind("none", 1, 0, lambda plant, size, name: plant.shifts.update({name: size * NOMINAL[name]})),
}
