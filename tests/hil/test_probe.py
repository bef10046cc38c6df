"""`prognosd probe`, alone and beside a daemon that holds the port."""

import asyncio
import json
import threading

import pytest

from tests.drivers.instruments import Modbus, words
from tests.drivers.plant import Pty, Server
from tests.hil.rig import free_port, wait_until


@pytest.fixture
def wires():
    """A meter on a pty, and a TCP port where nothing listens, served from another thread."""
    loop = asyncio.new_event_loop()

    async def make():
        return Pty(Modbus("rtu", words("CCCD 406C 0025"))), Server(Modbus("tcp"), up=False)

    made = loop.run_until_complete(make())
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    yield made
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    for wire in made:
        wire.close()
    loop.close()


def sections(wires, order="ABCD"):
    return f"""
    [links]
    line = {{ url = "{wires[0].url("rtu")}", timeout_s = 3 }}
    hall = {{ url = "{wires[1].url("tcp")}" }}
    [devices.meter]
    link = "line"
    points.voltage = {{ address = 0, type = "float32", order = "{order}", unit = "V" }}
    points.level = {{ address = 2, scale = 0.1 }}
    points.absent = {{ address = 9 }}
    [devices.gone]
    link = "hall"
    points.a = {{ address = 0 }}
    """


def test_alone_it_shows_words_values_orders_and_hints(wires, make_daemon, prognosd):
    config = make_daemon(free_port(), sections(wires)).config
    status, out, _ = prognosd("probe", "-c", config)
    assert status == 1
    for expected in ("CCCD 406C 0025", " ms", "-107610976", "CDAB gives 3.7", "try one less", "Connection refused"):
        assert expected in out
    status, out, _ = prognosd("probe", "-c", config, "meter", "--json")
    assert status == 0
    assert [point["value"] for point in json.loads(out)["points"]] == [-107610976, 3.7, None]
    assert prognosd("probe", "-c", config, "metre") == (2, "", "prognosd: no device 'metre'; did you mean 'meter'?\n")
    assert not wires[0].instrument.writes


def test_it_works_while_the_daemon_holds_the_port(wires, broker, make_daemon, prognosd):
    daemon = make_daemon(broker.port, sections(wires)).start()
    wait_until(lambda: wires[0].instrument.requests)
    status, out, _ = prognosd("probe", "-c", daemon.config, "meter")
    assert status == 0
    assert "CDAB gives 3.7" in out
    assert "reload" not in out
    daemon.configure(sections(wires, order="CDAB"))
    assert "differ from the file's: reload" in prognosd("probe", "-c", daemon.config, "meter")[1]
