"""Where messages that the broker refused for good are set aside."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from daemon.sinks.mqtt.spool import Entry

FILE_NAME = "refused.jsonl"
ROTATE_AT_BYTES = 1 << 20


def keep_refused(state_dir: Path, refused: Sequence[tuple[Entry, str]]) -> None:
    """Append to the file. It and the one before it hold the newest megabyte or two."""
    if not refused:
        return
    path = state_dir / FILE_NAME
    if path.exists() and path.stat().st_size >= ROTATE_AT_BYTES:
        path.replace(path.with_suffix(".old.jsonl"))
    lines = [
        {"topic": entry.topic, "reason": reason, "payload": msgspec.Raw(entry.payload)} for entry, reason in refused
    ]
    with path.open("ab") as file:
        file.write(msgspec.json.Encoder().encode_lines(lines))
