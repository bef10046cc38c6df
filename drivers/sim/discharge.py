"""Steady-state physics of a plate-type dielectric barrier discharge fed with oxygen.

Textbook forms with typical constants, not fitted to any real generator. Every function takes numbers or arrays.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Values = float | NDArray[np.float64]
Conditions = Mapping[str, Any]

UNITS = {"temperature": "degC", "pressure": "MPa", "flow": "L/min", "voltage": "kV", "frequency": "kHz"}
NOMINAL = {"temperature": 20.0, "pressure": 0.15, "flow": 4.0, "voltage": 4.5, "frequency": 15.0}
RANGES = {
    "temperature": (10.0, 35.0),
    "pressure": (0.08, 0.25),
    "flow": (2.5, 6.5),
    "voltage": (3.6, 5.6),
    "frequency": (9.0, 22.0),
}

_ATMOSPHERE_MPA = 0.1013


class Design(NamedTuple):
    """The constants of one make of generator."""

    dielectric_nf: float = 1.19
    gap_to_dielectric: float = 0.4
    nominal_gap_kv: float = 1.6
    density_exponent: float = 0.6
    dilute_yield_g_per_kwh: float = 200.0
    saturation_g_per_nm3: float = 295.0
    saturation_loss_per_k: float = 0.008
    gas_heating_k_per_w: float = 0.02
    standby_w: float = 12.0

    @classmethod
    def drawn(cls, seed: int) -> Self:
        """Another make, with each constant anywhere in its typical range."""
        low = 0.9, 0.3, 1.4, 0.4, 150.0, 200.0, 0.003, 0.01, 5.0
        high = 1.5, 0.5, 1.7, 0.7, 250.0, 350.0, 0.015, 0.03, 30.0
        return cls(*np.random.default_rng([seed, 1]).uniform(low, high).tolist())


TYPICAL = Design()


def discharge_power(at: Conditions, design: Design = TYPICAL) -> Values:
    """Watts into the gas, by Manley's formula. Zero below ignition."""
    gap_kv = design.nominal_gap_kv * (_density(at) / _density(NOMINAL)) ** design.density_exponent
    above_ignition_kv = np.maximum(at["voltage"] - (1 + design.gap_to_dielectric) * gap_kv, 0.0)
    watts: Values = 4 * at["frequency"] * design.dielectric_nf * gap_kv * above_ignition_kv
    return watts


def supply_power(at: Conditions, design: Design = TYPICAL) -> Values:
    """Watts from the mains: the discharge, plus standby, dielectric and transformer losses."""
    losses: Values = design.standby_w + 0.08 * at["frequency"] * at["voltage"] ** 2 + 0.2 * at["frequency"] ** 2
    return discharge_power(at, design) + losses


def concentration(at: Conditions, design: Design = TYPICAL) -> Values:
    """Ozone from a clean cell, in g/Nm3. It saturates with specific energy, at a level that warm gas lowers."""
    watts = discharge_power(at, design)
    kwh_per_nm3 = watts / (60 * np.maximum(at["flow"], 1e-3))
    gas_degc = at["temperature"] + design.gas_heating_k_per_w * watts
    saturation = design.saturation_g_per_nm3 * np.exp(-design.saturation_loss_per_k * (gas_degc - 20.0))
    ozone: Values = -saturation * np.expm1(-design.dilute_yield_g_per_kwh * kwh_per_nm3 / saturation)
    return ozone


def voltage_for(watts: float, at: Conditions, design: Design = TYPICAL) -> float:
    """What a supply that regulates its power settles at."""
    voltages = np.linspace(1.0, 8.0, 281)
    return float(np.interp(watts, supply_power({**at, "voltage": voltages}, design), voltages))


def _density(at: Conditions) -> Values:
    relative: Values = (at["pressure"] + _ATMOSPHERE_MPA) / (at["temperature"] + 273.15)
    return relative
