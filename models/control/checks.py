"""Whether a model can be trusted to say what moving an input would do.

A model can predict well and still have the cause wrong. Under a PLC's own loop, voltage is a function of the other
inputs, or rises as output falls, and a network learns just that.
"""

from collections.abc import Sequence

import numpy as np

from models.arrays import Floats
from models.errors import ModelError
from models.softsensor.drives import raises_output
from models.softsensor.model import TARGET, OzoneModel

_LEAST_OWN_SHARE = 0.25  # of an input's standard deviation, once the other inputs have explained what they can
_LEAST_EFFECT_IN_ERRORS = 3.0
_SHOWN = 0.3  # the least share of a learned effect that must show in the samples themselves
_BARELY_MOVED = 0.01  # standard deviation over mean
_ROWS_PER_TERM = 5
_MOST_BEND, _SAME_RANGE = 0.15, 0.7
_REMEDY = "train on a commissioning sweep"


def check_steerable(model: OzoneModel, commissioning: OzoneModel | None, columns: Sequence[int]) -> None:
    """Raises ModelError, saying why, unless the model knows the effect of each of those inputs."""
    # A version retrained during a step in output has a large error that says nothing of its response.
    error = min(model.mae, (commissioning or model).mae)
    least_effect = max(_LEAST_EFFECT_IN_ERRORS * error, 0.01 * model.level)
    # Retraining under control fills the memory with loop data, and keeps what the sweep taught.
    lineage = [each for each in (model, commissioning) if each and each.inputs == model.inputs]
    any_effect = False
    for column in columns:
        name, effects = model.inputs[column], _effects(model, column)
        has_effect = np.abs(effects).mean() >= least_effect
        any_effect |= bool(has_effect)
        spread, middle = np.sqrt(abs(model.covariance[column, column])), (model.low + model.high)[column] / 2
        if spread <= (1e-6 if has_effect else _BARELY_MOVED) * abs(middle):
            raise ModelError(f"{name} never moved in the training data: {_REMEDY}")
        if (share := max(_own_share(each, column) for each in lineage)) < _LEAST_OWN_SHARE:
            raise ModelError(
                f"{name} never moved independently in the training data "
                f"(the other inputs explain {1 - share**2:.0%} of its variance): {_REMEDY}"
            )
        is_drive = raises_output(name, model.units.inputs[column])
        if is_drive and effects.mean() < least_effect:
            learned = "falls" if effects.mean() < -error else "hardly changes"
            raise ModelError(
                f"the learned response is implausible: {model.target} {learned} as {name} rises, "
                f"as in data logged under another control loop: {_REMEDY}"
            )
        if is_drive and max(_plain_effect(each, column) for each in lineage) < _SHOWN * effects.mean():
            raise ModelError(
                f"{name} never moved independently in the training data: it rose while {model.target} did not, "
                f"as under another control loop: {_REMEDY}"
            )
    if not any_effect:
        names = " or ".join(model.inputs[column] for column in columns)
        raise ModelError(f"the learned response is implausible: {model.target} hardly changes with {names}: {_REMEDY}")
    if "advice" not in (first := commissioning or model).fit_for:
        raise ModelError(first.findings.get("advice", f"the training data cannot support advice: {_REMEDY}"))


def is_bent(model: OzoneModel, commissioning: OzoneModel, columns: Sequence[int]) -> bool:
    """Whether retraining has changed the shape of a response that the commissioning data taught at least as well.

    Drift mostly scales the output. A new shape more likely comes from learning under a loop, with the lag misjudged.
    """
    if commissioning.inputs != model.inputs or (commissioning.span < _SAME_RANGE * model.span).any():
        return False
    x = commissioning.memory[:, :TARGET]
    scale = commissioning.predict(x).mean() / model.predict(x).mean()
    for column in columns:
        taught, now = _effects(commissioning, column), _effects(model, column, commissioning) * scale
        if np.quantile(np.abs(now - taught), 0.95) > _MOST_BEND * np.abs(taught).mean():
            return True
    return False


def _effects(model: OzoneModel, column: int, samples_of: OzoneModel | None = None) -> Floats:
    """The slope at each remembered sample, as the change that it would make over the input's whole range."""
    source = samples_of or model
    x = source.memory[:, :TARGET]
    nudge = np.eye(x.shape[1])[column] * 0.05 * source.span
    return (model.predict(x + nudge) - model.predict(x - nudge)) * 10


def _plain_effect(model: OzoneModel, column: int) -> float:
    """The same by a straight line through the samples, with no regard to the other inputs. A loop cancels it."""
    x, y = model.memory[:, column] / model.span[column], model.memory[:, TARGET]
    return float(np.mean((x - x.mean()) * y) / (x.var() + 1e-12))


def _own_share(model: OzoneModel, column: int) -> float:
    x = model.memory[:, :TARGET]
    x = (x - x.mean(axis=0)) / model.span
    own, others = x[:, column], np.delete(x, column, axis=1)
    terms = np.column_stack([np.ones(len(x)), others])
    # A loop follows its disturbances along a curve, so products are tried too where there are rows enough.
    first, second = np.triu_indices(terms.shape[1])
    if len(x) >= _ROWS_PER_TERM * len(first):
        terms = terms[:, first] * terms[:, second]
    left = own - terms @ np.linalg.lstsq(terms, own, rcond=1e-9)[0]
    return float(left.std() / (own.std() + 1e-12))
