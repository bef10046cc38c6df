"""A column of dates and times, as seconds since 1970. Its rows may come in any order."""

import contextlib
import math
from array import array
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import repeat
from operator import sub

import numpy as np

from daemon.errors import InputError
from daemon.files.numbers import is_missing
from daemon.files.times import midnights, split_stamp
from models.arrays import Floats

HOUR_S = 3600.0
_EPOCH, _UTC_EPOCH = datetime(1970, 1, 1), datetime(1970, 1, 1, tzinfo=UTC)
_SPREADSHEET_EPOCH_DAYS = 25569
_YEAR_1990, _YEAR_2100 = 6.3e8, 4.1e9


class Stamps:
    """Collects a column. Only the whole of it tells whether 01/02 has the day or the month first."""

    def __init__(self) -> None:
        self._seconds, self._date_numbers = array("d"), array("i")
        self._dates = {"": 0}  # the first is for stamps that need no settling
        self.has_zone = self._has_local = False

    def add(self, cell: str) -> float:
        """Returns the stamp's place in `seconds`. Raises ValueError."""
        date, zoned = "", None
        try:
            stamp = datetime.fromisoformat(cell)
            zoned = stamp.tzinfo is not None
            seconds = (stamp - (_UTC_EPOCH if zoned else _EPOCH)).total_seconds()
        except ValueError:
            date, seconds, zoned = ("", math.nan, None) if ":" not in cell and is_missing(cell) else _split(cell)
        if zoned:
            self.has_zone = True
        elif zoned is not None:
            self._has_local = True
        self._seconds.append(seconds)
        self._date_numbers.append(self._dates.setdefault(date, len(self._dates)))
        return len(self._seconds) - 1

    def add_if_iso(self, cells: Sequence[str]) -> bool:
        """The quick way, for stamps that are all ISO 8601, and all with a zone or all without."""
        with contextlib.suppress(ValueError, TypeError):
            stamps = list(map(datetime.fromisoformat, cells))
            epoch = _UTC_EPOCH if stamps[0].tzinfo else _EPOCH
            self._seconds.extend(array("d", map(timedelta.total_seconds, map(sub, stamps, repeat(epoch)))))
            self._date_numbers.extend(array("i", [0]) * len(cells))
            self.has_zone |= epoch is _UTC_EPOCH
            self._has_local |= epoch is _EPOCH
            return True
        return False

    def seconds(self) -> Floats:
        """Times with no zone are given as if they were UTC."""
        if self.has_zone and self._has_local:
            raise InputError("some times have a zone and others have none; export them all in UTC")
        if not (readings := self._midnights()):
            raise InputError("the dates are not all written in one way; export them as 2027-01-31")
        # A log runs on from day to day, so the right reading is the one that keeps its dates closest together.
        return self._from(min(readings, key=lambda each: np.ptp(each or [0])))

    def readings(self) -> list[Floats]:
        """The seconds, once for each way in which all the dates can be read."""
        return [self._from(days) for days in self._midnights()]

    def _midnights(self) -> list[tuple[float, ...]]:
        dates = [midnights(date) for date in self._dates if date]
        forms = [form for form in dates[0] if all(form in each for each in dates)] if dates else [""]
        return list(dict.fromkeys(tuple(each[form] for each in dates) for form in forms))

    def _from(self, days: Sequence[float]) -> Floats:
        result: Floats = np.array([0.0, *days])[np.asarray(self._date_numbers)] + np.asarray(self._seconds)
        return result


def date_readings(cells: Sequence[str]) -> list[Floats]:
    """As `Stamps.readings`, and none if the cells are no dates. A date needs no time, and may be a number."""
    if all(map(is_missing, cells)):
        return []
    stamps = Stamps()
    with contextlib.suppress(ValueError):
        for cell in cells:
            stamps.add(cell if ":" in cell or is_missing(cell) else f"{cell} 00:00")
        return stamps.readings()
    with contextlib.suppress(ValueError):
        numbers = np.array(["nan" if is_missing(cell) else cell.replace(",", ".") for cell in cells], dtype=float)
        both = numbers, (numbers - _SPREADSHEET_EPOCH_DAYS) * 86400
        return [each for each in both if np.nanmin(each) > _YEAR_1990 and np.nanmax(each) < _YEAR_2100]
    return []


def _split(cell: str) -> tuple[str, float, bool]:
    """As `split_stamp`. A log repeats its hours, and the minutes and seconds in them, so each is worked out once."""
    hour, _, rest = cell.partition(":")
    if "M" in rest or "m" in rest:  # 12 AM comes before 1 AM
        hour, rest = f"{hour}:00{rest.rstrip()[-2:]}", rest.rstrip()[:-2]
    else:
        hour += ":00"
    try:
        (date, start, _), (_, seconds, zoned) = _split_part(hour), _split_part(f"1970-01-01 0:{rest}")
    except ValueError:
        return split_stamp(cell)
    return date, start + seconds, zoned


_split_part = lru_cache(maxsize=1 << 14)(split_stamp)


def seconds_of_numbers(numbers: Floats, unit_s: float | None = None) -> tuple[Floats, bool]:
    """A column of numbers as seconds, and whether they count from 1970. `unit_s` is what the header states."""
    middle = float(np.nanmedian(numbers))
    for per_second in (1, 1e3, 1e6, 1e9):
        if 5e8 < middle / per_second < 5e9:
            return numbers / per_second, True
    if unit_s is None and 36_500 < np.nanmin(numbers) <= np.nanmax(numbers) < 73_000:
        distinct = np.unique(numbers[np.isfinite(numbers)])
        if len(distinct) > 1 and np.median(np.diff(distinct)) < 0.05:  # a spreadsheet's days
            return ((numbers - _SPREADSHEET_EPOCH_DAYS) * 86400).round(1), True
    return numbers * (unit_s or 1.0), False


def clock_set_back(times: Floats) -> np.ndarray:
    """The steps at which local times, otherwise in order, repeat an hour at the end of daylight saving."""
    steps = np.diff(times)
    repeats: np.ndarray = (steps < -HOUR_S / 2) & (times[1:] // HOUR_S == times[:-1] // HOUR_S)
    repeats &= np.count_nonzero(steps < 0) <= 1 + len(steps) // 1000
    return repeats
