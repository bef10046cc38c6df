"""The soft sensor's error on the simulator and, with PROGNOSD_DATA set, on three real plants beside River."""

from collections.abc import Iterator

import numpy as np

from benchmarks.harness import Row, main
from benchmarks.ozone_jobs import ask_peer, fouling_table, plant_table, replayed, trained
from daemon.cli.ozone_paper import TEST_ROWS, TRAINING_ROWS, simulated_samples
from drivers.sim.generator import NOISE_FLOOR
from models.arrays import Floats
from models.softsensor.learner import LearningSettings
from models.softsensor.model import POWER, TARGET

DELAY = 24
# Name, training rows and the error to reach. The default settings were chosen with these in view.
PLANTS = ("gas_turbine_nox", 7411, 2.5), ("sru_h2s", 2000, 0.029), ("ccpp_shuffled", 2000, 3.2)
# Targets that the search for settings did not see: file, column, its index, rows, training rows, delay.
UNTUNED = (
    ("gas_turbine_nox", "AH", 2, slice(10_000), 3000, 24),
    ("gas_turbine_nox", "TAT", 6, slice(22_000, 32_000), 3000, 24),
    ("sru_h2s", "u5", 4, slice(2000, None), 2000, 12),
    ("ccpp_shuffled", "RH", 3, slice(None), 2000, 1),
)


def measure() -> Iterator[Row]:
    yield from _simulated()
    for name, training_rows, goal in PLANTS:
        if (rows := plant_table(name)) is not None:
            yield _beside_river(name, rows, training_rows, DELAY, goal)
    for name, column, index, part, training_rows, delay in UNTUNED:
        if (rows := plant_table(name)) is not None:
            rows = np.column_stack([np.delete(rows, index, axis=1), rows[:, index]])[part]
            yield _beside_river(f"{column} of {name}, delay {delay}", rows, training_rows, delay, None)


def _simulated() -> Iterator[Row]:
    model, test = trained(simulated_samples(TRAINING_ROWS, 0)[:, :POWER]), simulated_samples(TEST_ROWS, 1)
    mae = float(np.abs(model.predict(test[:, :TARGET]) - test[:, TARGET]).mean())
    floor = f"noise floor {NOISE_FLOOR:.2f}"
    yield Row("Simulator, offline", f"MAE {mae:.2f}", floor, "within 15%", mae <= 1.15 * NOISE_FLOOR)
    rows = fouling_table(5000, 5000, 3)
    for settings in (LearningSettings("auto"), LearningSettings("paper")):
        ours = replayed(rows, 5000, DELAY, settings)
        goal = ("a fifth", 5 * ours.mae <= ours.frozen_mae) if settings.method == "auto" else ("", None)
        result = f"MAE {ours.mae:.2f}, coverage {ours.coverage:.1%}"
        yield Row(f"Simulator, fouling and cleaning, {settings.method}", result, f"frozen {ours.frozen_mae:.2f}", *goal)


def _beside_river(name: str, rows: Floats, training_rows: int, delay: int, goal: float | None) -> Row:
    ours = replayed(rows, training_rows, delay)
    peers = ask_peer("replay", rows=rows, training_rows=training_rows, delay=delay, names=["linear", "HAT", "ARF"])
    best = min(peers, key=lambda learner: peers[learner]["mae"])
    goal = goal or 0.9 * peers[best]["mae"]
    return Row(
        name,
        f"MAE {ours.mae:.4g}, coverage {ours.coverage:.1%}, {ours.unestimated} rows with no estimate",
        f"River {best} {peers[best]['mae']:.4g}; frozen {ours.frozen_mae:.4g}",
        f"{goal:.3g}; 85-95%",
        ours.mae <= goal and 0.85 <= ours.coverage <= 0.95,
    )


if __name__ == "__main__":
    main(measure)
