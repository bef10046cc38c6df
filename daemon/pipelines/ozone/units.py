"""Units at the edge of an ozone model: converting a model between them, and energy per kilogram."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from config.errors import ConfigError
from config.units import Conversion, conversion
from models.errors import ModelError
from models.softsensor.model import OzoneModel, Units


def filled(units: Units, fallback: Units) -> Units:
    """`units`, with those that were never stated taken from `fallback`."""
    inputs = tuple(own or other for own, other in zip(units.inputs, fallback.inputs, strict=True))
    return Units(inputs, units.target or fallback.target, units.power or fallback.power)


def in_units(model: OzoneModel, source: Units, target: Units) -> OzoneModel:
    """Take the model to be in `source`, and convert it. Raises ModelError where no exact conversion is known."""
    names = (*model.inputs, "the analyser", "power")
    steps = []
    for name, old, new in zip(names, (*source.inputs, *source[1:]), (*target.inputs, *target[1:]), strict=True):
        try:
            steps.append(conversion(old, new) if old and new else Conversion(1.0))
        except ConfigError:
            raise ModelError(f"the model has {name} in {old}, which cannot be converted to {new}") from None
    scale, offset = np.array(steps).T
    return model.converted(target, scale, offset)


def energy_formula(units: Units) -> Callable[[list[float], float, float], float | None]:
    """kWh per kg from the inputs, the concentration and the power. Null unless the units of all three are known."""
    flows = [(index, step) for index, unit in enumerate(units.inputs) if (step := _step(unit, "L/min"))]
    to_watts, to_grams = _step(units.power, "W"), _step(units.target, "g/Nm3")
    if len(flows) != 1 or not to_watts or not to_grams:
        return lambda inputs, concentration, power: None
    index, to_litres = flows[0]

    def kwh_per_kg(inputs: list[float], concentration: float, power: float) -> float | None:
        grams_per_hour = to_grams(concentration) * to_litres(inputs[index]) * 0.06
        return to_watts(power) / grams_per_hour if grams_per_hour > 0 and power > 0 else None

    return kwh_per_kg


def _step(unit: str | None, wanted: str) -> Conversion | None:
    with suppress(ConfigError):
        return conversion(unit, wanted) if unit else None
    return None
