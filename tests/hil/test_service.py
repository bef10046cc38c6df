"""The process itself: systemd's protocol, signals, reloads and failing storage."""

import json
import resource
import select
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from daemon.demo.cells import fading_channel
from drivers.sim import sections
from drivers.sim.bench import Bench
from drivers.sim.cycler import Cycler
from tests.hil import rig
from tests.hil.instruments import FIRST_COUNT, counter_sections
from tests.hil.rig import free_port, wait_until

VALUES = "devices/meter/values"


@pytest.fixture
def manager():
    """The socket on which systemd would listen for notices."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind("")
        listener.settimeout(30)
        yield listener


def under(manager):
    return {
        "NOTIFY_SOCKET": "@" + manager.getsockname()[1:].decode(),
        "WATCHDOG_USEC": "200000",
        "JOURNAL_STREAM": "1:1",
    }


def waiting_notices(manager):
    notices = []
    while select.select([manager], [], [], 0)[0]:
        notices.append(manager.recv(100))
    return notices


def with_fault(monkeypatch, replacement):
    """Run the daemon with a poll loop that has a mistake in it."""
    program = f"import asyncio, sys, drivers.poller, daemon.cli.main\n{replacement}\nsys.exit(daemon.cli.main.main())"
    monkeypatch.setattr(rig, "PROGNOSD", [sys.executable, "-c", program])


def test_systemd_hears_ready_watchdog_and_stopping_although_device_and_broker_are_down(make_daemon, manager):
    daemon = make_daemon(free_port(), counter_sections(f"tcp://127.0.0.1:{free_port()}")).start(**under(manager))
    notices = [manager.recv(100) for _ in range(20)]
    assert notices.count(b"READY=1") == 1 and notices.count(b"WATCHDOG=1") == 19
    status = daemon.cli("status")
    assert status.returncode == 1 and "refused" in status.stdout
    waiting_notices(manager)  # a full queue would turn the next notice away
    daemon.process.terminate()
    wait_until(lambda: manager.recv(100) == b"STOPPING=1")
    assert daemon.process.wait(30) == 0
    assert all(line[:3] in ("<4>", "<6>") for line in daemon.log().splitlines())
    assert "no daemon is running" in daemon.cli("status").stderr


def test_a_second_daemon_on_the_same_state_folder_is_refused(make_daemon, meter):
    daemon = make_daemon(free_port(), counter_sections(meter.url)).start()
    second = daemon.cli("run")
    assert (second.returncode, second.stderr) == (
        2,
        f"prognosd: another prognosd is already using {daemon.state_dir}\n",
    )
    assert daemon.status()["site"] == "test"


def test_it_listens_on_no_network_port_by_default(make_daemon, meter):
    daemon = make_daemon(free_port(), counter_sections(meter.url)).start()
    proc = Path(f"/proc/{daemon.process.pid}")
    own = {link.readlink().name for link in (proc / "fd").iterdir() if link.exists()}
    tables = [line.split() for name in ("tcp", "tcp6") for line in (proc / "net" / name).read_text().splitlines()]
    listening = {f"socket:[{row[9]}]" for row in tables if row[3] == "0A"}
    assert listening and not own & listening  # the meter itself listens


def test_a_reload_applies_changes_mid_discharge_and_a_bad_config_is_refused(broker, subscriber, make_daemon, meter):
    channel = fading_channel(step_s=20)
    with Bench(Cycler([channel])) as bench:
        plant = sections.link_section(bench) + sections.cycler_sections(bench, 0.02)
        daemon = make_daemon(broker.port, plant).start()

        def reload(text, kind):
            seen = len(subscriber.payloads("events"))
            daemon.configure(text)
            daemon.reload()
            return subscriber.wait_for("events", lambda event: event["kind"] == kind, after=seen)["message"]

        wait_until(lambda: channel.sample.current_a < -1 and channel.sample.voltage_v < 3.7)
        channel.paused = True
        changed = plant.replace("eol_ah = 1.38", "eol_ah = 1.4").replace("period_s = 0.02", "period_s = 0.005")
        reload(changed + counter_sections(meter.url), "reloaded")
        assert "eol_ah" in reload(plant.replace("eol_ah", "eol_ahh"), "config refused")
        assert "nowhere" in reload(f'username = "a"\npassword_file = "nowhere"\n{plant}', "config refused")
        channel.paused = False

        cycle = subscriber.wait_for("batteries/cell1/cycle")
        assert (cycle["cycle"], cycle["valid"]) == (1, True)
        assert cycle["capacity_ah"] == pytest.approx(1.8565, rel=0.005)
        subscriber.wait_for(VALUES, after=len(subscriber.payloads(VALUES)))
        assert daemon.status()["batteries"]["cell1"]["eol_ah"] == 1.4
        assert subscriber.payloads("status") == ["online"]


def test_a_disk_that_refuses_stops_neither_polling_nor_delivery(make_broker, subscribe, make_daemon, meter):
    broker = make_broker()
    daemon = make_daemon(broker.port, counter_sections(meter.url)).start()
    pid, limit = daemon.process.pid, resource.RLIMIT_FSIZE
    resource.prlimit(pid, limit, (0, resource.RLIM_INFINITY))
    wait_until(lambda: "cannot write outbox.sqlite" in daemon.cli("status").stdout)
    daemon.process.send_signal(signal.SIGSTOP)  # so that the subscriber is there first
    subscriber = subscribe(broker.start().port)
    daemon.process.send_signal(signal.SIGCONT)
    values = subscriber.wait_for_count(VALUES, meter.cycler.polls + 20)
    assert [payload["values"]["count"] for payload in values] == list(range(FIRST_COUNT, len(values) + FIRST_COUNT))
    assert "cannot write" in subscriber.wait_for("events", lambda event: event["kind"] == "storage failing")["message"]
    resource.prlimit(pid, limit, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    wait_until(lambda: not daemon.status()["faults"], 60)


def test_damaged_files_are_reported_and_the_daemon_starts(broker, subscriber, make_daemon, meter):
    daemon = make_daemon(broker.port, counter_sections(meter.url)).start()
    first_stream = subscriber.wait_for(VALUES)["stream"]
    daemon.stop()
    for name in ("outbox.sqlite", "history.sqlite"):
        (daemon.state_dir / name).write_bytes(bytes(4096))
    daemon.start()
    subscriber.wait_for(VALUES, lambda payload: payload["stream"] != first_stream)
    for source in ("outbox", "history"):
        event = subscriber.wait_for("events", lambda event, source=source: event["source"] == source)
        assert event["kind"] == "data dropped" and "damaged" in event["message"]


def test_a_core_task_that_raises_ends_the_process_with_a_failure(tmp_path, monkeypatch, meter):
    fault = "from daemon.storage.housekeeping import Housekeeping\nasync def fail(self): raise RuntimeError('mistake')"
    with_fault(monkeypatch, f"{fault}\nHousekeeping.run = fail")
    result = rig.Daemon(tmp_path, free_port(), counter_sections(meter.url)).cli("run")
    assert result.returncode == 1 and "RuntimeError: mistake" in result.stderr


HANGING_READER = """
from drivers.modbus.reader import ModbusReader
read, reads = ModbusReader.read, iter(range(10))
async def hang(self):
    return await (read(self) if next(reads, None) is not None else asyncio.Future())
ModbusReader.read, drivers.poller.STUCK_AFTER_S = hang, 0.2
"""


def test_a_stuck_poll_loop_starves_the_watchdog(make_daemon, monkeypatch, manager, meter):
    with_fault(monkeypatch, HANGING_READER)
    daemon = make_daemon(free_port(), counter_sections(meter.url)).start(**under(manager))
    wait_until(lambda: meter.cycler.polls == 10)
    wait_until(lambda: "link meter is stuck" in str(daemon.status()["faults"]))
    assert b"WATCHDOG=1" in waiting_notices(manager)
    time.sleep(0.3)  # six of the watchdog's periods
    assert daemon.stop() == 0
    assert waiting_notices(manager) == [b"STOPPING=1"]


def test_a_stop_does_not_wait_for_a_connect_that_hangs_and_repeating_it_does_no_harm(make_daemon, monkeypatch):
    with_fault(monkeypatch, "import socket, time\nsocket.getaddrinfo = lambda *_, **__: time.sleep(3600)")
    daemon = make_daemon(free_port()).start()
    daemon.process.terminate()
    wait_until(lambda: "stopped" in daemon.log())
    time.sleep(0.005)
    assert daemon.stop() == 0


def test_after_a_reload_the_broker_hears_only_of_the_new_site(broker, subscribe, make_daemon, meter):
    subscriber = subscribe(broker.port, site="renamed")
    daemon = make_daemon(broker.port, counter_sections(meter.url)).start()
    old_status = "prognosd/test/devices/meter/status"
    wait_until(lambda: daemon.status()["outbox"]["delivered"] > 2)
    daemon.site = "renamed"
    daemon.configure(counter_sections(meter.url))
    daemon.reload()
    assert subscriber.wait_for("devices/meter/status")["online"]
    subscriber.wait_for("status")
    subscriber.wait_for(VALUES, after=len(subscriber.payloads(VALUES)))
    assert [message.topic for message in subscriber.received].count(old_status) == 1


def test_status_reaches_the_daemon_while_its_file_holds_a_mistake(make_daemon, meter):
    daemon = make_daemon(free_port(), counter_sections(meter.url)).start()
    daemon.configure(counter_sections(meter.url).replace("period_s", "period"))
    daemon.reload()
    wait_until(lambda: "config refused" in daemon.cli("status").stdout)
    daemon.stop()
    status = daemon.cli("status")
    assert status.returncode == 2 and "period_s" in status.stderr


def test_a_state_folder_that_cannot_be_made_is_named(make_daemon):
    daemon = make_daemon(free_port())
    daemon.state_dir.touch()
    result = daemon.cli("run")
    assert result.returncode == 2 and result.stderr.startswith("prognosd: state_dir: cannot use")


def test_status_gives_one_json_object(broker, make_daemon, meter):
    daemon = make_daemon(broker.port, counter_sections(meter.url)).start()
    wait_until(lambda: daemon.status()["outbox"]["delivered"] > 2)
    command = [*rig.PROGNOSD, "status", "-c", daemon.config, "--json"]
    status = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert [(device["name"], device["online"]) for device in status["devices"]] == [("meter", True)]


def test_drops_since_the_last_report_are_told_at_a_stop(make_broker, subscribe, make_daemon, meter):
    broker = make_broker("allow_anonymous true\nmax_packet_size 500").start()
    subscriber = subscribe(broker.port)
    points = ", ".join(f"{'long' * 15}{number} = {{ address = 0 }}" for number in range(8))
    wide = f'[devices.wide]\nlink = "meter"\nperiod_s = 0.05\npoints = {{ {points} }}'
    daemon = make_daemon(broker.port, counter_sections(meter.url) + wide).start()
    told = int(subscriber.wait_for("events")["message"].split()[0])
    wait_until(lambda: daemon.status()["outbox"]["refused"] > told + 5)
    wait_until(lambda: "backlog" in [alarm["code"] for alarm in daemon.status()["alarms"]])
    daemon.stop()
    last = subscriber.wait_for("events", lambda event: event["kind"] == "data dropped", after=1)
    assert int(last["message"].split()[0]) > 5


def test_a_stop_on_a_disk_that_takes_no_change_is_clean(make_daemon, meter):
    daemon = make_daemon(free_port(), counter_sections(meter.url)).start()
    (daemon.state_dir / "prognosd.sock").unlink()
    (daemon.state_dir / "prognosd.sock").mkdir()  # so that removing it fails, even for root
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
    polls = meter.cycler.polls
    wait_until(lambda: meter.cycler.polls > polls + 5)
    assert daemon.stop() == 0


def test_a_history_that_has_gone_comes_back_from_its_rolling_backup(broker, subscriber, make_daemon):
    with Bench(Cycler([fading_channel(step_s=120)])) as bench:
        daemon = make_daemon(broker.port, sections.link_section(bench) + sections.cycler_sections(bench, 0.005)).start()
        subscriber.wait_for("batteries/cell1/cycle")
    first = daemon.cli("export", "cycles").stdout.splitlines()[:2]
    daemon.stop()
    daemon.start()
    wait_until((daemon.state_dir / "history-mirror.sqlite").exists)
    assert daemon.cli("backup", daemon.folder / "beside.zip").returncode == 0
    daemon.stop()
    (daemon.state_dir / "history.sqlite").unlink()
    daemon.start()
    assert "restored" in subscriber.wait_for("events", lambda event: event["source"] == "history")["message"]
    assert daemon.cli("export", "cycles").stdout.splitlines()[:2] == first
