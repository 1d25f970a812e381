"""An `Encoder`'s scaling as a torch module, the same in training, prediction and export."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from pg_automl.data.encoder import Encoder, Input, SignalInput
from pg_automl.data.targets.scaler import TargetsScaler
from pg_automl.data.values.calendar import Calendar, soft_clip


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
        """Rounded as readings are, so that a constant channel equals its own mean exactly."""
        return (values - self.center) * self.scale.reciprocal()


class Limits(nn.Module):
    """Makes absurd values missing, along the last dimension."""

    low: Tensor
    high: Tensor

    def __init__(self, items: Sequence[Input | SignalInput], dtype: torch.dtype) -> None:
        super().__init__()
        self._any = any(item.low for item in items)
        low = [x for item in items for x in item.low or [-math.inf] * len(item.scale)]
        high = [x for item in items for x in item.high or [math.inf] * len(item.scale)]
        self.register_buffer("low", torch.tensor(low, dtype=torch.float64).to(dtype))
        self.register_buffer("high", torch.tensor(high, dtype=torch.float64).to(dtype))

    def forward(self, values: Tensor) -> Tensor:
        if not self._any:
            return values
        return values.masked_fill((values < self.low) | (values > self.high), torch.nan)


class ReadingsCleaner(nn.Module):
    """From raw readings to those that a shard holds, as `sources.SignalCopier` does."""

    origin: Tensor
    typical: Tensor

    def __init__(self, signal: SignalInput) -> None:
        super().__init__()
        self.dtype = torch.float64 if signal.origin else torch.float32
        """Of the raw readings."""
        self._limits = Limits([signal], self.dtype)
        self.register_buffer("origin", torch.tensor(signal.origin, dtype=torch.float64))
        typical = signal.typical or [math.nan] * len(signal.channels)
        self.register_buffer("typical", torch.tensor(typical, dtype=torch.float32))

    def forward(self, readings: Tensor) -> Tensor:
        readings = self._limits(readings)
        return (readings - self.origin if len(self.origin) else readings).float()


class Preprocessor(nn.Module):
    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        scalars, images = encoder.in_field("scalars"), encoder.in_field("image")
        vectors = list(map(_per_element, encoder.in_field("vectors")))
        dtypes = {name: getattr(torch, dtype) for name, (dtype, _) in encoder.fields.items()}
        self.scalars = _scaler(map(_with_trend, scalars), dtypes["scalars"])
        self.vectors = _scaler(vectors, dtypes["vectors"])
        self.image = _scaler(images, dtypes["image"])
        self._scalar_limits = Limits(scalars, dtypes["scalars"])
        self._vector_limits = Limits(vectors, dtypes["vectors"])
        self._image_limits = Limits(images, dtypes["image"])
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
        """Raw scalars, and vectors end to end, with NaN where missing."""
        if self._tensor_shapes:
            return vectors.new_zeros(vectors.shape[0], 0)
        scalars, vectors = self._scalar_limits(scalars), self._vector_limits(vectors)
        parts = []
        if scalars.shape[1]:
            parts.append(soft_clip(self.scalars(scalars)).float().nan_to_num(0.0, 0.0, 0.0))
        if vectors.shape[1]:
            parts.append(self.vectors(vectors).float().nan_to_num(0.0, 0.0, 0.0))
        if self._flagged:
            parts.append(scalars[:, self._flagged].isnan().float())
        for index in self._flagged_vectors:
            vector = vectors.split(self._vector_sizes, dim=1)[index]
            parts.append(vector.isnan().any(1, keepdim=True).float())
        if self.calendar is not None:
            parts.append(self.calendar(scalars))
        return parts[0] if len(parts) == 1 else torch.cat([vectors[:, :0].float(), *parts], dim=1)

    def tensors(self, vectors: Tensor) -> tuple[Tensor, ...]:
        """`Batch.tensors`, from the same vectors as `numbers` takes."""
        if not self._tensor_shapes:
            return ()
        parts = self.vectors(vectors).nan_to_num(0.0, 0.0, 0.0).split(self._vector_sizes, dim=1)
        return tuple(p.reshape(-1, *s) for p, s in zip(parts, self._tensor_shapes, strict=True))

    def images(self, pixels: Tensor) -> Tensor | None:
        """From (rows, values) in the column's own order to (rows, channels, height, width)."""
        if self._image_input is None:
            return None
        channels, height, width = self._image_input.image_shape
        if self._image_input.channels_first:
            pixels = pixels.reshape(-1, channels, height, width).permute(0, 2, 3, 1)
        scaled = self.image(self._image_limits(pixels.reshape(-1, height, width, channels))).float()
        return scaled.nan_to_num(0.0, 0.0, 0.0).permute(0, 3, 1, 2).contiguous()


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
