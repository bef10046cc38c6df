"""Durations and dates in a cycler's time column, as seconds."""

import contextlib
import math
import re
from datetime import UTC, datetime
from functools import lru_cache

from daemon.files.numbers import is_missing

# 74:21:26, 0:00:01.5, Maccor's "1d 02:03:4.5", Neware's 0:00:01:500 and 1.02:03:04.
_DURATION = re.compile(
    r"(?:(\d{1,5})(?:\s*d(?:ays?)?,?\s*|[-.]))?(\d{1,7}):(\d\d?):(\d\d?(?:[.,]\d*)?(?:[eE]-\d+)?)(?::(\d{3}))?"
)
_STAMP = re.compile(
    r"(.{6,20}?),?[T_ ]\s*(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))?\s*([AP]M)?\s*(?:Z|UTC|([-+]\d\d):?(\d\d)?)?",
    re.IGNORECASE,
)
_DATE_OR_CLOCK = re.compile(r"\d:\d\d|\d{1,4}([-/.])\d\d?\1\d{1,4}|\d[- ][A-Za-z]{3,9}[- ]\d\d")
_DATE_FORMATS = (
    *("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y"),
    *("%d %b %Y", "%d %b %y", "%d %B %Y", "%b %d %Y", "%B %d %Y"),
)


def is_time(cell: str) -> bool:
    return len(cell) < 64 and bool(_DATE_OR_CLOCK.search(cell))


def is_duration(cell: str) -> bool:
    return bool(_DURATION.fullmatch(cell.strip()))


def duration_s(cell: str) -> float:
    if match := _DURATION.fullmatch(cell.strip()):
        days, hours, minutes, seconds, millis = match.groups("0")
        whole = (int(days) * 24 + int(hours)) * 3600 + int(minutes) * 60
        return whole + float(seconds.replace(",", ".")) + int(millis) / 1000
    if is_missing(cell):
        return math.nan
    raise ValueError("is not a time such as 12:34:56")


class StampReader:
    """Turns the successive dates and times of one column into seconds.

    Only differences matter, so 01/02 need not be settled as day or month first: where the date changes, the reading
    that gives the shortest step forward is taken, which is the right one wherever the record runs on over midnight.
    """

    def __init__(self) -> None:
        self._date: dict[str, float] = {}
        self._midnight = math.nan

    def __call__(self, cell: str) -> float:
        if is_missing(cell):
            return math.nan
        written, clock, _ = split_stamp(cell)
        date = midnights(written)
        if not self._date:
            self._midnight = min(date.values())
        elif date is not self._date:
            steps = [date[form] - self._date[form] for form in date if form in self._date]
            if not steps:
                raise ValueError("is not written like the dates before it")
            self._midnight += min(steps, key=lambda step: (step < 0, abs(step)))
        self._date = date
        return self._midnight + clock


def split_stamp(cell: str) -> tuple[str, float, bool]:
    """The date as it is written, the seconds from its midnight, and whether those are in UTC by a stated zone."""
    match = _STAMP.fullmatch(cell := cell.strip())
    if not match or not midnights(match[1]):
        raise ValueError("is not a date and time such as 2024-01-31 12:34:56")
    date, hours, minutes, seconds, half, zone_hours, zone_minutes = match.groups("0")
    hour = int(hours) if half == "0" else int(hours) % 12 + 12 * (half.upper() == "PM")
    zone = int(zone_hours) * 60 + int(zone_minutes) * (-1 if zone_hours[0] == "-" else 1)
    clock = (hour * 60 + int(minutes) - zone) * 60 + float(seconds.replace(",", "."))
    return date, clock, bool(match[6]) or cell[-1] in "ZzCc"


@lru_cache(maxsize=4096)
def midnights(date: str) -> dict[str, float]:
    """Midnight of the date, under each format that fits it."""
    readings = {}
    for form in _DATE_FORMATS:
        with contextlib.suppress(ValueError):
            readings[form] = datetime.strptime(re.sub(r"[-/., ]+", " ", date), form).replace(tzinfo=UTC).timestamp()
    return readings
