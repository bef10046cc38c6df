"""`battery report` on a large laboratory."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.files import RUNS, run
from benchmarks.harness import PROGNOSD, Row, main

CELLS, REFERENCES, TARGET_S, TARGET_MB = 200, 40, 10.0, 5.0
VOLTAGES = np.linspace(4.1, 2.9, 121)
CURVE_EVERY = 25


def write_cell(path: Path, seed: int, share_of_life: float) -> None:
    """Simulated, with a life of 500 to 1,500 cycles, some aborted cycles, and a discharge curve now and then."""
    random = np.random.default_rng(seed)
    life = random.uniform(500, 1500)
    aged = np.arange(1, share_of_life * life) / life
    capacity = 2 - 0.2 * aged - 0.2 * aged**4 + random.normal(0, 0.002, len(aged))
    capacity[random.random(len(aged)) < 0.005] *= 0.6
    lines = ["cycle,capacity_ah," + ",".join(f"ah_at_{volts:.3f}v" for volts in VOLTAGES)]
    for row, value in enumerate(capacity):
        curve = [] if row % CURVE_EVERY else value / (1 + np.exp((VOLTAGES - 3.7 + 0.1 * aged[row]) / 0.12))
        cells = ",".join(f"{each:.4f}" for each in curve) or "," * (len(VOLTAGES) - 1)
        lines.append(f"{row + 1},{value:.4f},{cells}")
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(lines) + "\n")


def measure(cells: int = CELLS, runs: int = RUNS) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder, out, sheet = Path(name), Path(name, "report.html"), Path(name, "sheet.csv")
        for number in range(cells):
            write_cell(folder / "cells" / f"c{number}.csv", number, 1.05 if number % 2 else 0.5)
        for number in range(REFERENCES):
            write_cell(folder / "earlier" / f"r{number}.csv", cells + number, 1.05)
        sheet.write_text("cell,batch,temperature\n" + "".join(f"c{n},B{n % 5},{25 + n % 3}\n" for n in range(cells)))
        command = [*PROGNOSD, "battery", "report", folder / "cells", "--eol-ah", "1.6", "--out", out]
        command += ["--reference", folder / "earlier", "--properties", sheet]
        seconds = min(run(command)[0] for _ in range(runs))
        html = out.read_bytes()
    if html.count(b"dQ/dV") != cells:
        raise RuntimeError("not every cell has its curves in the report")
    work = f"`battery report` on {cells} cells with curves, half of them failed, and {REFERENCES} references"
    size = len(html) / 1e6
    met = seconds <= TARGET_S and size <= TARGET_MB
    yield Row(work, f"{seconds:.2f} s, {size:.1f} MB", target=f"{TARGET_S:g} s, {TARGET_MB:g} MB", met=met)


if __name__ == "__main__":
    main(measure)
