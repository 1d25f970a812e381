"""What a network is given: some rows, encoded and on its device."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from pg_automl.models.history import SeriesHistory
from pg_automl.models.readings import ScaledReadings


class Signals(ABC):
    """The signals of a batch, standardised per channel with the training rows' statistics.

    Short ones are taken whole with `padded`. One may be larger than memory, so a network that
    accepts long signals takes them by range with `read`.
    """

    lengths: Tensor
    """(rows,) int64."""
    sizes: list[int]
    """The lengths again, on the host."""
    mean: Tensor
    """(rows, channels): each signal's own mean, in the units that `read` returns."""
    spread: Tensor
    """(rows, channels): each signal's own standard deviation, likewise. It may be zero."""

    @abstractmethod
    def padded(self) -> Tensor:
        """Return (rows, longest, channels), with zeros after each end. Do not write to it."""

    @abstractmethod
    def read(self, row: int, start: int, stop: int) -> Tensor:
        """Return (stop - start, channels), contiguous. Do not write to it; the next `read` may."""


class PaddedSignals(Signals):
    """Signals held in one zero-padded tensor."""

    def __init__(self, values: Tensor, lengths: Tensor) -> None:
        self._values = values
        self.lengths = lengths
        inside = (torch.arange(values.shape[1], device=values.device) < lengths[:, None])[..., None]
        self.mean = values.sum(1) / lengths[:, None]
        deviations = (values - self.mean[:, None]) * inside
        self.spread = (deviations.square().sum(1) / lengths[:, None]).sqrt()

    @property
    def sizes(self) -> list[int]:  # type: ignore[override]
        return self.lengths.tolist()

    def padded(self) -> Tensor:
        return self._values

    def read(self, row: int, start: int, stop: int) -> Tensor:
        return self._values[row, start:stop]


@dataclass
class Batch:
    """Shapes follow the `Schema`; an input that the data lacks has no columns, or is None."""

    numbers: Tensor
    """(rows, numbers) float32: robustly scaled, with missing values imputed."""
    categories: Tensor
    """(rows, categorical columns) int64."""
    signal: Signals | None = None
    image: Tensor | None = None
    """(rows, channels, height, width) float32, standardised per channel."""
    tensors: tuple[Tensor, ...] = ()
    """Each column of unscaled, packed data in its own shape."""
    targets: Tensor | None = None
    """(rows, target columns) float32: class indices, or standardised numbers. NaN is missing."""
    weights: Tensor | None = None
    """(rows,) float32, or None when all rows count the same."""
    following: Tensor | None = None
    """When training an embedding: (rows, window, channels), the window that starts where each
    ends; all NaN where the signal ends first."""
    history: SeriesHistory | None = None
    """In a forecast: the values of each row's series, on the CPU."""
    readings: ScaledReadings | None = None
    """In a search of detectors: each row's reading and those before it, on the CPU."""

    def __len__(self) -> int:
        return self.numbers.shape[0]
