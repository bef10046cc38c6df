"""Types of command-line options. argparse names the option in the error."""

import math
import re
from argparse import ArgumentParser, ArgumentTypeError
from datetime import datetime
from pathlib import Path

from config.base import NAME_PATTERN


def add_config_option(parser: ArgumentParser) -> None:
    parser.add_argument("-c", "--config", type=Path, required=True, metavar="FILE", help="the config file")


def plain_name(text: str) -> str:
    if not re.fullmatch(NAME_PATTERN, text):
        raise ArgumentTypeError("give up to 64 letters, digits, _ and -, starting with a letter or digit")
    return text


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ArgumentTypeError(f"must be above 0: got {text}")
    return float(text)


def counting(text: str) -> int:
    if int(text) < 1:
        raise ArgumentTypeError(f"must be 1 or more: got {text}")
    return int(text)


def seed(text: str) -> int:
    if int(text) < 0:
        raise ArgumentTypeError(f"must be 0 or more: got {text}")
    return int(text)


def iso_time(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text).astimezone()
    except (ValueError, OverflowError):
        raise ArgumentTypeError(f"{text!r} is not a time such as 2027-01-31T08:00Z") from None
