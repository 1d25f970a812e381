"""An `Encoder`'s scaling as a torch module, the same in training, prediction and export."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from pg_automl.data.encoder import FURTHEST_SPREADS, Encoder, Input, SignalInput
from pg_automl.data.targets.scaler import TargetsScaler
from pg_automl.data.values.calendar import Calendar, clip, soft_clip


class Scaler(nn.Module):
    """Standardises the last dimension."""

    center: Tensor
    scale: Tensor

    def __init__(self, center: Iterable[float], scale: Iterable[float], dtype: torch.dtype) -> None:
        super().__init__()
        self.register_buffer("center", torch.tensor(list(center), dtype=dtype))
        self.register_buffer("scale", torch.tensor(list(scale), dtype=dtype))

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.center) / self.scale

    def multiplying(self, values: Tensor) -> Tensor:
        """Standardise with a shard's rounding, so that a constant channel equals its own mean."""
        return (values - self.center) * self.scale.reciprocal()


class Clipper(nn.Module):
    """Pulls values in to their edges, along the last dimension. NaN stays NaN."""

    low: Tensor
    high: Tensor

    def __init__(self, items: Sequence[Input | SignalInput], dtype: torch.dtype) -> None:
        super().__init__()
        largest = torch.finfo(dtype).max
        for side, name in enumerate(("low", "high")):
            edges = np.concatenate([[], *(item.edges[side] for item in items)])
            self.register_buffer(name, torch.tensor(edges.clip(-largest, largest), dtype=dtype))

    def forward(self, values: Tensor) -> Tensor:
        return clip(values, self.low, self.high) if len(self.low) else values


class ReadingsCleaner(nn.Module):
    """Maps raw readings to those that a shard holds, as `sources.SignalCopier` does."""

    origin: Tensor

    def __init__(self, signal: SignalInput) -> None:
        super().__init__()
        self.dtype = torch.float64 if signal.origin else torch.float32
        """The type of the raw readings."""
        self._clipper = Clipper([signal], self.dtype)
        self.register_buffer("origin", torch.tensor(signal.origin, dtype=torch.float64))

    def forward(self, readings: Tensor) -> Tensor:
        readings = self._clipper(readings)
        return (readings - self.origin if len(self.origin) else readings).float()


class Preprocessor(nn.Module):
    """Maps the raw fields of some rows to what a `Batch` holds."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        scalars = encoder.in_field("scalars")
        images = encoder.in_field("image")
        vectors = list(map(_per_element, encoder.in_field("vectors")))
        dtypes = {name: getattr(torch, dtype) for name, (dtype, _) in encoder.fields.items()}
        self.scalars = _scaler(map(_with_trend, scalars), dtypes["scalars"])
        self.vectors = _scaler(vectors, dtypes["vectors"])
        self.image = _scaler(images, dtypes["image"])
        self._scalar_clipper = Clipper(scalars, dtypes["scalars"])
        self._vector_clipper = Clipper(vectors, dtypes["vectors"])
        self._image_clipper = Clipper(images, dtypes["image"])
        self.signal = _scaler([encoder.signal] if encoder.signal else [], torch.float32)
        self.readings = ReadingsCleaner(encoder.signal or SignalInput(()))
        self.targets = TargetsScaler(encoder.targets)
        firsts = itertools.accumulate((item.size for item in scalars), initial=0)
        self._flagged = [at for at, item in zip(firsts, scalars, strict=False) if item.flagged]
        dated = any(item.cycles or item.gaps for item in scalars)
        self.calendar = Calendar(encoder) if dated else None
        self._vector_sizes = [item.size for item in vectors]
        self._flagged_vectors = [index for index, item in enumerate(vectors) if item.flagged]
        self._image_input = images[0] if images else None
        self._tensor_shapes = encoder.schema.tensors

    def numbers(self, scalars: Tensor, vectors: Tensor) -> Tensor:
        """Make `Batch.numbers` of raw scalars, and vectors end to end, NaN where missing."""
        if self._tensor_shapes:
            return vectors.new_zeros(vectors.shape[0], 0)
        parts = []
        if scalars.shape[1]:
            scaled = self.scalars(self._scalar_clipper(scalars))
            parts.append(_zero_if_missing(soft_clip(scaled)))
        if vectors.shape[1]:
            parts.append(self._scaled_vectors(vectors))
        if self._flagged:
            parts.append(scalars[:, self._flagged].isnan().float())
        for index in self._flagged_vectors:
            vector = vectors.split(self._vector_sizes, dim=1)[index]
            parts.append(vector.isnan().any(1, keepdim=True).float())
        if self.calendar is not None:
            parts.append(self.calendar(scalars))
        return parts[0] if len(parts) == 1 else torch.cat([vectors[:, :0].float(), *parts], dim=1)

    def tensors(self, vectors: Tensor) -> tuple[Tensor, ...]:
        """Make `Batch.tensors` from the same vectors as `numbers` takes."""
        if not self._tensor_shapes:
            return ()
        parts = self._scaled_vectors(vectors).split(self._vector_sizes, dim=1)
        return tuple(p.reshape(-1, *s) for p, s in zip(parts, self._tensor_shapes, strict=True))

    def images(self, pixels: Tensor) -> Tensor | None:
        """Map (rows, values) in the column's own order to (rows, channels, height, width)."""
        if self._image_input is None:
            return None
        channels, height, width = self._image_input.image_shape
        if self._image_input.channels_first:
            pixels = pixels.reshape(-1, channels, height, width).permute(0, 2, 3, 1)
        scaled = self.image(self._image_clipper(pixels.reshape(-1, height, width, channels)))
        return _zero_if_missing(scaled).permute(0, 3, 1, 2).contiguous()

    def _scaled_vectors(self, vectors: Tensor) -> Tensor:
        return _zero_if_missing(self.vectors(self._vector_clipper(vectors)))


def _zero_if_missing(scaled: Tensor) -> Tensor:
    return scaled.float().nan_to_num(0.0, FURTHEST_SPREADS, -FURTHEST_SPREADS)


def _with_trend(item: Input) -> Input:
    """A time that has no trend is scaled to nothing."""
    return item if item.trend else replace(item, scale=(math.inf,) * len(item.scale))


def _per_element(item: Input) -> Input:
    repeats = item.size if len(item.scale) == 1 else 1
    return replace(item, center=item.center * repeats, scale=item.scale * repeats)


def _scaler(items: Iterable, dtype: torch.dtype) -> Scaler:
    items = list(items)
    center = (value for item in items for value in item.center)
    return Scaler(center, (value for item in items for value in item.scale), dtype)
