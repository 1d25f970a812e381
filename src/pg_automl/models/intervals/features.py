"""QUANT's features (Dempster, Schmidt and Webb, 2024): quantiles of halves, quarters and so on of
a signal, of its first two differences and of its spectrum."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pg_automl.common.schema import Schema
from pg_automl.models.batch import Batch

_SHORTEST = 8
"""A shorter signal is stretched, so that its differences and spectrum exist."""
_SMOOTHING = 5
"""Readings in the moving mean of the first difference."""
_PADDED_VALUES = 1 << 22
"""A batch that would be larger when padded is described a row at a time."""


@dataclass(frozen=True)
class IntervalFeatures:
    """Maps a `Batch` to (rows, `width`): its numbers, then what `describe` says of its signals."""

    numbers: int
    channels: int
    length: int
    """Every signal is stretched or squeezed to this."""
    depth: int
    """Sizes of interval: the whole, halves, quarters..."""
    spacing: int
    """Readings of an interval for each of its quantiles."""

    @staticmethod
    def within(schema: Schema, depth: int, spacing: int, most: int) -> IntervalFeatures:
        """Return at most `most` features, if need be by fewer quantiles and then intervals."""
        assert schema.signal
        shape = schema.numbers, schema.signal.channels, max(schema.signal.median, _SHORTEST)
        found = IntervalFeatures(*shape, depth, spacing)
        while found.width - schema.numbers > most:
            if spacing < max(found.length >> depth, 4) * 2 or (depth == 1 and spacing < shape[2]):
                spacing += max(spacing // 4, 1)
            elif depth > 1:
                depth -= 1
            else:
                break
            found = IntervalFeatures(*shape, depth, spacing)
        return found

    @property
    def width(self) -> int:
        def count(length: int) -> int:
            levels = _levels(length, self.depth, self.spacing)
            return sum(len(intervals) * len(ranks) for intervals, ranks, _ in levels)

        spectrum = self._transformed // 2 + 1
        return self.numbers + 1 + self.channels * (3 * count(self.length) + count(spectrum))

    def __call__(self, batch: Batch) -> Tensor:
        signals = batch.signal
        assert signals
        if torch.compiler.is_exporting() or (
            max(signals.sizes) * len(batch) * self.channels <= _PADDED_VALUES
        ):
            described = self.describe(signals.padded(), signals.lengths)
        else:  # some are far longer than any in training
            described = torch.cat(
                [
                    self.describe(signals.read(row, 0, size)[None], signals.lengths[row, None])
                    for row, size in enumerate(signals.sizes)
                ]
            )
        return torch.cat([batch.numbers, described], 1)

    def describe(self, padded: Tensor, lengths: Tensor) -> Tensor:
        """Return the quantiles.

        They are found in float64, so that every runtime rounds to the same side of a tree's
        threshold.
        """
        series = self._resampled(padded, lengths)
        half = _SMOOTHING // 2
        slopes = self._shifted(series, half + 1) - self._shifted(series, -half)
        bends = self._shifted(series, 1) + self._shifted(series, -1) - 2 * series
        parts = torch.view_as_real(torch.fft.rfft(series, self._transformed))
        spectrum = parts.square().sum(-1).sqrt()
        views = torch.cat([series, slopes, bends], 1), spectrum
        quantiles = [level for view in views for level in self._quantiles(view.float())]
        return torch.cat([lengths[:, None].float(), *quantiles], 1)

    @property
    def _transformed(self) -> int:
        return self.length

    def _resampled(self, padded: Tensor, lengths: Tensor) -> Tensor:
        """Return (rows, channels, `length`), by linear interpolation."""
        last = (lengths - 1)[:, None, None]
        steps = torch.arange(self.length, device=padded.device)
        before = steps * last // (self.length - 1)
        shares = (steps * last - before * (self.length - 1)).double() / (self.length - 1)
        low, high = (
            padded.mT.gather(2, places.expand(-1, self.channels, -1)).double()
            for places in (before, (before + 1).minimum(last))
        )
        return low + shares * (high - low)

    def _shifted(self, series: Tensor, by: int) -> Tensor:
        places = np.clip(np.arange(self.length) + by, 0, self.length - 1)
        return series.index_select(2, torch.from_numpy(places).to(series.device))

    def _quantiles(self, view: Tensor) -> list[Tensor]:
        found = []
        for level in _levels(view.shape[2], self.depth, self.spacing):
            intervals, ranks, centred = (torch.from_numpy(x).to(view.device) for x in level)
            values = view.index_select(2, intervals.flatten()).unflatten(2, intervals.shape)
            means = values.double().mean(3, keepdim=True).float()
            found.append((values.sort().values.index_select(3, ranks) - centred * means).flatten(1))
        return found


@functools.lru_cache(maxsize=16)
def _levels(length: int, depth: int, spacing: int) -> list[tuple[np.ndarray, ...]]:
    """Return three arrays for each size of interval.

    They hold the places of the intervals, which overlap by half; the ranks of their quantiles; and
    which quantiles are taken from the interval's mean, as every second one is.
    """
    levels: list[tuple[np.ndarray, ...]] = []
    for level in range(min(depth, length.bit_length())):
        size = -(-length // 2**level)
        starts = np.unique(np.linspace(0, length - size, 2 ** (level + 1) - 1).round())
        count = 1 + (size - 1) // spacing
        ranks = np.linspace(0, size - 1, count).round() if count > 1 else np.array([size // 2])
        intervals = starts.astype(np.int64)[:, None] + np.arange(size)
        levels.append((intervals, ranks.astype(np.int64), np.arange(count, dtype=np.float32) % 2))
    return levels
