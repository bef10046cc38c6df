import numpy as np

from models.learning.genetic import GeneticSettings, evolve

TARGET = np.linspace(-0.8, 0.8, 12)


def distance(genes):
    return np.linalg.norm(genes - TARGET, axis=1)


def search(cost=distance, seed=0, **settings):
    return evolve(cost, len(TARGET), GeneticSettings(**settings), np.random.default_rng(seed))


def test_beats_a_random_search_of_the_same_size():
    guesses = np.random.default_rng(0).uniform(-1, 1, (30 * 31, len(TARGET)))
    assert search().costs[0] < distance(guesses).min() / 3


def test_only_the_order_of_costs_matters():
    assert np.array_equal(search().genes, search(lambda genes: np.exp(5 * distance(genes))).genes)


def test_the_best_candidate_ever_scored_is_returned_from_one_call_a_generation():
    scored = []

    def recording(genes):
        scored.append(distance(genes))
        return scored[-1]

    population = search(recording, generations=7)
    assert len(scored) == 8
    assert population.costs[0] == np.concatenate(scored).min() == distance(population.best[None])[0]


def test_genes_stay_within_the_bound():
    assert np.abs(search(bound=0.3).genes).max() <= 0.3


def test_a_candidate_without_a_cost_never_wins():
    population = search(lambda genes: np.where(genes[:, 0] < 0, np.nan, distance(genes)))
    assert population.best[0] >= 0
