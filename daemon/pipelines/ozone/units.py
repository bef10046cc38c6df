"""Units at the edge of an ozone model: converting a model between them, and kilograms of ozone."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from config.errors import ConfigError
from config.units import Conversion, conversion, known_unit
from models.errors import ModelError
from models.softsensor.model import OzoneModel, Units

_OXYGEN_KG_PER_NM3 = 1.429
_LIQUID = re.compile(r"water|wasser|cool|k(ü|ue)hl|chill|(?<![a-z])cw|水", re.IGNORECASE)
_GAS = re.compile(r"gas|oxygen|sauerstoff|o2|[lg]ox|feed|氧", re.IGNORECASE)


def filled(units: Units, fallback: Units) -> Units:
    """`units`, with those that were never stated taken from `fallback`."""
    inputs = tuple(own or other for own, other in zip(units.inputs, fallback.inputs, strict=True))
    return Units(inputs, units.target or fallback.target, units.power or fallback.power)


def in_units(model: OzoneModel, source: Units, target: Units) -> OzoneModel:
    """Take the model to be in `source`, and convert it. Raises ModelError where no exact conversion is known."""
    names = (*model.inputs, "the analyser", "power")
    steps, gas = [], _gas_flow(model.inputs, source)
    pairs = zip(names, (*source.inputs, *source[1:]), (*target.inputs, *target[1:]), strict=True)
    for index, (name, old, new) in enumerate(pairs):
        step = _step(old, new) if old and new else Conversion(1.0)
        if not step and index == gas and (before := _nm3_per_h(old)) and (after := _nm3_per_h(new)):
            step = Conversion(before / after)
        if not step:
            raise ModelError(f"the model has {name} in {old}, which cannot be converted to {new}")
        steps.append(step)
    scale, offset = np.array(steps).T
    return model.converted(target, scale, offset)


class OzoneRate:
    """The mass of ozone that a concentration stands for. Its methods give None where the units do not tell."""

    def __init__(self, inputs: Sequence[str], units: Units) -> None:
        self._flow = _gas_flow(inputs, units)
        self._kilowatts = _step(units.power, "kW")
        self._factor = None if self._flow is None else _kg_per_h(units.inputs[self._flow], units.target)
        self.unknown: str | None = None
        if self._flow is None:
            self.unknown = "kg/h needs one input that is the gas flow, with a unit such as Nm3/h or kg/h"
        elif not self._factor:
            self.unknown = (
                f"kg/h needs the concentration in g/Nm3 or wt%, and its unit is {units.target or 'not given'}"
            )

    def kg_per_h(self, inputs: Sequence[float], concentration: float) -> float | None:
        if self._flow is None or not self._factor:
            return None
        return self._factor * max(inputs[self._flow], 0.0) * max(concentration, 0.0)

    def concentration(self, inputs: Sequence[float], kg_per_h: float) -> float | None:
        """That which gives `kg_per_h`. None also where no gas flows."""
        at_one = self.kg_per_h(inputs, 1.0)
        return kg_per_h / at_one if at_one else None

    def kilowatts(self, power: float | None) -> float | None:
        return self._kilowatts(power) if self._kilowatts and power is not None else None

    def kwh_per_kg(self, inputs: Sequence[float], concentration: float, power: float) -> float | None:
        kilowatts, made = self.kilowatts(power), self.kg_per_h(inputs, concentration)
        return kilowatts / made if kilowatts and made and power > 0 else None


def _gas_flow(inputs: Sequence[str], units: Units) -> int | None:
    """Which input is the feed gas. Cooling water has the same units, and only its name tells it apart."""
    flows = [index for index, name in enumerate(inputs) if _nm3_per_h(units.inputs[index]) and not _LIQUID.search(name)]
    if len(flows) > 1:
        flows = [index for index in flows if _GAS.search(inputs[index])]
    return flows[0] if len(flows) == 1 else None


def _nm3_per_h(unit: str | None) -> float | None:
    """One of a unit of flow. A plain volume is taken as normal, and a mass as oxygen."""
    if by_mass := _step(unit, "kg/h"):
        return by_mass.scale / _OXYGEN_KG_PER_NM3
    by_volume = _step(unit, "Nm3/h")
    return by_volume.scale if by_volume else None


def _kg_per_h(flow: str | None, concentration: str | None) -> float | None:
    """For one of each unit."""
    volume, unit = _nm3_per_h(flow), known_unit(flow)
    if not volume or not unit:
        return None
    if by_weight := _step(concentration, "wt%"):
        return volume * _OXYGEN_KG_PER_NM3 * by_weight.scale / 100
    grams = _step(concentration, "g/Nm3")
    if not grams and (unit.quantity, unit.basis) == ("flow", ""):  # both are then at the line's own conditions
        grams = _step(concentration, "g/m3")
    return volume * grams.scale / 1000 if grams else None


def _step(unit: str | None, wanted: str) -> Conversion | None:
    with suppress(ConfigError):
        return conversion(unit, wanted) if unit else None
    return None
