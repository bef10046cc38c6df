"""An aged box: thousands of cells with years of cycles, and generators with months of history, with every sink on.

The state is built once, in a cache folder, and used again. All of it is simulated. Every cell has the same history, and
its curves span 0.45 V, which makes them a third of the usual size. The rolling backup holds only the newest rows, from
which it goes on as a whole one would.
"""

import argparse
import shutil
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from benchmarks import live, plant
from benchmarks.harness import PROGNOSD, Row, print_table
from daemon.core.engine import Engine
from daemon.core.messages import timestamp
from daemon.pipelines.battery.store import BatteryStore, CellRecord, StoredCycles
from daemon.pipelines.ozone.store import GeneratorLog
from daemon.registry import load_config
from daemon.storage import mirror
from daemon.storage.history import FILE_NAME, FORMAT_VERSION, History
from drivers.reading import Instant
from drivers.sim import sections
from drivers.sim.bench import Bench
from drivers.sim.cycler import CHANNEL_REGISTERS, Channel, Cycler
from drivers.sim.discharge import RANGES, UNITS
from drivers.sim.generator import Generator
from drivers.sim.ozone import Supply
from models.cycles.accounting import AT, measured_row, measurements_of
from models.cycles.cycle import CycleSettings, Samples
from models.cycles.detector import CycleDetector
from models.cycles.history import LifeLimit, judge_one
from tests.hil.rig import Daemon, free_port, is_listening, wait_until

PER_CYCLER, CYCLE_S, CUTOFF_V, EOL_AH = 1024, 7200, 3.5, 1.2
FIRST_FADE = 1.1  # a cell's first capacity over its present one


class Size(NamedTuple):
    cells: int
    cycles: int
    generators: int
    days: float


def cycling(time_s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Voltage and current: a charge, a rest, a discharge and a rest."""
    phase = time_s % CYCLE_S
    voltage_v = np.interp(phase, [0, 3300, 3600, 6900, 6901, CYCLE_S], [3.6, 4.0, 3.9, 3.46, 3.55, 3.6])
    return voltage_v, np.select([phase < 3300, phase < 3600, phase < 6900], [2.0, 0.0, -2.0], 0.0)


class StaggeredCycler(Cycler):
    """In real time, with the ends of the cycles evenly spread. It costs the machine little."""

    def __init__(self, count: int, offset_s: float) -> None:
        super().__init__(Channel(()) for _ in range(count))
        self._phases_s = np.arange(count) * CYCLE_S / count + offset_s
        self._second, self._words = 0, [0]

    def read_holding(self, address: int, count: int) -> list[int]:
        if (second := int(time.time())) != self._second:
            voltage_v, current_a = cycling(second + self._phases_s)
            words = np.empty((len(voltage_v), CHANNEL_REGISTERS), int)
            words[:, :2] = voltage_v.astype(">f4").view(">u2").reshape(-1, 2)
            words[:, 2:4] = current_a.astype(">f4").view(">u2").reshape(-1, 2)[:, ::-1]
            words[:, 4:] = divmod(second * 10 % 2**32, 2**16)
            self._second, self._words = second, words.ravel().tolist()
        return self._words[address : address + count]


def cell_sections(cyclers: list[Bench], cutoff_v: float = CUTOFF_V) -> str:
    text = ""
    for number, bench in enumerate(cyclers):
        own = sections.link_section(bench) + sections.cycler_sections(bench, 1.0, EOL_AH, cutoff_v)
        for name in "sim", "cycler":
            own = own.replace(name, f"{name}{number}")
        text += own.replace("cell{n}", f"cell{number}-{{n}}") + 'type = "aged"\n'
    return text


def build_state(folder: Path, size: Size) -> None:
    """The daemon's own code stores and forecasts one cell, which SQL then copies, cycle by cycle as a cycler would."""
    shutil.rmtree(folder, ignore_errors=True)
    with Bench(StaggeredCycler(1, 0)) as bench:
        daemon = Daemon(folder, 1883, cell_sections([bench]))
    daemon.state_dir.mkdir()
    history, now = History(daemon.state_dir / FILE_NAME), time.time()
    _store_one_cell(history, size.cycles, now)
    engine = Engine(history, lambda: Instant(now, 0.0), lambda *_: None)
    engine.pipelines.apply(load_config(daemon.config))
    for _ in range(5):
        engine.tick()
    GeneratorLog(history, "", 1.0)
    history.create(mirror.TABLES)
    history.close()
    names = [f"cell{number // PER_CYCLER}-{number % PER_CYCLER + 1}" for number in range(size.cells)]
    with closing(sqlite3.connect(history.path, isolation_level=None)) as database:
        database.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -200000")
        database.execute("CREATE TEMP TABLE names AS SELECT value FROM json_each(?)", (_json(names),))
        for table in "battery_cells", "summaries", "battery_cycles", "battery_details":
            columns = ", ".join(row[1] for row in database.execute(f"PRAGMA table_info({table})").fetchall()[1:])
            database.executescript(f"""
                CREATE TEMP TABLE one AS SELECT * FROM {table}; DELETE FROM {table};
                INSERT INTO {table} SELECT names.value, {columns.replace("value", "one.value")}
                    FROM one CROSS JOIN names;
                DROP TABLE one""")
        database.execute("UPDATE battery_cells SET cell_id = channel || '-1'")
        database.execute(
            """WITH RECURSIVE times(time) AS (SELECT ? UNION ALL SELECT time + 10 FROM times WHERE time < ?)
            INSERT INTO ozone_concentrations SELECT value, time, 80.1, 78.2, 82.3, 80.4, 1, 1, 'g/Nm3', ?
            FROM times CROSS JOIN json_each(?)""",
            (
                now - 86400 * size.days,
                now,
                _json(dict.fromkeys(UNITS, 12.34567)),
                _json([f"gen1-{number}" for number in range(size.generators)]),
            ),
        )
        database.execute("PRAGMA journal_mode = WAL")
        _start_mirror(database, history)
    (folder / "built").touch()


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _store_one_cell(history: History, cycles: int, now: float) -> None:
    settings, time_s, detector = CycleSettings(CUTOFF_V), np.arange(0.5, 3 * CYCLE_S, 10), CycleDetector("negative")
    unknown = np.full(len(time_s), np.nan)
    finished = detector.feed(Samples(time_s, *cycling(time_s), unknown, unknown, unknown))[-1]
    scales = np.linspace(FIRST_FADE, 1, cycles) + np.random.default_rng(0).normal(0, 3e-4, cycles)
    curves = [finished.curve.scaled(scale) for scale in scales]
    rows = np.array([measured_row(finished._replace(curve=curve), settings, missed_before=0) for curve in curves])
    rows[:, AT["cycle"]] = np.arange(1, cycles + 1)
    rows[:, AT["started_s"]] = (rows[:, AT["cycle"]] - cycles - 1) * CYCLE_S
    rows[:, AT["wall"]] = now + rows[:, AT["started_s"]] + CYCLE_S
    store, record = BatteryStore(history), CellRecord("cell0-1", 1, "cell0-1-1", "aged", CUTOFF_V, *settings.window_v)
    store.create()
    store.put_cell(record)
    store.put(record, judge_one(measurements_of(rows, CUTOFF_V), LifeLimit(EOL_AH)), StoredCycles(rows, list(curves)))
    history.commit()


def _start_mirror(database: sqlite3.Connection, history: History) -> None:
    tables = ["battery_cycles", "battery_details"]
    mirror.advance(history.path, FORMAT_VERSION, tables)
    database.execute("ATTACH ? AS mirror", (str(history.path.with_name(mirror.FILE_NAME)),))
    for table in tables:
        columns = ", ".join(row[1] for row in database.execute(f"PRAGMA table_info({table})"))
        newest = f"SELECT rowid, * FROM main.{table} ORDER BY rowid DESC LIMIT 1"
        database.execute(f"REPLACE INTO mirror.{table} (rowid, {columns}) {newest}")


def state_folder(cache: Path, size: Size) -> Path:
    folder = cache / "-".join(f"{each:g}" for each in size)
    if not (folder / "built").exists():
        needed = 1200 * size.cells * size.cycles + 250 * 8640 * size.generators * size.days
        cache.mkdir(parents=True, exist_ok=True)
        if needed > shutil.disk_usage(cache).free:
            sys.exit(f"{cache} needs {needed / 1e9:.1f} GB of room")
        build_state(folder, size)
    return folder


class AgedBox:
    def __init__(self, stack: ExitStack, folder: Path, size: Size, is_idle: bool = False) -> None:
        _, broker, self.recorder = stack.enter_context(live.recorded_broker("prognosd/+/devices/+/status"))
        counts = [min(PER_CYCLER, size.cells - first) for first in range(0, size.cells, PER_CYCLER)]
        self._cyclers = [
            stack.enter_context(
                Bench(Cycler(Channel(()) for _ in range(count)) if is_idle else StaggeredCycler(count, 3.5 * at))
            )
            for at, count in enumerate(counts)
        ]
        generators = [Generator(seed, wander=tuple(RANGES)) for seed in range(size.generators)]
        supplies = [stack.enter_context(Bench(supply=Supply(generator))) for generator in generators]
        self.http_port = free_port()
        lives = ", ".join(
            f'{{ address = {2 * PER_CYCLER * at}, type = "float32", value = "batteries/cell{at}-{{n}}.rul_cycles", '
            f"channels = {count}, stride = 2 }}"
            for at, count in enumerate(counts)
        )
        self._rest = (
            f'[mqtt.sparkplug]\ngroup = "plant"\n[http]\nport = {self.http_port}\n'
            f"[modbus_server]\nport = {free_port()}\nregisters = [{lives}]\n"
            + plant.generator_sections(folder, supplies)
        )
        self.daemon = Daemon(folder, broker.port)
        self.configure(CUTOFF_V)
        stack.callback(lambda: self.daemon.process and self.daemon.stop())

    def configure(self, cutoff_v: float) -> None:
        self.daemon.configure(self._rest + cell_sections(self._cyclers, cutoff_v))

    def reload(self, cutoff_v: float = CUTOFF_V) -> None:
        before = self.daemon.log().count("reloaded")
        self.configure(cutoff_v)
        self.daemon.reload()
        wait_until(lambda: self.daemon.log().count("reloaded") > before, 120, "the reload")

    def command(self, *words: object, at_most_s: float) -> None:
        command = [*PROGNOSD, *map(str, words), "-c", self.daemon.config]
        with suppress(subprocess.TimeoutExpired):
            done = subprocess.run(command, stdout=subprocess.DEVNULL, timeout=at_most_s, check=False)
            assert done.returncode == 0 or words[0] == "status", words

    def polls_missed(self) -> int:
        time.sleep(2)  # a late poll is counted at the next
        return live.polls_missed(self.daemon.status())

    def memory_mib(self, seconds: float) -> float:
        """The most in that time."""
        end, seen = time.time() + seconds, []
        while not seen or time.time() < end:
            seen.append(live.memory_mib(self.daemon.process.pid))
            time.sleep(0.5)
        return max(seen)


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def aged_box(folder: Path, size: Size, window_s: float) -> Iterator[Row]:
    def row(work: str, value: float, target: float, unit: str) -> Row:
        return Row(f"Aged box: {work}", f"{value:.3g}{unit}", target=f"{target:g}{unit}", met=value <= target)

    with ExitStack() as stack:
        box, started = AgedBox(stack, folder, size), time.time()
        daemon = box.daemon.start()
        first = wait_until(box.recorder.arrivals, 60, "a message")[0]
        what = f"{size.cells} cells of {size.cycles} cycles, {size.generators} generators of {size.days:g} days"
        yield row(f"start to first message ({what})", first.wall - started, 1.5, " s")
        yield row("`status`", timed(lambda: box.command("status", at_most_s=60)), 0.5, " s")
        wait_until(lambda: is_listening(box.http_port), 30, "the console")
        yield row("`/metrics`", plant.timed_get(f"http://127.0.0.1:{box.http_port}/metrics"), 0.5, " s")
        yield row("polls missed in the start, `status` and `/metrics`", box.polls_missed(), 0, "")
        time.sleep(window_s / 2)
        began, before_s = time.time(), live.cpu_s(daemon.process.pid)
        memory_mib = box.memory_mib(window_s)
        share = (live.cpu_s(daemon.process.pid) - before_s) / (time.time() - began)
        yield row("CPU at 1 Hz, with cycles of two hours", 100 * share, 10, "% of a core")
        yield row("memory (PSS), worker included", memory_mib, 200, " MiB")

        since, part_s, scratch, peaks = timestamp(time.time() - 86400), window_s / 4, folder / "scratch", [0.0]
        scratch.mkdir(exist_ok=True)
        stack.callback(shutil.rmtree, scratch)
        works: dict[str, Callable[[], object]] = {
            "a reload": box.reload,
            "an export of one day's cycles": lambda: box.command("export", "cycles", "--since", since, at_most_s=60),
            f"an export of all, for up to {part_s:g} s": lambda: box.command("export", "cycles", at_most_s=part_s),
            f"a backup, for up to {part_s:g} s": lambda: box.command("backup", scratch / "a.zip", at_most_s=part_s),
            f"a changed cutoff, and the {part_s:g} s after": lambda: (
                box.reload(CUTOFF_V + 0.02),
                peaks.append(box.memory_mib(part_s)),
            ),
        }
        missed = box.polls_missed()
        for name, work in works.items():
            seconds, before, missed = timed(work), missed, box.polls_missed()
            yield row(f"polls missed in {name} ({seconds:.1f} s)", missed - before, 0, "")
        yield row("memory (PSS) with a changed cutoff", max(peaks), 200, " MiB")
        box.reload()  # which leaves the state as the next run expects it
        time.sleep(1.5 * part_s)


def idle_box(folder: Path, size: Size, window_s: float) -> Row:
    with ExitStack() as stack:
        box = AgedBox(stack, folder, size, is_idle=True)
        box.daemon.start().status()
        time.sleep(window_s / 4)
        pid = box.daemon.process.pid
        wait_until(lambda: len(live.family(pid)) == 1, 120, "the worker's end")
        memory_mib = live.memory_mib(pid)
    work = f"{size.cells} cells of {size.cycles} cycles, idle after a restart (PSS)"
    return Row(work, f"{memory_mib:.0f} MiB", target="90 MiB", met=memory_mib <= 90)


def measure(args: argparse.Namespace) -> Iterator[Row]:
    aged = Size(args.cells, args.cycles, args.generators, args.days)
    idle = Size(max(args.cells // 8, 1), 2 * args.cycles, 0, 0)
    folders = [state_folder(args.cache, size) for size in (aged, idle)]
    if not args.build_only:
        yield from aged_box(folders[0], aged, args.window)
        yield idle_box(folders[1], idle, args.window)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for option, default in {"cells": 2048, "cycles": 5000, "generators": 16, "days": 90.0, "window": 40.0}.items():
        parser.add_argument(f"--{option}", type=type(default), default=default, help="default: %(default)s")
    parser.add_argument("--cache", type=Path, default=Path.home() / ".cache" / "prognosd-aged")
    parser.add_argument("--build-only", action="store_true")
    print_table(measure(parser.parse_args()))
