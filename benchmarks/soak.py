"""A simulated month of the real daemon, with random device faults, broker outages and kills.

The generator moves one minute for each poll. The kills fall in the first 60% of the month, so that the rest shows
whether one long-lived process grows. Exits 1 if a check fails.
"""

import argparse
import json
import random
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from itertools import pairwise
from pathlib import Path

import numpy as np
from pymodbus import FramerType

from benchmarks import live
from benchmarks.faulty_line import FaultyLine
from benchmarks.harness import Row, print_table
from daemon.sinks.mqtt.stream import RESERVE
from drivers.sim import sections
from drivers.sim.bench import Bench
from drivers.sim.cell import fading_cell
from drivers.sim.cycler import Channel, Cycler
from drivers.sim.discharge import RANGES
from drivers.sim.generator import NOISE_FLOOR, Analyser, Generator
from drivers.sim.instrument import Instrument
from drivers.sim.ozone import Supply
from models.errors import ModelError
from models.library.library import Library
from tests.hil.rig import Daemon, wait_until

PERIOD_S, STEP_S, TIMEOUT_S = 0.01, 60.0, 0.1
# A sample lost just before a discharge moves its capacity by half a sample's worth, which at 60 s is over 1%.
CYCLER_STEP_S = 20.0
IN_FLIGHT = 20  # Mosquitto's limit
STEPS_A_DAY = 1440
KILL_SHARE = 0.6
CYCLES = np.arange(2000)
CAPACITY_AH = 2.0 - 0.0015 * CYCLES.clip(max=600)
OUTBOX_MB, LIBRARY_MB = 0.3, 2


class Witness(Instrument):
    """Each register holds its unit and address, so that a reply taken for another's shows at once."""

    def __init__(self, unit: int) -> None:
        super().__init__(holding=200)
        self._unit = unit

    def read_holding(self, address: int, count: int) -> list[int]:
        return [self._unit * 1000 + register for register in range(address, address + count)]


def serve_witnesses(framer: FramerType) -> int:
    return live.serve_units({unit: Witness(unit) for unit in (1, 2)}, framer)


def witness_sections(name: str, url: str) -> str:
    points = "points = { at0 = { address = 0 }, at50 = { address = 50 }, at100 = { address = 100 } }"
    devices = (
        f'[devices.{name}{unit}]\nlink = "{name}"\nunit_id = {unit}\nperiod_s = 0.05\n{points}\n' for unit in (1, 2)
    )
    return f'[links.{name}]\nurl = "{url}"\ntimeout_s = {TIMEOUT_S}\nretry_max_s = 1\n{"".join(devices)}'


class Soak:
    def __init__(self, folder: Path, broker_port: int, bench: Bench, seed: int) -> None:
        self.bench, self.chance = bench, random.Random(seed)
        self.broker_line = FaultyLine(broker_port)
        tcp, rtu, plant = (
            FaultyLine(port, TIMEOUT_S)
            for port in (serve_witnesses(FramerType.SOCKET), serve_witnesses(FramerType.RTU), bench.port)
        )
        # Modbus TCP has no checksum of its own, and leaves garbling to TCP's.
        self.faults = {
            tcp: ("cut", "silent", "late"),
            rtu: ("cut", "silent", "late", "garbled"),
            plant: ("cut", "late"),
        }
        text = (
            f"[storage]\noutbox_mb = {OUTBOX_MB}\nlibrary_mb = {LIBRARY_MB}\n"
            + witness_sections("tcp", f"tcp://127.0.0.1:{tcp.port}")
            + witness_sections("rtu", f"rtu+tcp://127.0.0.1:{rtu.port}")
            + f'[links.sim]\nurl = "tcp://127.0.0.1:{plant.port}"\ntimeout_s = {TIMEOUT_S}\n'
            + sections.cycler_sections(bench, PERIOD_S * CYCLER_STEP_S / STEP_S)
            + sections.ozone_sections(bench, PERIOD_S)
            + 'library = "gen1"\n'
        )
        self.daemon = Daemon(folder, self.broker_line.port, text)
        self.settled_wall, self.dropped_when_settled = 0.0, 0
        self.kills: list[float] = []
        self.device_faults = self.outages = self.library_failures = 0
        self.footprints: list[tuple[float, int, float]] = []  # MiB, descriptors, MB on disk

    def run(self, days: float, kills: int) -> None:
        supply = self.bench.supply
        steps = days * STEPS_A_DAY
        kill_steps = sorted(self.chance.uniform(0, KILL_SHARE * steps) for _ in range(kills))
        self.daemon.start()
        while supply.steps < steps:
            time.sleep(self.chance.uniform(0.02, 0.2))
            self._misbehave()
            if supply.generator.fouling > 0.18:
                supply.generator.fouling = 0.0
            if kill_steps and supply.steps >= kill_steps[0]:
                del kill_steps[0]
                self._kill_and_restart()
                if not kill_steps:
                    self._settle()
            elif not kill_steps and supply.steps > 0.7 * steps:
                self._note_footprint()
        self.status = self._calm_down()
        self.daemon.stop()

    def _calm_down(self) -> dict:
        for line in (*self.faults, self.broker_line):
            line.fault = "none"
        wait_until(lambda: self.daemon.status()["outbox"]["backlog"] < 10, 120)
        time.sleep(2)  # for every topic to have a message after its last gap
        return self.daemon.status()

    def _settle(self) -> None:
        status = self._calm_down()
        self.settled_wall, self.dropped_when_settled = status["wall"], status["outbox"]["dropped"]

    def _misbehave(self) -> None:
        for line, kinds in self.faults.items():
            if line.fault != "none":
                line.fault = "none" if self.chance.random() < 0.7 else line.fault
            elif self.chance.random() < 0.015:
                line.fault = self.chance.choice(kinds)
                self.device_faults += 1
        if self.broker_line.fault == "cut":
            self.broker_line.fault = "none" if self.chance.random() < 0.015 else "cut"
        elif self.chance.random() < 0.008:
            self.broker_line.fault = "cut"
            self.outages += 1

    def _kill_and_restart(self) -> None:
        self.daemon.kill()
        self.kills.append(time.time())
        library = Library(self.daemon.state_dir / "gen1")
        try:
            library.live()
            library.load_state()
            for number in library.numbers():
                library.load(number)
            self.library_failures += len(library.take_problems())
        except ModelError:
            self.library_failures += 1
        self.daemon.start()

    def _note_footprint(self) -> None:
        pid = self.daemon.process.pid
        files = [path for path in self.daemon.state_dir.rglob("*") if not path.name.startswith("history")]
        try:
            disk_mb = sum(path.stat().st_size for path in files) / 1e6
        except FileNotFoundError:  # it was being replaced
            return
        self.footprints.append((live.memory_mib(pid), len(list(Path(f"/proc/{pid}/fd").iterdir())), disk_mb))


def check_values(by_topic: dict[str, list[dict]]) -> Iterator[Row]:
    read = wrong = 0
    for device in ("tcp1", "tcp2", "rtu1", "rtu2"):
        for payload in by_topic[f"devices/{device}/values"]:
            for point, value in payload["values"].items():
                read += value is not None
                wrong += value is not None and value != int(device[-1]) * 1000 + int(point[2:])
    yield Row(
        "Register values published as good", f"{read:,}, of which {wrong} wrong", "", "none wrong", read > 0 == wrong
    )

    cycles = list({(each["cell_id"], each["cycle"]): each for each in by_topic["batteries/cell1/cycle"]}.values())
    valid = [each for each in cycles if each["valid"]]
    wrong = sum(abs(each["capacity_ah"] / CAPACITY_AH[each["cycle"] - 1] - 1) > 0.01 for each in valid)
    text = f"{len(valid)} of {len(cycles)}, of which {wrong} off by over 1%"
    yield Row("Cycles published as valid", text, "", "none off", len(valid) > 0 == wrong)

    errors = [abs(each["error"]) for each in by_topic["ozone/gen1/concentration"][-5000:] if each["error"] is not None]
    ratio = float(np.mean(errors)) / NOISE_FLOOR
    yield Row("Ozone error at the month's end", f"{ratio:.1f}x the noise floor", "", "3x", ratio <= 3)


def check_delivery(by_topic: dict[str, list[dict]], soak: Soak) -> Iterator[Row]:
    """At a kill `seq` jumps, which hides how many are missing there. After the last kill the counts must agree."""
    missing = missing_since_kills = reused = delivered = 0
    for payloads in by_topic.values():
        unique: dict[int, dict] = {}
        for payload in payloads:
            reused += unique.setdefault(payload["seq"], payload) != payload
        delivered += len(unique)
        for before, after in pairwise(sorted(unique)):
            gap = (after - before - 1) if after - before < RESERVE / 2 else 0
            missing += gap
            missing_since_kills += gap * (datetime.fromisoformat(unique[after]["ts"]).timestamp() > soak.settled_wall)
    dropped = soak.status["outbox"]["dropped"]
    text = f"{delivered:,} delivered, {missing:,} seen missing, {dropped:,} counted as dropped, {reused} seq reused"
    yield Row("Messages", text, "", "every missing one counted", missing <= dropped and not reused)
    counted = dropped - soak.dropped_when_settled
    text = f"{missing_since_kills:,} missing, {counted:,} counted"
    # A message whose acknowledgement was cut off has arrived, yet may be dropped from the outbox, and counted.
    agrees = 0 <= counted - missing_since_kills <= IN_FLIGHT * soak.outages
    yield Row("Messages after the last kill", text, "", "equal, but for those in flight at an outage", agrees)


def check_footprint(soak: Soak) -> Iterator[Row]:
    early, _, late = (np.median(part, axis=0) for part in np.array_split(np.array(soak.footprints), 3))
    yield Row(
        "Memory with the worker",
        f"{early[0]:.1f}, then {late[0]:.1f} MiB",
        "",
        "under 3 MiB more",
        late[0] < early[0] + 3,
    )
    yield Row("Descriptors", f"{early[1]:.0f}, then {late[1]:.0f}", "", "one more at most", late[1] <= early[1] + 1)
    largest_mb = max(footprint[2] for footprint in soak.footprints)
    yield Row(
        "Outbox and library on disk",
        f"{largest_mb:.1f} MB at most",
        "",
        "their caps",
        largest_mb <= OUTBOX_MB + LIBRARY_MB + 1,
    )


def soak_rows(days: float, kills: int, seed: int) -> list[Row]:
    generator = Generator(
        seed,
        Analyser(lag_s=0, zero_every_s=86400, zero_for_s=120),
        wander=tuple(RANGES),
        wander_s=3600,
        fouling_per_s=2e-7,
    )
    cell = fading_cell(CAPACITY_AH.tolist(), (CAPACITY_AH * 850).tolist(), CYCLER_STEP_S, seed)
    with (
        live.recorded_broker() as (folder, broker, recorder),
        Bench(Cycler([Channel(cell)]), Supply(generator, step_s=STEP_S)) as bench,
    ):
        soak = Soak(folder, broker.port, bench, seed)
        try:
            soak.run(days, kills)
        finally:
            soak.daemon.kill()
        by_topic = defaultdict(list)
        for arrival in recorder.arrivals():
            if arrival.topic != "prognosd/test/status":
                by_topic[arrival.topic.removeprefix("prognosd/test/")].append(json.loads(arrival.payload))
        tracebacks = soak.daemon.log().count("Traceback")
    story = f"{len(soak.kills)} kills, {soak.device_faults} device faults, {soak.outages} broker outages"
    return [
        Row(f"{days:g} simulated days", f"{story}, {tracebacks} tracebacks", "", "no traceback", not tracebacks),
        *check_values(by_topic),
        *check_delivery(by_topic, soak),
        Row(
            "Model library after each kill",
            f"{soak.library_failures} failures to open",
            "",
            "none",
            not soak.library_failures,
        ),
        *check_footprint(soak),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=float, default=30)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    rows = soak_rows(**vars(parser.parse_args()))
    print_table(rows)
    sys.exit(not all(row.met for row in rows))
