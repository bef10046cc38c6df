from datetime import UTC, datetime
from pathlib import Path

import msgspec
import pytest

from daemon.cli import send


@pytest.mark.parametrize(
    ("words", "fields"),
    [
        ("pin a --version 3", {"version": 3}),
        ("rollback a", {"version": None}),
        ("new-cell a --cell-id b", {"cell_id": "b"}),
        ("set-target a 140", {"value": 140.0}),
        ("lab-value a 150 2027-01-31T08:00Z", {"value": 150.0, "sampled_at": datetime(2027, 1, 31, 8, tzinfo=UTC)}),
        ("import-history a b.csv", {"file": str(Path("b.csv").resolve())}),
        ("acknowledge a", {"code": None}),
        ("acknowledge a offline", {"code": "offline"}),
    ],
)
def test_a_command_line_becomes_its_command(prognosd, tmp_path, monkeypatch, words, fields):
    config, sent = tmp_path / "prognosd.toml", []
    config.write_text('site = "lab"')
    monkeypatch.setattr(send, "ask", lambda _, command, *__, **___: sent.append(command) or "done")
    assert prognosd("send", *words.split(), "-c", config) == (0, "done\n", "")
    assert sent[0].__struct_config__.tag == words.split()[0].replace("-", "_")
    assert msgspec.structs.asdict(sent[0]) == {"id": sent[0].id, "name": "a", **fields}
    assert prognosd("send", words.split()[0], "--help")[0] == 0


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("set-target gen1 nan", "value: must be a finite number"),
        ("lab-value gen1 150 yesterday", "sampled_at: 'yesterday' is not a time"),
        ("lab-value gen1 150 0001-01-01T00:00+14:00", "is not a time"),
        ("new-cell cell1 --cell-id a/b", "--cell-id: give up to 64 letters"),
        ("pin gen1 --version 0", "--version: must be 1 or more"),
    ],
)
def test_a_bad_field_is_named(prognosd, words, cause):
    status, _, error = prognosd("send", *words.split(), "-c", "unread.toml")
    assert status == 2
    assert cause in error
