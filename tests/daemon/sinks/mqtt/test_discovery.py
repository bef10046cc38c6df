import json
import re
import tomllib
from pathlib import Path

import jinja2
import msgspec
import pytest

from config.loader import build_config
from daemon.pipelines.battery.messages import CycleMessage, RulMessage
from daemon.sinks.mqtt.discovery import discovery_messages

CONFIG = """
site = "plant1"
links.hall.url = "tcp://127.0.0.1:5020"
devices.psu = { link = "hall", profile = "ozone-supply", period_s = 10 }
devices.uv = { link = "hall", profile = "bmt-964" }
devices.cycler = { link = "hall", points = { v = { address = 0 }, i = { address = 1 } } }
batteries.a = { voltage = "cycler.v", current = "cycler.i", eol_ah = 1 }
batteries.a-rul_low = { voltage = "cycler.v", current = "cycler.i", eol_ah = 1 }
ozone.a = { inputs = { flow = "psu.flow" }, analyser = "uv.concentration" }
"""


@pytest.fixture(scope="module")
def entities():
    messages = list(discovery_messages(build_config(tomllib.loads(CONFIG), Path())))
    for topic, _ in messages:
        assert re.fullmatch(r"homeassistant/(binary_)?sensor/[\w-]+/[\w-]+/config", topic, re.ASCII)
    by_id = {
        (entity := json.loads(payload))["unique_id"].removeprefix("prognosd/plant1/"): entity for _, payload in messages
    }
    assert len(by_id) == len(dict(messages)) == len(messages)
    return by_id


def state(entity, message):
    return jinja2.Template(entity["value_template"]).render(value_json=msgspec.structs.asdict(message))


def test_entities_carry_their_topic_unit_and_availability(entities):
    concentration = entities["generator/a/estimate"]
    assert concentration["state_topic"] == "prognosd/plant1/ozone/a/concentration"
    assert (concentration["unit_of_measurement"], concentration["expire_after"]) == ("g/Nm3", 60)
    assert entities["instrument/uv/online"]["device_class"] == "connectivity"
    assert {entity["availability_topic"] for entity in entities.values()} == {"prognosd/plant1/status"}


def test_a_null_is_unknown_and_a_fraction_is_a_percentage(entities):
    rul = RulMessage(**dict.fromkeys(RulMessage.__struct_fields__))
    assert state(entities["cell/a/rul_cycles"], rul) == state(entities["cell/a/soh"], rul) == "None"
    assert state(entities["cell/a/soh"], msgspec.structs.replace(rul, soh=0.75)) == "75.0"


def test_a_partial_discharge_is_not_shown_as_the_capacity(entities):
    cycle = CycleMessage(**dict.fromkeys(CycleMessage.__struct_fields__) | {"capacity_ah": 0.4, "valid": True})
    assert state(entities["cell/a/capacity_ah"], cycle) == "0.4"
    assert state(entities["cell/a/capacity_ah"], msgspec.structs.replace(cycle, valid=False)) == "None"
