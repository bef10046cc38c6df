"""Repairs to raw samples. Each result depends only on the samples within REACH of it, so chunking cannot change it."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from models.arrays import Floats

REACH = 4
# A glitch is a step of at least this share of the reading, undone within two samples.
_CURRENT_STEP = 0.5
_VOLTAGE_STEP = 0.05
# A real pulse moves the voltage by at least this share for each multiple of the current before it, up to a limit.
_SAG = 0.001
_MOST_SAG = 0.05


def intervals(time_s: Floats) -> Floats:
    """The seconds up to each sample from the one before: 0 for the first.

    A time that is out of line for a sample or two is passed over. A clock that resets or wraps is taken to have ticked
    as it did just before.
    """
    seconds = np.diff(time_s, prepend=time_s[0])
    back = (seconds < 0).nonzero()[0]
    if not len(back):
        return seconds
    padded = np.append(time_s, [-np.inf, -np.inf])
    before = time_s[back - 1]
    one_low = padded[back + 1] >= before
    two_low = ~one_low & (padded[back + 2] >= before)
    one_high = ~one_low & ~two_low & (back > 1) & (time_s[back] > time_s[back - 2])
    mended = time_s.copy()
    mended[back[one_high] - 1] = time_s[back[one_high] - 2]
    mended[back[one_low | two_low]] = before[one_low | two_low]
    mended[back[two_low] + 1] = before[two_low]
    seconds = np.diff(mended, prepend=mended[0])
    back = (seconds < 0).nonzero()[0]
    seconds[back] = np.maximum(seconds[back - 1], 0)
    return seconds


def without_current_glitches(load_a: Floats, voltage_v: Floats) -> Floats:
    """Level the spikes and dropouts in a discharge to which the voltage did not answer."""
    mended = load_a
    for before, after in _excursions(load_a, _CURRENT_STEP):
        step = (load_a[before + 1] - load_a[before]) / load_a[before]
        sag = (voltage_v[before] + voltage_v[after]) / 2 - voltage_v[before + 1]
        glitch = sag * np.sign(step) < np.minimum(_SAG * np.abs(step), _MOST_SAG) * voltage_v[before]
        mended = _bridged(mended, load_a, before[glitch], after[glitch])
    return mended


def without_voltage_glitches(voltage_v: Floats, load_a: Floats) -> Floats:
    """Level the spikes and dropouts that no change of load explains."""
    mended = voltage_v
    for before, after in _excursions(voltage_v, _VOLTAGE_STEP):
        change_a = np.abs(load_a[[before + 1, after]] - load_a[before]).max(axis=0)
        glitch = change_a < _CURRENT_STEP * np.abs(load_a[before])
        mended = _bridged(mended, voltage_v, before[glitch], after[glitch])
    return mended


def sustained(load_a: Floats) -> Floats:
    """The part of each current that lasts for three samples in a row: 0 for a spike, and for most noise around zero."""
    padded = np.concatenate(([0, 0], load_a, [0, 0]))
    least, most = _of_three(np.minimum, padded), _of_three(np.maximum, padded)
    nearest_zero: Floats = np.maximum(_of_three(np.maximum, least), np.minimum(_of_three(np.minimum, most), 0))
    return nearest_zero


def _of_three(pick: np.ufunc, values: Floats) -> Floats:
    picked: Floats = pick(pick(values[:-2], values[1:-1]), values[2:])
    return picked


def _excursions(values: Floats, least: float) -> Iterator[tuple[NDArray[np.intp], NDArray[np.intp]]]:
    """The positions on either side of each departure from a positive value that lasts one sample, then two."""
    step = np.abs(values[1:] - values[:-1])
    steps = ((step > least * values[:-1]) & (values[:-1] > 0)).nonzero()[0]
    for width in (1, 2) if len(steps) else ():
        before = steps[steps + width + 1 < len(values)]
        before = before[np.abs(values[before + width + 1] - values[before]) < step[before] / 4]
        before = before[np.abs(values[before + width] - values[before]) > step[before] / 2]
        if len(before):
            yield before, before + width + 1


def _bridged(mended: Floats, raw: Floats, before: NDArray[np.intp], after: NDArray[np.intp]) -> Floats:
    mended = mended.copy()
    mended[before + 1] = mended[after - 1] = (raw[before] + raw[after]) / 2
    return mended
