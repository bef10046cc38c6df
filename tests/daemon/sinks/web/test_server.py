import asyncio
import re
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from msgspec.structs import replace

from daemon.core.sources import DeviceSummary
from daemon.core.status import Chart, ChartLine
from daemon.errors import InputError
from daemon.pipelines.ozone.messages import ControlStatus
from daemon.sinks.web import charts
from tests.daemon.sinks.web import plant

ALERTS = Path(__file__).parents[4] / "docs" / "alerts.yml"
MANUAL = ALERTS.with_name("monitoring.md")
needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")


@pytest.mark.parametrize(
    ("host", "code"),
    [("localhost:8000", 200), ("[::1]", 200), ("example.org", 421), ("127.0.0.1.example.org", 421), ("a:b", 421)],
)
def test_on_loopback_it_answers_to_local_names_only(site, host, code):
    assert site.request("/", Host=host)[0] == site.request("/metrics", Host=host)[0] == code


def test_it_is_read_only_and_serves_no_other_files(site):
    assert site.request("/", "POST")[0] == 405
    assert site.request("/server.py")[0] == site.request("/../status.py")[0] == 404


def test_nonsense_is_refused_without_filling_the_log(site, caplog):
    with socket.create_connection(("127.0.0.1", site.port)) as client:
        client.sendall(b"GET / HTTP/1.1\r\nX: " + b"x" * 20_000 + b"\r\n\r\n")
        assert b" 400 " in client.recv(100)
    assert not caplog.records


def test_a_port_in_use_is_named(site):
    with pytest.raises(InputError, match=f"cannot listen on 127.0.0.1 port {site.port}"):
        site.call(site.sink.run())


def test_other_work_goes_on_while_a_large_page_is_rendered(site):
    order = []

    def chart(source):
        if source in ("batteries/weak", "ozone/gen1"):  # before and after the table of cells
            order.append(source)
            asyncio.get_running_loop().call_soon(order.append, "poll")

    site.status, site.chart = plant.status(cells=1024), chart
    assert site.request()[1].count('href="?cell=') == 1024
    assert order[:3] == ["batteries/weak", "poll", "ozone/gen1"]


def test_the_page_says_that_all_is_well_only_without_any_alarm(site):
    warning = plant.alarm("batteries/weak", "near_end", "warning", acknowledged=True)
    for healthy, alarms, is_well in ((True, [], True), (True, [warning], False), (False, [], False)):
        site.status = replace(site.status, healthy=healthy, alarms=alarms)
        assert ("Running normally" in site.request()[1]) == is_well


def test_it_needs_no_broker_and_no_pipeline(site):
    site.status = replace(site.status, parts={DeviceSummary: []})
    assert site.request()[0] == site.request("/metrics")[0] == 200


def test_the_metrics_are_those_in_the_manual(site):
    listed = set()
    for prefix, names in re.findall(r"^\| `(prognosd_\w*)` \|.*\|(.*)\|$", MANUAL.read_text(), re.M):
        listed |= {prefix + name for name in re.findall(r"`(\w+)`", names)}
    assert set(re.findall(r"^# TYPE (\w+)", site.request("/metrics")[1], re.M)) == listed


def test_reasons_lists_and_alarms_become_numbers(site):
    metrics = site.request("/metrics")[1]
    assert 'prognosd_faults{site="plant1"} 1\n' in metrics
    assert 'prognosd_control_holding{site="plant1",generator="gen1"} 1\n' in metrics
    labels = 'site="plant1",group="devices",name="uv",code="offline",severity="fault",acknowledged="false"'
    assert f"prognosd_alarm_active{{{labels}}} 1\n" in metrics
    (control,) = site.status.parts[ControlStatus]
    site.status = replace(site.status, parts={ControlStatus: [replace(control, hold=None)]})
    assert 'prognosd_control_holding{site="plant1",generator="gen1"} 0\n' in site.request("/metrics")[1]


def test_an_unknown_value_has_no_sample(site):
    metrics = site.request("/metrics")[1]
    assert 'prognosd_battery_rul_cycles{site="plant1",battery="weak"} 12\n' in metrics
    assert 'prognosd_device_online{site="plant1",device="uv"} 0\n' in metrics
    assert 'prognosd_device_last_good_timestamp_seconds{site="plant1",device="cycler"} 1800000000\n' in metrics
    assert 'prognosd_battery_rul_cycles{site="plant1",battery="new"}' not in metrics
    assert "prognosd_ozone_measured{" not in metrics


@needs_promtool
def test_promtool_accepts_the_metrics_and_the_rules_use_only_those(site):
    metrics = site.request("/metrics")[1]
    subprocess.run(["promtool", "check", "metrics"], input=metrics, text=True, check=True)
    subprocess.run(["promtool", "check", "rules", ALERTS], check=True)
    assert set(re.findall(r"prognosd_\w+", ALERTS.read_text())) <= set(re.findall(r"^prognosd_\w+", metrics, re.M))


@needs_promtool
def test_the_rules_fire_for_the_offline_device_and_the_weak_cell_only(site, tmp_path):
    samples = (line.split() for line in site.request("/metrics")[1].splitlines() if not line.startswith("#"))
    series = "".join(f"  - {{series: '{name}', values: '{value}+0x90'}}\n" for name, value in samples)
    (tmp_path / "test.yml").write_text(f"""\
rule_files: ['{ALERTS}']
tests:
- interval: 1m
  input_series:
{series}
  promql_expr_test:
  - expr: count by (alertname, device, battery, code) (ALERTS{{alertstate="firing"}})
    eval_time: 80m
    exp_samples:
    - {{labels: '{{alertname="FaultActive",code="offline"}}', value: 1}}
    - {{labels: '{{alertname="CellNearEndOfLife",battery="weak"}}', value: 1}}
""")
    subprocess.run(["promtool", "test", "rules", tmp_path / "test.yml"], check=True)


def test_a_line_is_broken_where_there_was_no_estimate():
    assert charts.draw(plant.ozone_chart()).paths["estimate"].count("M") == 2


def test_a_long_history_is_thinned_and_ends_on_its_newest_cycle():
    chart = plant.battery_chart(cycles=20_001)
    points = charts.draw(replace(chart, lines={"history": chart.lines["history"]})).paths["history"].split()
    assert len(points) <= charts.MOST_POINTS
    assert points[-1].startswith(f"{charts.RIGHT}.0,")


@pytest.mark.parametrize("values", [[], [None], [0.0], [5.0, 5.0], [1e-300, None, 1e300]])
def test_a_chart_copes_with_little_or_flat_data(values):
    times = [plant.NOW + second for second in range(len(values))]
    lines = dict.fromkeys(("estimate", "low", "high", "measured"), ChartLine(times, values))
    drawing = charts.draw(Chart(unit=None, by_time=True, lines=lines))
    assert (drawing is None) == (values in ([], [None]))
    assert "nan" not in str(drawing)
