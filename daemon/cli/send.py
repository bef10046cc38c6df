"""`prognosd send`: the MQTT commands, from the command line."""

import argparse
import math
import re
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import get_args

import msgspec

from config.base import NAME_PATTERN
from daemon.cli.options import counting, iso_time
from daemon.cli.output import add_json_option, print_rows
from daemon.core import commands
from daemon.core.local import ask
from daemon.core.messages import Reply
from daemon.errors import InputError


def number(text: str) -> float:
    if not math.isfinite(float(text)):
        raise argparse.ArgumentTypeError(f"must be a finite number: got {text}")
    return float(text)


def cell_name(text: str) -> str:
    if not re.fullmatch(NAME_PATTERN, text):
        raise argparse.ArgumentTypeError("give up to 64 letters, digits, _ and -, starting with a letter or digit")
    return text


# How each field of a command is typed.
FIELDS: dict[str, tuple[Callable[[str], object], str]] = {
    "cell_id": (cell_name, "a name for the new cell"),
    "value": (number, "the concentration"),
    "sampled_at": (iso_time, "ISO 8601; local time if it has no offset"),
    "version": (counting, "the version's number"),
    "file": (lambda text: str(Path(text).resolve()), "samples or a cycle table, which the daemon's user can read"),
}


def configure(parser: argparse.ArgumentParser) -> None:
    choices = parser.add_subparsers(metavar="COMMAND", required=True)
    for kind in get_args(commands.AnyCommand):
        command = choices.add_parser(kind.__struct_config__.tag.replace("_", "-"), help=kind.__doc__)
        command.add_argument("name", help="the battery or generator")
        for field in msgspec.structs.fields(kind):
            if field.name in FIELDS:
                parse, summary = FIELDS[field.name]
                flag = field.name if field.required else f"--{field.name.replace('_', '-')}"
                command.add_argument(flag, type=parse, help=summary)
        command.add_argument("-c", "--config", type=Path, required=True, metavar="FILE", help="the config file")
        add_json_option(command)
        command.set_defaults(run=run, kind=kind)


def run(args: argparse.Namespace) -> int:
    from config.loader import load_config

    args.id = uuid.uuid4().hex
    try:
        command = msgspec.convert({name: getattr(args, name) for name in args.kind.__struct_fields__}, args.kind)
    except msgspec.ValidationError as error:
        raise InputError(str(error)) from error
    outcome = ask(Path(load_config(args.config).state_dir), command, str, timeout_s=120)
    if args.json:
        print_rows([Reply(args.id, True, outcome)], as_json=True)
    else:
        print(outcome)
    return 0
