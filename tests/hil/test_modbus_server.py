"""The Modbus server, as a PLC sees it: the real daemon with no broker, read by mbpoll and libmodbus."""

import math
import re
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from daemon.demo.cells import fading_channel
from daemon.demo.plant import commission
from drivers.sim import sections
from drivers.sim.bench import Bench
from drivers.sim.cycler import Cycler
from drivers.sim.generator import Generator
from drivers.sim.ozone import Supply
from tests.hil.instruments import counter_sections
from tests.hil.rig import free_port, is_listening, wait_until

PLANT_REGISTERS = """registers = [
  { address = 0, type = "float32", value = "ozone/gen1.estimate" },
  { address = 2, type = "float32", value = "devices/psu.flow" },
  { address = 4, type = "float32", value = "batteries/cell{n}.soh", channels = 1, stride = 2 },
  { address = 10, value = "system.faults" },
  { address = 11, value = "system.heartbeat" },
  { address = 12, value = "devices/psu.alarms.offline" },
]
"""
METER_REGISTERS = """registers = [
  { address = 0, type = "uint32", value = "devices/meter.count" },
  { address = 2, type = "uint32", order = "CDAB", value = "devices/meter.count" },
]
"""


def mbpoll(port, kind, first, count, unit=1):
    if not shutil.which("mbpoll"):
        pytest.skip("mbpoll is not installed")
    options = f"-1 -0 -B -o 10 -a {unit} -p {port} -t {kind} -r {first} -c {count}"
    printed = subprocess.run(["mbpoll", *options.split(), "127.0.0.1"], capture_output=True, text=True, check=True)
    return [float(value) for value in re.findall(r"^\[\d+\]:\s+(\S+)", printed.stdout, re.MULTILINE)]


def test_mbpoll_reads_results_at_once_after_a_reload_and_never_a_stale_one(make_daemon):
    port = free_port()
    with Bench(Cycler([fading_channel(step_s=120)]), Supply(Generator())) as bench:
        plant = sections.all_sections(bench, 0.01, 0.05)
        daemon = make_daemon(1, plant, "enabled = false")
        commission(daemon.state_dir / "models" / "gen1")
        daemon.start()
        wait_until(lambda: daemon.status()["batteries"]["cell1"]["soh"], what="a cycle")
    wait_until(lambda: len(daemon.status()["faults"]) >= 3, what="the instruments to go offline")
    daemon.configure(f"[modbus_server]\nport = {port}\n{PLANT_REGISTERS}{plant}", "enabled = false")
    daemon.reload()
    wait_until(lambda: is_listening(port))
    estimate, flow, soh = mbpoll(port, "4:float", 0, 3)
    assert math.isnan(estimate) and math.isnan(flow)
    assert soh == pytest.approx(daemon.status()["batteries"]["cell1"]["soh"], abs=1e-5)
    faults, heartbeat, offline = mbpoll(port, "3", 10, 3, unit=77)
    assert faults >= 3 and offline == 1
    with Bench(Cycler([fading_channel(step_s=120)]), Supply(Generator()), port=bench.port):
        wait_until(lambda: mbpoll(port, "4", 12, 1) == [0])
        wait_until(lambda: all(value > 0 for value in mbpoll(port, "3:float", 0, 2)))
        assert mbpoll(port, "3:float", 0, 1)[0] == pytest.approx(daemon.status()["ozone"]["gen1"]["estimate"], rel=0.1)
        assert mbpoll(port, "4", 11, 1)[0] > heartbeat


def test_libmodbus_reads_one_instant_and_is_refused_all_else(make_daemon, meter, tmp_path):
    if not shutil.which("cc") or not Path("/usr/include/modbus/modbus.h").exists():
        pytest.skip("needs a C compiler and libmodbus-dev")
    client, port = tmp_path / "client", free_port()
    subprocess.run(["cc", "-o", client, Path(__file__).with_name("libmodbus_client.c"), "-lmodbus"], check=True)
    server = f"[modbus_server]\nport = {port}\n{METER_REGISTERS}"
    with socket.create_server(("127.0.0.1", port)):
        daemon = make_daemon(1, server + counter_sections(meter.url, 0.01), "enabled = false").start()
        (fault,) = wait_until(lambda: daemon.status()["faults"])
        assert f"cannot listen on port {port} of 127.0.0.1: Address already in use" in fault
    wait_until(lambda: is_listening(port))
    lines = subprocess.run([client, str(port)], capture_output=True, text=True, check=True).stdout.splitlines()
    count, again = map(int, lines.pop(1).split())
    assert 0 < count == again <= meter.cycler.polls
    assert lines == ["ok", "ok", "Illegal data address", *["Illegal function"] * 6, "ok"]
