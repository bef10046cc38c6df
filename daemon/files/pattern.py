"""The files that a pattern such as `exports/{cell}/*.csv` matches, by cell."""

import hashlib
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from daemon.errors import one_line
from daemon.files.folders import data_names, is_litter

CELL = "{cell}"
MOST_FILES = 200_000
_LONGEST_NAME = 64
_WILDCARDS = re.compile(r"(\{cell\}|\*|\?)")


class FileStamp(NamedTuple):
    """Times are only compared for a change, never trusted: a share's clock may be years out."""

    path: str
    size: int
    modified_ns: int
    changed_ns: int


class CellFiles(NamedTuple):
    files: tuple[FileStamp, ...]
    digest: bytes  # changes when any of them does


class Listing(NamedTuple):
    cells: dict[str, CellFiles]  # by the text that stands for `{cell}`
    problem: str | None = None  # why the list may lack files
    hidden: dict[str, str] = {}  # the same, for single cells


def root_of(pattern: str) -> str:
    """The folder above the first wildcard."""
    return _WILDCARDS.split(pattern)[0].rpartition("/")[0] or "/"


def list_files(pattern: str) -> Listing:
    """It opens no file. On a share that has stopped answering, it may never return."""
    root, problems = root_of(pattern), dict[str | None, str]()
    found: dict[str, list[FileStamp]] = defaultdict(list)
    levels = [level for level in pattern[len(root) :].split("/") if level]
    for count, (cell, stamp) in enumerate(_matches(root, levels, None, problems)):
        if count == MOST_FILES:
            return Listing({}, f"more than {MOST_FILES:,} files match {pattern}")
        found[cell].append(stamp)
    cells = {}
    for cell in sorted(found):
        files = tuple(sorted(found[cell]))
        paths, *numbers = zip(*files, strict=True)
        # The hash of whole numbers, unlike that of text, is the same in every process.
        marks = os.fsencode("\0".join(paths)) + b"%d" % hash(tuple(numbers))
        cells[cell] = CellFiles(files, hashlib.sha1(marks).digest())
    return Listing(cells, problems.get(None), {cell: text for cell, text in problems.items() if cell is not None})


def cell_name(section: str, cell: str, with_checksum: bool = False) -> str:
    """A name that is safe in a topic. One that says too little of `cell` ends in a checksum of it."""
    name = f"{section}-{_safe(cell)}"
    if with_checksum or len(name) > _LONGEST_NAME or not _safe(cell).strip("_"):
        return f"{name[: _LONGEST_NAME - 7]}-{hashlib.sha256(os.fsencode(cell)).hexdigest()[:6]}"
    return name


def _safe(cell: str) -> str:
    plain = "".join(each for each in unicodedata.normalize("NFKD", cell) if not unicodedata.combining(each))
    return re.sub(r"[^A-Za-z0-9_-]", "_", plain)


def is_plain(cell: str) -> bool:
    return _safe(cell) == cell


def _matches(
    folder: str, levels: Sequence[str], cell: str | None, problems: dict[str | None, str]
) -> Iterator[tuple[str, FileStamp]]:
    level, deeper = levels[0], levels[1:]
    try:
        with os.scandir(folder) as listed:
            entries = {entry.name: entry for entry in listed}
    except OSError as error:
        problems.setdefault(cell, one_line(error))
        return
    if level == "**" and deeper:
        yield from _matches(folder, deeper, cell, problems)
        for name, entry in entries.items():
            if entry.is_dir(follow_symlinks=False) and not is_litter(name):
                yield from _matches(entry.path, levels, cell, problems)
        return
    expression, names_cell = _expression(level), CELL in level
    matched = {name: match for name in entries if (match := expression.fullmatch(name))}
    for name in [name for name in matched if not is_litter(name)] if deeper else data_names(matched):
        entry, own = entries[name], matched[name]["cell"] if names_cell else cell
        if cell not in (None, own):
            continue
        try:
            if deeper and entry.is_dir():
                yield from _matches(entry.path, deeper, own, problems)
            elif not deeper and own and entry.is_file():
                # A listing's own sizes are not used: Windows does not update them while a file is open.
                stat = entry.stat()
                yield own, FileStamp(entry.path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        except FileNotFoundError:
            continue  # it was renamed just now
        except OSError as error:
            problems.setdefault(own, one_line(error))


@cache
def _expression(level: str) -> re.Pattern[str]:
    """`{cell}` takes all that it can: a cell that falls into many is noticed, and two taken for one are not."""
    meanings = {CELL: "(?P=cell)", "*": ".*", "?": "."}
    text = "".join(meanings.get(part) or re.escape(part) for part in _WILDCARDS.split(level))
    return re.compile(text.replace("(?P=cell)", "(?P<cell>.+)", 1), re.IGNORECASE | re.DOTALL)
