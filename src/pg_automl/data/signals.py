"""A shard's signals on a segment: held whole where they fit, else read from disk by range."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from pg_automl.data.preprocessor import Scaler
from pg_automl.models.batch import Signals

_TILE = 256


class SignalFile:
    """(readings, channels) of a whole shard, standardised as they are read."""

    def __init__(self, path: Path, scaler: Scaler, device: torch.device, resident: bool) -> None:
        self._path, self._device = path, device
        self.channels = len(scaler.center)
        # Broadcasting over a last dimension of three or five defeats the vector units.
        self._center = scaler.center.repeat(_TILE)
        self._factor = scaler.scale.reciprocal().repeat(_TILE)
        self._buffer = torch.empty(0)
        self._whole: Tensor | None = None
        if resident:
            self._whole = self.read(0, path.stat().st_size // 4 // self.channels)
            self._buffer = torch.empty(0)

    def read(self, start: int, stop: int) -> Tensor:
        """Valid until the next read. Dask counts mapped pages as memory, so nothing is mapped."""
        if self._whole is not None:
            return self._whole[start:stop]
        size, tile = (stop - start) * self.channels, len(self._center)
        padded = -(-size // tile) * tile
        if len(self._buffer) < padded:
            self._buffer = torch.empty(padded)
        rest = self._buffer.numpy()[:size].data.cast("B")
        with self._path.open("rb", buffering=0) as file:
            file.seek(start * self.channels * 4, os.SEEK_SET)
            while rest:
                count = file.readinto(rest)
                if not count:
                    raise EOFError(f"{self._path.name} is cut short")
                rest = rest[count:]
        self._buffer[:padded].view(-1, tile).sub_(self._center).mul_(self._factor)
        return self._buffer[:size].view(-1, self.channels).to(self._device, non_blocking=True)

    def gather(self, starts: list[int], sizes: list[int]) -> Tensor:
        """(len(starts), longest, channels), padded with zeros."""
        padded = torch.zeros(len(starts), max(sizes), self.channels, device=self._device)
        for row, (start, size) in enumerate(zip(starts, sizes, strict=True)):
            padded[row, :size] = self.read(start, start + size)
        return padded

    def windows(self, starts: np.ndarray, size: int) -> Tensor:
        if self._whole is None:
            return self.gather(starts.tolist(), [size] * len(starts))
        places = torch.from_numpy(starts[:, None] + np.arange(size))
        return self._whole[places.to(self._device, non_blocking=True)]


class ShardSignals(Signals):
    def __init__(
        self, file: SignalFile, starts: list[int], sizes: list[int], mean: Tensor, spread: Tensor
    ) -> None:
        self._file, self._starts = file, starts
        self.sizes, self.mean, self.spread = sizes, mean, spread
        self.lengths = torch.tensor(sizes).to(mean.device, non_blocking=True)
        self._padded: Tensor | None = None

    def padded(self) -> Tensor:
        if self._padded is None:
            self._padded = self._file.gather(self._starts, self.sizes)
        return self._padded

    def read(self, row: int, start: int, stop: int) -> Tensor:
        return self._file.read(self._starts[row] + start, self._starts[row] + stop)
