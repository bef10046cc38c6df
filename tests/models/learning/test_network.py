import numpy as np
import pytest

from models.learning.network import Network, Nuisance, gradient_descent, levenberg_marquardt, population_rmse


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def curve(x):
    return 0.5 * np.sin(2 * x[:, 0]) * x[:, 1] + 0.3 * x[:, 2]


def test_both_trainers_learn_a_curve_that_holds_on_new_rows(rng):
    x, new = rng.random((800, 3)), rng.random((200, 3))
    start = Network.random(3, 10, rng)
    descent = gradient_descent(start, x, curve(x), rng, goal=0.025)
    assert descent.rmse <= 0.025 and descent.epochs < 200
    assert np.abs(descent.network.predict(new) - curve(new)).mean() < 0.025
    assert np.abs(levenberg_marquardt(start, x, curve(x)).network.predict(new) - curve(new)).mean() < 0.001


def test_a_nuisance_term_takes_an_old_offset_out_of_the_network(rng):
    x, old = rng.random((600, 3)), (np.arange(600) < 400).astype(float)
    nuisance = Nuisance(old[:, None], np.zeros((1, 1)))
    fit = levenberg_marquardt(Network.random(3, 6, rng), x, curve(x) + 0.2 * old, nuisance=nuisance)
    assert fit.nuisance == pytest.approx([0.2], abs=0.002)
    assert np.abs(fit.network.predict(x) - curve(x)).mean() < 0.003


def test_a_population_is_scored_as_its_members_would_be(rng):
    x, networks = rng.random((30, 3)), [Network.random(3, 4, rng) for _ in range(5)]
    alone = [np.sqrt(np.mean((network.predict(x) - curve(x)) ** 2)) for network in networks]
    assert population_rmse(np.array([network.weights() for network in networks]), x, curve(x)) == pytest.approx(alone)


def test_rescaling_and_fusing_are_exact(rng):
    x, one, other = rng.random((30, 3)), Network.random(3, 4, rng), Network.random(3, 7, rng)
    scale, offset = rng.random(3) * 100, rng.random(3)
    rescaled = one.with_inputs(scale, offset).with_output(3, 7)
    assert rescaled.predict(x) == pytest.approx(3 * one.predict(x * scale + offset) + 7)
    fused = Network.fused([one, other], np.array([0.25, 0.75]))
    assert fused.predict(x) == pytest.approx(0.25 * one.predict(x) + 0.75 * other.predict(x))
