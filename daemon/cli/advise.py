"""`prognosd ozone advise`: the setpoints that give a target concentration, by the library's live model."""

import argparse
import math
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from config.errors import suggestion
from daemon.cli.output import add_json_option, note, print_record
from daemon.errors import InputError

_LARGEST = 1e12


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--library", type=Path, required=True, metavar="DIR", help="the model library")
    parser.add_argument("--target", required=True, metavar="VALUE", help="the concentration wanted")
    add_list = partial(parser.add_argument, nargs="+", action="extend", required=True)
    add_list("--at", metavar="NAME=VALUE", help="the present value of every input")
    add_list("--vary", metavar="NAME=LOW:HIGH", help="the inputs that may move")
    add_json_option(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    import numpy as np

    from daemon.pipelines.ozone.units import OzoneRate
    from models.control.advice import Response, best_setpoints, is_reached
    from models.control.checks import check_steerable
    from models.library import Library
    from models.softsensor.stored import live_models

    target = _number("--target", args.target)
    if target <= 0:
        raise InputError("--target must be above 0")
    library = Library(args.library, read_only=True)
    model, commissioning = live_models(library)
    at = {name: _number(f"--at {name}", text) for name, text in _pairs("--at", args.at, model.inputs).items()}
    if missing := [name for name in model.inputs if name not in at]:
        raise InputError(f"--at needs the present value of every input, and lacks {', '.join(missing)}")
    limits = {name: _limits(name, text) for name, text in _pairs("--vary", args.vary, model.inputs).items()}

    columns = [model.inputs.index(name) for name in limits]
    check_steerable(model, commissioning, columns)
    response = Response(model, model.predict, np.array([at[name] for name in model.inputs]), columns)
    low, high = response.within_training(*np.array(list(limits.values())).T)
    setpoints = best_setpoints(response, target, low, high, response.present[columns])

    x = response.inputs(setpoints[None])
    (prediction,) = model.predictions(x)
    reachable, power = is_reached(prediction.estimate, target), response.power_at(setpoints)
    energy = power and OzoneRate(model.inputs, model.units).kwh_per_kg(x[0].tolist(), prediction.estimate, power)
    advice = {"setpoints": dict(zip(limits, setpoints.tolist(), strict=True)), "reachable": reachable}
    print_record(advice | prediction._asdict() | {"power": power, "kwh_per_kg": energy}, args.json)
    if not reachable:
        note(f"{target:g} is out of reach within the limits and the trained range. These setpoints come nearest.")
    for problem in library.take_problems():
        note(problem)
    return 0


def _pairs(option: str, words: Iterable[str], inputs: Sequence[str]) -> dict[str, str]:
    pairs = {}
    for word in words:
        name, equals, text = word.rpartition("=")
        if not equals:
            raise InputError(f"{option} {word}: write NAME={'VALUE' if option == '--at' else 'LOW:HIGH'}")
        if name not in inputs:
            hint = suggestion(name, inputs) or f"; its inputs are {', '.join(inputs)}"
            raise InputError(f"{option}: the model has no input {name!r}{hint}")
        if name in pairs:
            raise InputError(f"{option} names {name} twice")
        pairs[name] = text
    return pairs


def _limits(name: str, text: str) -> tuple[float, float]:
    if text.count(":") != 1:
        raise InputError(f"--vary {name}={text}: write {name}=LOW:HIGH")
    low, high = (_number(f"--vary {name}", part) for part in text.split(":"))
    if low > high:
        raise InputError(f"--vary {name}={text}: LOW is above HIGH")
    return low, high


def _number(option: str, text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not abs(value) < _LARGEST:
        raise InputError(f"{option}: {text!r} is not a usable number")
    return value
