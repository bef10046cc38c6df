import pytest

from config.errors import ConfigError
from tests.daemon.pipelines.ozone.control.loop import VOLTAGE, config_of


def control(tmp_path, **changes):
    return config_of(tmp_path, **changes).ozone["gen1"].control


def test_only_write_mode_makes_anything_writable(tmp_path):
    beating = 'heartbeat = "psu.heartbeat"'
    assert control(tmp_path, control=beating).writable() == {"psu.voltage_set", "psu.heartbeat"}
    assert control(tmp_path, control=beating, mode="advise").writable() == frozenset()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"outputs": ""}, "outputs"),
        ({"outputs": VOLTAGE.replace("voltage =", "volts =")}, "volts.*not one of `inputs`"),
        ({"outputs": VOLTAGE.replace("3.9", "5.3")}, "min: must be less than max"),
        ({"outputs": VOLTAGE.replace("5.2", "70")}, "inside the `range`"),
        ({"outputs": VOLTAGE.replace("5.2", "40"), "register": 'type = "int16", scale = 0.001'}, "40 does not fit"),
        ({"outputs": VOLTAGE.replace("0.05", "0.0005")}, "could never move"),
        ({"outputs": VOLTAGE.replace("voltage_set", "frequency_set")}, "cannot convert kHz to kV"),
        ({"register": 'table = "input"'}, "cannot be written"),
        ({"register": "address = 11"}, "would also change"),
        ({"control": 'heartbeat = "psu.output_on"'}, "would also change psu.output_on"),
        ({"control": 'heartbeat = "psu.voltage_set"'}, "would also change"),
        ({"control": "target_range = [160, 170]"}, "target_range"),
        ({"control": "target_kg_h = 2"}, "either `target` or `target_kg_h`"),
        ({"target": '"plc.target"'}, "target_range: a target from a point needs it"),
        ({"target": '"plc.targte"', "control": "target_range = [1, 2]"}, "no point.*plc.target"),
        ({"target": '"psu.power"', "control": "target_range = [1, 2]"}, "target: cannot convert W"),
        ({"control": 'resume = "psu.voltage_set"'}, "would also change"),
        ({"control": 'guards = [{ point = "plc.dew_point" }]'}, "guard needs a number"),
        ({"control": 'guards = [{ point = "plc.dew_point", min = 2, max = 1 }]'}, "must not be above max"),
        ({"control": 'guards = [{ point = "plc.dew", min = 2 }]'}, "no point"),
    ],
)
def test_a_section_that_could_do_harm_or_nothing_is_refused(tmp_path, changes, cause):
    with pytest.raises(ConfigError, match=cause):
        control(tmp_path, **changes)
