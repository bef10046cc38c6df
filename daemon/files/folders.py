"""Which files there are under the paths that a user gives, and which of them belong together."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from daemon.errors import InputError
from models.cycles.measurements import CellMeasurements

# What else lies in a folder of results: notes, pictures, scripts, and the cyclers' own binary and settings files.
_NOT_DATA = (
    ".md .rst .pdf .png .jpg .jpeg .svg .html .json .toml .yaml .yml .ini .log .py .ipynb .doc .docx .pptx .zip"
    " .mps .mpl .mpr .res .sdu .sdx .cex .ccs"
)
_NOT_DATA_ENDINGS = (*_NOT_DATA.split(), ".tmp", ".part", ".lock")
_NEWARE = (".nda", ".ndax")
_LEAST_FADE, _SAME_LEVEL = 0.02, 0.03


class FileGroup(NamedTuple):
    """One file, or the pieces of a cell."""

    label: str  # as the user gave it, so that a caller can match rows to arguments
    files: tuple[Path, ...]
    folder: str | None = None  # the given folder in which a single file was found


def file_groups(paths: Iterable[str | Path], join: bool = False) -> list[FileGroup]:
    """Each sub-folder is a group. With `join` so are a folder's own files, and all the files that are named singly."""
    groups: list[FileGroup] = []
    named = []
    for given in map(str, paths):
        if not (path := Path(given)).is_dir():
            named.append(given)
            groups += [] if join else [FileGroup(given, (path,))]
            continue
        files = data_files(path)
        inside = [FileGroup(str(file), (file,), given) for file in files]
        inside = [FileGroup(given, tuple(files))] if join and files else inside
        for folder in sorted(each for each in path.iterdir() if each.is_dir() and not is_litter(each.name)):
            inside += [FileGroup(str(folder), tuple(pieces))] if (pieces := data_files(folder)) else []
        if not inside:
            raise InputError(f"{given}: the folder holds no data files")
        groups += inside
    return [FileGroup(named[0], tuple(map(Path, named))), *groups] if join and named else groups


def data_files(folder: Path) -> list[Path]:
    """Those directly in it, by name. Neware's own files count only where no export lies beside them."""
    return [folder / name for name in data_names(each.name for each in sorted(folder.iterdir()) if each.is_file())]


def data_names(names: Iterable[str]) -> list[str]:
    """Those of one folder's files that may hold measurements."""
    names = [name for name in names if not (is_litter(name) or name.lower().endswith(_NOT_DATA_ENDINGS))]
    return [name for name in names if not name.lower().endswith(_NEWARE)] or names


def natural_order(path: Path) -> list[tuple[int, str]]:
    """Sorts part_9 before part_10."""
    return [(int(number or 0), text) for number, text in re.findall(r"(\d{0,18})(\D*)", path.name.lower())]


def continue_each_other(records: Sequence[CellMeasurements]) -> bool:
    """Whether these are plainly pieces of one cell. Cells that were tested in turn each start as new."""
    records = [each[each.capacity > 0] for each in records if (each.capacity > 0).any()]
    ends = {(each.age[0], each.capacity[0]): each for each in sorted(records, key=len)}  # without copies
    records = list(ends.values())
    return len(records) > 1 and (_ages_go_on(records) or _fade_goes_on(records))


def each_start_as_new(records: Sequence[CellMeasurements]) -> bool:
    """Whether two of these tables are plainly different cells: they fade side by side, and are no copies."""
    records = [each[each.capacity > 0] for each in records if np.count_nonzero(each.capacity > 0) > 3]
    records = list({each.capacity[:3].tobytes(): each for each in sorted(records, key=len)}.values())
    records.sort(key=lambda each: _level(each.capacity[:3]))
    for one, other in pairwise(records):
        walls = [each.wall for each in (one, other) if each.wall is not None]
        if len(walls) == 2 and min(wall[-1] for wall in walls) < max(wall[0] for wall in walls):
            continue  # in turn, as after a swap
        starts, ends = ([_level(each.capacity[part]) for each in (one, other)] for part in (slice(3), slice(-3, None)))
        shared_fade = min(starts) - max(ends)
        if one.age[0] == other.age[0] and shared_fade > max(_SAME_LEVEL * starts[0], 2 * (starts[1] - starts[0])):
            return True
    return False


def _ages_go_on(records: Sequence[CellMeasurements]) -> bool:
    """Whether one is numbered on from another, at the capacity that the other had reached."""
    for later in (each for each in records if len(each) > 1):
        step = later.age[1] - later.age[0]
        if later.age[0] <= 5 * step:
            continue
        for earlier in records:
            follows = (
                earlier.age[0] < later.age[0] - 5 * step and later.age[0] <= earlier.age[-1] + 2 * step < later.age[-1]
            )
            if follows and earlier.age[-1] <= later.age[0] + 5 * step:
                return bool(abs(_level(later.capacity[:3]) / _level(earlier.capacity[-3:]) - 1) < _SAME_LEVEL)
    return False


def _fade_goes_on(records: Sequence[CellMeasurements]) -> bool:
    """Whether they ran in turn, and each starts nearer to the end of the last than to the start of the first."""
    walls = [each.wall for each in records if each.wall is not None]
    if len(walls) < len(records):
        return False
    order = sorted(range(len(records)), key=lambda at: walls[at][0])
    if not all(
        walls[earlier][-1] < walls[later][-1] and walls[later][0] > walls[earlier][len(walls[earlier]) // 2]
        for earlier, later in pairwise(order)
    ):
        return False
    starts = np.array([_level(records[at].capacity[:3]) for at in order])
    ends = np.array([_level(records[at].capacity[-3:]) for at in order])
    return bool(
        ends[-1] < (1 - _LEAST_FADE) * starts[0]
        and (starts[1:] < (1 + _SAME_LEVEL) * ends[:-1]).mean() > 0.75
        and np.abs(starts[1:] - ends[:-1]).sum() < 0.7 * np.abs(starts[1:] - starts[0]).sum()
    )


def _level(capacities: np.ndarray) -> float:
    # A file may begin or end in mid-discharge.
    return float(np.sort(capacities)[len(capacities) // 2])


def is_litter(name: str) -> bool:
    name = name.lower()
    return name.startswith((".", "~$", "__", "readme", "license", "thumbs.db")) or name.endswith("~")
