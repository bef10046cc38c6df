"""A generator's stored concentrations and inputs over any range, at a cost that does not grow with the range."""

import math
from collections.abc import Mapping, Sequence
from itertools import groupby, pairwise
from pathlib import Path
from statistics import fmean
from typing import Any

import msgspec

from daemon.core.display import Chart, ChartLine, Span
from daemon.storage.history import History

_POINTS = 500
_LOOKS_PER_POINT = 12
# One step of the time index for each look. A row is as in the table, without its generator.
_FIRST_OF_EACH_LOOK = """
WITH RECURSIVE looks(number) AS (SELECT ?1 UNION ALL SELECT number + 1 FROM looks WHERE number < ?2)
SELECT time, estimate, low, high, measured, model_version, inputs FROM looks JOIN ozone_concentrations ON rowid = (
    SELECT rowid FROM ozone_concentrations
    WHERE time >= number * ?3 AND time < (number + 1) * ?3 AND generator = ?4 ORDER BY time LIMIT 1)
"""
StoredRow = tuple[Any, ...]


def generator_charts(
    path: Path, generator: str, gap_s: float, recent: Sequence[StoredRow], units: Mapping[str, str | None], span: Span
) -> list[Chart]:
    """`recent` rows may not be on the disk yet. `units` has each input's, and the concentration's under ""."""
    history = History.read_only(path)
    ends = [row for end in ("min", "max") for row in history.query(f"SELECT {end}(time) FROM ozone_concentrations")]
    known = [row[0] for row in (*ends, *recent) if row[0] is not None]
    start, end = max(span.start, min(known, default=math.inf)), min(span.end, max(known, default=-math.inf))
    step = max((end - start) / _POINTS, gap_s)
    rows = []
    if start <= end:
        # Looks are at whole multiples of a round step, so that a moving range does not make the past flicker.
        step = gap_s * 2 ** (math.ceil(4 * math.log2(step / gap_s)) / 4)
        look = max(step / _LOOKS_PER_POINT, gap_s / 4)
        rows = history.query(_FIRST_OF_EACH_LOOK, (start // look, end // look, look, generator))
        stored_until = rows[-1][0] if rows else -math.inf
        rows = [row for row in (*rows, *(row for row in recent if row[0] > stored_until)) if start <= row[0] <= end]
    points = _points(sorted(rows, key=lambda row: row[0]), step, gap_s)
    times = [wall for wall, _ in points]

    def line(column: int, summary: Any) -> ChartLine:
        values = ([row[column] for row in group if row[column] is not None] for _, group in points)
        return ChartLine(times, [summary(each) if each else None for each in values])

    lines = {"estimate": line(1, fmean), "low": line(2, min), "high": line(3, max), "measured": line(4, fmean)}
    versions = [(row[0], row[5]) for row in rows if row[5] is not None]
    marks = [(wall, f"v{later}") for (_, earlier), (wall, later) in pairwise(versions) if later != earlier]
    charts = [Chart(title="Concentration", unit=units[""], lines=lines, marks=marks)]
    inputs: list[dict[str, float]] = [msgspec.json.decode(group[-1][6] or "{}") if group else {} for _, group in points]
    for name in filter(None, units):
        history_line = ChartLine(times, [each.get(name) for each in inputs])
        charts.append(
            Chart(title=name.replace("_", " ").capitalize(), unit=units[name], lines={"history": history_line})
        )
    return charts


def _points(rows: Sequence[StoredRow], step: float, gap_s: float) -> list[tuple[float, list[StoredRow]]]:
    """The rows of each step. An empty point breaks the line where rows are missing, to judge by those around."""
    groups = [list(members) for _, members in groupby(rows, lambda row: row[0] // step)]
    waits = [math.inf, *(later[0][0] - earlier[-1][0] for earlier, later in pairwise(groups)), math.inf]
    points: list[tuple[float, list[StoredRow]]] = []
    for at, group in enumerate(groups):
        # The period may have been another then.
        usual_s = min(waits[at - 1], waits[at + 1]) if at and len(groups) > 2 else 0.0
        if at and waits[at] > max(step, 3 * gap_s, 3 * usual_s):
            points.append((group[0][0] - waits[at] / 2, []))
        points.append(((group[0][0] + group[-1][0]) / 2, group))
    return points
