import pytest

from config.errors import ConfigError
from config.loader import build_config


def two_generators(folder, first, second):
    sections = {"gen1": {"inputs": {"flow": "psu.flow"}, **first}, "gen2": {"inputs": {"flow": "psu.flow"}, **second}}
    document = {"site": "test", "state_dir": ".", "links": {"line": {"url": "tcp://127.0.0.1:1"}}, "ozone": sections}
    return build_config(document | {"devices": {"psu": {"link": "line", "profile": "ozone-supply"}}}, folder)


@pytest.mark.parametrize("spelling", ["models/gen2", "./models/other/../gen2/", "{folder}/models/gen2", "link/gen2"])
@pytest.mark.parametrize("second", [{}, {"library": "models/gen2"}], ids=["by default", "named"])
def test_two_generators_cannot_share_a_library_however_it_is_spelled(tmp_path, spelling, second):
    (tmp_path / "link").symlink_to("models")
    with pytest.raises(ConfigError, match=r"library.*same folder"):
        two_generators(tmp_path, {"library": spelling.format(folder=tmp_path)}, second)


def test_each_generator_has_its_own_library_by_default(tmp_path):
    assert len(two_generators(tmp_path, {}, {}).ozone) == 2
