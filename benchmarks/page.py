"""The status page of a daemon with 256 cells, and what its readers do to polling."""

import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from urllib.request import urlopen

from benchmarks.harness import Row, main
from daemon.demo.cells import fading_channel
from drivers.sim.bench import Bench
from drivers.sim.cycler import Cycler
from drivers.sim.sections import cycler_sections, link_section
from tests.hil.instruments import Counter, counter_sections
from tests.hil.rig import Daemon, free_port, wait_until

CELLS = 256
READERS = 8
WINDOW_S = 10.0
PERIOD_S = 0.02


def load(url: str) -> float:
    start = time.perf_counter()
    with urlopen(url, timeout=30) as response:
        response.read()
    return time.perf_counter() - start


def keep_loading(url: str) -> int:
    end, loads = time.monotonic() + WINDOW_S, 0
    while time.monotonic() < end:
        load(url)
        loads += 1
    return loads


def measure() -> Iterator[Row]:
    cycler, port = Cycler([fading_channel(number, step_s=120) for number in range(CELLS)]), free_port()
    url = f"http://127.0.0.1:{port}/"
    with tempfile.TemporaryDirectory() as folder, Bench(cycler) as cells, Bench(Counter()) as meter:
        shared = f"[http]\nport = {port}\n{link_section(cells)}"
        daemon = Daemon(folder, free_port(), shared + cycler_sections(cells, 0.01))

        def skipped() -> int:
            return sum(device["skipped"] for device in daemon.status()["devices"])

        try:
            # Run the cells quickly until each has a forecast, then start again at the usual pace.
            daemon.start()
            wait_until(lambda: all(cell["rul_cycles"] for cell in daemon.status()["batteries"].values()), 300)
            daemon.stop()
            daemon.configure(shared + cycler_sections(cells, 1.0) + counter_sections(meter.url, PERIOD_S))
            daemon.start()
            time.sleep(WINDOW_S)
            page_ms, metrics_ms = (
                1000 * statistics.median(load(url + path) for _ in range(21)) for path in ("", "metrics")
            )
            counts = [skipped()]
            time.sleep(WINDOW_S)
            counts.append(skipped())
            with ThreadPoolExecutor(READERS) as pool:
                loads = sum(pool.map(keep_loading, [url] * READERS))
            counts.append(skipped())
        finally:
            daemon.kill()
    alone, under_load = counts[1] - counts[0], counts[2] - counts[1]
    yield Row(f"Status page with {CELLS} cells, median load", f"{page_ms:.0f} ms; /metrics {metrics_ms:.0f} ms")
    yield Row(
        f"Polls skipped at {1 / PERIOD_S:.0f} Hz, while {READERS} readers reload it without pause",
        f"{under_load} of {WINDOW_S / PERIOD_S:.0f}, over {loads} loads",
        f"with no reader: {alone}",
        "no more than with no reader",
        under_load <= alone,
    )


if __name__ == "__main__":
    main(measure)
