"""When the rows of a table were logged."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from daemon.errors import InputError
from daemon.files.cyclers import CyclerLayout, Naming
from daemon.files.grid import Field, Grid
from daemon.files.headers import Header
from daemon.files.stamps import HOUR_S, Stamps, clock_set_back, seconds_of_numbers
from daemon.files.times import duration_s, is_duration, is_time, midnights, split_stamp
from models.arrays import Floats

_DAY_S = 86400.0
_TIME_NAMES = Naming(layouts=(CyclerLayout(columns={"time": ("timestamp", "date time", "epoch", "ts")}),))


class Timeline(NamedTuple):
    order: NDArray[np.intp]  # of the rows, oldest first
    seconds: Floats  # of the rows in that order; they always rise
    stamps: Floats | None  # of the rows as they stand, in seconds since 1970, where the table has dates
    has_zone: bool

    def labels(self) -> list[str] | list[float]:
        """For the rows as they stand: RFC 3339, with no zone if the table had none, or else seconds."""
        if self.stamps is None:
            seconds: list[float] = self.seconds[np.argsort(self.order)].tolist()
            return seconds
        milliseconds = (self.stamps * 1000).round().astype(np.int64)
        stamps, zone = milliseconds.astype("datetime64[ms]"), "Z" if self.has_zone else ""
        texts = np.datetime_as_string(stamps, "ms" if (milliseconds % 1000).any() else "s").tolist()
        return [text + zone for text in texts]


class TimeColumns:
    """Finds a wide table's time: stamps, a date beside a time of day, a clock alone, or numbers."""

    def __init__(self, grid: Grid) -> None:
        self._grid, self._stamps = grid, Stamps()
        self.notes: tuple[str, ...] = ()
        middles = {index: cells[len(cells) // 2] for index, cells in enumerate(grid.layout.sample) if cells}
        times = {index: cell for index, cell in middles.items() if is_time(cell)}
        stamps = [Field(index, self._stamps.add) for index, cell in times.items() if _is_stamp(cell)]
        dates = [Field(index, self._add_date) for index, cell in times.items() if midnights(cell.strip())]
        clocks = [Field(index, _clock_s) for index, cell in times.items() if _is_clock(cell)]
        self._is_dated = bool(stamps or dates)
        self.fields = stamps[:1] or dates[:1] + clocks[:1]
        if times and not self.fields:
            self.notes = (f"times such as {next(iter(times.values()))!r} cannot be read, so they are not followed",)

    def timeline(self, read: Sequence[Floats], counters: Mapping[int, Floats]) -> Timeline | None:
        """`read` has a column for each of `fields`, and `counters` are the columns of numbers that count something."""
        is_dated, has_zone = self._is_dated, self._stamps.has_zone
        if is_dated:
            try:
                times = np.append(self._stamps.seconds(), np.nan)[np.nan_to_num(read[0], nan=-1).astype(int)]
            except InputError as error:
                self.notes += (f"the times are not followed: {error}",)
                return None
            times += sum(read[1:])
        elif read:
            times = read[0].copy()
            if (known := np.isfinite(times)).any() and times[known].max() <= _DAY_S:
                times[known] = np.unwrap(times[known], period=_DAY_S)
        elif found := [each for each in Header(self._grid, _TIME_NAMES).find("time") if each.position in counters]:
            times, is_dated = seconds_of_numbers(
                counters[found[0].position], found[0].unit.factor if found[0].unit else None
            )
            has_zone = is_dated and float(np.nanmin(counters[found[0].position])) > 1e8
        else:
            return None
        return _ordered(times, is_dated, has_zone)

    def _add_date(self, cell: str) -> float:
        return self._stamps.add(f"{cell.strip()} 00:00" if cell.strip() else "")


def _ordered(times: Floats, is_dated: bool, has_zone: bool) -> Timeline | None:
    rows, known = np.arange(len(times)), np.isfinite(times)
    if not known.any() or not np.ptp(times[known]):
        return None
    stamps = np.interp(rows, rows[known], times[known])
    steps = np.diff(stamps)
    order = rows[::-1] if np.count_nonzero(steps < 0) > np.count_nonzero(steps > 0) else rows
    times = stamps[order]
    if is_dated and not has_zone:
        times[1:] += HOUR_S * clock_set_back(times).cumsum()
    by_time = np.argsort(times, kind="stable")
    # Rows that share a stamp, as where a spreadsheet has dropped the seconds, are spread out up to the next.
    distinct, firsts = np.unique(times[by_time], return_index=True)
    end = distinct[-1] + np.median(np.diff(distinct)) if len(distinct) > 1 else distinct[-1] + 1
    seconds = np.interp(rows, np.append(firsts, len(rows)), np.append(distinct, end))
    return Timeline(order[by_time], seconds, stamps if is_dated else None, has_zone)


def _is_stamp(cell: str) -> bool:
    try:
        split_stamp(cell)
    except ValueError:
        return False
    return True


def _is_clock(cell: str) -> bool:
    return is_duration(cell) or _is_stamp(f"1970-01-01 {cell}")


def _clock_s(cell: str) -> float:
    return duration_s(cell) if is_duration(cell) or not cell.strip() else split_stamp(f"1970-01-01 {cell.strip()}")[1]
