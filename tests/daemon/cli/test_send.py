import pytest

from daemon.cli import send
from daemon.core import commands


@pytest.mark.parametrize(("word", "kind"), [("pin", commands.Pin), ("rollback", commands.Rollback)])
def test_a_named_version_is_sent_to_the_daemon(prognosd, tmp_path, monkeypatch, word, kind):
    config = tmp_path / "prognosd.toml"
    config.write_text('site = "lab"')
    monkeypatch.setattr(send, "ask", lambda _, command, *__, **___: f"{type(command).__name__} {command.version}")
    assert prognosd("send", word, "gen1", "--version", "3", "-c", config) == (0, f"{kind.__name__} 3\n", "")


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
