"""Bytes written to the state folder in a day, by one cell and one generator polled at 1 Hz, all simulated.

It runs in real time, since the commits go by the clock. Bytes are counted as the process hands them to the kernel, and
again as whole pages that the kernel has to write back.
"""

import time
from collections.abc import Iterator
from contextlib import ExitStack

from benchmarks import live
from benchmarks.harness import Row, main
from daemon.demo.cells import fading_channel
from daemon.demo.plant import commission
from drivers.sim import sections
from drivers.sim.bench import Bench
from drivers.sim.cycler import Cycler
from drivers.sim.discharge import RANGES
from drivers.sim.generator import Generator
from drivers.sim.ozone import Supply
from tests.hil.rig import Daemon, free_port

WARM_UP_S, WINDOW_S = 10, 600


def megabytes(daemon: Daemon) -> tuple[float, float]:
    handed, paged = (live.proc_total(daemon.process.pid, "io", field) / 1e6 for field in ("wchar", "write_bytes"))
    return handed, paged


def measure() -> Iterator[Row]:
    with ExitStack() as stack:
        folder, broker, _ = stack.enter_context(live.recorded_broker())
        daemons = {}
        for state, port in (("up", broker.port), ("down", free_port())):
            cycler = Cycler([fading_channel(speed=1, step_s=1)])
            bench = stack.enter_context(Bench(cycler, Supply(Generator(wander=tuple(RANGES)), speed=1)))
            daemons[state] = daemon = Daemon(folder / state, port, sections.all_sections(bench, cycler_period_s=1))
            commission(daemon.state_dir / "models" / "gen1")
            stack.callback(daemon.kill)
            daemon.start()
        time.sleep(WARM_UP_S)
        before = {state: megabytes(daemon) for state, daemon in daemons.items()}
        time.sleep(WINDOW_S)
        for state, daemon in daemons.items():
            pairs = zip(megabytes(daemon), before[state], strict=True)
            handed, paged = ((after - start) * 86400 / WINDOW_S for after, start in pairs)
            yield Row(f"Written in a day, broker {state}", f"{handed:.0f} MB, or {paged:.0f} MB in whole pages")


if __name__ == "__main__":
    main(measure)
