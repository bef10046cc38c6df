import json
import tomllib
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from daemon.cli.schemas import command_schema, config_schema, payload_types
from daemon.core.messages import Message

EXAMPLE = Path(__file__).parents[3] / "config" / "example.toml"


def test_every_schema_is_written_and_well_formed(prognosd, tmp_path):
    assert prognosd("schema", "--out", tmp_path)[0] == 0
    listed = [json.loads(line)["name"] for line in prognosd("schema", "--json")[1].splitlines()]
    assert {"config", "rul", "alarm", "command"} <= set(listed)
    for name in listed:
        schema = json.loads((tmp_path / f"{name}.schema.json").read_text())
        Draft202012Validator.check_schema(schema)
        assert json.loads(prognosd("schema", name)[1]) == schema
    assert prognosd("schema", "nothing")[0] == 2


def test_no_payload_lacks_a_schema():
    described = set(payload_types().values())
    assert {kind for kind in Message.__subclasses__() if kind.__module__.startswith("daemon")} == described


def test_the_config_schema_accepts_files_with_templates_and_profiles(prognosd, tmp_path):
    prognosd("init", "-c", tmp_path / "starter.toml")
    overrides = "[batteries.sim-cell2]\neol_ah = 1.5\n[devices.sim-supply.points]\npower = false\n"
    for text in (EXAMPLE.read_text(), (tmp_path / "starter.toml").read_text() + overrides):
        Draft202012Validator(config_schema()).validate(tomllib.loads(text))


@pytest.mark.parametrize(
    "text",
    [
        "",
        'site = "a/b"',
        'site = "a"\n[mqtt]\nprot = 1883',
        'site = "a"\n[http]\nport = 70000',
        'site = "a"\n[batteries.cell]\nvoltage = "d.v"\ncurrent = "d.i"',
    ],
)
def test_the_config_schema_refuses_mistakes(text):
    assert not Draft202012Validator(config_schema()).is_valid(tomllib.loads(text))


def test_the_command_schema_tells_commands_from_others():
    validator = Draft202012Validator(command_schema())
    assert validator.is_valid({"command": "new_cell", "id": "1", "name": "cell1"})
    assert not validator.is_valid({"command": "new_cell", "name": "cell1"})
