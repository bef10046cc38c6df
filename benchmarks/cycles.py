"""Cycle accounting on NASA's raw samples, against NASA's own capacities."""

import time
from collections.abc import Iterator

import numpy as np

from benchmarks.harness import Row, main, public_data
from daemon.files.samples import read_samples
from models.cycles.accounting import measure_samples
from models.cycles.cycle import CycleSettings, Samples
from models.cycles.history import LifeLimit, judge
from models.cycles.measurements import CellMeasurements

CELLS = "B0005", "B0006", "B0007", "B0018"
# Name, cutoff, the share of samples dropped at random, and the error allowed.
CASES = (
    ("cutoff 2.7 V", 2.7, 0.0, 0.01),
    ("cutoff 2.7 V, a tenth of the samples lost", 2.7, 0.1, None),
    ("no cutoff", None, 0.0, None),
)


def _judging() -> Row:
    random, age = np.random.default_rng(0), np.arange(1.0, 1001)
    cells = 2 * (1 - 0.3 * (age / 1000) ** 2) * random.normal(1, 0.002, (1000, len(age)))
    cells[random.random(cells.shape) < 0.002] /= 2
    start = time.process_time()
    ended = sum(judge(CellMeasurements(age, each), LifeLimit(1.6)).eol_age is not None for each in cells)
    seconds = time.process_time() - start
    result = f"{seconds:.2f} s of CPU, {ended} ends of life"
    return Row("Judging 1,000 simulated cells of 1,000 cycles", result, target="1 s", met=seconds <= 1)


def measure() -> Iterator[Row]:
    yield _judging()
    if (data := public_data()) is None:
        yield Row("Cycle accounting", "skipped: set PROGNOSD_DATA")
        return
    folder = data / "battery"
    recordings = [np.hstack([chunk[:3] for chunk in read_samples(folder / "samples" / f"{c}.csv.gz")]) for c in CELLS]
    tables = [np.loadtxt(folder / "cycles" / "nasa" / f"{cell}.csv", delimiter=",", skiprows=1) for cell in CELLS]
    expected_ah = np.vstack(tables)[:, 1]
    for name, cutoff_v, lost, allowed in CASES:
        random = np.random.default_rng(0)
        kept = (Samples(*columns[:, random.random(columns.shape[1]) >= lost]) for columns in recordings)
        cells = (judge(measure_samples([samples], CycleSettings(cutoff_v))) for samples in kept)
        cycles = [row for cell in cells for row in cell.rows()]
        result, worst = f"{len(cycles)} of {len(expected_ah)} found, {sum(c['valid'] for c in cycles)} valid", np.inf
        if len(cycles) == len(expected_ah):
            errors = np.abs([cycle["capacity_ah"] for cycle in cycles] / expected_ah - 1)
            errors = errors[[cycle["valid"] for cycle in cycles]]
            worst = errors.max()
            result += f", mean error {errors.mean():.4%}, worst {worst:.3%}"
        target, met = (f"within {allowed:.0%}", bool(worst <= allowed)) if allowed else ("", None)
        yield Row(f"NASA discharges, {name}", result, target=target, met=met)


if __name__ == "__main__":
    main(measure)
