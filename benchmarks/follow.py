"""The real daemon on a large folder of exports: the first reading, the idle cost, and an appended cycle."""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from benchmarks.harness import PROGNOSD, Row, main
from daemon.core.local import NotRunning, StatusRequest, ask
from daemon.storage.history import FILE_NAME, History

CELLS = int(os.environ.get("PROGNOSD_BENCH_CELLS", "500"))
FILES_A_CELL, LONG_CYCLES, SCAN_S = 20, 500, 10
IDLE_S = float(os.environ.get("PROGNOSD_BENCH_IDLE_S", "60"))
HEADER = "time_s,voltage_v,current_a\n"
CONFIG = f"""site = "bench"
state_dir = "state"
[mqtt]
enabled = false
[batteries.lab]
follow = "exports/{{cell}}/*.csv"
scan_s = {SCAN_S}
eol_pct = 80
"""


def cycle_text(cycle: int, cell: int = 0) -> str:
    """A simulated charge, discharge and rest, in 300 samples."""
    share = np.linspace(0, 1, 140)
    voltage = np.concatenate((3.4 + 0.8 * share, 4.1 - 0.6 * share - 0.8 * share**8, np.full(20, 3.2)))
    current = np.repeat([2.0, -2.0, 0.0], [140, 140, 20]) * (1 - (2e-4 + cell * 1e-7) * cycle)
    rows = zip(26 * (300 * cycle + np.arange(300)), voltage, current, strict=True)
    return "".join(f"{time_s},{volts:.4f},{amperes:.5f}\n" for time_s, volts, amperes in rows)


def _wait(is_done: Callable[[], bool], every_s: float) -> float:
    began = time.monotonic()
    while not is_done():
        if time.monotonic() - began > 1800:
            raise TimeoutError
        time.sleep(every_s)
    return time.monotonic() - began


def _family(pid: int) -> list[Path]:
    children = (each.read_text().split() for each in Path(f"/proc/{pid}/task").glob("*/children"))
    return [Path(f"/proc/{each}") for each in (pid, *(child for some in children for child in some))]


def _cpu_s(pid: int) -> float:
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder, long = Path(name), Path(name, "exports/long/1.csv")
        for cell in range(CELLS):
            (folder / f"exports/{cell}").mkdir(parents=True)
            for cycle in range(FILES_A_CELL):
                (folder / f"exports/{cell}/{cycle}.csv").write_text(HEADER + cycle_text(cycle, cell))
        long.parent.mkdir()
        long.write_text(HEADER + "".join(map(cycle_text, range(LONG_CYCLES))))
        (folder / "lab.toml").write_text(CONFIG)
        daemon = subprocess.Popen([*PROGNOSD, "run", "-c", folder / "lab.toml", "--log-level", "error"])
        try:
            yield from _rows(folder / "state", long, daemon.pid)
        finally:
            daemon.terminate()
            daemon.wait()


def _rows(state: Path, long: Path, pid: int) -> Iterator[Row]:
    def is_read() -> bool:
        with suppress(NotRunning):
            status = ask(state, StatusRequest(), dict)["folders"]["lab"]
            return bool(status["cells"] and not status["waiting"])
        return False

    def last_cycle() -> int:
        sql = "SELECT max(cycle) FROM battery_cycles WHERE channel = 'lab-long'"
        return int(History.read_only(state / FILE_NAME).query(sql)[0][0])

    size = f"{CELLS} simulated cells in {CELLS * FILES_A_CELL:,} files"
    yield Row(f"First reading of {size}", f"{_wait(is_read, 1):.0f} s")
    _wait(lambda: len(_family(pid)) == 1, 1)
    before_s = _cpu_s(pid)
    time.sleep(IDLE_S)
    share = (_cpu_s(pid) - before_s) / IDLE_S
    yield Row(f"Following {size}, idle", f"{share:.2%} of a core", target="1%", met=share < 0.01)
    # Just before a scan, the wait is the reading's alone.
    scanned = ask(state, StatusRequest(), dict)["folders"]["lab"]["last_scan_wall"]
    time.sleep((scanned - 0.3 - time.time()) % SCAN_S)
    with long.open("a") as file:
        file.write(cycle_text(LONG_CYCLES))
    _wait(lambda: last_cycle() > LONG_CYCLES, 0.02)
    after_s = time.time() - ask(state, StatusRequest(), dict)["folders"]["lab"]["last_scan_wall"]
    work = f"A cycle added to a file of {long.stat().st_size / 1e6:.0f} MB, from the scan to its commit"
    yield Row(work, f"{after_s:.2f} s", target="1 s", met=after_s < 1)


if __name__ == "__main__":
    main(measure)
