"""A generator's rows in the history file: a thinned record of concentrations, the misses, and the writes."""

import math
from collections import deque
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import msgspec

from daemon.core.display import ChartWork, Span
from daemon.core.exports import EVERYTHING, Export, Selection
from daemon.pipelines.ozone.charts import StoredRow, generator_charts
from daemon.pipelines.ozone.messages import Concentration
from daemon.storage.history import History
from drivers.reading import Instant

# The index is on time alone, so that every generator appends to the same page of it.
_TABLES = """
CREATE TABLE IF NOT EXISTS ozone_concentrations (
    generator TEXT, time REAL, estimate REAL, low REAL, high REAL, measured REAL, in_range INTEGER,
    model_version INTEGER, unit TEXT, inputs TEXT
);
CREATE INDEX IF NOT EXISTS ozone_concentrations_by_time ON ozone_concentrations (time);
CREATE TABLE IF NOT EXISTS ozone_errors (
    generator TEXT, time REAL, estimate REAL, measured REAL, error REAL, model_version INTEGER, unit TEXT, inputs TEXT
);
CREATE TABLE IF NOT EXISTS control_writes (
    wall REAL, generator TEXT, point TEXT, before REAL, value REAL, read_back REAL, error TEXT, target REAL
);
CREATE INDEX IF NOT EXISTS ozone_errors_by_time ON ozone_errors (time);
CREATE INDEX IF NOT EXISTS control_writes_by_time ON control_writes (wall)
"""
_CONCENTRATION_COLUMNS = "estimate", "low", "high", "measured", "in_range", "model_version", "unit"
_ERROR_COLUMNS = "estimate", "measured", "error", "model_version", "unit"
_WRITE_COLUMNS = "time", "generator", "point", "before", "value", "read_back", "error", "target"
_EVERY_POLLS, _LONGEST_GAP_S = 10, 10.0
_RECENT_ROWS = 1000  # more than can wait for the next commit


class GeneratorLog:
    def __init__(self, history: History, generator: str, period_s: float) -> None:
        self._history, self._generator, self._period_s = history, generator, period_s
        history.create(_TABLES)
        for table, column in (("ozone_concentrations", "time"), ("ozone_errors", "time"), ("control_writes", "wall")):
            history.expire(table, column)
        self._gap_s = max(min(_EVERY_POLLS * period_s, _LONGEST_GAP_S), period_s)
        self._due = -math.inf
        self._recent: deque[StoredRow] = deque(maxlen=_RECENT_ROWS)

    def add_concentration(
        self, message: Concentration, names: tuple[str, ...], x: list[float] | None, now: Instant
    ) -> None:
        """Keeps one poll in ten, one each 10 s, and each at which the estimate comes, goes or changes its version."""
        if self._recent and now.mono < self._due:
            _, estimate, *_, version, _ = self._recent[-1]
            if (message.estimate is None, message.model_version) == (estimate is None, version):
                return
        self._due = now.mono + self._gap_s - self._period_s / 2
        fields = (getattr(message, name) for name in _CONCENTRATION_COLUMNS)
        row = self._generator, now.wall, *fields, x and _text(dict(zip(names, x, strict=True)))
        self._recent.append((*row[1:6], message.model_version, row[-1]))
        self._history.write("INSERT INTO ozone_concentrations VALUES (?,?,?,?,?,?,?,?,?,?)", row)

    def add_miss(
        self,
        wall: float,
        stored: float,
        measured: float,
        version: int | None,
        unit: str | None,
        inputs: Mapping[str, float],
    ) -> None:
        row = self._generator, wall, stored, measured, stored - measured, version, unit, _text(inputs)
        self._history.write("INSERT INTO ozone_errors VALUES (?,?,?,?,?,?,?,?)", row)

    def add_write(self, wall: float, *fields: float | str | None) -> None:
        """`fields` are the columns from `point` on."""
        self._history.write("INSERT INTO control_writes VALUES (?,?,?,?,?,?,?,?)", (wall, self._generator, *fields))

    def inputs_at(self, wall: float, names: tuple[str, ...]) -> list[float] | None:
        """From the nearest stored row. None if there is none so near, or there was no estimate then."""
        rows = self._history.query(
            "SELECT inputs FROM ozone_concentrations WHERE time BETWEEN ? AND ? AND generator = ?"
            " ORDER BY abs(time - ?) LIMIT 1",
            (wall - self._gap_s, wall + self._gap_s, self._generator, wall),
        )
        stored = msgspec.json.decode(rows[0][0], type=dict[str, float]) if rows and rows[0][0] else {}
        return [stored[name] for name in names] if stored.keys() == set(names) else None

    def charts(self, units: Mapping[str, str | None], span: Span) -> ChartWork:
        recent = list(self._recent)
        return partial(generator_charts, self._history.path, self._generator, self._gap_s, recent, units, span)


def export_concentrations(history: History, chosen: Selection = EVERYTHING) -> Export:
    return _export(history, chosen, "ozone_concentrations", _CONCENTRATION_COLUMNS)


def export_errors(history: History, chosen: Selection = EVERYTHING) -> Export:
    """`estimate` is the stored version's own, before drift correction."""
    return _export(history, chosen, "ozone_errors", _ERROR_COLUMNS)


def export_writes(history: History, chosen: Selection = EVERYTHING) -> Export:
    where, params = chosen.where("wall", "generator")
    return _WRITE_COLUMNS, history.rows(f"SELECT * FROM control_writes {where} {chosen.order()}", params)


def _export(history: History, chosen: Selection, table: str, columns: tuple[str, ...]) -> Export:
    """Each input gets a column of its own."""
    where, params = chosen.where("time", "generator")
    names = [name for (name,) in history.rows(f"SELECT DISTINCT key FROM {table}, json_each(inputs) {where}", params)]
    sql = f"SELECT generator, time, {', '.join(columns)}, inputs FROM {table} {where}"

    def rows() -> Iterator[tuple[Any, ...]]:
        for *fields, text in history.rows(sql, params):
            yield *fields, *map((msgspec.json.decode(text) if text else {}).get, names)

    return ("generator", "time", *columns, *names), rows()


def _text(inputs: Mapping[str, float]) -> str:
    # Seven digits are all that a float32 register holds.
    return msgspec.json.encode({name: float(f"{value:.7g}") for name, value in inputs.items()}).decode()
