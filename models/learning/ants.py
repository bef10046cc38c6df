"""An ant colony for real-valued genes (after Socha and Dorigo 2008), which refines what a genetic search has found.

Pheromone lies on trails, each a good solution. An ant picks a trail by its pheromone, and strays from it about as far
as the trails lie apart. Each round the pheromone evaporates, the best solutions lay more, and faint trails vanish.
"""

from dataclasses import dataclass

import numpy as np

from models.arrays import Floats
from models.learning.genetic import Cost, Population


@dataclass(frozen=True)
class ColonySettings:
    ants: int = 30
    rounds: int = 15
    trails: int = 10
    evaporation: float = 0.3
    # How far an ant strays, as a multiple of the mean distance from its trail to the others.
    reach: float = 1.0
    bound: float = 1.0


def refine(cost: Cost, start: Population, settings: ColonySettings, rng: np.random.Generator) -> Floats:
    """Return the best genes found, which are never worse than the best of `start`."""
    genes, costs = start.genes[: settings.trails], start.costs[: settings.trails]
    pheromone = _deposits(costs)
    for _ in range(settings.rounds):
        followed = genes[rng.choice(len(genes), settings.ants, p=pheromone / pheromone.sum())]
        spread = settings.reach * np.abs(followed[:, None] - genes).mean(axis=1)
        found = rng.normal(followed, spread).clip(-settings.bound, settings.bound)
        genes, costs = np.vstack([genes, found]), np.append(costs, cost(found))
        pheromone = np.append((1 - settings.evaporation) * pheromone, np.zeros(settings.ants)) + _deposits(costs)
        strongest = np.argsort(-pheromone)[: settings.trails]
        genes, costs, pheromone = genes[strongest], costs[strongest], pheromone[strongest]
    return Population.ranked(genes, costs).best


def _deposits(costs: Floats) -> Floats:
    """By rank: 1 for the best solution, 1/2 for the next, and so on."""
    deposits: Floats = 1 / (1 + costs.argsort(kind="stable").argsort())
    return deposits
