"""The default form: compress, convolve, and pool every stage over time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from pg_automl.core.schema import Schema, SignalShape
from pg_automl.models.activations import activation
from pg_automl.models.batch import Batch, Signals
from pg_automl.models.family import Params
from pg_automl.models.signal_net import inputs
from pg_automl.models.signal_net.compressing import Compressing, dense
from pg_automl.models.signal_net.compressor import Frames, compress

LONG = 2**17
"""From this many numbers in a typical signal, reading it is most of the work."""
_PADDED_VALUES = 2**20
"""A batch of more numbers than this is read by range."""
_SPAN_FRAMES = 2**14
"""How many frames of a long signal are activated and pooled at a time."""
_KEPT_FRAMES = 2**17
"""A batch of more frames than this recomputes them for the backward pass."""
_TYPICAL_STEPS, _MOST_STEPS = 1024, 8192


@dataclass(frozen=True)
class Layout:
    """The sizes that follow from the signals where the caller gives none."""

    kernel: int
    width: int
    pool: int

    @staticmethod
    def of(params: Params, shape: SignalShape) -> Layout:
        kernel = params["compressor_kernel_size"] or default_kernel(shape)
        width = params["conv_width"] or (16 if is_long(shape) else 64)
        excess = max(shape.median / _TYPICAL_STEPS, shape.longest / _MOST_STEPS) / kernel
        return Layout(kernel, width, params["compressor_pool_size"] or math.ceil(excess))

    @property
    def compressed_width(self) -> int:
        return self.width if self.pool == 1 else 2 * self.width


def is_long(shape: SignalShape) -> bool:
    return shape.median * shape.channels >= LONG


def default_kernel(shape: SignalShape) -> int:
    """The power of two that leaves a typical signal about 128 frames."""
    return int(2 ** min(7, max(0, round(math.log2(max(1, shape.median) / 128)))))


@dataclass(frozen=True)
class Compressed:
    values: Tensor
    """(rows, width, steps). What follows a row's end is arbitrary but finite."""
    lengths: Tensor


class Pooled(Compressing):
    def __init__(self, params: Params, schema: Schema) -> None:
        super().__init__(params, schema)
        self.shape = inputs.shape_of(schema)
        self.layout = layout = Layout.of(params, self.shape)
        self.standardise, self.shift = params["sample_scaling"], params["shift"]
        self.compressor = nn.Linear(layout.kernel * self.shape.channels, layout.width)
        self.compressor_act = activation(params["compressor_act"])
        widths = [layout.compressed_width] + [layout.width] * params["conv_depth"]
        self.stages = nn.ModuleList(Stage(width, layout.width, params) for width in widths[:-1])
        self.norm = nn.LayerNorm(2 * sum(widths))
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

    def compress(self, members: Sequence[Pooled], signals: Signals) -> list[Compressed]:
        # Zeros in front move the frames' edges, and unlike a cut they leave any signal whole.
        lead = int(torch.randint(self.layout.kernel, ())) if self.training and self.shift else 0
        frames = inputs.ceiling(signals.lengths + lead, self.layout.kernel)
        if torch.compiler.is_exporting() or self._fits(signals.sizes):
            whole = self._frames(signals, lead)
            values = [member._reduce(member.compressor(whole), frames) for member in members]
        else:
            values = self._by_range(members, signals, lead)
        lengths = inputs.ceiling(frames, self.layout.pool)
        return [Compressed(x.transpose(1, 2), lengths) for x in values]

    def _fits(self, sizes: list[int]) -> bool:
        per_reading = max(self.shape.channels, self.layout.width // self.layout.kernel)
        return max(sizes) * per_reading * len(sizes) <= _PADDED_VALUES or (
            max(sizes) * per_reading <= LONG // 2
        )

    def _frames(self, signals: Signals, lead: int) -> Tensor:
        values = inputs.standardised(signals) if self.standardise else signals.padded()
        return inputs.grouped(values, self.layout.kernel, lead).flatten(2)

    def _by_range(self, members: Sequence[Pooled], signals: Signals, lead: int) -> list[Tensor]:
        kernel, pool, sizes = self.layout.kernel, self.layout.pool, signals.sizes
        span = max(1, _SPAN_FRAMES // pool) * pool
        layers = [member.compressor for member in members]
        recompute = torch.is_grad_enabled() and sum(sizes) > _KEPT_FRAMES * kernel and pool > 1

        def reduce(frames: Frames, first: int, last: int) -> list[Tensor]:
            count = signals.lengths.new_full((1,), last - first)
            parts = zip(members, compress(layers, frames, first, last), strict=True)
            return [member._reduce(part[None], count)[0] for member, part in parts]

        rows = []
        for row, length in enumerate(sizes):
            frames = Frames(signals, row, length, kernel, -lead, self.standardise)
            count = math.ceil((length + lead) / kernel)
            spans = [(frames, first, min(first + span, count)) for first in range(0, count, span)]
            pieces = [
                checkpoint(reduce, *each, use_reentrant=False) if recompute else reduce(*each)
                for each in spans
            ]
            rows.append([torch.cat(member) for member in zip(*pieces, strict=True)])
        return [
            nn.utils.rnn.pad_sequence(list(member), batch_first=True)
            for member in zip(*rows, strict=True)
        ]

    def _reduce(self, x: Tensor, lengths: Tensor) -> Tensor:
        """Activate (rows, frames, width), then keep the mean and maximum of each `pool` frames."""
        x = self.compressor_act(x)
        if self.layout.pool == 1:
            return x
        mask = inputs.grouped(
            inputs.inside(lengths, x.shape[1])[..., None].to(x.dtype), self.layout.pool
        )
        x = inputs.grouped(x, self.layout.pool) * mask
        count = mask.sum(2)
        peak = (x + (mask - 1) * _far(x)).amax(2) * count.clamp(max=1)
        return torch.cat([x.sum(2) / count.clamp(min=1), peak], dim=2)

    def finish(self, compressed: Compressed, batch: Batch) -> Tensor:
        x, lengths = compressed.values, compressed.lengths
        x, statistics = _pool(x, lengths)
        for stage in self.stages:
            lengths = inputs.ceiling(lengths, stage.stride)
            x, more = _pool(stage(x), lengths)
            statistics += more
        summary = inputs.summary(inputs.signals_of(batch), self.shape)
        side = self.side(torch.cat([inputs.scalars(batch, self.schema), summary], dim=1))
        joined = torch.cat([self.dropout(self.norm(torch.cat(statistics, dim=1))), side], dim=1)
        return self.activate(self.output(self.ff(joined)))


class Stage(nn.Module):
    """A convolution that leaves ceil(steps / stride) steps, so never none."""

    def __init__(self, before: int, width: int, params: Params) -> None:
        super().__init__()
        kernel, self.stride = params["conv_kernel_size"], params["conv_stride"]
        self.padding = ((kernel - 1) // 2, kernel // 2)
        self.conv = nn.Conv1d(before, width, kernel, self.stride)
        self.norm = nn.LayerNorm(width) if params["conv_norm"] else None
        self.act = activation(params["conv_act"])

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv(functional.pad(x, self.padding))
        if self.norm is not None:
            x = self.norm(x.transpose(1, 2)).transpose(1, 2)
        activated: Tensor = self.act(x)
        return activated


def _far(x: Tensor) -> float:
    return torch.finfo(x.dtype).max / 2


def _pool(x: Tensor, lengths: Tensor) -> tuple[Tensor, list[Tensor]]:
    """`x` with zeros after each row's end, and its mean and maximum before that."""
    mask = inputs.inside(lengths, x.shape[2])[:, None].to(x.dtype)
    x = x * mask
    return x, [x.sum(2) / lengths[:, None], (x + (mask - 1) * _far(x)).max(2).values]


def pooled_cost(params: Params, schema: Schema) -> float:
    shape = inputs.shape_of(schema)
    layout = Layout.of(params, shape)
    steps = shape.median / (layout.kernel * layout.pool)
    total = float(shape.median * shape.channels * layout.width)
    for _ in range(params["conv_depth"]):
        steps /= params["conv_stride"]
        total += steps * params["conv_kernel_size"] * layout.width**2
    pooled = 2 * layout.width * (1 + params["conv_depth"])
    return total + params["ff_width"] * (pooled + params["ff_depth"] * params["ff_width"])
