"""A sample of rows as the arrays that trees are grown on."""

from __future__ import annotations

from collections.abc import Generator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from pg_automl.common.seeds import derive
from pg_automl.data.shards import Manifest
from pg_automl.models.trees.categories import CategoryTables
from pg_automl.models.trees.forest import Forest
from pg_automl.scoring.class_weights import class_weights
from pg_automl.training.sampling import Sample
from pg_automl.training.trees.encoding import CategoryEncoding, centred_targets, encode_column


@dataclass(frozen=True)
class Labels:
    values: np.ndarray
    """(target columns, rows), as in a `Batch`."""
    weights: np.ndarray
    """(rows,)."""

    def weighted(self, settings: Mapping[str, Any], manifest: Manifest) -> Labels:
        """Return these labels with a run's class weights, and a mean weight of one."""
        weights = self.weights
        balanced = settings["balanced_sampling"] and "balanced"
        for given in filter(None, (settings["class_weight"], balanced)):
            table = class_weights(given, manifest.encoder, manifest.class_counts)
            # A held-out class that the model lacks is -1, and counts for nothing.
            weights = weights * np.array([*table, 0], np.float32)[self.values[0].astype(np.intp)]
        return replace(self, weights=weights / (weights.mean() or 1))


@dataclass(frozen=True)
class TreeRows:
    features: np.ndarray
    """(rows, a forest's own features and then its encoded categories) float32."""
    labels: Labels
    categories: CategoryTables


def training_rows(
    sample: Sample, forest: Forest, encoding: CategoryEncoding, seed: int
) -> Generator[None, None, TreeRows]:
    order = np.random.default_rng(derive(seed, "category folds")).permutation(len(sample))
    features, codes, labels = yield from _gather(sample, forest, order)
    targets = centred_targets(labels.values, labels.weights, forest.schema)
    tables = [CategoryTables.none()]
    columns = [features]
    for source, count in enumerate(forest.schema.categories):
        table, encoded = encode_column(
            source, codes[:, source], count, targets, labels.weights, encoding
        )
        tables.append(table)
        columns.append(encoded.T)
        yield
    return TreeRows(np.hstack(columns), labels, CategoryTables.join(tables))


def held_out_rows(
    sample: Sample, forest: Forest, categories: CategoryTables
) -> Generator[None, None, TreeRows]:
    features, codes, labels = yield from _gather(sample, forest, np.arange(len(sample)))
    encoded = categories.encoder(forest.schema.categories)(torch.from_numpy(codes).long())
    return TreeRows(np.hstack([features, encoded.numpy()]), labels, categories)


def _gather(
    sample: Sample, forest: Forest, places: np.ndarray
) -> Generator[None, None, tuple[np.ndarray, np.ndarray, Labels]]:
    rows = len(sample)
    schema = forest.schema
    done = 0
    features = np.empty((rows, forest.width), np.float32)
    codes = np.empty((rows, len(schema.categories)), np.int32)
    targets = np.empty((sum(head.target_columns for head in schema.heads), rows), np.float32)
    weights = np.ones(rows, np.float32)
    for batch in sample.batches():
        assert batch.targets is not None
        span = places[done : done + len(batch)]
        done += len(batch)
        features[span] = forest.inputs(batch).cpu()
        codes[span] = batch.categories.cpu()
        targets[:, span] = batch.targets.cpu().T
        if batch.weights is not None:
            weights[span] = batch.weights.cpu()
        yield
    return features, codes, Labels(targets, weights / (weights.mean() or 1))
