import asyncio
import re
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from msgspec.structs import replace

from config.service import Http
from daemon.errors import InputError
from daemon.pipelines.ozone.status import OzoneChart
from daemon.sinks.web import charts
from daemon.sinks.web.server import serve
from tests.daemon.sinks.web import plant

ALERTS = Path(__file__).parents[4] / "docs" / "alerts.yml"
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
        site.call(serve(Http(port=site.port), plant.status, plant.battery_chart, plant.ozone_chart))


def test_other_work_goes_on_while_a_large_page_is_rendered(site):
    order = []

    class Cells(dict):
        def values(self):
            order.append("page begun")
            asyncio.get_running_loop().call_soon(order.append, "poll")
            return super().values()

    class Generators(dict):
        def items(self):
            order.append("cells done")
            return super().items()

    large = plant.status(cells=1024)
    site.status = replace(large, batteries=Cells(large.batteries), ozone=Generators(large.ozone))
    assert site.request()[1].count('href="?cell=') == 1024
    assert order == ["page begun", "poll", "cells done"]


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
  - expr: count by (alertname, device, battery) (ALERTS{{alertstate="firing"}})
    eval_time: 80m
    exp_samples:
    - {{labels: '{{alertname="DeviceOffline",device="uv"}}', value: 1}}
    - {{labels: '{{alertname="CellNearEndOfLife",battery="weak"}}', value: 1}}
""")
    subprocess.run(["promtool", "test", "rules", tmp_path / "test.yml"], check=True)


def test_a_line_is_broken_where_there_was_no_estimate():
    assert charts.ozone_drawing(plant.ozone_chart("gen1")).paths["estimate"].count("M") == 2


def test_a_long_history_is_thinned_and_ends_on_its_newest_cycle():
    chart = replace(
        plant.battery_chart("old", cycles=20_001), band_cycle=[], band_ah=[], band_low_ah=[], band_high_ah=[]
    )
    points = charts.battery_drawing(chart).paths["history"].split()
    assert len(points) <= charts.MOST_POINTS
    assert points[-1].startswith(f"{charts.RIGHT}.0,")


@pytest.mark.parametrize("values", [[], [None], [0.0], [5.0, 5.0], [1e-300, None, 1e300]])
def test_a_chart_copes_with_little_or_flat_data(values):
    times = [plant.NOW + second for second in range(len(values))]
    drawing = charts.ozone_drawing(OzoneChart(None, times, values, values, values, values, []))
    assert (drawing is None) == (values in ([], [None]))
    assert "nan" not in str(drawing)
