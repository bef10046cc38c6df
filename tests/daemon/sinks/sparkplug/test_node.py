"""What the edge node says as time passes. tests/hil/test_sparkplug.py checks the bytes with another decoder."""

import numpy as np
import pytest

from config.errors import ConfigError
from daemon import registry
from daemon.core.current import source_of
from daemon.core.sinks import system_subject
from daemon.core.tags import tags_of
from daemon.pipelines.battery.kind import CycleMessage, RulMessage
from daemon.pipelines.ozone.messages import Concentration
from daemon.sinks.sparkplug.node import EdgeNode
from daemon.sinks.sparkplug.payload import BAD, GOOD, STALE, Payload
from tests.daemon.sinks.rig import StillPlant


class Session:
    def __init__(self, folder):
        self.plant = plant = StillPlant(folder)
        self.node = node = EdgeNode("plant", "test", 0, plant.values)
        plant.listener = lambda name, message, at: node.note(source_of(name, message), type(message))
        plant.poll(flow=1.0)
        node.ask_for_births()
        self.births = self.messages()

    def messages(self, after_s=0):
        """By verb and device: the metrics, by name."""
        self.plant.mono += after_s
        self.node.tick(self.plant.now())
        found = {}
        for topic, payload in iter(lambda: self.node.next_message(self.plant.now()), None):
            _, _, verb, _, *device = topic.split("/")
            found[" ".join([verb, *device])] = {metric.name: metric for metric in Payload.FromString(payload).metrics}
        return found


def properties(metric):
    return dict(zip(metric.properties.keys, metric.properties.values, strict=True))


def state(metric):
    quality = properties(metric).get("Quality")
    assert metric.is_null != metric.HasField("double_value")
    return None if metric.is_null else metric.double_value, quality and quality.int_value


def test_a_value_is_told_when_it_or_its_quality_changes(tmp_path):
    session = Session(tmp_path)
    assert state(session.births["DBIRTH ozone-gen1"]["estimate"]) == (None, STALE)
    assert "DBIRTH devices-cycler" not in session.births
    for estimate, told in [(np.float64(150), (150, GOOD)), (151.0, (151, None)), (None, (None, BAD)), (9.0, (9, GOOD))]:
        session.plant.publish("gen1", Concentration, estimate=estimate, valid_for_s=10.0)
        assert state(session.messages()["DDATA ozone-gen1"]["estimate"]) == told
    session.plant.poll(flow=1.0)
    session.plant.publish("cell1", RulMessage, soh=0.9)
    assert list(session.messages(1)) == ["DDATA batteries-cell1"]
    assert not session.messages(1)
    assert state(session.messages(3)["DDATA devices-psu"]["flow"]) == (None, STALE)
    assert not session.messages(1)
    assert state(session.messages(5)["DDATA ozone-gen1"]["estimate"]) == (None, STALE)
    assert not session.messages(1e6)


def test_changes_that_wait_are_merged_and_a_new_cell_voids_the_old_life(tmp_path):
    session = Session(tmp_path)
    for flow in range(1000):
        session.plant.poll(flow=float(flow))
    session.plant.publish("cell1", RulMessage, cell_id="a", soh=0.7)
    assert state(session.messages()["DDATA devices-psu"]["flow"]) == (999, None)
    session.plant.publish("cell1", CycleMessage, cell_id="b", capacity_ah=2.0, valid=True)
    assert state(session.messages()["DDATA batteries-cell1"]["soh"]) == (None, STALE)


def test_other_subjects_or_units_bring_new_births_and_the_same_ones_do_not(tmp_path):
    session = Session(tmp_path)
    values = session.plant.values
    subjects = list(values.subjects.values())
    values.on_subjects(subjects)
    assert not session.messages(2)
    values.on_subjects([each for each in subjects if each.name != "cell2"])
    expected = [key for key in session.births if key != "DBIRTH batteries-cell2"]
    assert list(session.messages()) == ["DDEATH batteries-cell2", *expected]
    session.plant.publish("gen1", Concentration, estimate=10.0, unit="wt%", valid_for_s=10.0)
    assert not session.messages(0.5)
    assert properties(session.messages(0.5)["DBIRTH ozone-gen1"]["estimate"])["engUnit"].string_value == "wt%"


def test_every_field_is_a_tag_and_no_tag_is_also_a_folder(tmp_path):
    for subject in StillPlant(tmp_path).values.subjects.values():
        tags = tags_of(subject)
        fields = {(message, field) for message in subject.messages for field in message.__struct_fields__}
        assert {field for _, field in fields - {(tag.origin, tag.field) for tag in tags.values()}} <= {"faults"}
        assert not tags.keys() & {name.partition(".")[0] for name in tags if "." in name}


@pytest.mark.parametrize("group", ["a/b", "+", "#", "STATE", "a\\n", ""])
def test_a_group_that_is_no_topic_level_is_refused(group, tmp_path):
    with pytest.raises(ConfigError, match=r"mqtt\.sparkplug\.group: "):
        StillPlant(tmp_path, f'[mqtt.sparkplug]\ngroup = "{group}"')


def test_turning_the_broker_off_turns_sparkplug_off(tmp_path):
    config = StillPlant(tmp_path, '[mqtt.sparkplug]\ngroup = "Plant 1"').config
    assert not [rule for rule in system_subject(registry.SINKS, config).alarms if "sparkplug" in rule.code]
