"""What the ozone benchmarks share: training and replaying a table, and asking the peers to do the same."""

import json
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.harness import ROOT, peer_python, public_data
from daemon.cli.ozone_paper import simulated_samples
from daemon.files.table import read_table
from models.arrays import Floats
from models.softsensor.learner import LearningSettings
from models.softsensor.model import POWER, OzoneModel, Units
from models.softsensor.replay import Replay
from models.softsensor.training import Recipe, train_on_log


class Replayed(NamedTuple):
    mae: float
    coverage: float
    frozen_mae: float
    rows_per_s: float
    unestimated: int


def plant_table(name: str) -> Floats | None:
    """A public data set, whose last column is the target."""
    folder = public_data()
    return read_table(folder / "process" / f"{name}.csv").values if folder else None


def fouling_table(training_rows: int, spell_rows: int, spells: int) -> Floats:
    """A clean simulated generator, and then spells of fouling up to 20%, each ended by a cleaning."""
    output = np.concatenate([np.ones(training_rows), np.tile(np.linspace(1, 0.8, spell_rows), spells)])
    return simulated_samples(len(output), 7, output)[:, :POWER]


def trained(rows: Floats) -> OzoneModel:
    names = tuple(f"x{index}" for index in range(rows.shape[1] - 1))
    samples = np.column_stack([rows, np.full(len(rows), np.nan)])
    return train_on_log(names, "y", Units((None,) * len(names)), samples, Recipe()).model


def replayed(rows: Floats, training_rows: int, delay: int, settings: LearningSettings | None = None) -> Replayed:
    model, later = trained(rows[:training_rows]), rows[training_rows:]
    started = time.process_time()
    results = list(Replay(model, model, settings or LearningSettings(), 1).estimates(later, delay))
    seconds = time.process_time() - started
    made = [row for row, result in enumerate(results) if result]  # a row with no estimate is not scored
    (estimate, low, high), truth = np.array([results[row] for row in made])[:, :3].T, later[made, -1]
    mae, frozen_mae = (float(np.abs(each - truth).mean()) for each in (estimate, model.predict(later[made, :-1])))
    return Replayed(
        mae, float(np.mean((low <= truth) & (truth <= high))), frozen_mae, len(later) / seconds, len(later) - len(made)
    )


def ask_peer(job: str, **arguments: Any) -> Any:
    python = peer_python("sklearn-river", ["scikit-learn", "river"])
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder) / "job.npz", **arguments)
        return json.loads(
            subprocess.check_output([python, ROOT / "benchmarks" / "peers" / "ozone_peers.py", job, path])
        )
