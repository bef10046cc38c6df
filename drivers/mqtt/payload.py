"""Finding a number, and the time that its sender gave it, in a message. Problems are raised as ValueError."""

from contextlib import suppress
from datetime import datetime

import msgspec

from config.devices import Point
from config.errors import shown

LARGEST_PAYLOAD = 1 << 18
TIME_KEYS = frozenset({"ts", "time", "timestamp"})  # in any letter case
_WORDS = {"true": 1.0, "on": 1.0, "false": 0.0, "off": 0.0}
_EPOCH_RANGE = 1e9, 1e10  # the years 2001 to 2286; a smaller count is an uptime


def parse(payload: bytes) -> object:
    """The JSON value, or else the text."""
    if len(payload) > LARGEST_PAYLOAD:
        raise ValueError(f"the payload is over the limit of {LARGEST_PAYLOAD >> 10} KiB")
    try:
        return msgspec.json.decode(payload)
    except (ValueError, RecursionError):
        return payload.decode(errors="replace")


def number(document: object, path: str | None) -> float:
    value = _follow(document, path)[-1] if path else document
    if isinstance(value, dict | list):
        raise ValueError(f"{path or 'the payload'} holds several values: pick one with `path`")
    if isinstance(value, str):
        value = _WORDS.get(value.strip().lower(), value)
    if isinstance(value, int | float) or (isinstance(value, str) and value.isascii() and "_" not in value):
        with suppress(ValueError, OverflowError):
            return float(value)
    raise ValueError(f"{path or 'the payload'} is {'null' if value is None else shown(value)}, not a number")


def sent_wall(document: object, point: Point) -> float | None:
    """Without a `time_path`, the nearest key of a usual name that holds a date, from the value outwards."""
    if isinstance(point.time_path, str):
        stated = _follow(document, point.time_path)[-1]
        if (wall := _date(stated)) is None:
            raise ValueError(f"{point.time_path} is {shown(stated)}, neither a Unix time nor an ISO date and time")
        return wall
    for table in reversed(_follow(document, point.path)[:-1] if point.path and point.time_path else []):
        for key, stated in table.items() if isinstance(table, dict) else ():
            if key.lower() in TIME_KEYS and (wall := _date(stated)) is not None:
                return wall
    return None


def _follow(document: object, path: str) -> list[object]:
    """Each value on the way. A key may itself hold dots."""
    way, rest = [document], path
    while rest:
        here = way[-1]
        step, _, rest = (rest, "", "") if isinstance(here, dict) and rest in here else rest.partition(".")
        if isinstance(here, dict) and step in here:
            way.append(here[step])
        elif isinstance(here, list) and step.isdecimal() and int(step) < len(here):
            way.append(here[int(step)])
        elif isinstance(document, dict | list):
            raise ValueError(f"the payload has no {path}")
        else:
            raise ValueError(f"the payload is {shown(document)}, not a JSON object with {path}")
    return way


def _date(stated: object) -> float | None:
    """From a Unix time in s, ms, µs or ns, or from ISO 8601, which is in local time if it names no zone."""
    if isinstance(stated, str | int | float):
        with suppress(ValueError, OverflowError):
            counts = (float(stated) / 1000**power for power in range(4))
            return next((wall for wall in counts if _EPOCH_RANGE[0] <= wall < _EPOCH_RANGE[1]), None)
        with suppress(ValueError, OverflowError, OSError):
            return datetime.fromisoformat(str(stated)).timestamp()
    return None
