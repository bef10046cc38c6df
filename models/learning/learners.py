"""Four ways to train a small network: back-propagation, and an ELM with random, evolved or ant-refined inputs."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from models.arrays import Floats
from models.learning.ants import ColonySettings, refine
from models.learning.elm import ElmProblem
from models.learning.genetic import GeneticSettings, evolve
from models.learning.network import Network, gradient_descent

NetworkTrainer = Callable[[Floats, Floats, np.random.Generator], Network]

NODES = 10
RIDGE = 0.01
GENETIC = GeneticSettings(population=30, generations=30)
# The hybrid hands half of the generations to the ants, so that both searches score as many candidates.
OPENING = replace(GENETIC, generations=15)
COLONY = ColonySettings(ants=28, rounds=15)


def elm(x: Floats, y: Floats, rng: np.random.Generator) -> Network:
    problem = ElmProblem(x, y, NODES, RIDGE)
    return problem.network(rng.uniform(-1, 1, problem.gene_count))


def ga_elm(x: Floats, y: Floats, rng: np.random.Generator) -> Network:
    problem = ElmProblem(x, y, NODES, RIDGE)
    return problem.network(evolve(problem.errors, problem.gene_count, GENETIC, rng).best)


def gaaa_elm(x: Floats, y: Floats, rng: np.random.Generator) -> Network:
    problem = ElmProblem(x, y, NODES, RIDGE)
    return problem.network(
        refine(problem.errors, evolve(problem.errors, problem.gene_count, OPENING, rng), COLONY, rng)
    )


def bp(x: Floats, y: Floats, rng: np.random.Generator) -> Network:
    return gradient_descent(Network.random(x.shape[1], NODES, rng), x, y, rng).network


LEARNERS: dict[str, NetworkTrainer] = {"bp": bp, "elm": elm, "ga-elm": ga_elm, "gaaa-elm": gaaa_elm}
