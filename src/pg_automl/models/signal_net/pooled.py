"""The default form: compress, convolve, and pool every stage over time."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from pg_automl.common.schema import Schema, SignalShape
from pg_automl.models import whole_batch
from pg_automl.models.activations import activation
from pg_automl.models.batch import Batch, Signals
from pg_automl.models.family import Params
from pg_automl.models.signal_net import inputs
from pg_automl.models.signal_net.compressing import Compressing, dense
from pg_automl.models.signal_net.compressor import Frames, compress
from pg_automl.models.signal_net.mixing import Mixed
from pg_automl.models.signal_net.spans import recomputed
from pg_automl.models.signal_net.stages import BatchNorm, Stage, mean_and_peak

LONG = 2**17
"""From this many numbers in a typical signal, reading it is most of the work."""
_PADDED_VALUES = 2**20
"""A batch of more numbers than this is read by range."""
_SPAN_FRAMES = 2**14
"""How many frames of a long signal are activated and pooled at a time."""
_KEPT_FRAMES = 2**17
"""A batch of more frames than this recomputes them for the backward pass."""
_TYPICAL_STEPS = 1024
"""Pooling leaves the median signal at most this long, which bounds a step's time."""
_MOST_STEPS = 8192
"""Pooling leaves the longest signal at most this long, which bounds a step's memory."""


@dataclass(frozen=True)
class Sizes:
    """The sizes that follow from the signals where the caller gives none."""

    kernel: int
    width: int
    pool: int

    @staticmethod
    def of(params: Params, shape: SignalShape) -> Sizes:
        kernel = params["compressor_kernel_size"] or default_kernel(shape)
        width = params["conv_width"] or (16 if is_long(shape) else 48)
        excess = max(shape.median / _TYPICAL_STEPS, shape.longest / _MOST_STEPS) / kernel
        return Sizes(kernel, width, params["compressor_pool_size"] or math.ceil(excess))

    @property
    def compressed_width(self) -> int:
        return self.width if self.pool == 1 else 2 * self.width


def is_long(shape: SignalShape) -> bool:
    return shape.median * shape.channels >= LONG


def default_kernel(shape: SignalShape) -> int:
    """Return the power of two that leaves a typical signal about 128 frames."""
    return int(2 ** min(7, max(0, round(math.log2(max(1, shape.median) / 128)))))


@dataclass(frozen=True)
class Compressed:
    values: Tensor
    """(rows, steps, width), zero past each row's end."""
    lengths: Tensor


class Pooled(Compressing):
    def __init__(self, params: Params, schema: Schema) -> None:
        super().__init__(params, schema)
        self.shape = inputs.shape_of(schema)
        self.layout = layout = Sizes.of(params, self.shape)
        self.standardise = params["sample_scaling"]
        self.stride = params["conv_stride"]
        self.shift = layout.kernel - 1 if params["shift"] else 0
        self.crop = params["crop"]
        self.mix = params["mix"]
        self.compressor = nn.Linear(layout.kernel * self.shape.channels, layout.width)
        self.compressor_act = activation(params["compressor_act"])
        widths = [layout.compressed_width] + [layout.width] * params["conv_depth"]
        self.stages = nn.ModuleList(Stage(width, layout.width, params) for width in widths[:-1])
        self.norm = (BatchNorm if params["conv_norm"] else nn.LayerNorm)(2 * sum(widths))
        self.side = dense(
            inputs.scalar_width(schema) + inputs.summary_width(self.shape),
            params["param_ff_width"],
            1 + params["param_ff_depth"],
            params["param_ff_act"],
        )
        self.dropout = nn.Dropout(params["dropout"])
        joined = 2 * sum(widths) + params["param_ff_width"]
        self.ff = dense(joined, params["ff_width"], 1 + params["ff_depth"], params["ff_act"])
        self.output = nn.Linear(params["ff_width"], schema.outputs)

    def inherit(self, weights: Mapping[str, Tensor]) -> None:
        """A narrower kernel gets zeros at both ends, as the padding grows at both."""
        weights = dict(weights)
        for index, stage in enumerate(self.stages):
            assert isinstance(stage, Stage)
            name = f"stages.{index}.conv.weight"
            side = (stage.conv.in_features - weights[name].shape[1]) // 2
            weights[name] = nn.functional.pad(weights[name], (side, side))
        self.load_state_dict(weights)

    def augmented(self, batch: Batch) -> Batch:
        if not (self.training and self.mix):
            return batch
        return replace(batch, signal=Mixed(inputs.signals_of(batch), self.mix))

    def compress(self, members: Sequence[Pooled], signals: Signals) -> list[Compressed]:
        parts = None
        lengths = signals.lengths
        if self.training and (self.shift or self.crop):
            parts = self._random_parts(signals.sizes)
            lengths = torch.tensor([len(part) for part in parts]).to(lengths, non_blocking=True)
        frames = inputs.ceiling(lengths, self.layout.kernel)
        if torch.compiler.is_exporting() or self._fits(signals.sizes):
            whole = self._frames(signals, parts)
            values = [member._reduce(member.compressor(whole), frames) for member in members]
        else:
            values = self._by_range(members, signals, parts or [*map(range, signals.sizes)])
        return [Compressed(x, inputs.ceiling(frames, self.layout.pool)) for x in values]

    def finish(self, compressed: Compressed, batch: Batch) -> Tensor:
        x = compressed.values
        lengths = compressed.lengths
        statistics = [mean_and_peak(x, _mask(lengths, x.shape[1], x))]
        for stage in self.stages:
            lengths = inputs.ceiling(lengths, self.stride)
            mask = _mask(lengths, (x.shape[1] + self.stride - 1) // self.stride, x)
            x = stage(x, mask)
            statistics.append(mean_and_peak(x, mask))
        summary = inputs.summary(inputs.signals_of(batch), self.shape)
        side = self.side(torch.cat([inputs.scalars(batch, self.schema), summary], dim=1))
        joined = torch.cat([self.dropout(self.norm(torch.cat(statistics, dim=1))), side], dim=1)
        return self.activate(self.output(self.ff(joined)))

    def _random_parts(self, sizes: list[int]) -> list[range]:
        """Return the readings of each row to train on.

        Cropping keeps one share of all, so that the batch is no more ragged than it was.
        """
        share = torch.rand(1).item()
        draws = whole_batch.drawn(torch.rand, len(sizes)).tolist()
        parts = []
        for size, draw in zip(sizes, draws, strict=True):
            kept = math.ceil(size * (1 - self.crop * share))
            start = int(draw * (max(size - kept, min(self.shift, size // 4)) + 1))
            parts.append(range(start, min(size, start + kept)))
        return parts

    def _fits(self, sizes: list[int]) -> bool:
        longest = max(sizes) * max(self.shape.channels, self.layout.width // self.layout.kernel)
        return longest * len(sizes) <= _PADDED_VALUES or longest <= LONG // 2

    def _frames(self, signals: Signals, parts: list[range] | None) -> Tensor:
        values = inputs.standardised(signals) if self.standardise else signals.padded()
        if parts:
            cut = [row[part.start : part.stop] for row, part in zip(values, parts, strict=True)]
            values = nn.utils.rnn.pad_sequence(cut, batch_first=True)
        return inputs.grouped(values, self.layout.kernel).flatten(2)

    def _by_range(
        self, members: Sequence[Pooled], signals: Signals, parts: list[range]
    ) -> list[Tensor]:
        kernel = self.layout.kernel
        pool = self.layout.pool
        span = max(1, _SPAN_FRAMES // pool) * pool
        layers = [member.compressor for member in members]
        owners = layers + [member.compressor_act for member in members]
        parameters = [parameter for owner in owners for parameter in owner.parameters()]
        many = sum(signals.sizes) > _KEPT_FRAMES * kernel

        def reduce(frames: Frames, count: int, first: int) -> Tensor:
            last = min(first + span, count)
            length = signals.lengths.new_full((1,), last - first)
            products = zip(members, compress(layers, frames, first, last), strict=True)
            return torch.cat([member._reduce(x[None], length) for member, x in products])

        rows = []
        for row, part in enumerate(parts):
            count = math.ceil(len(part) / kernel)
            frames = Frames(signals, row, part.stop, kernel, part.start, self.standardise)
            work = functools.partial(reduce, frames, count)
            starts = range(0, count, span)
            if many and pool > 1:
                rows.append(recomputed(work, starts, math.ceil(count / pool), parameters).unbind())
            else:
                rows.append(torch.cat([work(start) for start in starts], dim=1).unbind())
        return [
            nn.utils.rnn.pad_sequence(list(member), batch_first=True)
            for member in zip(*rows, strict=True)
        ]

    def _reduce(self, x: Tensor, lengths: Tensor) -> Tensor:
        """Activate (rows, frames, width), then keep the mean and maximum of each `pool` frames."""
        mask = _mask(lengths, x.shape[1], x)
        pool = self.layout.pool
        x = self.compressor_act(x) * mask
        return (
            x if pool == 1 else mean_and_peak(inputs.grouped(x, pool), inputs.grouped(mask, pool))
        )


def _mask(lengths: Tensor, steps: int, like: Tensor) -> Tensor:
    return inputs.inside(lengths, steps)[..., None].to(like.dtype)


def pooled_cost(params: Params, schema: Schema) -> float:
    shape = inputs.shape_of(schema)
    layout = Sizes.of(params, shape)
    steps = shape.median / (layout.kernel * layout.pool)
    total = float(shape.median * shape.channels * layout.width)
    for _ in range(params["conv_depth"]):
        steps /= params["conv_stride"]
        total += steps * params["conv_kernel_size"] * layout.width**2
    pooled = 2 * layout.width * (1 + params["conv_depth"])
    return total + params["ff_width"] * (pooled + params["ff_depth"] * params["ff_width"])
