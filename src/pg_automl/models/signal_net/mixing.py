"""Augmentation that blends a signal's channels, as a sensor mounted a little differently would."""

from __future__ import annotations

import torch
from torch import Tensor

from pg_automl.models import whole_batch
from pg_automl.models.batch import Signals


class Mixed(Signals):
    """Each row's channels gain a random blend of them all, of about `amount` times their size."""

    def __init__(self, signals: Signals, amount: float) -> None:
        self._signals = signals
        self.lengths = signals.lengths
        self.sizes = signals.sizes
        rows, channels = signals.mean.shape
        noise = whole_batch.drawn(
            lambda count: signals.mean.new_empty(count, channels, channels).normal_(), rows
        )
        self._blend = amount * channels**-0.5 * noise
        self._blend.diagonal(dim1=1, dim2=2).add_(1)
        self.mean = _blended(signals.mean[:, None], self._blend)[:, 0]
        # As if the channels were independent: the true spread would take a pass over the signal.
        self.spread = _blended(signals.spread[:, None] ** 2, self._blend**2)[:, 0].sqrt()

    def padded(self) -> Tensor:
        return _blended(self._signals.padded(), self._blend)

    def read(self, row: int, start: int, stop: int) -> Tensor:
        return _blended(self._signals.read(row, start, stop), self._blend[row])


def _blended(values: Tensor, blend: Tensor) -> Tensor:
    with torch.autocast(values.device.type, enabled=False):
        return values @ blend
