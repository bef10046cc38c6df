"""One estimate and one training against scikit-learn, and a replay against River. Times are CPU time."""

import time
import timeit
from collections.abc import Iterator

import numpy as np

from benchmarks.harness import Row, main
from benchmarks.ozone_jobs import ask_peer, fouling_table, plant_table, replayed, trained
from daemon.cli.ozone_paper import TEST_ROWS, TRAINING_ROWS, simulated_samples
from models.softsensor.features import InputHistory
from models.softsensor.learner import LearningSettings
from models.softsensor.model import POWER, TARGET
from models.softsensor.replay import Replay

_SAME_ERROR = 1.02  # the peer may stop within 2% of our error


def measure() -> Iterator[Row]:
    training, test = simulated_samples(TRAINING_ROWS, 0)[:, :POWER], simulated_samples(TEST_ROWS, 1)
    seconds = min(timeit.repeat(lambda: trained(training), timer=time.process_time, number=1, repeat=3))
    mae = float(np.abs(trained(training).predict(test[:, :TARGET]) - test[:, TARGET]).mean())
    x, y = training[:, :-1], training[:, -1]
    peer = ask_peer("train", x=x, y=y, test_x=test[:, :TARGET], test_y=test[:, TARGET], goal=_SAME_ERROR * mae)
    yield Row(
        f"Network training on {TRAINING_ROWS:,} simulated rows, genetic and lag searches included",
        f"{seconds:.2f} s ({peer['seconds'] / seconds:.0f}x), test MAE {mae:.3f}",
        f"scikit-learn MLP ({peer['solver']}) {peer['seconds']:.1f} s, {peer['mae']:.3f}",
        "10x",
        peer["seconds"] >= 10 * seconds,
    )
    yield _one_estimate(peer["predict_s"])
    yield _replay()


def _one_estimate(peer_s: float) -> Row:
    """Timed after some retrainings, so that the version has several members and the correction is at work."""
    rows = fouling_table(2000, 3000, 1)
    model = trained(rows[:2000])
    replay = Replay(model, model, LearningSettings(), 1)
    list(replay.estimates(rows[2000:], delay=1))
    estimator, history, x = replay.sensor.estimator, InputHistory(), rows[0, :-1].tolist()
    assert estimator
    timer = timeit.Timer(lambda: estimator.estimate(x, history).prediction(), timer=time.process_time)
    seconds = min(timer.repeat(number=10_000, repeat=5)) / 10_000
    return Row(
        "One estimate, with fusion and interval",
        f"{1e6 * seconds:.1f} µs ({peer_s / seconds:.1f}x)",
        f"scikit-learn `predict` {1e6 * peer_s:.1f} µs",
        "5x",
        peer_s >= 5 * seconds,
    )


def _replay() -> Row:
    name, rows = "gas_turbine_nox", plant_table("gas_turbine_nox")
    if rows is None:
        name, rows = "a simulated generator", fouling_table(7411, 5000, 4)
    ours = replayed(rows, 7411, 24).rows_per_s
    peer = ask_peer("replay", rows=rows, training_rows=7411, delay=24, names=["ARF"])["ARF"]["rows_per_s"]
    return Row(
        f"Replay of {name}, learning and retraining included",
        f"{ours:,.0f} rows/s ({ours / peer:.1f}x)",
        f"River ARF {peer:,.0f} rows/s",
        "4x",
        ours >= 4 * peer,
    )


if __name__ == "__main__":
    main(measure)
