"""The classic form: compress, convolve with tied weights until short, then feed forward."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from pg_automl.common.errors import InvalidParameter, LimitExceeded, NotSupported
from pg_automl.common.schema import Schema
from pg_automl.models.activations import activation
from pg_automl.models.batch import Batch, Signals
from pg_automl.models.family import Params
from pg_automl.models.signal_net.compressing import Compressing, dense
from pg_automl.models.signal_net.compressor import Frames, compress
from pg_automl.models.signal_net.inputs import scalar_width, scalars, shape_of

_MOST_STEPS = 32_768
"""The longest compressed signal that a kernel of 128 may shorten at stride 1."""
_FFT_FROM_KERNEL = 16
"""A shorter kernel is quicker to apply directly."""
_KERNELS_PER_BLOCK = 4
"""Overlap-save wastes one kernel's length in each block."""
_STARTING_NOISE = 0.1
"""Of torch's random weights. Three times as much trained less often, and generalised worse."""


class Classic(Compressing):
    def __init__(self, params: Params, schema: Schema) -> None:
        super().__init__(params, schema)
        shape = shape_of(schema)
        channels = shape.channels
        self.width = params["ff_width"]
        self.kernel = params["compressor_kernel_size"]
        self.chunk = params["compressor_chunk_size"]
        self.compressor = nn.Linear(self.kernel * channels, channels)
        self.compressor_act = activation(params["compressor_act"])
        self.conv = nn.Conv1d(channels, channels, params["conv_kernel_size"], params["conv_stride"])
        if params["conv_stride"] == 1:
            start_near_identity(self.conv)
        self.long_convolution = fft_convolution
        """What applies a long kernel at stride 1. Training on a CPU puts a quicker one here."""
        self.conv_norm = ResponseNorm() if params["conv_norm"] else nn.Identity()
        self.conv_act = activation(params["conv_act"])
        self.combine = nn.Linear(channels, 1)
        self.combine_act = activation(params["channel_combine_act"])
        self.side = None
        joined = self.width
        inputs = scalar_width(schema)
        if inputs:
            side = params["param_ff_width"]
            self.side = dense(inputs, side, 1 + params["param_ff_depth"], params["param_ff_act"])
            joined += side
        self.ff = dense(joined, self.width, 1 + params["ff_depth"], params["ff_act"])
        self.dropout = nn.Dropout(params["dropout"])
        self.output = nn.Linear(self.width, schema.outputs)
        self._steps(shape.longest)

    def _steps(self, length: int) -> int:
        """Return the compressed length of a signal, which is refused if it would take too long."""
        steps = _compressed(length, self.kernel, self.chunk)
        if self.conv.stride[0] > 1 or steps <= self.width:
            return steps
        shrink = self.conv.kernel_size[0] - 1
        if not shrink:
            raise InvalidParameter(
                f"conv_kernel_size 1 with conv_stride 1 never shortens {steps} compressed steps "
                f"to ff_width {self.width}",
                "Raise conv_kernel_size or conv_stride.",
            )
        # Work and memory go as steps² / shrink.
        most = int(_MOST_STEPS * math.sqrt(shrink / 127)) // self.chunk * self.chunk
        if steps > most:
            raise LimitExceeded(
                f"a signal of {length} readings is too long for the classic form at conv_stride 1, "
                f"whose time is quadratic; these settings take {most * self.kernel} readings",
                "Raise conv_stride or compressor_kernel_size, or use the default form.",
            )
        return steps

    def compress(self, members: Sequence[Classic], signals: Signals) -> list[Sequence[Tensor]]:
        if torch.compiler.is_exporting():
            raise NotSupported(
                "the classic form of signal_net cannot be exported: its depth depends on the "
                "length of each signal",
                "Fit the default form.",
            )
        layers = [member.compressor for member in members]
        rows = []
        for row, length in enumerate(signals.sizes):
            steps = self._steps(length)
            origin = -((steps * self.kernel - length) // 2)
            frames = Frames(signals, row, length, self.kernel, origin)
            rows.append(compress(layers, frames, 0, steps))
        return list(zip(*rows, strict=True))

    def finish(self, compressed: Sequence[Tensor], batch: Batch) -> Tensor:
        convolve = self._convolution() if max(map(len, compressed)) > self.width else self.conv
        joined = torch.stack([self._shorten(signal, convolve) for signal in compressed])
        if self.side is not None:
            joined = torch.cat([joined, self.side(scalars(batch, self.schema))], dim=1)
        return self.activate(self.output(self.dropout(self.ff(joined))))

    def _convolution(self) -> Callable[[Tensor], Tensor]:
        if self.conv.stride[0] == 1 and self.conv.kernel_size[0] >= _FFT_FROM_KERNEL:
            return self.long_convolution(self.conv)
        return self.conv

    def _shorten(self, compressed: Tensor, convolve: Callable[[Tensor], Tensor]) -> Tensor:
        x = self.compressor_act(compressed.T.contiguous())
        while x.shape[1] > self.width:
            x = self.conv_act(self.conv_norm(convolve(_centred(x, self.conv.kernel_size[0]))))
        return _centred(self.combine_act(self.combine(x.T)[:, 0]), self.width)


class ResponseNorm(nn.Module):
    """`nn.LocalResponseNorm` on (channels, steps), with a window that spans every channel."""

    def forward(self, x: Tensor) -> Tensor:
        window = 2 * len(x) - 1
        return x * (1 + 1e-4 / window * x.square().sum(0)).pow(-0.75)


@torch.no_grad()
def start_near_identity(conv: nn.Conv1d) -> None:
    """Have a convolution pass its input on. After dozens of passes with random weights nothing of
    the signal is left, and no gradient comes back."""
    assert conv.bias is not None
    conv.bias.zero_()
    conv.weight.mul_(_STARTING_NOISE)
    conv.weight[:, :, conv.kernel_size[0] // 2].diagonal().add_(1)


def fft_convolution(conv: nn.Conv1d) -> Callable[[Tensor], Tensor]:
    """Return `conv` on (channels, steps), by overlap-save.

    Blocks have one size whatever the length, so every pass shares one transform of the weights.
    """
    kernel = conv.kernel_size[0]
    block = _KERNELS_PER_BLOCK << (kernel - 1).bit_length()
    hop = block - kernel + 1
    # Torch's convolution is a correlation: a product with the conjugate. That is written out as
    # real matrices, (frequencies, 2 × inputs, 2 × outputs), which multiply several times faster.
    real, imag = torch.view_as_real(torch.fft.rfft(conv.weight, block)).permute(3, 2, 1, 0)
    halves = torch.stack([real, -imag], dim=3), torch.stack([imag, real], dim=3)
    matrices = torch.stack(halves, dim=2).flatten(3).flatten(1, 2)
    assert conv.bias is not None
    bias = conv.bias[:, None]

    def convolve(x: Tensor) -> Tensor:
        steps = x.shape[1] - kernel + 1
        blocks = functional.pad(x.to(bias.dtype), (0, -steps % hop)).unfold(1, block, hop)
        spectra = torch.view_as_real(torch.fft.rfft(blocks).permute(2, 1, 0).contiguous())
        mixed = torch.bmm(spectra.flatten(2), matrices).to(bias.dtype).unflatten(2, (-1, 2))
        valid = torch.fft.irfft(torch.view_as_complex(mixed).permute(2, 1, 0), block)[..., :hop]
        return valid.flatten(1)[:, :steps] + bias

    return convolve


def classic_cost(params: Params, schema: Schema) -> float:
    shape = shape_of(schema)
    width = params["ff_width"]
    kernel = params["conv_kernel_size"]
    stride = params["conv_stride"]
    steps = _compressed(
        shape.median, params["compressor_kernel_size"], params["compressor_chunk_size"]
    )
    if steps <= width:
        convolved = 0.0
    elif stride > 1:
        convolved = steps / (stride - 1)
    else:
        convolved = (steps**2 - width**2) / (2 * max(1, kernel - 1))
    return float(shape.channels**2 * (shape.median + convolved * kernel)) + width**2 * (
        1 + params["ff_depth"]
    )


def _compressed(length: int, kernel: int, chunk: int) -> int:
    return max(1, math.ceil(length / (kernel * chunk))) * chunk


def _centred(x: Tensor, steps: int) -> Tensor:
    """`x` with zeros on both sides, if it has fewer than `steps`."""
    missing = steps - x.shape[-1]
    return functional.pad(x, (missing // 2, missing - missing // 2)) if missing > 0 else x
