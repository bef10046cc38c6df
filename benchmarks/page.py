"""The console of a daemon with 2,000 cells and 90 days of history, and what open pages do to polling."""

import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.request import Request, urlopen

from playwright.sync_api import Browser, sync_playwright

from benchmarks.harness import Row, main
from daemon.core.clock import Clock
from daemon.core.engine import Engine
from daemon.core.messages import Reply
from daemon.demo.cells import fading_channel
from daemon.pipelines.battery.kind import ImportHistory
from daemon.registry import load_config
from daemon.storage.history import FILE_NAME, History
from drivers.sim.bench import Bench
from drivers.sim.cycler import Cycler
from drivers.sim.generator import Generator
from drivers.sim.ozone import Supply
from drivers.sim.sections import cycler_sections, link_section, ozone_sections
from tests.hil.browsers import CHROMIUM
from tests.hil.instruments import Counter, counter_sections
from tests.hil.rig import Daemon, free_port, wait_until

LOADS = 5
CYCLES, LONGEST_CYCLES, DAYS = 40, 5000, 90
PAGES, WINDOW_S, PERIOD_S, REFRESH_S = 10, 20.0, 0.02, 2.0
VIEWS = {
    "The first screen": "",
    "The list of cells": "batteries",
    "That list, searched and sorted": "batteries?q=cell1&sort=-batteries.capacity_ah",
    f"A cell with {LONGEST_CYCLES:,} cycles": "batteries/cell1",
    f"A generator over {DAYS} days": f"ozone/gen1?last={DAYS * 86400}",
    "The log": "log",
}
# Notes when the view has all its data, and has been painted.
TIMING = """new MutationObserver((_, watching) => {
    if (!document.querySelector("main h1") || document.body.textContent.includes("Loading")) return;
    watching.disconnect();
    requestAnimationFrame(() => setTimeout(() => (window.openedMs = performance.now())));
}).observe(document, { childList: true, subtree: true })"""
FETCHED = "[...performance.getEntriesByType('navigation'), ...performance.getEntriesByType('resource')]"
CONCENTRATIONS = f"""
WITH RECURSIVE steps(n) AS (SELECT {DAYS * 8640} UNION ALL SELECT n - 1 FROM steps WHERE n > 1),
    made AS (SELECT n, 120 + abs(n % 9000 - 4500) / 90.0 + random() % 1000 / 1e3 AS value FROM steps)
INSERT INTO ozone_concentrations
SELECT 'gen1', ? - 10 * n, value, value - 3, value + 3, value + random() % 2000 / 1e3, 1, 1,
    'g/Nm3', json_object('temperature', value / 7, 'pressure', value / 900, 'flow', value / 33, 'voltage', value / 31,
    'frequency', value / 9) FROM made"""


def plant_sections(plant: Bench) -> str:
    """A name with {n} stands for 1,024 channels at most, so the cycler is read as two."""
    first = cycler_sections(plant, 10)
    second = first.replace("cycler", "rack").replace("cell{n}", "rack{n}")
    return link_section(plant, 5) + first + second + ozone_sections(plant, 1)


def store_the_past(daemon: Daemon) -> None:
    def check(reply: Reply) -> None:
        assert reply.ok, reply.message

    daemon.state_dir.mkdir()
    history, table = History(daemon.state_dir / FILE_NAME), daemon.folder / "cycles.csv"
    engine = Engine(history, Clock().now, lambda *_: None)
    engine.pipelines.apply(config := load_config(daemon.config))
    for number, name in enumerate(config.batteries):
        count, fade = LONGEST_CYCLES if name == "cell1" else CYCLES, 0.2 + 0.3 * number / len(config.batteries)
        table.write_text("cycle,capacity_ah\n" + "".join(f"{n + 1},{2 - fade * n / count}\n" for n in range(count)))
        engine.commands.execute(ImportHistory(id=str(number), name=name, file=str(table)), check)
    engine.tick()
    history.write(CONCENTRATIONS, (time.time(),))
    engine.pipelines.close()
    history.close()


def open_view(browser: Browser, url: str) -> tuple[float, int, list[str]]:
    """With an empty cache: its milliseconds, its bytes, and the addresses of its data."""
    with browser.new_page(viewport={"width": 1440, "height": 900}) as page:
        page.add_init_script(TIMING)
        page.goto(url)
        wait_until(lambda: page.evaluate("window.openedMs"), 60)
        fetched = page.evaluate(f"{FETCHED}.map((each) => [each.name, each.transferSize])")
        data = list(dict.fromkeys(name for name, _ in fetched if "/view/" in name))
        return page.evaluate("openedMs"), sum(size for _, size in fetched), data


def keep_open(urls: list[str]) -> None:
    """As a page does, without a browser's own load on the machine. A real one renews its charts less often."""
    end = time.monotonic() + WINDOW_S
    while time.monotonic() < end:
        for url in urls:
            with urlopen(Request(url, headers={"Accept-Encoding": "gzip"}), timeout=30) as response:
                response.read()
        time.sleep(REFRESH_S)


def measure(cells: int = 2000) -> Iterator[Row]:
    cycler, port = Cycler([fading_channel(number, speed=1, step_s=1) for number in range(cells // 2)]), free_port()
    with (
        tempfile.TemporaryDirectory() as folder,
        Bench(cycler, Supply(Generator(), speed=1)) as plant,
        Bench(Counter()) as meter,
    ):
        sections = plant_sections(plant) + counter_sections(meter.url, PERIOD_S)
        daemon = Daemon(Path(folder), free_port(), f"[http]\nport = {port}\n{sections}", "enabled = false")

        def skipped() -> int:
            return next(each["skipped"] for each in daemon.status()["devices"] if each["name"] == "meter")

        store_the_past(daemon)
        try:
            daemon.start()
            while any("has been made" in (cell["reason"] or "") for cell in daemon.status()["batteries"].values()):
                time.sleep(2)
            pages = []
            with sync_playwright() as playwright, playwright.chromium.launch(executable_path=CHROMIUM) as browser:
                for work, view in VIEWS.items():
                    loads = [open_view(browser, f"http://127.0.0.1:{port}/#/{view}") for _ in range(LOADS)]
                    took_ms, size = statistics.median(each[0] for each in loads), max(each[1] for each in loads)
                    pages.append(loads[0][2])
                    shown, is_met = f"{took_ms:.0f} ms, {size / 1000:.0f} kB", took_ms <= 300 and size < 300_000
                    yield Row(f"{work}, with {cells:,} cells, in Chromium", shown, target="300 ms, 300 kB", met=is_met)
            counts = [skipped()]
            time.sleep(WINDOW_S)
            counts.append(skipped())
            with ThreadPoolExecutor(PAGES) as pool:
                list(pool.map(keep_open, (pages * PAGES)[:PAGES]))
            counts.append(skipped())
        finally:
            daemon.kill()
    alone, under_load = counts[1] - counts[0], counts[2] - counts[1]
    yield Row(
        f"Polls skipped at {1 / PERIOD_S:.0f} Hz, with {PAGES} of those pages open",
        f"{under_load} of {WINDOW_S / PERIOD_S:.0f}",
        f"with none open: {alone}",
        "no more than with none open",
        under_load <= alone,
    )


if __name__ == "__main__":
    main(lambda: measure(*map(int, sys.argv[1:])))
