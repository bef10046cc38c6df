"""A real-coded genetic algorithm that scores a whole population in one call.

Linear ranking (Baker 1985) with stochastic universal sampling, blend crossover (Eshelman and Schaffer 1993), Gaussian
mutation that narrows with time, and elitism. Ranking makes the search blind to the scale of the cost.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from models.arrays import Floats

# Takes one candidate per row and gives one cost per row. Lower is better; NaN counts as the worst.
Cost = Callable[[Floats], Floats]

# How far beyond its parents a child's gene may fall, as a share of the distance between them.
BLEND_REACH = 0.25


@dataclass(frozen=True)
class GeneticSettings:
    population: int = 30
    generations: int = 30
    crossover_rate: float = 0.8
    mutation_rate: float = 0.1
    elites: int = 2
    # Every gene stays within plus or minus this.
    bound: float = 1.0


@dataclass(frozen=True)
class Population:
    """Candidates, one per row, best first."""

    genes: Floats
    costs: Floats

    @classmethod
    def ranked(cls, genes: Floats, costs: Floats) -> "Population":
        order = np.argsort(costs, kind="stable")
        return cls(genes[order], costs[order])

    @property
    def best(self) -> Floats:
        best: Floats = self.genes[0]
        return best

    def renewed(self, keep: int, genes: Floats, cost: Cost) -> "Population":
        """The best `keep` of this population, ranked together with the new `genes`."""
        return Population.ranked(
            np.vstack([self.genes[:keep], genes]), np.concatenate([self.costs[:keep], cost(genes)])
        )


def evolve(cost: Cost, gene_count: int, settings: GeneticSettings, rng: np.random.Generator) -> Population:
    """Return the last generation. `cost` is called `settings.generations + 1` times."""
    genes = rng.uniform(-settings.bound, settings.bound, (settings.population, gene_count))
    population = Population.ranked(genes, cost(genes))
    for generation in range(settings.generations):
        parents = population.genes[_select(settings.population, settings.population - settings.elites, rng)]
        children = _cross(parents, settings.crossover_rate, rng)
        step = 0.5 * settings.bound * (1 - generation / settings.generations)
        children += (rng.random(children.shape) < settings.mutation_rate) * rng.normal(0, step, children.shape)
        population = population.renewed(settings.elites, children.clip(-settings.bound, settings.bound), cost)
    return population


def _select(size: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw `count` ranks, in random order, with chances that fall in a straight line from the best to the worst."""
    fitness = np.cumsum(np.arange(size, 0, -1))
    pointers = (rng.random() + np.arange(count)) * (fitness[-1] / count)
    return rng.permutation(np.searchsorted(fitness, pointers))


def _cross(parents: Floats, rate: float, rng: np.random.Generator) -> Floats:
    mates = np.roll(parents, 1, axis=0)
    blend = rng.uniform(-BLEND_REACH, 1 + BLEND_REACH, parents.shape) * (rng.random((len(parents), 1)) < rate)
    return parents + blend * (mates - parents)
