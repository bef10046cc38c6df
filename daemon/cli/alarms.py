"""`prognosd alarms`, and how it and `status` reach the daemon."""

import argparse
from pathlib import Path
from typing import TypeVar

import msgspec

from config.loader import state_dir_of
from daemon.cli.options import add_config_option
from daemon.cli.output import add_json_option, note, print_rows
from daemon.core.local import AlarmsRequest, NotRunning, ask
from daemon.core.messages import Alarm
from daemon.registry import load_config

T = TypeVar("T")


def configure(parser: argparse.ArgumentParser) -> None:
    add_config_option(parser)
    add_json_option(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    try:
        alarms = ask_daemon(args.config, AlarmsRequest(), list[Alarm])
    except NotRunning:
        return 1
    print_rows(alarms, args.json)
    if not alarms:
        note("No alarm is active.")
    return 0


def ask_daemon(config: Path, request: msgspec.Struct, reply_type: type[T]) -> T:
    try:
        return ask(state_dir_of(config), request, reply_type)
    except NotRunning as error:
        load_config(config)  # a mistake in it is the likelier cause
        note(f"prognosd: {error}")
        raise
