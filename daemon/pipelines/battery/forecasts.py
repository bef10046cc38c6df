"""One channel's forecasts: made in the worker, one at a time and in order, published, and scored by the next cycle."""

import math
from collections import deque
from functools import partial
from typing import Any, NamedTuple

from config.battery import Battery
from daemon.core.ports import Ports, Reporter
from daemon.errors import USER_ERRORS
from daemon.pipelines.battery.cell import CellOnTest, JudgedCycle
from daemon.pipelines.battery.kind import FORECAST_ALARMS, RulMessage
from daemon.pipelines.battery.learning import RETRY_S, CellTypeModel, VersionAddress, load_references
from daemon.pipelines.battery.store import BatteryStore, CellSource
from drivers.reading import Instant
from models.life.alarms import Batch
from models.life.forecast import ForecastSettings, forecast
from models.life.result import Forecast

# Cycles can come faster than forecasts only in a replay. Then the oldest go without.
_BACKLOG = 64
# The default tolerance, as a share of the expected capacity.
_TOLERANCE = 0.01
# An alarm outlasts its last warning until the cell is this many times as old, so that it does not come and go.
_CALM = 1.05


class DueForecast(NamedTuple):
    source: CellSource
    at: Instant
    scored: JudgedCycle | None  # the new cycle, to hold against the forecast before


class VersionedForecast(NamedTuple):
    forecast: Forecast
    version: int | None = None
    problem: str | None = None  # why the model could not be used


class ForecastQueue:
    def __init__(self, cell: CellOnTest, section: Battery, model: CellTypeModel, reporter: Reporter, ports: Ports):
        self._cell, self._section, self._model, self._reporter, self._ports = cell, section, model, reporter, ports
        self._settings = ForecastSettings(section.method, section.indicator)
        self._waiting: deque[DueForecast] = deque(maxlen=_BACKLOG)
        self._running: DueForecast | None = None
        self._serial = cell.record.serial
        self._warned_at: dict[str, float] = {}
        self.ticks_to_wait = 0
        self._renew_at = -math.inf  # at a start too, since a kill may have come between a cycle and its forecast
        self.clear("no forecast has been made yet")

    def after_cycles(self, at: Instant, new: JudgedCycle | None) -> None:
        """The cell's history has grown by `new`, or else has been corrected."""
        if self._cell.record.serial != self._serial:
            self.after_new_cell()
        self.ask(at, new)

    def after_new_cell(self) -> None:
        self._serial = self._cell.record.serial
        self.clear("too few cycles: the cell is new")
        self._warned_at.clear()
        self._check_alarms(self.latest.forecast)
        self._model.taken_off(self._reporter.name, self._serial - 1)

    def ask(self, at: Instant, scored: JudgedCycle | None = None) -> None:
        self._renew_at = math.inf
        self._waiting.append(DueForecast(self._cell.source(), at, scored))
        self._advance()

    def renew(self) -> None:
        self._renew_at = -math.inf

    def tick(self, now: Instant) -> None:
        self.ticks_to_wait -= 1
        if now.mono >= self._renew_at and self.ticks_to_wait < 0 and self._model.is_ready and self._cell.summary.last:
            self.ask(now)
        self._advance()

    def clear(self, reason: str) -> None:
        """Forget the last forecast, and any that are under way."""
        self._waiting.clear()
        self._running, self.latest = None, self._none(0, reason)
        self._model.batch.pop(self._reporter.name, None)

    def fields(self) -> dict[str, Any]:
        fields = self.latest.forecast.fields() | {"capacity_ah": self._cell.summary.capacity_ah}
        return fields | {"cell_id": self._cell.record.cell_id, "model_version": self.latest.version}

    def publish(self, at: Instant) -> None:
        self._reporter.publish(RulMessage(**self.fields()), at)

    def _advance(self) -> None:
        if self._running or not (self._waiting and self._model.is_ready):
            return
        due = self._running = self._waiting.popleft()
        self._score(due)
        version = self._model.version_for(self._cell.record) if self._settings.method == "auto" else None
        work = partial(forecast_life, due.source, self._settings, version)
        self._ports.executors.forecast(work, partial(self._done, due), partial(self._failed, due))

    def _done(self, due: DueForecast, result: VersionedForecast) -> None:
        if due is not self._running:
            return
        batch = self._model.batch
        batch[self._reporter.name] = result.forecast
        checked = Batch(batch.values(), result.forecast.age_unit).checked(result.forecast)
        self._running, self.latest = None, result._replace(forecast=checked)
        self.publish(due.at)
        if checked.eol_age is not None:
            self._check_alarms(checked)
        if result.problem:
            self._model.recover(result.problem)
        self._advance()

    def _check_alarms(self, result: Forecast) -> None:
        self._warned_at |= dict.fromkeys(result.alarms, result.age)
        for rule in FORECAST_ALARMS:
            problem = result.alarms.get(rule.code)
            if problem or result.age >= _CALM * self._warned_at.get(rule.code, 0):
                self._reporter.check(rule, problem)

    def _failed(self, due: DueForecast, error: Exception) -> None:
        self._renew_at = min(self._renew_at, self._ports.now().mono + RETRY_S)
        self._done(due, self._none(int(due.source.last_cycle), f"the forecast failed: {error}"))

    def _score(self, due: DueForecast) -> None:
        cycle, (last, version, _) = due.scored, self.latest
        if cycle and cycle.valid and last.band and last.age < cycle.cycle <= last.band.age[-1]:
            expected_ah = last.band.expected(cycle.cycle)
            if abs(cycle.trend_ah - expected_ah) > (self._section.tolerance_ah or _TOLERANCE * expected_ah):
                BatteryStore(self._ports.history).log_miss(
                    self._cell.record, cycle.cycle, expected_ah, cycle.trend_ah, version, due.at.wall
                )
                self._model.note_miss(self._reporter.name)

    def _none(self, cycle: int, reason: str) -> VersionedForecast:
        return VersionedForecast(Forecast(age=cycle, method=self._settings.method, reason=reason))


def forecast_life(source: CellSource, settings: ForecastSettings, version: VersionAddress | None) -> VersionedForecast:
    """Runs in the worker process."""
    history = source()
    if version is None:
        return VersionedForecast(forecast(history, settings))
    try:
        references = load_references(version)
    except USER_ERRORS as error:
        return VersionedForecast(forecast(history, settings), None, str(error))
    return VersionedForecast(references.forecast(history, settings), version.number)
