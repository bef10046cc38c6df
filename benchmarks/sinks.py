"""The Modbus server and the Sparkplug edge node, on the large plant. An argument shortens each window, in seconds."""

import socket
import struct
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks import plant
from benchmarks.harness import Row, main
from drivers.sim.bench import Bench
from drivers.sim.discharge import RANGES
from drivers.sim.generator import Generator
from drivers.sim.ozone import Supply
from tests.hil.rig import Broker, Daemon, free_port

WINDOW_S = float(sys.argv[1]) if __name__ == "__main__" and sys.argv[1:] else 60.0
SETTLE_S, READ_EVERY_S, WORDS = 3.0, 0.0097, 124  # a period that does not lock onto the polls'
SERVER = """[modbus_server]
port = {port}
registers = [
  {{ address = 0, type = "float32", value = "ozone/gen1-{{n}}.estimate", channels = [0, {last}], stride = 2 }},
  {{ address = {lives}, type = "float32", value = "batteries/cell{{n}}.rul_cycles", channels = {cells}, stride = 2 }},
]
"""


def read_delays_ms(port: int) -> list[float]:
    request, delays = struct.pack(">HHHBBHH", 1, 0, 6, 1, 3, 0, WORDS), []
    with socket.create_connection(("127.0.0.1", port)) as server:
        end = time.monotonic() + WINDOW_S
        while (asked := time.monotonic()) < end:
            server.sendall(request)
            reply = server.recv(512)
            delays.append((time.monotonic() - asked) * 1000)
            assert len(reply) == 9 + 2 * WORDS
            time.sleep(READ_EVERY_S)
    return delays


def measure() -> Iterator[Row]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.callback((broker := Broker(folder).start()).stop)
        cycler = stack.enter_context(Bench(plant.aged_cycler()))
        generators = [Generator(seed, wander=tuple(RANGES)) for seed in range(plant.GENERATORS)]
        supplies = [stack.enter_context(Bench(supply=Supply(generator))) for generator in generators]
        sections = plant.plant_sections(folder, cycler, supplies)
        daemon = Daemon(folder, broker.port, sections)
        stack.callback(daemon.kill)
        plant.give_histories(daemon.start())

        def change_to(more: str, mqtt: str = "") -> None:
            daemon.configure(more + sections, mqtt)
            daemon.reload()
            time.sleep(SETTLE_S)

        port = free_port()
        change_to(SERVER.format(port=port, last=plant.GENERATORS - 1, lives=2 * plant.GENERATORS, cells=plant.CELLS))
        median, p99 = np.percentile(read_delays_ms(port), [50, 99])
        work = f"A read of {WORDS} registers, with {plant.CELLS} cells and {plant.GENERATORS} generators at 1 Hz"
        yield Row(work, f"median {median:.2f} ms, p99 {p99:.2f} ms", target="p99 5 ms", met=bool(p99 <= 5))

        # In turns, and by the median, since a window in which every cell ends a cycle costs more.
        setups = [("", "enabled = false"), ("", ""), ('[mqtt.sparkplug]\ngroup = "plant"\n', "")]
        shares, turns = np.zeros((3, len(setups))), 3
        for turn in range(turns):
            for index, setup in enumerate(setups):
                change_to(*setup)
                before_s = own_cpu_s(daemon.process.pid)
                time.sleep(WINDOW_S / turns)
                shares[turn, index] = (own_cpu_s(daemon.process.pid) - before_s) / (WINDOW_S / turns)
        assert not daemon.status()["faults"], daemon.status()["faults"]
    neither, json_only, both = np.median(shares, axis=0)
    added = (both - json_only) / (json_only - neither)
    shown = f"{both - json_only:.2%} of a core, to their {json_only - neither:.2%}: {added:.0%} more"
    yield Row("CPU that Sparkplug adds to the JSON topics there", shown, target="50%", met=bool(added <= 0.5))


def own_cpu_s(pid: int) -> float:
    """Without the worker's, which serves no sink. Linux derives the id of a process's CPU clock from its pid."""
    return time.clock_gettime(~pid << 3 | 2)


if __name__ == "__main__":
    main(measure)
