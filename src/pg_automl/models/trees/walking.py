"""Prediction: every row takes a step down every tree at once."""

from __future__ import annotations

import weakref

import torch
from torch import Tensor

from pg_automl.models.trees.tensors import Trees

PLACEHOLDER_DOMAIN = "pg_automl"
_BLOCK_VALUES = 1 << 16
"""Rows x trees in one walk, so that its tensors stay in the processor's cache."""
_LEAST_BLOCK_ROWS = 16
"""With fewer, torch's calls would cost more than the cache saves."""


class Walker:
    """Maps (rows, features) to (rows, groups x width): the sums of the leaves that rows reach.

    Nodes are laid out level by level, so that a step reads memory in order. The deepest trees
    come first, so that those still being walked are always a prefix. It runs on the CPU.
    """

    exported: weakref.WeakValueDictionary[int, Walker] = weakref.WeakValueDictionary()
    """Those that have left a placeholder in an ONNX graph, by the number that it holds."""

    def __init__(self, trees: Trees, groups: int) -> None:
        self._group_count = groups
        self._width = trees.leaves.shape[1]
        self.trees = trees
        self.outputs = groups * self._width
        (levels, level_owners) = trees.levels()
        is_leaf = trees.is_leaf()
        depths = torch.zeros(len(trees.roots), dtype=torch.int64)
        for depth, owners in enumerate(level_owners):
            depths[owners] = depth
        by_depth = depths.argsort(descending=True, stable=True)
        ranks = by_depth.argsort()
        order = torch.cat(
            [
                nodes[ranks[owners].argsort(stable=True)]
                for nodes, owners in zip(levels, level_owners, strict=True)
            ]
        )
        places = torch.empty_like(order)
        places[order] = torch.arange(len(order), dtype=torch.int32)
        self._walked = [int((depths > depth).sum()) for depth in range(len(levels) - 1)]
        self._roots = torch.arange(len(by_depth), dtype=torch.int32)[:, None]
        self._groups = trees.groups[by_depth].long()[:, None]
        self._lefts = places[trees.lefts[order]]
        self._features = trees.features[order]
        self._thresholds = trees.thresholds.masked_fill(is_leaf, torch.inf)[order]
        self._values = torch.zeros(len(order), self._width)
        self._values[places[is_leaf]] = trees.leaves
        self._values = self._values.squeeze(1)  # a vector is gathered from far quicker
        self._block = max(_BLOCK_VALUES // max(len(by_depth), 1), _LEAST_BLOCK_ROWS)

    def __call__(self, features: Tensor) -> Tensor:
        exporting = torch.compiler.is_exporting()
        if exporting and torch.onnx.is_in_onnx_export() and len(self._roots):
            Walker.exported[id(self)] = self
            return torch.onnx.ops.symbolic(
                f"{PLACEHOLDER_DOMAIN}::Forest",
                [features],
                {"walker": id(self)},
                dtype=torch.float32,
                shape=(features.shape[0], self.outputs),
                version=1,
            )
        if exporting or features.shape[0] <= self._block:
            return self._walk(features)
        return torch.cat([self._walk(block) for block in features.split(self._block)])

    def _walk(self, features: Tensor) -> Tensor:
        rows, columns = features.shape
        cells = features.flatten()
        starts = torch.arange(rows, dtype=torch.int32) * columns
        sums = torch.zeros(self._group_count, rows * self._width)
        if self._roots.numel():
            nodes = self._roots.expand(-1, rows)
            ended = list[Tensor]()
            for trees in self._walked:
                if trees < nodes.shape[0]:
                    ended.insert(0, nodes[trees:])
                    nodes = nodes[:trees]
                nodes = self._step(nodes.flatten(), trees, cells, starts)
            values = self._values.index_select(0, torch.cat([nodes, *ended]).flatten())
            values = values.view(len(self._roots), -1)
            sums = sums.scatter_add(0, self._groups.expand_as(values), values)
        return sums.view(self._group_count, rows, self._width).transpose(0, 1).flatten(1)

    def _step(self, nodes: Tensor, trees: int, cells: Tensor, starts: Tensor) -> Tensor:
        wanted = self._features.index_select(0, nodes).view(trees, -1) + starts
        above = cells.index_select(0, wanted.flatten()) > self._thresholds.index_select(0, nodes)
        return (self._lefts.index_select(0, nodes) + above).view(trees, -1)
