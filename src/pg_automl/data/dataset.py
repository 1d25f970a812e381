"""Shards on a segment: scaled, on its device, and cut into batches."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pg_automl.data.preprocessor import Preprocessor
from pg_automl.data.shards import Manifest, ShardInfo, record_type, signal_starts, window_counts
from pg_automl.data.signals import ShardSignals, SignalFile
from pg_automl.models.batch import Batch, PaddedSignals
from pg_automl.models.history import SeriesHistory
from pg_automl.models.readings import ScaledReadings

_NO_FOLD = -2
"""What a refit holds out: no row is in it."""
_BLOCK_BYTES = 1 << 20
"""Of the records that are scaled at once."""
_GATHERED_BYTES = 1 << 17
_SCORED_VALUES = 1 << 17
"""Batches are copied and scored in pieces that stay in the processor's cache."""
_SCORED_ROWS = 2048
_GPU_FACTOR = 32
"""A GPU takes so many times more at once: it has no small cache to fit, and launches are dear."""


class Shard:
    """Its units are its rows, or for an embedding, their windows."""

    def __init__(self, dataset: Dataset, info: ShardInfo, resident: bool) -> None:
        encoder = dataset.manifest.encoder
        scaling = dataset.preprocessor
        device = dataset.device
        columns = _read(dataset, info)
        self._device = device
        self._signal = encoder.signal
        self._forward = info.forward
        self._numbers = columns["numbers"].to(device)
        self._fold_scores = columns["scores"].to(device) if info.scores_name else None
        self._score_columns = dataset.score_columns
        self._tensors = [columns[name].to(device) for name in columns if name.startswith("tensor")]
        self._categories = columns["categories"].to(device)
        self._image = columns["image"].to(device) if "image" in columns else None
        self._targets = columns["targets"].to(device)
        self._weights = columns["weight"].to(device) if dataset.manifest.weighted else None
        self._lengths = columns["length"].numpy()
        counts = window_counts(self._lengths, encoder.signal)
        self._row_of = np.repeat(np.arange(len(counts)), counts)
        self.folds = columns["fold"].numpy()[self._row_of]
        self.places = columns["place"].numpy()[self._row_of]
        """Each unit's row, counted over all shards."""
        self.offsets = np.zeros(len(self._row_of), np.int64)
        """Where each window starts in its signal."""
        self._history = None
        if info.history_name:
            self._history = SeriesHistory.load(dataset.folder / info.history_name)
        self._readings = None
        if info.readings_name:
            self._readings = ScaledReadings.load(dataset.folder / info.readings_name)
        if encoder.signal and info.signal_name:
            path = dataset.folder / info.signal_name
            self._file = SignalFile(path, scaling.signal, device, resident)
            self._starts = signal_starts(
                self._lengths, columns["start"].numpy() if encoder.stream else None
            )
            self._mean = scaling.signal.multiplying(columns["mean"]).to(device)
            self._spread = (columns["spread"] / scaling.signal.scale).to(device)
            nth = np.arange(len(self._row_of)) - (np.cumsum(counts) - counts)[self._row_of]
            self.offsets = nth * (encoder.signal.window_step or 0)

    def for_fold(self, split: int | None) -> Shard:
        """Return the shard as the run that holds out that fold must see it."""
        if split is None or self._fold_scores is None:
            return self
        view = copy.copy(self)
        view._numbers = self._numbers.clone()
        view._numbers[:, self._score_columns] = self._fold_scores[:, split]
        return view

    def training(self, split: int | None) -> np.ndarray:
        if self._forward and split is not None:
            return np.flatnonzero(self.folds < split)
        return np.flatnonzero(self.folds != (_NO_FOLD if split is None else split))

    def held_out(self, split: int | None) -> np.ndarray:
        return np.flatnonzero(self.folds == (_NO_FOLD if split is None else split))

    def targets(self, units: np.ndarray) -> Tensor:
        return self._targets[self._row_of[units]]

    def batches(self, units: np.ndarray, size: int, training: bool = False) -> Iterator[Batch]:
        rows = self._row_of[units]
        on_device = torch.from_numpy(rows).to(self._device, non_blocking=True)
        columns = [self._numbers, self._categories, self._targets, self._weights, self._image]
        parts = [_gathered(column, on_device, size) for column in (*columns, *self._tensors)]
        for start, part in zip(range(0, len(units), size), zip(*parts, strict=True), strict=True):
            numbers, categories, targets, weights, image, *tensors = part
            batch = Batch(numbers, categories, None, image, tuple(tensors), targets, weights)
            span = slice(start, start + size)
            if self._history:
                batch.history = self._history[rows[span]]
            if self._readings:
                batch.readings = self._readings[rows[span]]
            if self._signal and self._signal.window_size:
                self._add_windows(batch, units[span], self._signal.window_size, training)
            elif self._signal:
                starts = self._starts[rows[span]].tolist()
                sizes = self._lengths[rows[span]].tolist()
                index = on_device[span]
                batch.signal = ShardSignals(
                    self._file, starts, sizes, self._mean[index], self._spread[index]
                )
            yield batch

    def _add_windows(self, batch: Batch, units: np.ndarray, size: int, training: bool) -> None:
        rows = self._row_of[units]
        offsets = self.offsets[units]
        starts = self._starts[rows] + offsets
        lengths = torch.full((len(units),), size, device=self._device)
        batch.signal = PaddedSignals(self._file.windows(starts, size), lengths)
        if training:
            goes_on = offsets + 2 * size <= self._lengths[rows]
            following = self._file.windows(starts + size * goes_on, size)
            ends = torch.from_numpy(~goes_on).to(self._device, non_blocking=True)
            batch.following = following.masked_fill(ends[:, None, None], torch.nan)


def _gathered(column: Tensor | None, rows: Tensor, size: int) -> Iterator[Any]:
    """Yield `rows` of a column in batches. Small ones are quicker to copy many at a time."""
    if column is None:
        yield from (None for _ in range(0, len(rows), size))
        return
    batch_bytes = size * column.shape[1:].numel() * column.element_size()
    most = _GATHERED_BYTES * (1 if column.is_cpu else _GPU_FACTOR)
    step = size * max(most // max(batch_bytes, 1), 1)
    for start in range(0, len(rows), step):
        yield from column.index_select(0, rows[start : start + step]).split(size)


def _read(dataset: Dataset, info: ShardInfo) -> dict[str, Tensor]:
    """Read and scale a shard a block at a time: whole, it would be in memory five times."""
    path = dataset.folder / info.name
    kind = record_type(dataset.manifest.encoder)
    rows = path.stat().st_size // kind.itemsize
    scaling = dataset.preprocessor
    elements = list(dataset.manifest.fold_scores)
    if info.scores_name:
        scores = np.fromfile(dataset.folder / info.scores_name, np.float32)
        by_fold = torch.from_numpy(scores).reshape(rows, -1, len(elements))
    step = max(_BLOCK_BYTES // kind.itemsize, 1)
    columns: dict[str, Tensor] = {}
    for start in range(0, rows, step):
        records = np.fromfile(path, kind, step, offset=start * kind.itemsize)
        block = {name: torch.from_numpy(records[name].copy()) for name in kind.names or ()}
        scalars = block.pop("scalars")
        vectors = block.pop("vectors")
        image = scaling.images(block.pop("image"))
        block["numbers"] = scaling.numbers(scalars, vectors)
        if info.scores_name:
            scaled = []
            for own in by_fold[start : start + step].unbind(1):
                seen = vectors.index_copy(1, torch.tensor(elements), own.to(vectors.dtype))
                scaled.append(scaling.numbers(scalars, seen)[:, dataset.score_columns])
            block["scores"] = torch.stack(scaled, 1)
        block["categories"] = block.pop("codes").long()
        block["targets"] = scaling.targets(block["targets"]).float()
        block |= {f"tensor {index}": t for index, t in enumerate(scaling.tensors(vectors))}
        block |= {} if image is None else {"image": image}
        for name, values in block.items():
            if name not in columns:
                columns[name] = values.new_empty(rows, *values.shape[1:])
            columns[name][start : start + step] = values
    return columns


class ShardCache:
    """The shards that a segment keeps in memory, over all fits, within a budget."""

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self._held: dict[tuple[Path, str], tuple[Shard, int]] = {}

    def get(self, dataset: Dataset, info: ShardInfo) -> Shard:
        key = (dataset.folder, info.name)
        if key in self._held:
            return self._held[key][0]
        # A fit never evicts its own shards: it visits them in a cycle, so the one evicted would
        # always be the one needed soonest.
        own = sum(size for (folder, _), (_, size) in self._held.items() if folder == dataset.folder)
        if own + info.bytes > self.budget:
            return Shard(dataset, info, resident=False)
        for other in [other for other in self._held if other[0] != dataset.folder]:
            if sum(size for _, size in self._held.values()) + info.bytes > self.budget:
                del self._held[other]
        shard = Shard(dataset, info, resident=True)
        self._held[key] = (shard, info.bytes)
        return shard

    def forget(self, folder: Path) -> None:
        self._held = {key: value for key, value in self._held.items() if key[0] != folder}


class Dataset:
    def __init__(
        self, manifest: Manifest, folder: Path, device: torch.device, cache: ShardCache
    ) -> None:
        self.manifest = manifest
        self.folder = folder
        self.device = device
        self._cache = cache
        self._split: int | None = None
        _, scalars = manifest.encoder.fields["scalars"]
        self.score_columns = [scalars + element for element in manifest.fold_scores]
        """Where `Manifest.fold_scores` are in a batch's numbers, which start with the scalars."""
        self.preprocessor = Preprocessor(manifest.encoder)
        self.schema = manifest.encoder.schema
        rows = _SCORED_VALUES // max(self.schema.row_values, 1)
        self.scoring_batch = min(max(rows, 1), _SCORED_ROWS)

    def batch_within(self, multiply_adds: float, cost: float) -> int:
        """Return the rows to score at once, given what a CPU may spend and what one row costs."""
        factor = 1 if self.device.type == "cpu" else _GPU_FACTOR
        return factor * min(self.scoring_batch, math.ceil(multiply_adds / max(cost, 1)))

    def for_fold(self, split: int | None) -> Dataset:
        """Return the dataset as the run that holds out that fold must see it."""
        view = copy.copy(self)
        view._split = split
        return view

    def shard(self, index: int) -> Shard:
        return self._cache.get(self, self.manifest.shards[index]).for_fold(self._split)
