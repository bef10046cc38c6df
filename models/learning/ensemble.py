"""An ensemble of extreme learning machines, each on its own few features, with ridge-regressed output weights."""

from dataclasses import dataclass

import numpy as np

from models.arrays import Floats

MEMBERS = 24
NODES = 250
FEATURES_PER_MEMBER = 14
# Nodes that each see few features let a small data set be fitted without learning it by heart.
FEATURES_PER_NODE = 4
STEEPNESS = 1.0
RIDGE = 0.3


@dataclass(frozen=True)
class ElmEnsemble:
    """The first axis is the member, and the last is the hidden node."""

    inputs: np.ndarray  # which features each node reads
    weights: Floats
    biases: Floats
    outputs: Floats
    offsets: Floats

    def votes(self, features: Floats) -> Floats:
        """Each member's answer for one row of features."""
        hidden = np.tanh((features[self.inputs] * self.weights).sum(axis=1) + self.biases)
        votes: Floats = (hidden * self.outputs).sum(axis=1) + self.offsets
        return votes


def fit_ensemble(features: Floats, target: Floats, rng: np.random.Generator) -> ElmEnsemble:
    members = [_fit_member(features, target, rng) for _ in range(MEMBERS)]
    return ElmEnsemble(*map(np.array, zip(*members, strict=True)))


def _fit_member(
    features: Floats, target: Floats, rng: np.random.Generator
) -> tuple[np.ndarray, Floats, Floats, Floats, float]:
    inputs = rng.choice(rng.permutation(features.shape[1])[:FEATURES_PER_MEMBER], (FEATURES_PER_NODE, NODES))
    # The floor keeps a feature that hardly varies among the examples from being magnified without limit.
    weights = rng.normal(0, STEEPNESS, inputs.shape) / np.maximum(features.std(axis=0), 0.01)[inputs]
    dense = np.zeros((features.shape[1], NODES))
    np.add.at(dense, (inputs, np.arange(NODES)), weights)
    sums = features @ dense
    # Each node turns at one of the training rows, so none is wasted outside the data.
    biases = -sums[rng.integers(len(sums), size=NODES), np.arange(NODES)]
    hidden = np.tanh((sums + biases).astype(np.float32)).astype(float)
    centre = hidden.mean(axis=0)
    hidden -= centre
    outputs = np.linalg.solve(hidden.T @ hidden + RIDGE * np.eye(NODES), hidden.T @ target)
    return inputs, weights, biases, outputs, target.mean() - centre @ outputs
