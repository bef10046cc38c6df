"""Brings a state folder of an earlier release up to the present format of the history.

The old file is copied first, and the change is one transaction that also sets the version. So a kill at any point leaves
one format or the other, whole. The outbox and the libraries are still at format 1.
"""

import logging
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
    """The history has repaired any damage by the time that it answers, and a repair keeps the old tables."""
    history.create(state.TABLE)
    if history.query("PRAGMA user_version") != [(1,)]:
        return
    has_channels = history.query("SELECT 1 FROM sqlite_schema WHERE name = 'battery_state'")
    channels = history.query("SELECT name, state FROM battery_state") if has_channels else []
    values = [*_of_channels(channels), *_of_generators(config)]
    backup = history.path.with_name("history-format-1.sqlite")
    partial = backup.with_suffix(".partial")
    try:
        partial.unlink(missing_ok=True)
        with closing(sqlite3.connect(history.path)) as database:
            with closing(sqlite3.connect(partial)) as copy:
                # A long history on a slow card may outlast systemd's patience.
                database.backup(copy, pages=4096, progress=lambda *_: journal.notify("EXTEND_TIMEOUT_USEC=60000000"))
            partial.replace(backup)
            with database:
                database.execute("BEGIN")
                database.executemany("INSERT OR IGNORE INTO state VALUES (?, ?)", [*channels, *_encoded(values)])
                database.execute("DROP TABLE IF EXISTS battery_state")
                database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
    except STORAGE_ERRORS as error:
        partial.unlink(missing_ok=True)
        raise InputError(f"cannot upgrade {history.path}, which needs room for a copy of it: {error}") from error
    log.info("the history is now at format %d; the old one is kept as %s", FORMAT_VERSION, backup.name)


def _encoded(values: list[tuple[str, object]]) -> list[tuple[str, bytes]]:
    return [(key, msgspec.msgpack.encode(value)) for key, value in values]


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
        with suppress(OSError, KeyError, zipfile.BadZipFile, ModelError), zipfile.ZipFile(library / "state.zip") as file:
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
