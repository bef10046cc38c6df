"""The pipeline and the sink that docs/architecture.md shows, run as they stand there."""

import re
import sys
from pathlib import Path

from tests.hil import rig
from tests.hil.instruments import counter_sections

PAGE = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text()


def test_a_new_pipeline_and_a_new_sink_are_one_file_and_one_line_each(
    tmp_path, monkeypatch, broker, subscriber, make_daemon, meter
):
    for name, code in re.findall(r"It is the file `daemon/\w+/(\w+\.py)`:\n\n```python\n(.*?)```", PAGE, re.DOTALL):
        (tmp_path / name).write_text(code)
    pipeline_line, sink_line = re.findall(r'^    (".*),$', PAGE, re.MULTILINE)
    program = f"""
import sys, daemon.cli.main, daemon.pipelines, daemon.sinks, daemon.registry as registry
daemon.pipelines.__path__.append({str(tmp_path)!r})
daemon.sinks.__path__.append({str(tmp_path)!r})
registry.PIPELINES |= {{{pipeline_line}}}
registry.SINKS |= {{{sink_line}}}
sys.exit(daemon.cli.main.main())"""
    monkeypatch.setattr(rig, "PROGNOSD", [sys.executable, "-c", program])
    sections = '[printer]\ndevice = "paper"\n[dryers.d1]\ndew_point = "meter.count"\nlimit = 0\n'
    daemon = make_daemon(broker.port, sections + counter_sections(meter.url), "home_assistant = true").start()

    assert subscriber.wait_for("dryers/d1/margin")["margin"] < 0
    subscriber.wait_for("alarms/dryers/d1/wet", lambda alarm: alarm["active"])
    rig.wait_until(lambda: "dryers/d1/wet 'The gas is too wet" in (daemon.folder / "paper").read_text())
    assert any(each.topic.startswith("homeassistant/") and b"d1/margin" in each.payload for each in subscriber.received)
    assert '"margin"' in rig.subprocess.check_output([*rig.PROGNOSD, "schema", "margin"], text=True)
    daemon.configure(sections.replace("meter.count", "meter.cuont") + counter_sections(meter.url))
    assert "dryers.d1.dew_point: no point" in daemon.cli("check").stderr
