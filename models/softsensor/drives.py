"""Which inputs drive the discharge, and which are the conditions that it runs in. Names and units tell."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from models.softsensor.model import Units

_RAISING_NAME = re.compile(r"volt|power|current|duty|(^|[^a-z])k?v($|[^a-z])|^u($|[^a-z])", re.IGNORECASE)


def raises_output(name: str, unit: str | None) -> bool:
    """Whether more of it means more ozone. Frequency is not such an input: a resonant supply can go either way."""
    return bool(_RAISING_NAME.search(name)) or (unit or "").lower() in ("v", "kv", "w", "kw", "a", "ma")


def drives(inputs: Sequence[str], units: Units) -> NDArray[np.bool_]:
    """For each input, whether it is one that a control loop might move."""
    return np.array(
        [
            raises_output(name, unit) or "freq" in name.lower() or (unit or "").lower().endswith("hz")
            for name, unit in zip(inputs, units.inputs, strict=True)
        ]
    )
