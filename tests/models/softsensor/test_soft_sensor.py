from dataclasses import replace

import numpy as np
import pytest

from benchmarks.ozone_jobs import fouling_table, replayed, trained
from daemon.cli.ozone_paper import simulated_samples
from daemon.files.table import read_table
from drivers.sim.discharge import UNITS, concentration
from drivers.sim.generator import NOISE_FLOOR
from models.errors import ModelError
from models.library import Library
from models.softsensor.lag import aligned, lag_of_rows
from models.softsensor.learner import LearningSettings
from models.softsensor.model import POWER, TARGET, Lag
from models.softsensor.replay import Replay
from models.softsensor.stored import model_from, save_model
from tests.daemon.pipelines.ozone.plant import commissioning_model


def estimates(model, rows, delay=1, **settings):
    return np.array(list(Replay(model, model, LearningSettings(**settings), 1).estimates(rows, delay)))


def test_offline_error_is_near_the_noise_floor():
    test = simulated_samples(3000, 1)
    assert np.abs(commissioning_model().predict(test[:, :TARGET]) - test[:, TARGET]).mean() < 1.15 * NOISE_FLOOR


def test_through_fouling_and_cleaning_the_error_is_a_fraction_of_the_frozen_models():
    result = replayed(fouling_table(1500, 2000, 2), 1500, delay=24)
    assert result.mae < result.frozen_mae / 5
    assert 0.85 < result.coverage < 0.95


@pytest.mark.parametrize("method", ["auto", "paper"])
@pytest.mark.parametrize("delay", [1, 24])
def test_an_estimate_never_uses_a_target_that_has_not_arrived(method, delay):
    rows = simulated_samples(500, 2, 0.9)[:, :POWER]
    changed = rows.copy()
    changed[400:, -1] *= 1.01
    honest, other = (estimates(commissioning_model(), each, delay, method=method) for each in (rows, changed))
    assert np.array_equal(honest[: 400 + delay], other[: 400 + delay])
    assert not np.array_equal(honest[400 + delay :], other[400 + delay :])


def test_the_paper_method_gives_a_stored_version_and_nothing_else():
    model, rows = commissioning_model(), simulated_samples(600, 3, 0.85)[:, :POWER]
    replay = Replay(model, model, LearningSettings("paper"), 1)
    made = np.array(list(replay.estimates(rows, 1)))[:, 0]
    ((row, proposal),) = replay.retrainings
    assert made[:row] == pytest.approx(model.predict(rows[:row, :-1]))
    assert made[row:] == pytest.approx(proposal.model.predict(rows[row:, :-1]))
    assert np.abs(made - rows[:, -1])[row:].mean() < 2 * NOISE_FLOOR


def test_results_do_not_depend_on_the_scale_of_any_column():
    rows, scale = fouling_table(600, 600, 1), np.array([1e3, 1e-4, 1, 1e6, 1e-2, 1e-5])
    plain, scaled = replayed(rows, 600, 5), replayed(rows * scale, 600, 5)
    assert scaled.mae / scale[-1] == pytest.approx(plain.mae, rel=0.05)


def test_a_target_that_crosses_zero_is_followed_as_it_shifts():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2500, 2))
    y = x[:, 0] - np.tanh(x[:, 1]) + rng.normal(0, 0.1, 2500) - 3 * (np.arange(2500) > 1200)
    result = replayed(np.column_stack([x, y]), 800, 1)
    assert result.mae < 0.15 and result.frozen_mae > 2


@pytest.mark.parametrize("lag", [Lag(), Lag(7, 0), Lag(0, 6), Lag(20, 5)])
def test_the_lag_of_a_log_is_found(lag):
    settings, noise = np.repeat(simulated_samples(50, 4), 40, axis=0), np.random.default_rng(0).normal(0, 1.5, 2000)
    found = lag_of_rows(settings[:, :TARGET], aligned(settings[:, TARGET, None], lag)[:, 0] + noise)
    assert found.total == pytest.approx(lag.total, abs=1.5)
    assert found.dead == pytest.approx(lag.dead, abs=2)


@pytest.mark.parametrize("rows", [150, 400])
def test_no_lag_is_found_in_a_short_log_that_has_none(rows):
    for seed in range(12):
        stepped = np.repeat(simulated_samples(rows // 40, seed), 40, axis=0)[:, :TARGET]
        periods = np.random.default_rng(seed).uniform(10, 150, 5)
        smooth = stepped.mean(axis=0) * (1 + 0.1 * np.sin(np.arange(rows)[:, None] / periods))
        for x in (stepped, smooth):
            assert lag_of_rows(x, concentration(dict(zip(UNITS, x.T, strict=True)))) == Lag()


def test_a_log_with_a_lagging_target_gives_the_settled_model():
    rows = simulated_samples(2000, 5)[:, :POWER]
    rows[:, -1] = np.roll(rows[:, -1], 9)
    model, test = trained(rows[:1500]), simulated_samples(500, 6)
    assert model.row_lag == Lag(9, 0)
    assert np.abs(model.predict(test[:, :TARGET]) - test[:, TARGET]).mean() < 1.2 * NOISE_FLOOR
    assert np.abs(estimates(model, rows[1500:])[:, 0] - rows[1500:, -1]).mean() < 1.25 * NOISE_FLOOR


def test_a_model_is_the_same_after_the_library(tmp_path):
    rows = fouling_table(300, 300, 1)
    model, library = replace(trained(rows[:300]), version=1), Library(tmp_path)
    save_model(library, model, "test", {}, {})
    assert np.array_equal(estimates(model_from(library.live()), rows[300:]), estimates(model, rows[300:]))


@pytest.mark.parametrize("name", ["first", "second", "shares", "low", "high", "covariance", "memory"])
@pytest.mark.parametrize("spoil", [lambda a: a * np.nan, lambda a: a[..., :-1], lambda a: a[None], lambda a: a > 0])
def test_a_version_with_a_spoiled_array_is_refused(tmp_path, name, spoil):
    library = Library(tmp_path)
    save_model(library, commissioning_model(), "test", {}, {})
    version = library.live()
    with pytest.raises(ModelError, match="not a usable ozone model"):
        model_from(version._replace(arrays={**version.arrays, name: spoil(version.arrays[name])}))


@pytest.mark.parametrize(
    ("name", "training_rows", "most"),
    [("gas_turbine_nox", 7411, 2.5), ("sru_h2s", 2000, 0.029), ("ccpp_shuffled", 2000, 3.2)],
)
def test_real_plants_are_followed_with_honest_intervals(public_data, name, training_rows, most):
    result = replayed(read_table(public_data / "process" / f"{name}.csv").values, training_rows, delay=24)
    assert result.mae <= most and not result.unestimated
    assert 0.85 <= result.coverage <= 0.95
