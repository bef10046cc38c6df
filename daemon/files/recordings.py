"""Recordings of samples, alone or as the pieces of one cell, laid on one line of time and measured."""

import math
import pickle
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import IO, NamedTuple

import numpy as np

from daemon.errors import InputError
from daemon.files.stamps import date_readings
from models.arrays import Floats
from models.cycles.accounting import measure_samples
from models.cycles.cycle import CycleSettings, Samples
from models.cycles.measurements import CellMeasurements

# Dates are cut to the second or the minute.
_DATE_STEP_S = 61.0
# A clock that starts within this share of the recording's length has started from zero.
_FROM_ZERO = 0.02
_HOUR_S = 3600.0
_LONG_BREAK_S = 7 * 86400.0
_ROWS_A_PROBE, _SAME_VOLTAGE = 20, 0.005


@dataclass
class Recording:
    """One cell's samples in one file. They wait in `spool` until it is known where they belong."""

    spool: IO[bytes] | None = None
    stamps: list[tuple[float, str]] = field(default_factory=list)  # a test time, and the date as it is written
    first_s: float = math.nan
    last_s: float = math.nan
    opening: bytes = b""  # the first samples, by which a second export of the same test is known
    clock_fell: bool = False  # or may have, unseen, where step times are laid end to end
    _places: list[int] = field(default_factory=list)

    def add(self, samples: Samples) -> Samples:
        if not self.opening:
            self.first_s, self.opening = samples.time_s[0], np.array([each[:20] for each in samples[:3]]).tobytes()
        self.clock_fell |= bool((np.diff(samples.time_s, prepend=self.last_s) < 0).any())
        self.last_s = samples.time_s[-1]
        if self.spool:
            self._places.append(self.spool.seek(0, 2))
            pickle.dump(samples, self.spool, pickle.HIGHEST_PROTOCOL)
        return samples

    def chunks(self) -> Iterator[Samples]:
        for place in self._places:
            assert self.spool
            self.spool.seek(place)
            yield pickle.load(self.spool)

    @property
    def is_spooled(self) -> bool:
        return bool(self._places)

    def release(self) -> None:
        """Its samples have been laid, and the spool may go."""
        self.spool, self._places = None, []

    @property
    def starts_from_zero(self) -> bool:
        return abs(self.first_s) <= _FROM_ZERO * (self.last_s - self.first_s)

    @property
    def stamp_times(self) -> Floats:
        return np.array([time_s for time_s, _ in self.stamps])


class Arrangement(NamedTuple):
    """Where the pieces of a cell lie on one line of time."""

    shifts: dict[int, float]  # by the place of each piece, oldest first: the seconds to add to its clock
    since_first_s: Floats  # the times, counted from the first sample, at which `dates` are known
    dates: Floats | None
    notes: list[str]


class JoinedSamples:
    """Lays the samples of pieces one after another. What overlaps counts once."""

    def __init__(self) -> None:
        self._reached, self._overlaps = -math.inf, True
        self._probes = [np.empty((2, 0))]  # some times and voltages of what has been laid
        self._earlier = self._probes[0]  # those of the pieces before the present one

    def lay(self, pieces: Iterable[tuple[Recording, float]]) -> Iterator[Samples]:
        for piece, shift in pieces:
            self._overlaps, self._earlier = True, np.hstack(self._probes)
            self._probes = [self._earlier]
            yield from self.lay_on(piece, shift)

    def lay_on(self, piece: Recording, shift: float) -> Iterator[Samples]:
        """More of the piece that was laid last."""
        for samples in piece.chunks():
            samples = samples._replace(time_s=samples.time_s + shift)
            if self._overlaps:
                _check_agreement(self._earlier, samples)
                if not (is_new := samples.time_s > self._reached).any():
                    continue
                self._overlaps, start = False, is_new.argmax()
                samples = Samples._make(each if each is None else each[start:] for each in samples)
            self._reached = samples.time_s[-1]
            self._probes.append(np.array([samples.time_s[::_ROWS_A_PROBE], samples.voltage_v[::_ROWS_A_PROBE]]))
            yield samples

    def thin(self, most_probes: int) -> None:
        """For a line that is kept: overlaps are then checked at fewer times."""
        probes = np.hstack(self._probes)
        self._earlier = probes[:, :: 1 + probes.shape[1] // most_probes].copy()
        self._probes = [self._earlier]


def measure_recording(recording: Recording, chunks: Iterable[Samples], settings: CycleSettings) -> CellMeasurements:
    """`recording` need be complete only when `chunks` has ended."""
    measured = measure_samples(chunks, settings, wall=0.0)
    _refuse_repeats(recording)
    _refuse_copies([recording], measured)
    return replace(measured, wall=dates_at(measured.wall, arrange([recording])))


def measure_pieces(pieces: Sequence[Recording], settings: CycleSettings) -> tuple[CellMeasurements, list[str]]:
    """As one recording, in which what overlaps counts once. Also gives notes for the user."""
    for piece in pieces:
        _refuse_repeats(piece)
    arranged = arrange(pieces)
    chunks = JoinedSamples().lay((pieces[at], shift) for at, shift in arranged.shifts.items())
    measured = measure_samples(chunks, settings, wall=0.0)
    _refuse_copies(pieces, measured)
    return replace(measured, wall=dates_at(measured.wall, arranged)), arranged.notes


def arrange(pieces: Sequence[Recording]) -> Arrangement:
    readings = _dates(pieces)
    if len({tuple(np.argsort([each[0] for each in dates], kind="stable")) for dates in readings}) > 1:
        raise InputError("the order of the files depends on whether their dates have the day or the month first")
    dates = min(readings, key=lambda each: np.ptp(np.concatenate(each)), default=None)
    origins = _origins_by_date(pieces, dates) if dates else _origins_by_clock(pieces)
    notes = [] if dates or len(set(origins)) == 1 else ["the files have no dates, so they were ordered by name"]
    order = sorted(range(len(pieces)), key=lambda at: (origins[at] + pieces[at].first_s, -pieces[at].last_s))
    shifts = {at: origins[at] - origins[order[0]] for at in order}
    ends = np.maximum.accumulate([pieces[at].last_s + shifts[at] for at in order])
    breaks = np.array([pieces[at].first_s + shifts[at] for at in order])[1:] - ends[:-1]
    if days := breaks[breaks > _LONG_BREAK_S].sum() / 86400:
        notes.append(f"no file covers {days:.0f} days of the test. If the cell cycled then, its life is counted short")
    if not dates or len(readings) > 1:
        return Arrangement(shifts, np.empty(0), None, notes)
    times = np.concatenate([piece.stamp_times + shifts[at] for at, piece in enumerate(pieces)])
    rising = times.argsort(kind="stable") if len(pieces) > 1 else slice(None)
    return Arrangement(shifts, times[rising] - pieces[order[0]].first_s, np.concatenate(dates)[rising], notes)


def _refuse_repeats(recording: Recording) -> None:
    """A clock that resets leaves the dates going on, and a date that is set back leaves the clock going on."""
    back_s = -np.diff(recording.stamp_times)
    if (fell := back_s > 2 * _HOUR_S).any():
        for (dates,) in _dates([recording]):
            if (again := np.flatnonzero(fell & (np.abs(back_s + np.diff(dates)) <= _DATE_STEP_S))).size:
                raise InputError(
                    f"by {recording.stamps[again[0] + 1][1]}, the dates and the test time have both gone back, so "
                    "cycles would count twice; keep each export in a file of its own, and give --join"
                )


def _refuse_copies(pieces: Sequence[Recording], measured: CellMeasurements) -> None:
    """Without dates, a clock that falls may only have been reset. But no cell gives the very same discharges again."""
    if not any(piece.clock_fell and len(piece.stamps) < 2 for piece in pieces) or "energy_wh" not in measured.columns:
        return
    marks = [f"{ah:.7g} {wh:.7g}" for ah, wh in zip(measured.capacity, measured.columns["energy_wh"], strict=True)]
    firsts: dict[tuple[str, str], int] = {}
    for row, pair in enumerate(pairwise(marks)):
        # A simulated cell may be the same at every cycle, so it takes two unlike discharges in a row.
        if pair[0] != pair[1] and (first := firsts.setdefault(pair, row)) != row:
            raise InputError(
                f"the time goes back, and the discharges from cycle {measured.age[row]:.0f} on repeat those from cycle "
                f"{measured.age[first]:.0f}, so they would count twice; keep each export in a file of its own, and "
                "give --join"
            )


def _dates(pieces: Sequence[Recording]) -> list[list[Floats]]:
    """Each way to read the stamps of all pieces that keeps as close to their test clocks as any does."""
    ends = np.cumsum([len(piece.stamps) for piece in pieces])[:-1]
    readings = [np.split(each, ends) for each in date_readings([text for piece in pieces for _, text in piece.stamps])]
    readings = [each for each in readings if all(len(dates) and np.isfinite(dates).all() for dates in each)]
    drifts = [
        sum(np.ptp(dates - piece.stamp_times) for piece, dates in zip(pieces, each, strict=True)) for each in readings
    ]
    return [each for each, drift in zip(readings, drifts, strict=True) if drift <= min(drifts) + _HOUR_S]


def _origins_by_date(pieces: Sequence[Recording], dates: Sequence[Floats]) -> list[float]:
    """The date at which each piece's clock read zero."""
    offsets = [each - piece.stamp_times for piece, each in zip(pieces, dates, strict=True)]
    origins = [float(each[0]) for each in offsets]
    for earlier, later in pairwise(sorted(range(len(pieces)), key=lambda at: dates[at][0])):
        # Exports of one run share its clock, which is finer than the dates, and may have stood still in a pause.
        if np.abs(offsets[earlier] - offsets[later][0]).min() <= _DATE_STEP_S and (
            pieces[later].opening == pieces[earlier].opening or not pieces[later].starts_from_zero
        ):
            origins[later] = origins[earlier]
    return origins


def _origins_by_clock(pieces: Sequence[Recording]) -> list[float]:
    """A clock that starts again follows the piece before it, in the order given."""
    origins: list[float] = []
    runs: dict[bytes, float] = {}
    origin, reached = 0.0, 0.0
    for piece in pieces:
        if piece.starts_from_zero:
            origin = runs.setdefault(piece.opening, reached + _HOUR_S if runs else 0.0)
        origins.append(origin)
        reached = max(reached, origin + piece.last_s)
    return origins


def _check_agreement(probes: Floats, samples: Samples) -> None:
    time_s, voltage_v = probes[:, (probes[0] >= samples.time_s[0]) & (probes[0] <= samples.time_s[-1])]
    # An hour of overlap may come from the end of summer time.
    if len(time_s) > 4 and np.ptp(time_s) > _HOUR_S:
        gaps = np.abs(np.interp(time_s, samples.time_s, samples.voltage_v) - voltage_v)
        if np.median(gaps) > _SAME_VOLTAGE * np.abs(voltage_v).max():
            raise InputError("two files give other voltages for the same time, so they are not pieces of one cell")


def dates_at(since_first_s: Floats | None, arranged: Arrangement) -> Floats | None:
    """Turns seconds since the first sample into dates. A test clock may stand still while the dates go on."""
    if arranged.dates is None or since_first_s is None:
        return None
    offsets = arranged.dates - arranged.since_first_s
    is_steady = (np.diff(arranged.since_first_s) >= 0).all()
    return since_first_s + (np.interp(since_first_s, arranged.since_first_s, offsets) if is_steady else offsets[0])
