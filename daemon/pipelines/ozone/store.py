"""A generator's rows in the history file: a thinned record of concentrations, and the log of misses."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from daemon.pipelines.ozone.messages import Concentration
from daemon.storage.history import History

Export = tuple[tuple[str, ...], Iterator[tuple[Any, ...]]]

# The index is on time alone, so that every generator appends to the same page of it.
_TABLES = """
CREATE TABLE IF NOT EXISTS ozone_concentrations (
    generator TEXT, time REAL, estimate REAL, low REAL, high REAL, measured REAL, in_range INTEGER,
    model_version INTEGER, unit TEXT, inputs TEXT
);
CREATE INDEX IF NOT EXISTS ozone_concentrations_by_time ON ozone_concentrations (time);
CREATE TABLE IF NOT EXISTS ozone_errors (
    generator TEXT, time REAL, estimate REAL, measured REAL, error REAL, model_version INTEGER, unit TEXT, inputs TEXT
)
"""
_CONCENTRATION_COLUMNS = "estimate", "low", "high", "measured", "in_range", "model_version", "unit"
_ERROR_COLUMNS = "estimate", "measured", "error", "model_version", "unit"


class OzoneStore:
    def __init__(self, history: History, generator: str) -> None:
        self._history, self._generator = history, generator
        history.create(_TABLES)
        history.expire("ozone_concentrations", "time")
        history.expire("ozone_errors", "time")

    def add_concentration(self, wall: float, message: Concentration, inputs: Mapping[str, float] | None) -> None:
        fields = (getattr(message, name) for name in _CONCENTRATION_COLUMNS)
        row = self._generator, wall, *fields, inputs and _text(inputs)
        self._history.write("INSERT INTO ozone_concentrations VALUES (?,?,?,?,?,?,?,?,?,?)", row)

    def add_miss(
        self, wall: float, stored: float, measured: float, version: int, unit: str | None, inputs: Mapping[str, float]
    ) -> None:
        row = self._generator, wall, stored, measured, stored - measured, version, unit, _text(inputs)
        self._history.write("INSERT INTO ozone_errors VALUES (?,?,?,?,?,?,?,?)", row)

    def inputs_at(self, wall: float, within_s: float) -> dict[str, float] | None:
        """From the nearest stored row. None if there is none so near, or there was no estimate then."""
        rows = self._history.query(
            "SELECT inputs FROM ozone_concentrations WHERE time BETWEEN ? AND ? AND generator = ?"
            " ORDER BY abs(time - ?) LIMIT 1",
            (wall - within_s, wall + within_s, self._generator, wall),
        )
        return msgspec.json.decode(rows[0][0], type=dict[str, float]) if rows and rows[0][0] else None


def export_concentrations(history: History) -> Export:
    return _export(history, "ozone_concentrations", _CONCENTRATION_COLUMNS)


def export_errors(history: History) -> Export:
    """`estimate` is the stored version's own, before drift correction."""
    return _export(history, "ozone_errors", _ERROR_COLUMNS)


def _export(history: History, table: str, columns: tuple[str, ...]) -> Export:
    """Each input gets a column of its own."""
    names = [name for (name,) in history.rows(f"SELECT DISTINCT key FROM {table}, json_each(inputs)")]

    def rows() -> Iterator[tuple[Any, ...]]:
        for *fields, text in history.rows(f"SELECT generator, time, {', '.join(columns)}, inputs FROM {table}"):
            yield *fields, *map((msgspec.json.decode(text) if text else {}).get, names)

    return ("generator", "time", *columns, *names), rows()


def _text(inputs: Mapping[str, float]) -> str:
    # Seven digits are all that a float32 register holds.
    return msgspec.json.encode({name: float(f"{value:.7g}") for name, value in inputs.items()}).decode()
