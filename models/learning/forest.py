"""Extremely randomised regression trees (Geurts, Ernst and Wehenkel 2006), all grown together, a level at a time."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from models.arrays import Floats

Indices = NDArray[np.intp]

TREES = 64
# Each split is the best of this many random ones.
CANDIDATES = 12
POOL = 4096
LEAF_ROWS = 3
LEAF = -1


@dataclass(frozen=True)
class Forest:
    """One entry per node, the roots first. A node's children are `left` and `left + 1`."""

    feature: NDArray[np.int16]
    left: NDArray[np.int32]
    # The threshold of a split, or the answer of a leaf.
    value: NDArray[np.float32]

    def votes(self, features: Floats) -> Floats:
        """Each tree's answer for one row of features."""
        node = np.arange(TREES)
        while (splits := self.feature[node] != LEAF).any():
            child = self.left[node] + (features[self.feature[node]] > self.value[node])
            node = np.where(splits, child, node)
        return self.value[node].astype(float)

    def check(self, feature_count: int) -> None:
        """Raise ValueError unless every path leads to a leaf."""
        nodes, splits = np.arange(len(self.value)), self.feature != LEAF
        onward = (nodes < self.left) & (self.left < len(nodes) - 1)
        if not (onward & (self.feature >= 0) & (self.feature < feature_count))[splits].all():
            raise ValueError("a tree leads nowhere")


def grow_forest(features: Floats, target: Floats, shares: Floats, rng: np.random.Generator) -> Forest:
    """A feature is tried for a split as often as its share says."""
    pool = (shares.cumsum() / shares.sum()).searchsorted((np.arange(POOL) + 0.5) / POOL)
    table, answers = features.astype(np.float32), target.astype(np.float32)
    # The rows of every node on the current level, node after node.
    rows, sizes = np.tile(np.arange(len(table)), TREES), np.full(TREES, len(table))
    levels, node_count = [], 0
    while len(sizes):
        starts = sizes.cumsum() - sizes
        feature, threshold, goes_right = _best_splits(
            table, answers, rows, sizes, pool[rng.integers(POOL, size=(CANDIDATES, len(sizes)))], rng
        )
        right_sizes = np.add.reduceat(goes_right, starts, dtype=np.intp)
        splits = (sizes > LEAF_ROWS) & (right_sizes > 0) & (right_sizes < sizes)
        node_count += len(sizes)
        first_child = 2 * (splits.cumsum() - 1)
        mean = np.add.reduceat(answers[rows], starts) / sizes
        levels.append((np.where(splits, feature, LEAF), node_count + first_child, np.where(splits, threshold, mean)))
        carried = splits.repeat(sizes)
        child = (first_child.repeat(sizes) + goes_right)[carried]
        rows, sizes = rows[carried][child.argsort(kind="stable")], np.bincount(child)
    features_used, left, value = map(np.concatenate, zip(*levels, strict=True))
    return Forest(features_used.astype(np.int16), left.astype(np.int32), value.astype(np.float32))


def _best_splits(
    table: NDArray[np.float32],
    answers: NDArray[np.float32],
    rows: Indices,
    sizes: Indices,
    feature: Indices,
    rng: np.random.Generator,
) -> tuple[Indices, NDArray[np.float32], NDArray[np.bool_]]:
    """For each node a feature and a threshold, and for each of its rows the side that it falls on."""
    starts, nodes = sizes.cumsum() - sizes, np.arange(len(sizes))
    values = table.take(rows * table.shape[1] + feature.repeat(sizes, axis=1))
    lowest, highest = np.minimum.reduceat(values, starts, axis=1), np.maximum.reduceat(values, starts, axis=1)
    threshold = lowest + (highest - lowest) * rng.random(lowest.shape, dtype=np.float32)
    right = values > threshold.repeat(sizes, axis=1)
    centred = answers[rows] - (np.add.reduceat(answers[rows], starts) / sizes).astype(np.float32).repeat(sizes)
    count = np.add.reduceat(right, starts, axis=1, dtype=np.float32)
    explained = np.add.reduceat(right * centred, starts, axis=1) ** 2 / np.maximum(count * (sizes - count), 1)
    best = explained.argmax(axis=0)
    return feature[best, nodes], threshold[best, nodes], right[best.repeat(sizes), np.arange(len(rows))]
