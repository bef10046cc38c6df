"""The drivers against an independent server, in real time."""

import asyncio
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.drivers.plant import Pty, Watch

POINTS = """
period_s = 0.01
[points]
"r{n}" = { address = 0, channels = [0, 149], stride = 1 }
absent = { address = 200 }
setpoint = { address = 160, scale = 0.1 }
wide = { address = 162, type = "float32", order = "CDAB" }
voltage = { table = "input", address = 0, type = "float32" }
count = { table = "input", address = 2, type = "int32" }
off = { table = "coil", address = 8 }
on = { table = "coil", address = 9 }
door = { table = "discrete", address = 3 }
"""


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    if not shutil.which("cc") or not Path("/usr/include/modbus/modbus.h").exists():
        pytest.skip("needs a C compiler and libmodbus-dev")
    program = tmp_path_factory.mktemp("libmodbus") / "server"
    subprocess.run(["cc", "-o", program, Path(__file__).with_name("libmodbus_server.c"), "-lmodbus"], check=True)
    return program


async def read_and_write(program, scheme):
    ours = Pty(SimpleNamespace(receive=lambda data, _: theirs.send(data)))
    theirs = Pty(SimpleNamespace(receive=lambda data, _: ours.send(data)))
    with subprocess.Popen([program, *[theirs.path] * (scheme == "rtu")], stdout=subprocess.PIPE) as server:
        try:
            port = int(server.stdout.readline())
            url = ours.url("rtu") if scheme == "rtu" else f"tcp://127.0.0.1:{port}"
            watch = Watch(url, POINTS, writable=["d.setpoint", "d.wide"], timeout_s=30 if scheme == "tcp" else 2)
            async with watch.running():
                while not watch.polls:
                    await asyncio.sleep(0.01)
                return watch.polls[0], [await watch.poller.write(point, 4.5) for point in ("d.setpoint", "d.wide")]
        finally:
            server.kill()
            ours.close()
            theirs.close()


@pytest.mark.parametrize("scheme", ["tcp", "rtu"])
def test_reads_and_writes_a_libmodbus_server(program, scheme):
    poll, read_back = asyncio.run(read_and_write(program, scheme))
    assert [poll.values[f"r{address}"] for address in range(150)] == list(range(150))
    assert [poll.values[name] for name in ("count", "off", "on", "door", "setpoint")] == [-70000, 0, 1, 1, 16]
    assert poll.values["voltage"] == pytest.approx(3.7)
    assert poll.faults == {"absent": "holding 200 refused: exception 2, illegal data address"}
    assert read_back == [4.5, 4.5]
