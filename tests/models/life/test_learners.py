import numpy as np
import pytest

from models.learning.ants import ColonySettings, refine
from models.learning.elm import ElmProblem
from models.learning.forest import grow_forest
from models.learning.genetic import GeneticSettings, evolve
from models.learning.learners import LEARNERS

X = np.random.default_rng(0).uniform(-1, 1, (200, 3))
Y = 0.5 + 0.3 * X[:, 0] + 0.2 * X[:, 1] ** 2


def test_the_batched_elm_matches_the_textbook_solution_of_each_candidate():
    problem = ElmProblem(X, Y, nodes=5, ridge=1e-7)
    population = np.random.default_rng(1).uniform(-2, 2, (4, problem.gene_count))
    for genes, error in zip(population, problem.errors(population), strict=True):
        weights = genes.reshape(4, 5)
        hidden = np.column_stack([1 / (1 + np.exp(-(X @ weights[:3] + weights[3]))), np.ones(len(X))])
        expected = hidden @ np.linalg.pinv(hidden) @ Y
        assert problem.network(genes).predict(X) == pytest.approx(expected, abs=1e-3)
        assert error == pytest.approx(np.abs(expected - Y).mean(), abs=1e-4)


def training_error(name, seed):
    return np.abs(LEARNERS[name](X, Y, np.random.default_rng(seed)).predict(X) - Y).mean()


@pytest.mark.parametrize("name", ["ga-elm", "gaaa-elm"])
def test_a_search_beats_random_input_weights(name):
    assert training_error(name, 0) < min(training_error("elm", seed) for seed in range(20))


@pytest.mark.parametrize("seed", range(5))
def test_the_ants_improve_on_the_genetic_search_and_keep_the_best_they_find(seed):
    rng, scored = np.random.default_rng(seed), []

    def cost(genes):
        scored.append(np.linalg.norm(genes - 0.3, axis=1))
        return scored[-1]

    opening = evolve(cost, 8, GeneticSettings(generations=5), rng)
    best = np.linalg.norm(refine(cost, opening, ColonySettings(), rng) - 0.3)
    assert best == pytest.approx(np.concatenate(scored).min())
    assert best < 0.7 * opening.costs[0]


def test_the_forest_finds_the_one_feature_that_matters():
    rng = np.random.default_rng(0)
    features = rng.uniform(-1, 1, (400, 20))
    forest = grow_forest(features[:300], np.sign(features[:300, 7]), np.ones(20), rng)
    clear = [row for row in features[300:] if abs(row[7]) > 0.2]
    assert [np.median(forest.votes(row)) for row in clear] == [np.sign(row[7]) for row in clear]
