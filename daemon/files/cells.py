"""One cell's history, from a cycle table or from samples."""

from collections.abc import Iterable
from pathlib import Path

from daemon.errors import InputError
from daemon.files.cycle_table import cycle_table_of, is_cycle_table
from daemon.files.grid import Grid, open_grid
from daemon.files.samples import samples_of
from models.cycles.cycle import Cycle, CycleSettings
from models.cycles.history import CellHistory, trend
from models.cycles.recorded import find_cycles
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
    with open_grid(path) as grid:
        if not is_cycle_table(grid):
            return trend(_cycles_of(grid, settings, last_cycle))
        table = cycle_table_of(grid)
        return table if last_cycle is None else table.until(last_cycle)


def read_cycles(path: Path, settings: CycleSettings) -> list[Cycle]:
    """The discharges in a file of samples."""
    with open_grid(path) as grid:
        return _cycles_of(grid, settings)


def read_cycle_table(path: Path) -> CellHistory | None:
    """None for a file of samples."""
    with open_grid(path) as grid:
        return cycle_table_of(grid) if is_cycle_table(grid) else None


def _cycles_of(grid: Grid, settings: CycleSettings, last_cycle: int | None = None) -> list[Cycle]:
    try:
        return find_cycles(samples_of(grid), settings, last_cycle)
    except ModelError as error:
        raise InputError(str(error)) from None


def _may_hold_data(path: Path) -> bool:
    name = path.name.lower()
    litter = name.startswith((".", "~$", "readme", "license", "thumbs.db")) or name.endswith("~")
    return path.is_file() and not litter and path.suffix.lower() not in _NOT_DATA.split()
