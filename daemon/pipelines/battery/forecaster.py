"""One channel's forecasts: made in the worker, one at a time and in order, each scored by the next cycle."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from config.battery import Battery
from daemon.core.ports import Executor
from daemon.pipelines.battery.family import Family
from daemon.pipelines.battery.jobs import Outlook, forecast_life
from daemon.pipelines.battery.store import Cell
from drivers.reading import Instant
from models.cycles.cycle import Cycle
from models.cycles.history import CellHistory
from models.life.forecast import Forecast, ForecastSettings

# Cycles can come faster than forecasts only in a replay. Then the oldest go without.
_BACKLOG = 64
# The default tolerance, as a share of the expected capacity.
_TOLERANCE = 0.01


class Request(NamedTuple):
    cell: Cell
    history: CellHistory
    at: Instant
    scored: Cycle | None = None  # the new cycle, to hold against the forecast before


class Forecaster:
    def __init__(
        self,
        section: Battery,
        family: Family,
        worker: Executor,
        on_outlook: Callable[[Request, Outlook], None],
        on_miss: Callable[[Request, Cycle, float], None],
    ) -> None:
        """`on_miss` is given the capacity that was expected."""
        self._settings = ForecastSettings(section.eol_ah, section.nominal_ah, section.method, section.indicator)
        self._tolerance_ah = section.tolerance_ah
        self._family, self._worker, self._on_outlook, self._on_miss = family, worker, on_outlook, on_miss
        self._waiting: deque[Request] = deque(maxlen=_BACKLOG)
        self._running: Request | None = None
        self.clear("no forecast has been made yet")

    def clear(self, reason: str) -> None:
        """Forget the last forecast, and any that are under way."""
        self._waiting.clear()
        self._running = None
        self.outlook = self._no_outlook(0, reason)

    def ask(self, request: Request) -> None:
        self._waiting.append(request)
        self.advance()

    def advance(self) -> None:
        if self._running or not (self._waiting and self._family.ready):
            return
        request = self._running = self._waiting.popleft()
        self._score(request)
        model = self._family.model_for(request.cell) if self._settings.method == "auto" else None
        work = partial(forecast_life, request.history, self._settings, model)
        self._worker(work, partial(self._done, request), partial(self._failed, request))

    def _score(self, request: Request) -> None:
        cycle, last = request.scored, self.outlook.forecast
        if cycle and cycle.valid and last.band and last.cycle < cycle.cycle <= last.band.cycle[-1]:
            expected_ah = last.band.expected_ah(cycle.cycle)
            if abs(cycle.trend_ah - expected_ah) > (self._tolerance_ah or _TOLERANCE * expected_ah):
                self._on_miss(request, cycle, expected_ah)

    def _done(self, request: Request, outlook: Outlook) -> None:
        if request is self._running:
            self._running, self.outlook = None, outlook
            self._on_outlook(request, outlook)
            self.advance()

    def _failed(self, request: Request, error: Exception) -> None:
        self._done(request, self._no_outlook(request.history.last_cycle, f"the forecast failed: {error}"))

    def _no_outlook(self, cycle: int, reason: str) -> Outlook:
        return Outlook(Forecast(cycle=cycle, method=self._settings.method, reason=reason), None)
