"""`battery cycles` on 5 million rows: its time and its memory."""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks.harness import PROGNOSD, Row, main

ROWS = 5_000_000
ROWS_A_CYCLE = 10_000
RUNS = 3
TARGET_S = 2.0


def write_samples(path: Path, rows: int) -> None:
    """A simulated 2 Ah cell logged once a second, with noise: charge, rest, discharge, rest."""
    random = np.random.default_rng(0)
    second = np.arange(ROWS_A_CYCLE)
    voltage = np.interp(second, [0, 4800, 5600, 8800, 9200, 9999], [3.3, 4.2, 4.1, 3.4, 2.7, 3.3])
    current = np.select([second < 4800, second < 5600, second < 9200], [1.5, 0.0, -2.0], 0.0)
    with path.open("w") as file:
        file.write("time_s,voltage_v,current_a\n")
        for start in range(0, rows, ROWS_A_CYCLE):
            noise = random.normal(0, 1e-3, (2, ROWS_A_CYCLE))
            values = np.column_stack([start + second, voltage + noise[0], current + noise[1]])
            file.write("%.3f,%.4f,%.4f\n" * ROWS_A_CYCLE % tuple(values.ravel().tolist()))


def run(command: Sequence[str | Path]) -> tuple[float, float, str]:
    """Seconds, peak MiB and output."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, command)
    return time.perf_counter() - start, usage.ru_maxrss / 1024, output


def count_cycles(path: Path, rows: int) -> tuple[float, float]:
    seconds, mib, output = run([*PROGNOSD, "battery", "cycles", path, "--json"])
    if len(output.splitlines()) != rows // ROWS_A_CYCLE:
        raise RuntimeError(f"found {len(output.splitlines())} cycles in {rows} rows")
    return seconds, mib


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "samples.csv")
        write_samples(path, ROWS // 10)
        _, tenth_mib = count_cycles(path, ROWS // 10)
        write_samples(path, ROWS)
        seconds, mib = min(count_cycles(path, ROWS) for _ in range(RUNS))
    work = "`battery cycles` on 5 million rows, the whole command"
    yield Row(work, f"{seconds:.2f} s", target=f"{TARGET_S:g} s", met=seconds <= TARGET_S)
    yield Row(
        "Its peak memory",
        f"{mib:.0f} MiB; {tenth_mib:.0f} MiB on a tenth of the rows",
        target="flat",
        met=mib < 1.25 * tenth_mib,
    )


if __name__ == "__main__":
    main(measure)
