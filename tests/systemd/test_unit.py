import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from daemon.core.clock import Clock
from daemon.core.local import StatusRequest, ask
from drivers.sim.bench import Bench
from drivers.sim.generator import Generator
from drivers.sim.ozone import Supply
from drivers.sim.sections import link_section, ozone_sections
from models.library import Library
from tests.hil.rig import free_port, wait_until
from tests.systemd import manager

PROJECT = Path(__file__).parents[2]
UNIT = PROJECT / "systemd" / "prognosd.service"
needs_analyze = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")


def install_unit(folder, overrides=""):
    """The shipped unit, running this checkout on a config in `folder`."""
    text = UNIT.read_text().replace("/opt/prognosd/current/bin/prognosd", f"{sys.executable} -m daemon")
    unit = folder / UNIT.name
    unit.write_text(text.replace("/etc/prognosd", str(folder)) + f"[Service]\n{overrides}")
    return unit


@needs_analyze
def test_the_unit_is_valid_and_its_exposure_is_2_or_less(tmp_path):
    verified = subprocess.run(["systemd-analyze", "verify", install_unit(tmp_path)], capture_output=True, text=True)
    assert (verified.returncode, verified.stderr) == (0, "")
    subprocess.run(["systemd-analyze", "security", "--offline=true", "--threshold=20", UNIT], check=True)


@pytest.fixture
def systemd(tmp_path):
    if not manager.can_run():
        pytest.skip("a private systemd needs root, namespaces and cgroup2")
    running = manager.Manager(tmp_path)
    try:
        running.wait_until_up()
        yield running
    finally:
        running.close()


def test_under_systemd_it_trains_in_its_sandbox_reloads_and_is_restarted_when_it_hangs(systemd, tmp_path):
    config, state, log = tmp_path / "prognosd.toml", tmp_path / "prognosd", tmp_path / "log.txt"
    # The checkout, its Python and this manager's socket may lie in folders that the sandbox hides.
    needed = f"{PROJECT} {sys.prefix} {sys.base_prefix} {tmp_path} {manager.NOTIFY_SOCKET}"
    install_unit(
        tmp_path,
        f"User=nobody\nGroup=\nProtectHome=tmpfs\nBindReadOnlyPaths={needed}\nStandardOutput=append:{log}\n"
        "WatchdogSec=6\nRestartSec=0\nTimeoutStartSec=30\n",
    )
    tmp_path.chmod(0o755)
    with Bench(supply=Supply(Generator(wander=["voltage", "flow"]), speed=None)) as bench:
        head = f'site = "test"\nstate_dir = "{state}"\n[mqtt]\nport = {free_port()}\n[http]\nport = {free_port()}\n'
        # Without a power reading, a second version can only come from a retraining.
        ozone = ozone_sections(bench, 0.005).replace('power = "psu.power"', "retrain_after = 50")
        config.write_text(head + link_section(bench) + ozone)
        assert systemd.systemctl("start", "prognosd") == 0, (systemd.show("ExecMainStatus"), log.read_text())
        assert ask(state, StatusRequest(), dict)["clock_synced"] == Clock().synced
        main = systemd.show("MainPID")
        assert "Seccomp:\t2" in systemd.run("cat", f"/proc/{main}/status").stdout
        assert "Read-only" in systemd.run("nsenter", "--mount", "--target", main, "touch", tmp_path / "x").stderr

        library = Library(state / "models/gen1", read_only=True)
        wait_until(library.numbers, 60, "a first model")
        bench.supply.generator.loss = 0.15
        wait_until(lambda: len(library.numbers()) > 1, 120, "a retraining")

        assert systemd.systemctl("reload", "prognosd") == 0
        wait_until(lambda: "reloaded" in log.read_text())
        good = config.read_text()
        config.write_text(good + "no_such_key = 1\n")
        assert systemd.systemctl("reload", "prognosd") != 0
        assert systemd.show("MainPID") == main
        config.write_text(good)

        systemd.run("sh", "-c", f"kill -STOP {main}")
        wait_until(lambda: systemd.show("NRestarts") == "1" and systemd.show("SubState") == "running", 90, "a restart")
        assert systemd.systemctl("stop", "prognosd") == 0
    assert (systemd.show("Result"), systemd.show("ExecMainStatus")) == ("success", "0")
    assert "Traceback" not in log.read_text()
