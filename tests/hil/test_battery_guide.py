"""The battery guide's commands and config do what it says."""

import pytest

from daemon.demo.laboratory import RUNNING
from tests.hil.guide_runner import Guide
from tests.hil.rig import free_port


@pytest.mark.timeout(400)
def test_the_battery_guide(tmp_path):
    with Guide("guide-battery.md", tmp_path) as guide:
        guide.text = guide.text.replace("9180", str(free_port()))
        guide.follow()
    table = next(text for command, text in guide.printed.items() if "battery predict" in command)
    lives = [int(row.split()[2]) for row in table.splitlines()[1:]]
    assert lives == pytest.approx(list(RUNNING.values()), rel=0.1)
    assert "By <bdi>batch</bdi>" in (tmp_path / "report.html").read_text()
