"""Commands over HTTP."""

import json
from unittest.mock import ANY

import pytest

from config.errors import ConfigError
from daemon.sinks.web import actions
from tests.daemon.sinks.web.site import Site

TOKEN = "a-long-secret"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
PAUSE = json.dumps({"command": "pause_learning", "id": "1", "name": "a"})
TABLE = "cycle,capacity_ah\n" + "".join(f"{n},{2 - n / 500}\n" for n in range(1, 13))


@pytest.fixture
def unlocked(lab, tmp_path):
    (tmp_path / "token").write_text(f"{TOKEN}\r\n", "utf-8-sig")
    with Site(lab.start().engine, token_file=str(tmp_path / "token"), names=("plant.example",)) as running:
        yield running


def post(site, body, path="/api/commands", **headers):
    status, text = site.request(path, "POST", body, **headers)
    return status, json.loads(text)


def test_actions_are_off_without_a_token_file(site, lab):
    for headers in (BEARER, {"Authorization": "Bearer "}, {}):
        status, reply = post(site, PAUSE, **headers)
        assert status == 403 and "token_file" in reply["message"]
    assert lab.status.learning and not site.view("frame")["frame"]["has_actions"]


def test_only_the_token_from_a_script_or_our_own_page_changes_anything(unlocked, lab, caplog):
    refusals = [
        (401, {}),
        (401, {"Authorization": "Bearer wröng"}),
        (401, {"Authorization": f"Bearer {TOKEN[:-1]}"}),
        (401, {"Authorization": f"Basic {TOKEN}"}),
        (403, BEARER | {"Origin": "http://elsewhere.example"}),
        (403, BEARER | {"Origin": "http://127.0.0.1:1"}),
        (403, BEARER | {"Origin": "null"}),
        (403, BEARER | {"Sec-Fetch-Site": "same-site"}),
    ]
    for code, headers in refusals:
        assert post(unlocked, PAUSE, f"/api/commands?token={TOKEN}", **headers)[0] == code
        assert post(unlocked, TABLE, "/api/commands/import_history?id=1&name=a", **headers)[0] == code
    assert unlocked.request("/api/commands", "OPTIONS")[0] == unlocked.request("/api/commands")[0] == 405
    assert lab.status.learning and not lab.events() and not (lab.folder / "uploads").exists()

    proxied = BEARER | {"Origin": "http://plant.example", "X-Forwarded-For": "made up, 192.0.2.7"}
    assert post(unlocked, PAUSE, **proxied) == (200, {"id": "1", "ok": True, "message": ANY})
    assert not lab.status.learning and TOKEN not in caplog.text
    assert "used before" in post(unlocked, PAUSE, **BEARER)[1]["message"]
    entries = unlocked.view("log?actions=1")["entries"]
    assert sorted(entry["kind"] for entry in entries) == ["command", "command refused"]
    assert any(entry["message"].endswith("(sent from 127.0.0.1, on behalf of 192.0.2.7)") for entry in entries)


@pytest.mark.parametrize(
    ("body", "code", "cause"),
    [
        ("{", 400, "not a valid command"),
        ('{"command": "pin", "id": "1", "name": "b"}', 400, "named 'b'"),
        ('{"command": "import_history", "id": "1", "name": "a", "file": "table.csv"}', 400, "not a valid command"),
        (" " * 5000, 413, "at most 4096"),
    ],
    ids=["not JSON", "no such cell", "a file on the box", "too long"],
)
def test_a_bad_command_is_refused_with_its_cause(unlocked, body, code, cause):
    status, reply = post(unlocked, body, **BEARER)
    assert status == code and not reply["ok"] and cause in reply["message"]


def test_an_upload_is_bounded_and_stays_in_its_folder(unlocked, lab, monkeypatch):
    def upload(number, body):
        path = f"/api/commands/import_history?id={number}&name=a&filename=../../old cell.csv&file=x".replace(" ", "+")
        return post(unlocked, body, path, **BEARER)

    assert all(upload(number, "no,table\n")[0] in (200, 400) for number in range(5))
    assert upload("good", TABLE)[1]["message"].startswith("12 earlier cycles") and lab.status.cycle == 12
    assert len(list(lab.folder.glob("uploads/*/*old_cell.csv"))) == actions.KEPT_UPLOADS
    monkeypatch.setattr(actions, "LARGEST_UPLOAD", 100)
    assert upload("long", TABLE)[0] == upload("chunked", iter([TABLE.encode()]))[0] == 413
    assert post(unlocked, TABLE, "/api/commands/pin?id=9&name=a", **BEARER)[0] == 404


@pytest.mark.parametrize("content", [None, " \n", "two\nlines"])
def test_a_token_file_that_holds_no_token_is_refused(site, tmp_path, content):
    if content:
        (tmp_path / "token").write_text(content)
    with pytest.raises(ConfigError, match=r"http\.token_file"):
        site.sink.configure(type(site.sink.settings)(token_file=str(tmp_path / "token")), site.sink.config)
