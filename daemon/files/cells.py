"""One cell's history, from a cycle table or from samples."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from daemon.errors import USER_ERRORS, InputError
from daemon.files.cycle_table import is_cycle_table, table_cells
from daemon.files.cyclers import Naming
from daemon.files.grid import Grid, open_grid
from daemon.files.headers import Header
from daemon.files.samples import SampleReader
from models.cycles.accounting import WrongSignError, measure_samples
from models.cycles.cycle import CycleSettings, Samples
from models.cycles.history import CellHistory, judge, judge_cells
from models.errors import ModelError

# What else lies in a folder of results: notes, pictures, scripts, and the cyclers' own binary and settings files.
_NOT_DATA = (
    ".md .rst .pdf .png .jpg .jpeg .svg .html .json .toml .yaml .yml .ini .log .py .ipynb"
    " .mps .mpl .mpr .res .nda .ndax"
)


def cell_files(paths: Iterable[Path]) -> list[Path]:
    """Files stay as they are. A folder gives the data files directly in it, by name."""
    files = []
    for path in paths:
        inside = sorted(filter(_may_hold_data, path.iterdir())) if path.is_dir() else [path]
        if not inside:
            raise InputError(f"{path}: the folder holds no data files")
        files += inside
    return files


def read_cell(path: Path, settings: CycleSettings, last_cycle: int | None = None) -> CellHistory:
    """Cycles after `last_cycle` are left out, and have no say in how the earlier ones are judged."""
    with _named(path):
        return _history_in(path, settings, last_cycle)


def read_reference(path: Path, settings: CycleSettings) -> CellHistory:
    """An earlier record may come from any instrument, so its own voltage shows which sign a discharge has in it."""
    with _named(path):
        try:
            return _history_in(path, replace(settings, discharge_sign="negative"))
        except WrongSignError:
            return _history_in(path, replace(settings, discharge_sign="positive"))


def read_references(entries: Iterable[str], settings: CycleSettings) -> tuple[dict[Path, CellHistory], dict[str, str]]:
    """The cells that can be read from these files and folders and, by entry, why the others cannot."""
    cells, problems = {}, defaultdict[str, list[str]](list)
    for entry in entries:
        try:
            files = cell_files([Path(entry)])
        except USER_ERRORS as error:
            files, problems[entry] = [], [str(error)]
        for file in files:
            try:
                cells[file] = read_reference(file, settings)
            except USER_ERRORS as error:
                problems[entry].append(str(error))
    return cells, {entry: "; ".join(texts) for entry, texts in problems.items()}


def read_cycles(path: Path, settings: CycleSettings) -> list[CellHistory]:
    """The discharges in a file of samples."""
    with _named(path), open_grid(path) as grid:
        return judge_cells(measure_samples(_samples_of(grid), settings))


def read_cycle_table(path: Path) -> CellHistory | None:
    """None for a file of samples."""
    with open_grid(path) as grid:
        return _table_of(grid) if is_cycle_table(Header(grid, Naming())) else None


def _history_in(path: Path, settings: CycleSettings, last_cycle: int | None = None) -> CellHistory:
    with open_grid(path) as grid:
        if not is_cycle_table(Header(grid, Naming())):
            return judge(measure_samples(_samples_of(grid), settings), until=last_cycle or float("inf"))
        table = _table_of(grid)
        return table if last_cycle is None else table.until(last_cycle)


@contextmanager
def _named(path: Path) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise InputError(f"{path}: {error}") from None


def _may_hold_data(path: Path) -> bool:
    name = path.name.lower()
    litter = name.startswith((".", "~$", "readme", "license", "thumbs.db")) or name.endswith("~")
    return path.is_file() and not litter and path.suffix.lower() not in _NOT_DATA.split()


def _samples_of(grid: Grid) -> Iterator[Samples]:
    return (samples for _, samples in SampleReader(Header(grid, Naming())).read_whole(grid))


def _table_of(grid: Grid) -> CellHistory:
    first, *others = table_cells(grid, Header(grid, Naming()))
    if others:
        raise InputError(f"it holds {len(others) + 1} cells, and one is needed")
    if isinstance(first.measured, InputError):
        raise first.measured
    return judge(first.measured)
