"""How early the battery alarms come on the public cells, and how often they are false."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from benchmarks.battery_sets import CHECKUPS, CellSet, read_checkups, read_sets
from benchmarks.harness import Row, main, public_data
from models.arrays import Floats
from models.cycles.history import CellHistory, judge_one
from models.life.alarms import Batch
from models.life.backtest import Backtest, CellBacktest, scored_ages
from models.life.fade import FadeCurve
from models.life.forecast import ForecastSettings, forecast
from models.life.reference_set import ReferenceSet

AUTO = ForecastSettings()
SHARES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95, 0.99)
# Before these shares of life, `near_end` and `knee` count as false.
TOO_EARLY_END, TOO_EARLY_KNEE = 0.8, 0.4
# A simulated fault starts at this share of life, and alone would use up the headroom in this share more.
FAULT_FROM, FAULT_TAKES = 0.4, 0.25


def measure() -> Iterator[Row]:
    if not (data := public_data()):
        yield Row("Battery alarms", "skipped: set PROGNOSD_DATA")
        return
    for name, cells in (read_sets(data) | {name: read_checkups(data, name) for name in CHECKUPS}).items():
        backtest = Backtest(cells, AUTO)
        trials = {cell: backtest.trial(cell, scored_ages(cells[cell], shares=SHARES)) for cell in backtest.ages}
        ends, knees, odd = (_first(list(trials.values()), code) for code in ("near_end", "knee", "abnormal"))
        yield Row(f"near_end, {name}", _told(ends, ends < TOO_EARLY_END))
        has_knee = np.array([_has_knee(cells[cell]) for cell in trials])
        false = np.where(has_knee, knees < TOO_EARLY_KNEE, np.isfinite(knees))
        yield Row(f"knee, {name}", _told(knees[has_knee], false))
        if len(cells) >= 20:
            yield from _abnormal(name, cells, trials, odd)


def _abnormal(name: str, cells: CellSet, trials: dict[str, CellBacktest], odd: Floats) -> Iterator[Row]:
    """The batch is the whole set, with all its protocols. Faults are simulated on every second cell."""
    batch = Batch([forecast(cell, AUTO) for cell in cells.values()], next(iter(cells.values())).age_unit)

    def by_batch(trials: list[CellBacktest]) -> Floats:
        checked = ([batch.checked(replace(each, alarms={})) for each in trial.forecasts] for trial in trials)
        return _first([replace(trial, forecasts=each) for trial, each in zip(trials, checked, strict=True)], "abnormal")

    model = ReferenceSet(dict(list(cells.items())[::2])).model()
    faulty = [_with_fault(cells[cell]) for cell in list(cells)[1::2] if cell in trials]
    tried = [CellBacktest.of(cell, scored_ages(cell, shares=SHARES), AUTO, model) for cell in faulty if cell.eol_age]
    yield Row(f"abnormal by references, {name}", _told(_first(tried, "abnormal"), np.isfinite(odd)))
    yield Row(f"abnormal by batch, {name}", _told(by_batch(tried), np.isfinite(by_batch(list(trials.values())))))


def _first(trials: list[CellBacktest], code: str) -> Floats:
    """For each cell, the share of its life at which the alarm first came; NaN if it did not."""
    ages = (next((each.age for each in trial.forecasts if code in each.alarms), np.nan) for trial in trials)
    return np.array([age / trial.life for age, trial in zip(ages, trials, strict=True)])


def _has_knee(cell: CellHistory) -> bool:
    """With hindsight: it faded twice as fast in the last tenth of its life as from 20% to 60% of it."""
    middle, last = FadeCurve(cell).loss(np.array([[cell.eol_age]]), [0.2, 0.9], [0.6, 1])[0]
    return bool(last > 2 * middle)


def _with_fault(cell: CellHistory) -> CellHistory:
    assert cell.eol_age and cell.threshold
    spent = (cell.age / cell.eol_age - FAULT_FROM).clip(0, FAULT_TAKES * 1.5) / FAULT_TAKES
    capacity = cell.measured.capacity - (cell.trend.value.max() - cell.threshold) * spent
    return judge_one(replace(cell.measured, capacity=capacity), cell.limit)


def _told(shares: Floats, false: np.ndarray) -> str:
    came = shares[np.isfinite(shares)]
    early = f", with a median {1 - np.median(came):.0%} of life left" if len(came) else ""
    return f"came for {len(came)} of {len(shares)}{early}; false for {false.sum()} of {len(false)}"


if __name__ == "__main__":
    main(measure)
