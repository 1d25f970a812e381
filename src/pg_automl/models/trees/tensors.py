"""Decision trees as tensors: how they are stored, joined and checked."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pg_automl.common.errors import Corrupt
from pg_automl.common.limits import MAX_FOREST_VALUES, MAX_TREE_DEPTH


class Trees(NamedTuple):
    """A row goes to a node's left child, or to the node after that if its feature is above the
    threshold. The leaves that it reaches are summed, group by group."""

    roots: Tensor
    """(trees,) int32."""
    groups: Tensor
    """(trees,) int32: the sum that each tree adds to."""
    lefts: Tensor
    """(nodes,) int32: each node's left child. A leaf has its own index."""
    features: Tensor
    """(nodes,) int32."""
    thresholds: Tensor
    """(nodes,) float32."""
    leaves: Tensor
    """(leaves, width) float32, in the order of their nodes."""

    @staticmethod
    def none(width: int) -> Trees:
        roots, groups, lefts, features = (torch.zeros(0, dtype=torch.int32) for _ in range(4))
        return Trees(roots, groups, lefts, features, torch.zeros(0), torch.zeros(0, width))

    @staticmethod
    def of(
        groups: np.ndarray,
        counts: np.ndarray,
        pairs: np.ndarray,
        features: np.ndarray,
        thresholds: np.ndarray,
        leaves: np.ndarray,
    ) -> Trees:
        """Trees from their splits, tree after tree and parents first. `counts` has each tree's
        number of splits. `pairs` is (splits, 2): each child's place among its tree's splits, or the
        complement of its place among its tree's leaves."""
        firsts = counts.cumsum() - counts
        owners = np.repeat(np.arange(len(counts)), 2 * counts + 1)
        roots = 2 * firsts + np.arange(len(counts))
        nodes = np.insert(pairs.ravel(), 2 * firsts, np.where(counts, 0, ~0))
        is_leaf = nodes < 0
        splits = np.where(is_leaf, -1, firsts[owners] + nodes)
        # The greatest float32 that is not above the threshold divides float32 values as it does.
        rounded = thresholds.astype(np.float32)
        rounded = np.where(rounded > thresholds, np.nextafter(rounded, -np.inf), rounded)
        lefts = np.where(is_leaf, np.arange(len(nodes)), roots[owners] + 1 + 2 * nodes)
        indices = roots, groups, lefts, np.append(features, 0)[splits]
        values = np.append(rounded, 0)[splits], leaves[(firsts[owners] + owners + ~nodes)[is_leaf]]
        arrays = [x.astype(np.int32) for x in indices] + [x.astype(np.float32) for x in values]
        return Trees(*map(torch.from_numpy, arrays))

    @staticmethod
    def one(
        pairs: np.ndarray, features: np.ndarray, thresholds: np.ndarray, leaves: np.ndarray
    ) -> Trees:
        return Trees.of(np.zeros(1), np.array([len(pairs)]), pairs, features, thresholds, leaves)

    @staticmethod
    def join(parts: Sequence[Trees]) -> Trees:
        starts = itertools.accumulate((len(part.lefts) for part in parts), initial=0)
        moved = [
            part._replace(roots=part.roots + start, lefts=part.lefts + start)
            for part, start in zip(parts, starts, strict=False)
        ]
        return Trees(*map(torch.cat, zip(*moved, strict=True)))

    @property
    def size(self) -> int:
        return sum(tensor.numel() for tensor in self)

    def is_leaf(self) -> Tensor:
        return self.lefts == torch.arange(len(self.lefts), dtype=torch.int32)

    def levels(self) -> tuple[list[Tensor], list[Tensor]]:
        """Return the nodes at each depth, with siblings side by side, and the tree of each."""
        nodes = [self.roots]
        owners = [torch.arange(len(self.roots))]
        is_split = ~self.is_leaf()
        while is_split[nodes[-1]].any():
            splits = is_split[nodes[-1]]
            require(len(nodes) <= MAX_TREE_DEPTH, f"A tree is deeper than {MAX_TREE_DEPTH}.")
            lefts = self.lefts[nodes[-1][splits]]
            nodes.append(torch.stack([lefts, lefts + 1], 1).flatten())
            owners.append(owners[-1][splits].repeat_interleave(2))
        return nodes, owners

    def check(self, features: int, groups: int, width: int) -> None:
        """Raise `Corrupt` unless these are whole trees. `levels` checks their depth."""
        for name, tensor, model in zip(self._fields, self, Trees.none(width), strict=True):
            alike = tensor.dim() == model.dim() and tensor.shape[1:] == model.shape[1:]
            require(alike and tensor.dtype == model.dtype, f"Its {name} are of another kind.")
        require(self.size <= MAX_FOREST_VALUES, f"It has over {MAX_FOREST_VALUES:,} values.")
        nodes = len(self.lefts)
        is_leaf = self.is_leaf()
        sizes = len(self.groups), len(self.features), len(self.thresholds), len(self.leaves)
        require(sizes == (len(self.roots), nodes, nodes, is_leaf.sum()), "Its sizes disagree.")
        require_indices("feature", self.features, features)
        require_indices("output", self.groups, groups)
        first = self.lefts[~is_leaf].long()
        reached = torch.cat([self.roots.long(), first, first + 1])
        require_indices("node", reached, nodes)
        require((first > (~is_leaf).nonzero()[:, 0]).all(), "A node comes before its parent.")
        require((reached.bincount(minlength=nodes) == 1).all(), "A node has no single parent.")
        require_finite(self.thresholds, self.leaves)


def require_indices(what: str, indices: Tensor, count: int) -> None:
    require(((indices >= 0) & (indices < count)).all(), f"It names a missing {what}.")


def require_finite(*tensors: Tensor) -> None:
    require(all(tensor.isfinite().all() for tensor in tensors), "A value is not finite.")


def require(holds: bool | Tensor, detail: str) -> None:
    if not holds:
        raise Corrupt("this forest is damaged", detail=detail)
