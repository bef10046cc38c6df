"""The battery work that runs in the worker process."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from daemon.errors import USER_ERRORS
from daemon.files.cells import cell_files, read_cell
from daemon.pipelines.battery.rejudging import remeasured
from daemon.pipelines.battery.store import BatteryStore, Cell
from daemon.storage.history import History
from models.arrays import Floats
from models.cycles.cycle import CycleSettings
from models.cycles.history import CellHistory, end_of_life, regular_capacity, trend
from models.library import Library
from models.life.forecast import Forecast, ForecastSettings, forecast
from models.life.references import AgedCell, ReferenceModel, fit_references


class ModelRef(NamedTuple):
    folder: Path
    version: int
    created: float  # tells versions of one number apart, should the folder be replaced


class Outlook(NamedTuple):
    forecast: Forecast
    version: int | None
    problem: str | None = None  # why the model could not be used


@dataclass(frozen=True)
class FitRequest:
    history: Path
    cell_type: str | None
    channels: frozenset[str]
    references: tuple[Path, ...]
    settings: CycleSettings
    eol_ah: float
    known_data: str | None  # the fingerprint of the finished cells at the last fit
    with_running: bool


class Fit(NamedTuple):
    data: str
    problems: list[str]
    stored: tuple[dict[str, Floats], dict[str, Any]] | None = None
    cells: int = 0
    running: tuple[str, ...] = ()  # the cells still on test that it learned from


def forecast_life(history: CellHistory, settings: ForecastSettings, model: ModelRef | None) -> Outlook:
    try:
        references = model and _references(model)
    except USER_ERRORS as error:
        return Outlook(forecast(history, settings), None, str(error))
    return Outlook(forecast(history, settings, references), model and model.version)


def fit_type(request: FitRequest) -> Fit:
    """Fit on the finished cells if they have changed, or else, if asked, on those and the ones still on test."""
    cells, problems = _read_references(request)
    finished, running = _stored_cells(request)
    data = _fingerprint(cells, list(finished))
    cells += finished.values()
    if data != request.known_data and (model := fit_references(cells, request.eol_ah)):
        return Fit(data, problems, model.to_stored(), model.cells)
    aged = {key: cell for key, cell in running.items() if AgedCell.of(regular_capacity(cell), request.eol_ah)}
    if aged and (model := fit_references([*cells, *aged.values()], request.eol_ah)):
        return Fit(data, problems, model.to_stored(), model.cells, tuple(aged))
    return Fit(data, problems)


def cell_key(cell: Cell) -> str:
    return f"{cell.channel}/{cell.serial}"


@lru_cache(maxsize=4)
def _references(model: ModelRef) -> ReferenceModel:
    manifest, arrays = Library(model.folder, read_only=True).load(model.version)
    return ReferenceModel.from_stored(arrays, manifest.meta)


def _read_references(request: FitRequest) -> tuple[list[CellHistory], list[str]]:
    cells, problems = [], []
    for reference in request.references:
        try:
            files = cell_files([reference])
        except USER_ERRORS as error:
            files = []
            problems.append(str(error))
        for file in files:
            try:
                cells.append(_read_cell(file, file.stat().st_mtime_ns, request.settings))
            except USER_ERRORS as error:
                problems.append(str(error))
    return cells, problems


@lru_cache(maxsize=512)
def _read_cell(file: Path, _modified: int, settings: CycleSettings) -> CellHistory:
    return read_cell(file, settings)


def _stored_cells(request: FitRequest) -> tuple[dict[str, CellHistory], dict[str, CellHistory]]:
    """The type's finished cells, and those still on test."""
    store = BatteryStore(History.read_only(request.history))
    cells = store.cells()
    present = {cell.channel: cell for cell in cells}
    finished, running = {}, {}
    for cell in cells:
        if cell.type != request.cell_type or (cell.type is None and cell.channel not in request.channels):
            continue
        is_present = present[cell.channel] is cell
        if is_present and cell.eol_cycle is None and not request.with_running:
            continue
        if cell.cutoff_v == request.settings.cutoff_v:
            history = store.trend(cell)
        else:
            history = trend([each.cycle for each in remeasured(store.cycles(cell), request.settings)])
        # The stored end of life may be that of another threshold.
        if not is_present or end_of_life(regular_capacity(history), request.eol_ah):
            finished[cell_key(cell)] = history
        elif request.with_running:
            running[cell_key(cell)] = history
    return finished, running


def _fingerprint(references: list[CellHistory], finished: list[str]) -> str:
    """Finished cells count by name: one that is left to cycle past its end teaches nothing more."""
    digest = hashlib.sha256(" ".join(finished).encode())
    for cell in references:
        digest.update(cell.cycle[cell.valid].tobytes() + cell.capacity_ah[cell.valid].tobytes())
    return digest.hexdigest()
