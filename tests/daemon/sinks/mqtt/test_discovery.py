import json
import re

import jinja2
import msgspec
import pytest

from daemon.core.alarms import STORAGE
from daemon.core.messages import Alarm, DeviceStatus, DeviceValues
from daemon.core.pipeline import Subject
from daemon.pipelines.battery.kind import RulMessage
from daemon.registry import pipeline_kinds
from daemon.sinks.mqtt.discovery import discovery_messages

RELEASED = {
    *(f"cell/a/{key}" for key in ("rul_cycles", "rul_low", "rul_high", "cycle", "soh", "capacity_ah")),
    *(f"generator/a/{key}" for key in ("estimate", "measured", "error", "loss")),
    "instrument/uv/online",
}


def subject(group, name, *more):
    kind = pipeline_kinds()[group]
    return Subject(group, name, kind.noun, tuple(kind.messages.values()), kind.alarms, *more)


@pytest.fixture(scope="module")
def entities():
    subjects = [
        Subject("system", "daemon", "daemon", (), (STORAGE,)),
        Subject("devices", "uv", "instrument", (DeviceStatus, DeviceValues), ()),
        subject("batteries", "a"),
        subject("batteries", "a-rul_low"),
        subject("ozone", "a", "g/Nm3", 30.0),
    ]
    messages = list(discovery_messages("plant1", subjects))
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


def test_the_released_entities_keep_their_ids(entities):
    assert entities.keys() >= RELEASED


def test_each_alarm_is_a_problem_sensor_that_never_expires(entities):
    storage = entities["daemon/daemon/alarm_storage"]
    assert storage["state_topic"] == "prognosd/plant1/alarms/system/daemon/storage"
    for active, shown in ((True, "ON"), (False, "OFF")):
        assert state(storage, Alarm(**dict.fromkeys(Alarm.__struct_fields__) | {"active": active})) == shown
    loss = entities["generator/a/alarm_output_loss"]
    assert loss["device_class"] == "problem" and "expire_after" not in loss


def test_a_null_is_unknown_and_a_fraction_is_a_percentage(entities):
    rul = RulMessage(**dict.fromkeys(RulMessage.__struct_fields__))
    assert state(entities["cell/a/rul_cycles"], rul) == state(entities["cell/a/soh"], rul) == "None"
    assert state(entities["cell/a/soh"], msgspec.structs.replace(rul, soh=0.75)) == "75.0"


def test_a_cells_entities_are_all_on_a_retained_topic_so_that_they_outlive_a_restart(entities):
    topics = {each["state_topic"] for key, each in entities.items() if re.match("cell/a/(?!alarm_)", key)}
    assert topics == {"prognosd/plant1/batteries/a/rul"} and RulMessage.retained
