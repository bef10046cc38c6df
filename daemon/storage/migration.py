"""Brings a state folder of an earlier release up to the present format of the history.

The old file is copied first, and the change is one transaction that also sets the version. So a kill at any point
leaves one format or the other, whole. The outbox reads its older format in place, and is only copied.
"""

import logging
import shutil
import sqlite3
import time
import zipfile
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

import msgspec

from config.schema import Config
from daemon.core import journal, state
from daemon.core.messages import Alarm, timestamp
from daemon.errors import InputError
from daemon.storage.database import STORAGE_ERRORS
from daemon.storage.history import FORMAT_VERSION, History

log = logging.getLogger(__name__)


def migrate(history: History, config: Config) -> None:
    """The history has repaired any damage by the time that it answers. A hold is carried over even if all was lost."""
    control, backup = (history.path.with_name(name) for name in ("control", "format-1"))
    history.create(state.TABLE)
    is_old = history.query("PRAGMA user_version") == [(1,)]
    if not (is_old or control.exists()):
        return
    has_channels = history.query("SELECT 1 FROM sqlite_schema WHERE name = 'battery_state'")
    rows = history.query("SELECT name, state FROM battery_state") if has_channels else []
    rows += [(key, msgspec.msgpack.encode(value)) for key, value in (*_of_channels(rows), *_of_generators(config))]
    try:
        backup.mkdir(exist_ok=True)
        with closing(sqlite3.connect(history.path)) as database, database:
            if is_old:
                _copy(database, backup / history.path.name)
                for outbox in history.path.parent.glob("outbox.sqlite*"):  # nothing has it open yet
                    shutil.copy(outbox, backup)
            database.execute("BEGIN")
            database.executemany("INSERT OR IGNORE INTO state VALUES (?, ?)", rows)
            database.execute("DROP TABLE IF EXISTS battery_state")
            _repack_cycles(database)
            database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        if control.exists():
            shutil.rmtree(backup / control.name, ignore_errors=True)
            control.rename(backup / control.name)
    except STORAGE_ERRORS as error:
        raise InputError(f"cannot upgrade {history.path}, which needs room for a copy of it: {error}") from error
    log.info("the history is now at format %d; the old files are kept in %s", FORMAT_VERSION, backup)


def _copy(database: sqlite3.Connection, path: Path) -> None:
    partial = path.with_suffix(".partial")
    partial.unlink(missing_ok=True)
    try:
        with closing(sqlite3.connect(partial)) as copy:
            copy.execute("PRAGMA journal_mode = OFF")
            # A long history on a slow card may outlast systemd's patience.
            database.backup(copy, pages=4096, progress=lambda *_: journal.ask_for_time())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _repack_cycles(database: sqlite3.Connection) -> None:
    """Format 1 kept what was seen of a discharge beside its curve, with verdicts that are now made afresh."""
    if not database.execute("SELECT 1 FROM pragma_table_info('battery_cycles') WHERE name = 'trend_ah'").fetchall():
        return
    from models.cycles.accounting import packed_row, row_of

    def measured(record: bytes | None, *summary: float | None) -> bytes:
        values = dict(
            zip(("cycle", "wall", "capacity_ah", "window_time_s", "valid", "missed_before"), summary, strict=True)
        )
        if values["cycle"] == 1:
            journal.ask_for_time()
        with suppress(msgspec.DecodeError, TypeError, KeyError, ValueError):
            discharge = msgspec.msgpack.decode(record or b"")["discharge"]
            return packed_row(row_of(**values | discharge | {"valid": 1, "opens_test": values["valid"]}))
        return packed_row(row_of(**values))

    database.create_function("measured", -1, measured)
    database.execute("CREATE TABLE IF NOT EXISTS battery_details (channel, serial, cycle, record, curve)")
    for table in "cycles", "details":
        database.execute(f"ALTER TABLE battery_{table} RENAME TO old_{table}")
    database.execute("""
        CREATE TABLE battery_cycles (
        channel TEXT, serial INTEGER, cycle INTEGER, wall REAL, capacity_ah REAL, window_time_s REAL, valid INTEGER,
        reason TEXT, current_a REAL, temperature_c REAL, missed_before INTEGER, measured BLOB,
        PRIMARY KEY (channel, serial, cycle))""")
    database.execute("""
        CREATE TABLE battery_details (
        channel TEXT, serial INTEGER, cycle INTEGER, curve BLOB, PRIMARY KEY (channel, serial, cycle))""")
    database.execute("""
        INSERT INTO battery_cycles SELECT channel, serial, cycle, wall, capacity_ah, window_time_s, valid, reason,
        current_a, temperature_c, missed_before,
        measured(record, cycle, wall, capacity_ah, window_time_s, valid, missed_before)
        FROM old_cycles LEFT JOIN old_details USING (channel, serial, cycle)""")
    database.execute("INSERT INTO battery_details SELECT channel, serial, cycle, curve FROM old_details")
    for table in "cycles", "details":
        database.execute(f"DROP TABLE old_{table}")


def _of_channels(rows: list[tuple[str, bytes]]) -> Iterator[tuple[str, object]]:
    for key, value in rows:
        with suppress(msgspec.DecodeError, TypeError, KeyError):
            if key.startswith("channel ") and not msgspec.msgpack.decode(value)["learning"]:
                yield f"learning batteries/{key.removeprefix('channel ')}", False


def _of_generators(config: Config) -> Iterator[tuple[str, object]]:
    """Format 1 kept a generator's pause and loss in its library, and its control in a file of its own."""
    from models.errors import ModelError
    from models.library.sealed import unseal

    folder = Path(config.state_dir)
    libraries = {file.parent.name: file.parent for file in folder.glob("models/*/state.zip")}
    libraries |= {name: folder / section.library_folder(name) for name, section in config.ozone.items()}
    for name, library in libraries.items():
        meta = {}
        with (
            suppress(OSError, KeyError, zipfile.BadZipFile, ModelError),
            zipfile.ZipFile(library / "state.zip") as file,
        ):
            meta = unseal(file.read("manifest.json"), dict, "the manifest")["meta"]
        if meta.get("learning") is False:
            yield f"learning ozone/{name}", False
        if meta.get("loss_reported"):
            text = "The output was past its loss limit before the upgrade"
            alarm = Alarm("ozone", name, "output_loss", True, "warning", timestamp(time.time()), message=text)
            yield f"alarm {alarm.key}", alarm
    for path in folder.glob("control/*.json"):
        try:
            yield f"control ozone/{path.stem}", unseal(path.read_bytes(), dict, str(path))
        except (OSError, ModelError) as error:
            yield f"control ozone/{path.stem}", {"hold": f"an earlier hold or target may have been lost ({error})"}
