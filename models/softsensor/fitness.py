"""What a model's training data cannot support, why not, and what to log to get it."""

import numpy as np

from models.arrays import Floats
from models.control.checks import check_steerable
from models.errors import ModelError
from models.softsensor.drives import drives
from models.softsensor.model import PURPOSES, OzoneModel, Purpose
from models.softsensor.surface import surface_terms, unexplained

_MOVED = 0.01  # standard deviation over mean
_LEAST_OWN_EFFECT = 0.035  # of the drives on the output, as a standard deviation over its mean
_MOST_ERROR_FOR_LOSS = 0.5  # as a share of a constant's


def findings_on(model: OzoneModel, x: Floats, constant_mae: float, beats_constant: bool) -> dict[Purpose, str]:
    """A sentence for each purpose that the model is not fit for. `x` is an even sample of its training inputs."""
    is_drive = drives(model.inputs, model.units)
    moved = is_drive & (x.std(axis=0) > _MOVED * np.abs(x.mean(axis=0)))
    names = " and ".join(np.array(model.inputs)[moved if moved.any() else is_drive]) or "the voltage or power"
    sweep = f"Log a sweep with the PLC's loop in manual, stepping {names} over the whole range at several flows"
    if not beats_constant:
        cause = (
            f"the model is no better than a constant on data that it has not seen, as when a PLC holds {model.target}"
        )
        return dict.fromkeys(PURPOSES, f"{cause}. {sweep}")
    if not model.is_scalable or model.mae > _MOST_ERROR_FOR_LOSS * constant_mae:
        cause = (
            f"the inputs explain too little of {model.target} (error {model.mae:.3g}; a constant's {constant_mae:.3g})"
        )
        return dict.fromkeys(("loss", "advice"), f"{cause}. {sweep}, with every input that bears on it")
    if moved.any() and _own_effect(model, x, is_drive) < _LEAST_OWN_EFFECT:
        cause = f"{names} only followed the other inputs, as under a PLC's loop, so its effect is not known"
        return dict.fromkeys(("loss", "advice"), f"{cause}. {sweep}")
    obstacles = []
    for column in np.flatnonzero(is_drive if is_drive.any() else ~is_drive).tolist():
        try:
            check_steerable(model, None, [column])
        except ModelError as error:
            obstacles.append(str(error))
        else:
            return {}
    return {"advice": obstacles[0]}


def _own_effect(model: OzoneModel, x: Floats, is_drive: np.ndarray) -> float:
    """How far the output moved at like conditions. Only then can a loss of output be told from a harder drive."""
    output = np.log(np.maximum(model.predict(x), 0.01 * model.level))
    return float(unexplained(surface_terms(x[:, ~is_drive]), output).std())
