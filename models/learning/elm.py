"""The extreme learning machine (Huang, Zhu and Siew 2006): fixed input weights, least-squares output weights.

A candidate is a row of genes, the input weights followed by the biases. A whole population is solved in one pass.
"""

import numpy as np

from models.arrays import Floats
from models.learning.network import Network


class ElmProblem:
    """`ridge` is per row. As it nears zero, the solution becomes that of the Moore-Penrose inverse.

    The hidden layer is held as tanh(z / 2), which is 2 sigmoid(z) - 1, and in single precision: both save time.
    """

    def __init__(self, x: Floats, y: Floats, nodes: int, ridge: float) -> None:
        self.gene_count = (len(x.T) + 1) * nodes
        self._nodes = nodes
        self._half_inputs = (np.vstack([x.T, np.ones(len(x))]) / 2).astype(np.float32)
        self._y = y.astype(np.float32)
        # One more node is always 1. Its weight is the output's bias, which has no penalty.
        self._penalty = np.diag(np.append(np.full(nodes, 4 * ridge * len(y)), 0))

    def errors(self, population: Floats) -> Floats:
        """The mean absolute training error of each candidate."""
        hidden, outputs = self._solve(population)
        misses = (outputs.astype(np.float32)[:, None] @ hidden)[:, 0] - self._y
        errors: Floats = np.abs(misses).mean(axis=1, dtype=float)
        return errors

    def network(self, genes: Floats) -> Network:
        *weights, bias = self._solve(genes[None])[1][0]
        return Network(genes.reshape(-1, self._nodes), np.append(2 * np.array(weights), bias - sum(weights)))

    def _solve(self, population: Floats) -> tuple[np.ndarray, np.ndarray]:
        """Per candidate: the hidden layer, nodes by rows, and the output weights."""
        layers = population.astype(np.float32).reshape(len(population), -1, self._nodes).transpose(0, 2, 1)
        hidden = np.ones((len(population), self._nodes + 1, len(self._y)), dtype=np.float32)
        hidden[:, :-1] = np.tanh(layers @ self._half_inputs)
        # For matrices this small, BLAS is quicker with a copy than with its routine for symmetric products.
        gram = hidden @ hidden.transpose(0, 2, 1).copy() + self._penalty
        return hidden, np.linalg.solve(gram, (hidden @ self._y)[..., None])[..., 0]
