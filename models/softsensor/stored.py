"""An ozone model as a version in the library, and back, with every check that a foreign file needs."""

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
import numpy as np

from models.arrays import Floats
from models.errors import ModelError
from models.learning.network import Network
from models.library import Library
from models.library.version import Arrays, Version
from models.softsensor.model import MAX_INPUTS, POWER, PURPOSES, TARGET, Lag, OzoneModel, Purpose, Units

KIND = "ozone"
_LARGEST = 1e100  # squares of anything larger overflow
_MOST_MEMBERS, _MOST_HIDDEN, _MOST_ROWS = 16, 256, 10_000
_Size = Annotated[float, msgspec.Meta(ge=0, le=_LARGEST)]


class _Meta(msgspec.Struct):
    inputs: Annotated[tuple[str, ...], msgspec.Meta(min_length=1, max_length=MAX_INPUTS)]
    target: str
    input_units: tuple[str | None, ...]
    target_unit: str | None
    power_unit: str | None
    mae: _Size
    half_width: _Size
    row_lag: tuple[_Size, _Size]
    fit_for: tuple[Purpose, ...] = PURPOSES
    findings: dict[Purpose, str] = {}
    row_s: Annotated[float, msgspec.Meta(gt=0, le=_LARGEST)] | None = None
    power_column: str | None = None
    running_column: str | None = None


def save_model(
    library: Library,
    model: OzoneModel,
    reason: str,
    span: Mapping[str, float | str | None],
    scores: Mapping[str, float | None],
    parent: int | None = None,
) -> tuple[int, bool]:
    """Returns the version's number, and whether it went live. A model with no parent is a commissioning model."""
    details: dict[str, Any] = {"reason": reason, "span": span, "scores": scores, "parent": parent}
    return library.save(KIND, *stored_form(model), **details, commissioning=parent is None)


def stored_form(model: OzoneModel) -> tuple[Arrays, dict[str, Any]]:
    arrays = {
        "first": np.array([member.first for member in model.members]),
        "second": np.array([member.second for member in model.members]),
        **{name: getattr(model, name) for name in ("shares", "low", "high", "covariance", "memory")},
    }
    if model.power:
        arrays["power_first"], arrays["power_second"] = model.power
    if model.last_rows.size:
        arrays["last_rows"] = model.last_rows
    meta = _Meta(
        model.inputs, model.target, *model.units, model.mae, model.half_width, (*model.row_lag,), model.fit_for
    )
    meta.findings, meta.row_s = dict(model.findings), model.row_s
    meta.power_column, meta.running_column = model.power_column, model.running_column
    return arrays, msgspec.to_builtins(meta)


def model_from(version: Version) -> OzoneModel:
    """Raises ModelError unless the version is a whole, usable ozone model."""
    manifest, arrays = version
    if manifest.kind != KIND:
        raise ModelError(f"version {manifest.version} is a {manifest.kind} model, not an ozone model")
    try:
        meta = msgspec.convert(manifest.meta, _Meta)
        count = len(meta.inputs)
        if len(set(meta.inputs)) != count or len(meta.input_units) != count:
            raise ValueError("it needs distinct inputs, and a unit or null for each")
        first = checked(arrays, "first", _up_to(_MOST_MEMBERS), count + 1, _up_to(_MOST_HIDDEN))
        second = checked(arrays, "second", len(first), first.shape[2] + 1)
        low, high = checked(arrays, "low", count), checked(arrays, "high", count)
        shares = checked(arrays, "shares", len(first))
        if (low > high).any() or shares.min() < 0 or abs(shares.sum() - 1) > 1e-6:
            raise ValueError("its ranges or the shares of its members are impossible")
        power = None
        if "power_first" in arrays:
            layer = checked(arrays, "power_first", count + 1, _up_to(_MOST_HIDDEN))
            power = Network(layer, checked(arrays, "power_second", layer.shape[1] + 1))
        return OzoneModel(
            inputs=meta.inputs,
            target=meta.target,
            units=Units(meta.input_units, meta.target_unit, meta.power_unit),
            members=tuple(map(Network, first, second)),
            shares=shares,
            low=low,
            high=high,
            covariance=checked(arrays, "covariance", count, count),
            memory=_samples(arrays, "memory", count, POWER),
            mae=meta.mae,
            half_width=meta.half_width,
            power=power,
            fit_for=meta.fit_for,
            findings=meta.findings,
            row_s=meta.row_s,
            power_column=meta.power_column,
            running_column=meta.running_column,
            last_rows=_samples(arrays, "last_rows", count, TARGET) if "last_rows" in arrays else np.zeros((0, 0)),
            row_lag=Lag(*meta.row_lag),
            version=manifest.version,
        )
    except ValueError as error:
        raise ModelError(f"version {manifest.version} is not a usable ozone model: {error}") from error


def live_models(library: Library) -> tuple[OzoneModel, OzoneModel | None]:
    """The live model, and the commissioning model that it descends from."""
    version = library.live()
    if version is None:
        cause = "; ".join(library.take_problems()) or "make one with `prognosd ozone train`"
        raise ModelError(f"{library.folder} holds no usable model: {cause}")
    commissioning = library.commissioning(version)
    return model_from(version), commissioning and model_from(commissioning)


def checked(arrays: Arrays, name: str, *shape: int | range, blanks: bool = False) -> Floats:
    """The named array. Raises ValueError unless it has that shape and holds finite numbers."""
    array: Any = arrays.get(name)
    if array is None or array.dtype.kind != "f" or array.ndim != len(shape):
        raise ValueError(f"the array {name} is missing or of the wrong kind")
    for size, wanted in zip(array.shape, shape, strict=True):
        if size not in (wanted if isinstance(wanted, range) else [wanted]):
            raise ValueError(f"the array {name} has the wrong shape")
    values = np.array(array, dtype=np.float64)
    if not ((np.abs(values) <= _LARGEST) | (blanks & np.isnan(values))).all():
        raise ValueError(f"the array {name} holds a number that is not finite")
    return values


def _samples(arrays: Arrays, name: str, inputs: int, first_optional: int) -> Floats:
    table = checked(arrays, name, _up_to(_MOST_ROWS), inputs + 2, blanks=True)
    if np.isnan(table[:, :first_optional]).any():
        raise ValueError(f"the array {name} holds a number that is not finite")
    return table


def _up_to(most: int) -> range:
    return range(1, most + 1)
