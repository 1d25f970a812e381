"""A convolution whose stride equals its kernel, computed as a matrix product.

Such a convolution sees the signal as frames that do not overlap. Readings are stored time first,
so the frames are the rows of a view, and nothing is copied.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional

from pg_automl.models.batch import Signals
from pg_automl.models.signal_net.inputs import divisor

CHUNK_VALUES = 2**20
"""How many numbers of a signal are read at a time."""


@dataclass(frozen=True)
class Frames:
    """One row's signal, cut into frames of `kernel` readings. Beyond its ends it is zero."""

    signals: Signals
    row: int
    length: int
    """Where the signal is taken to end."""
    kernel: int
    origin: int = 0
    """The reading at which frame 0 starts; negative for zeros in front."""
    standardise: bool = False

    def chunks(self, first: int, last: int) -> Iterator[tuple[slice, Tensor]]:
        """Frames `first` to `last` as matrices, each with its place in that range.

        Each is valid until the next. Frames wholly outside the signal are left out.
        """
        channels = self.signals.mean.shape[1]
        step = max(1, CHUNK_VALUES // (self.kernel * channels))
        begin = max(first, -self.origin // self.kernel)
        end = min(last, -((self.origin - self.length) // self.kernel))
        # A frame that needs padding is read alone, so that no whole chunk is copied for it.
        cuts = {*range(begin, end, step), end}
        if self.origin + begin * self.kernel < 0:
            cuts.add(begin + 1)
        if self.origin + end * self.kernel > self.length:
            cuts.add(end - 1)
        edges = sorted(cut for cut in cuts if begin <= cut <= end)
        standardise = self._standardiser(min(step, max(end - begin, 0)))
        for low, high in pairwise(edges):
            start = self.origin + low * self.kernel
            stop = self.origin + high * self.kernel
            before = max(0, -start)
            after = max(0, stop - self.length)
            values = standardise(self.signals.read(self.row, start + before, stop - after))
            if before or after:
                values = functional.pad(values.view(-1, channels), (0, 0, before, after))
            yield slice(low - first, high - first), values.view(high - low, -1)

    def _standardiser(self, frames: int) -> Callable[[Tensor], Tensor]:
        """Return a buffer for at most so many frames.

        A new one each time would fragment the heap.
        """
        if not self.standardise:
            return lambda values: values
        # Broadcasting over a few channels does not vectorise; over a whole frame it does.
        mean = self.signals.mean[self.row].repeat(self.kernel)
        gain = divisor(self.signals.spread[self.row]).reciprocal().repeat(self.kernel)
        buffer = mean.new_empty(frames * len(mean))

        def standardise(values: Tensor) -> Tensor:
            width = min(values.numel(), len(mean))
            into = buffer[: values.numel()].view(-1, width)
            return torch.sub(values.view(-1, width), mean[:width], out=into).mul_(gain[:width])

        return standardise


class _Product(torch.autograd.Function):
    """Frames times weights. Autograd would keep every chunk; this reads them a second time."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, frames: Frames, first: int, last: int) -> Tensor:
        ctx.source = (frames, first, last)
        ctx.shape = weight.shape
        product = weight.new_zeros(last - first, len(weight))
        for place, chunk in frames.chunks(first, last):
            torch.mm(chunk, weight.T, out=product[place])
        return product

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        frames, first, last = ctx.source
        total = gradient.new_zeros(ctx.shape)
        gradient = gradient.contiguous()
        for place, chunk in frames.chunks(first, last):
            total.addmm_(gradient[place].T, chunk)
        return total, None, None, None


def compress(
    layers: Sequence[nn.Linear], frames: Frames, first: int, last: int
) -> tuple[Tensor, ...]:
    """Return each layer applied to frames `first` to `last`, in one pass, as (frames, outputs)."""
    weight = torch.cat([layer.weight for layer in layers])
    bias = torch.cat([layer.bias for layer in layers])
    product: Tensor = _Product.apply(weight, frames, first, last)
    return (product + bias).chunk(len(layers), dim=1)
