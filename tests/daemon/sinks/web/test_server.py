import gzip
import re
import select
import shutil
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path
from urllib.request import Request, urlopen

import pytest
from msgspec.structs import replace

from daemon.errors import InputError
from daemon.pipelines.ozone.messages import ControlStatus
from daemon.sinks.web import connections
from tests.daemon.sinks.web.site import Site
from tests.hil.rig import wait_until

ALERTS = Path(__file__).parents[4] / "docs" / "alerts.yml"
MANUAL = ALERTS.with_name("monitoring.md")
needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")


@pytest.mark.parametrize(
    ("host", "code"),
    [
        ("localhost:8000", 200),
        ("[::1]", 200),
        ("plant.example:8443", 200),
        ("example.org", 421),
        ("127.0.0.1.example.org", 421),
        ("a:b", 421),
    ],
)
def test_on_loopback_it_answers_to_local_and_listed_names_only(site, host, code):
    assert site.request("/", Host=host)[0] == site.request("/metrics", Host=host)[0] == code


def test_it_serves_no_other_files(site):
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


def test_every_answer_forbids_what_comes_from_elsewhere_and_a_known_file_is_not_sent_again(site):
    with urlopen(Request(site.url + "app.js", headers={"Accept-Encoding": "gzip"})) as response:
        policy, tag = response.headers["Content-Security-Policy"], response.headers["ETag"]
        assert b"import" in gzip.decompress(response.read())
    assert "default-src 'none'" in policy and "unsafe" not in policy and "frame-ancestors 'self'" in policy
    assert site.request("/app.js", If_None_Match=tag) == (304, "")


def is_closed(client):
    return bool(select.select([client], [], [], 0)[0])


def test_idle_connections_are_capped_and_make_way_for_a_reader(site):
    with ExitStack() as stack:
        idle = [stack.enter_context(socket.create_connection(("127.0.0.1", site.port))) for _ in range(300)]
        assert site.request("/metrics")[0] == 200
        wait_until(lambda: sum(not is_closed(client) for client in idle) <= connections.MOST_CONNECTIONS)


@pytest.mark.parametrize("sent", [b"", b"GET / HTTP/1.1\r\nHost: localhost\r\n"])
def test_a_connection_that_asks_nothing_is_closed(lab, monkeypatch, sent):
    monkeypatch.setattr(connections, "IDLE_S", 0.1)
    with Site(lab.start().engine) as site, socket.create_connection(("127.0.0.1", site.port)) as client:
        client.sendall(sent)
        wait_until(lambda: is_closed(client))


@pytest.mark.parametrize(
    ("path", "code"),
    [
        ("list/nothing", 404),
        ("list/batteries?page=99999999999999999999&sort=-__class__.x&show=x&q=%00", 200),
        ("list/batteries?page=-1&sort=batteries.warnings", 200),
        ("subject/batteries/nothing", 404),
        ("subject/batteries/a/charts?from=9&to=1", 200),
        ("subject/batteries/a/charts?from=nan", 400),
        ("subject/batteries/a/concentrations.csv", 404),
        ("subject/system/daemon/charts", 200),
        ("subject/system/daemon/versions", 200),
        ("log?before=soon", 400),
        ("log?q='%22%25&source=x", 200),
    ],
)
def test_an_address_as_anyone_might_type_it_gets_a_clear_answer(site, path, code):
    assert site.request(f"/view/{path}")[0] == code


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
