import json
import signal
import subprocess
import sys

import pytest


@pytest.mark.parametrize("link", ["--port=0", "--rtu"])
def test_the_printed_config_reads_every_simulated_point(prognosd, tmp_path, link):
    command = [sys.executable, "-m", "daemon", "sim", link, "--scpi", "--channels", "2", "--wander", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as simulator:
        try:
            (tmp_path / "sim.toml").write_text(json.loads(simulator.stdout.readline())["config"])
            status, out, err = prognosd("probe", "-c", tmp_path / "sim.toml", "--json")
        finally:
            simulator.send_signal(signal.SIGTERM)
    assert (status, simulator.returncode) == (0, 0), err
    reports = map(json.loads, out.splitlines())
    values = {f"{report['device']}.{point['name']}": point["value"] for report in reports for point in report["points"]}
    assert None not in values.values()
    assert values["uv.concentration"] == pytest.approx(150, abs=8)
    expected = {"psu.voltage_set": 4.5, "psu.frequency_set": 15, "psu.flow": 4, "psu.output_on": 1, "psu.heartbeat": 0}
    expected |= {"cycler.voltage2": 3.65, "cycler.current2": 1.5, "load.current": 1.5}
    assert {name: values[name] for name in expected} == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize(
    ("words", "cause"),
    [("--wander flw", "no input flw"), ("--speed 0", "not between"), ("--speed 2 --lock-step", "not both")],
)
def test_bad_options_are_named(prognosd, words, cause):
    status, _, err = prognosd("sim", *words.split())
    assert status == 2
    assert cause in err
