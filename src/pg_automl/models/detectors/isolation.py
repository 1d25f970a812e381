"""An isolation forest (Liu, Ting and Zhou, 2008): few random cuts set a strange row apart."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

from pg_automl.models.detectors.detector import AnomalyScores, Detector
from pg_automl.models.states import require_stored, stored_array

_TREES = 100
_DEPTH = 8
"""The paper's sizes: a tree has 2^8 rows, and is no deeper than they would need on average."""
_NODES = 2**_DEPTH
_BLOCK_ROWS = 512
"""Their places in all the trees stay in the processor's cache."""


class IsolationForest(Detector):
    """Its trees are complete: node n leads to 2n and 2n + 1, and the root is 1."""

    per_series = False

    @classmethod
    def suits(cls, channels: int, window: int) -> bool:
        return window == 1 and channels > 1

    def learn(self, rows: np.ndarray) -> Iterator[None]:
        """Grow all the trees at once, a level at a time."""
        random = np.random.default_rng(0)
        flat = np.nan_to_num(rows.reshape(len(rows), -1))
        size = min(len(flat), _NODES)
        samples = np.stack([random.choice(len(flat), size, replace=False) for _ in range(_TREES)])
        trees = np.arange(_TREES)[:, None]
        self._features = random.integers(flat.shape[1], size=(_TREES, _NODES))
        self._cuts = np.zeros((_TREES, _NODES))
        paths = np.zeros((_TREES, 1))
        nodes = np.ones(samples.shape, np.int64)
        for depth in range(_DEPTH):
            level = slice(2**depth, 2 ** (depth + 1))
            values = flat[samples, self._features[trees, nodes]]
            low = np.full((_TREES, _NODES), np.inf)
            high = np.full((_TREES, _NODES), -np.inf)
            np.minimum.at(low, (trees, nodes), values)
            np.maximum.at(high, (trees, nodes), values)
            splits = (low < high)[:, level]
            lows = np.where(splits, low[:, level], 0)
            cuts = random.uniform(lows, np.where(splits, high[:, level], 0))
            self._cuts[:, level] = np.where(splits, cuts, np.finfo(np.float64).max)
            paths = (paths + splits).repeat(2, axis=1)
            nodes = 2 * nodes + (values > self._cuts[trees, nodes])
            yield
        self._paths = (paths + _mean_path(_counts(nodes)[:, _NODES:])) / max(_mean_path(size), 1)

    def predict(self, inputs: np.ndarray) -> AnomalyScores:
        """The cause is the channel that is furthest from its mean."""
        known = np.nan_to_num(inputs)
        flat = known.reshape(len(inputs), -1)
        roots = np.arange(_TREES) * _NODES
        paths = np.empty(len(flat))
        for start in range(0, len(flat), _BLOCK_ROWS):
            block = flat[start : start + _BLOCK_ROWS]
            firsts = np.arange(len(block))[:, None] * block.shape[1]
            nodes = np.ones((len(block), _TREES), np.int64)
            for _ in range(_DEPTH):
                places = roots + nodes
                values = block.take(firsts + self._features.take(places))
                nodes = 2 * nodes + (values > self._cuts.take(places))
            leaves = roots + nodes - _NODES
            paths[start : start + _BLOCK_ROWS] = self._paths.take(leaves).mean(axis=1)
        return AnomalyScores(2.0**-paths, np.abs(known).max(axis=2).argmax(axis=1))

    def state(self) -> dict[str, Tensor]:
        return {
            "features": torch.from_numpy(self._features.astype(np.float64)),
            "cuts": torch.from_numpy(self._cuts),
            "paths": torch.from_numpy(self._paths),
        }

    def load(self, state: Mapping[str, Tensor]) -> None:
        features = stored_array(state, "features", (_TREES, _NODES))
        require_stored(((features >= 0) & (features < self.channels * self.width)).all(), "forest")
        self._features = features.astype(np.int64)
        self._cuts = stored_array(state, "cuts", (_TREES, _NODES))
        self._paths = stored_array(state, "paths", (_TREES, _NODES))
        require_stored((self._paths >= 0).all(), "forest")

    def cost(self) -> float:
        return _TREES * _DEPTH


def _counts(nodes: np.ndarray) -> np.ndarray:
    """Return (trees, nodes and leaves): how many rows are at each."""
    return np.stack([np.bincount(own, minlength=2 * _NODES) for own in nodes])


def _mean_path(counts: np.ndarray | int) -> np.ndarray:
    """Return the mean depth of a row in a random tree of so many."""
    harmonic = np.append(0, np.cumsum(1 / np.arange(1, _NODES + 1)))
    depths: np.ndarray = (2 * (harmonic[counts] - 1)).clip(0)
    return depths
