"""CPU time of the GA-ELM search beside IntelELM, and of a forecast with many references."""

import json
import subprocess
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from benchmarks.battery_prior import simulated
from benchmarks.harness import ROOT, Row, main, peer_python
from daemon.data import NASA_TABLES
from daemon.files.cells import read_cell
from models.arrays import Floats
from models.cycles.cycle import CycleSettings
from models.cycles.history import CellHistory, LifeLimit, judge
from models.cycles.measurements import CellMeasurements, CurveTable
from models.learning.learners import GENETIC, NODES, ga_elm
from models.learning.network import Network
from models.life.forecast import ForecastSettings
from models.life.paper import extrapolate
from models.life.reference_set import ReferenceSet

SEEDS = 9


def measure() -> Iterator[Row]:
    yield _search()
    rng = np.random.default_rng(0)
    cell, references = _cell_of_1000_cycles(rng), {str(name): _cell_of_1000_cycles(rng) for name in range(60)}
    young, settings = cell.until(800), ForecastSettings()

    def fitted() -> ReferenceSet:
        """Some of the fit waits for the first forecast."""
        (fit := ReferenceSet(references)).forecast(young, settings)
        return fit

    fit_s = _median_seconds(fitted, 3)
    yield Row("Fit 60 references of 1,000 cycles, with curves", f"{fit_s:.2f} s", target="2 s", met=fit_s <= 2)
    forecast_ms = 1000 * _median_seconds(partial(fitted().forecast, young, settings), 50)
    yield Row("One forecast from them, at cycle 800", f"{forecast_ms:.1f} ms", target="5 ms", met=forecast_ms <= 5)
    tracemalloc.start()
    fitted()
    peak_mib = tracemalloc.get_traced_memory()[1] / 2**20
    tracemalloc.stop()
    yield Row("Memory that both allocate, at most", f"{peak_mib:.0f} MiB", target="60 MiB", met=peak_mib <= 60)


def _search() -> Row:
    """Both search the training table of the paper's experiment."""
    job = {"seeds": SEEDS, "nodes": NODES, "population": GENETIC.population, "generations": GENETIC.generations}
    runs = []

    def timed(x: Floats, y: Floats, rng: np.random.Generator) -> Network:
        started = time.process_time()
        network = ga_elm(x, y, rng)
        runs.append((time.process_time() - started, np.abs(network.predict(x) - y).mean()))
        job.update(x=x.tolist(), y=y.tolist())
        return network

    capacity = read_cell(NASA_TABLES / "B0005.csv", CycleSettings()).until(100).trend
    for seed in range(SEEDS):
        extrapolate(capacity, 1.38, 0, timed, np.random.default_rng(seed))
    command = [peer_python("intelelm", ["intelelm==1.3.0"]), ROOT / "benchmarks" / "peers" / "intelelm_search.py"]
    reply = subprocess.run(command, input=json.dumps(job), stdout=subprocess.PIPE, text=True, check=True)
    (ours, our_error), (peer, peer_error) = np.median(runs, axis=0), np.median(json.loads(reply.stdout), axis=0)
    return Row(
        f"GA-ELM search, population {GENETIC.population}, {GENETIC.generations} generations",
        f"{1000 * ours:.1f} ms ({peer / ours:.0f}x), training MAE {our_error:.3f} with a ridge",
        f"IntelELM {1000 * peer:.0f} ms, training MAE {peer_error:.3f} without",
        "20x",
        bool(peer >= 20 * ours),
    )


def _cell_of_1000_cycles(rng: np.random.Generator) -> CellHistory:
    capacity, eol_ah = simulated(rng)
    cycles = np.arange(1, 1001)
    values = np.interp(cycles / 1000 * capacity.cycle[-1], capacity.cycle, capacity.value) / eol_ah
    depth = np.linspace(0, 1, 161)
    charge = np.outer(values, depth) - np.outer(cycles, np.sin(np.pi * depth)) * rng.lognormal(-9, 0.3)
    curves = CurveTable(3.6 - 1.6 * depth, charge.astype(np.float32))
    return judge(CellMeasurements(cycles.astype(float), values, curves=curves), LifeLimit(1.0))


def _median_seconds(work: Callable[[], object], repeats: int) -> float:
    seconds = []
    for _ in range(repeats):
        started = time.process_time()
        work()
        seconds.append(time.process_time() - started)
    return float(np.median(seconds))


if __name__ == "__main__":
    main(measure)
