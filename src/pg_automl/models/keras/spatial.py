"""Convolution, pooling and padding, in one and two dimensions."""

from __future__ import annotations

import math
from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional as F

from pg_automl.common.errors import shown
from pg_automl.models.keras.basic import channels_last
from pg_automl.models.keras.layer import Layer, Shape, activation
from pg_automl.models.keras.options import Options


class Spatial(Layer):
    """A subclass works with channels first, as torch does. Moving them copies nothing."""

    def __init__(self, options: Options, dimensions: int) -> None:
        super().__init__(options)
        self.dimensions = dimensions
        self.rank = dimensions + 1
        self.channels_last = channels_last(options)

    def split(self, shape: Shape) -> tuple[Shape, int | None]:
        """Return extents and channels."""
        return (shape[:-1], shape[-1]) if self.channels_last else (shape[1:], shape[0])

    def join(self, extents: Sequence[int | None], channels: int | None) -> Shape:
        return (*extents, channels) if self.channels_last else (channels, *extents)

    def forward(self, x: Tensor) -> Tensor:
        if self.channels_last:
            return self.compute(x.movedim(-1, 1)).movedim(1, -1)
        return self.compute(x)

    def compute(self, x: Tensor) -> Tensor:
        raise NotImplementedError


def _pad(x: Tensor, margins: Sequence[tuple[int, int]], value: float = 0.0) -> Tensor:
    amounts = [amount for margin in reversed(margins) for amount in margin]
    return F.pad(x, amounts, value=value) if any(amounts) else x


class Sliding(Spatial):
    """Moves a window over its input."""

    padding: str
    spans: tuple[int, ...]
    strides: tuple[int, ...]

    def margin(self, extent: int, span: int, stride: int) -> tuple[int, int]:
        if self.padding == "same":
            total = max((math.ceil(extent / stride) - 1) * stride + span - extent, 0)
            return total // 2, total - total // 2
        return (span - 1 if self.padding == "causal" else 0), 0

    def margins(self, x: Tensor) -> list[tuple[int, int]]:
        self.extents_after(tuple(x.shape[2:]))
        return list(map(self.margin, x.shape[2:], self.spans, self.strides))

    def extents_after(self, extents: Shape) -> list[int | None]:
        after: list[int | None] = []
        for extent, span, stride in zip(extents, self.spans, self.strides, strict=True):
            if extent is None:
                after.append(None)
                continue
            room = extent + sum(self.margin(extent, span, stride)) - span
            if room < 0:
                raise self.options.invalid(
                    f"its window {self.spans} is larger than its input {extents}",
                    'Use padding "same", a smaller window, or fewer pooling layers.',
                )
            after.append(room // stride + 1)
        return after


class Conv(Sliding):
    kernel: Tensor
    bias: Tensor | None

    def __init__(self, options: Options, dimensions: int) -> None:
        super().__init__(options, dimensions)
        self.filters = options.whole("filters")
        self.groups = options.whole("groups", 1)
        self.window = options.wholes("kernel_size", dimensions)
        self.strides = options.wholes("strides", dimensions, 1)
        self.dilation = options.wholes("dilation_rate", dimensions, 1)
        self.spans = tuple(d * (k - 1) + 1 for k, d in zip(self.window, self.dilation, strict=True))
        causal = ["causal"] if dimensions == 1 else []
        self.padding = options.choice("padding", "valid", "same", *causal)
        self.activation = activation(options, "activation", "linear")

    def build(self, shape: Shape) -> None:
        channels = self.size(shape, -1 if self.channels_last else 0)
        if channels % self.groups or self.filters % self.groups:
            raise self.options.invalid(
                f"{self.groups} groups do not divide {channels} channels and {self.filters} filters"
            )
        size = (*self.window, channels // self.groups, self.filters)
        self.add_weight("kernel", size, "GlorotUniform")
        self.add_weight("bias", size[-1:], "Zeros", wanted=self.options.flag("use_bias", True))

    def output_shape(self, *shapes: Shape) -> Shape:
        self.size(shapes[0], -1 if self.channels_last else 0, self.kernel.shape[-2] * self.groups)
        return self.join(self.extents_after(self.split(shapes[0])[0]), self.filters)

    def compute(self, x: Tensor) -> Tensor:
        convolve = F.conv1d if self.dimensions == 1 else F.conv2d
        kernel = self.kernel.movedim((-1, -2), (0, 1))
        margins = self.margins(x)
        # The convolution pads both sides alike without a copy; only the excess is added here.
        even = [min(margin) for margin in margins]
        x = _pad(x, [(a - min(a, b), b - min(a, b)) for a, b in margins])
        return convolve(x, kernel, self.bias, self.strides, even, self.dilation, self.groups)


class Pooling(Sliding):
    def __init__(self, options: Options, dimensions: int, average: bool) -> None:
        super().__init__(options, dimensions)
        self.average = average
        self.spans = options.wholes("pool_size", dimensions, 2)
        self.strides = options.wholes("strides", dimensions, self.spans)
        self.padding = options.choice("padding", "valid", "same")

    def output_shape(self, *shapes: Shape) -> Shape:
        extents, channels = self.split(shapes[0])
        return self.join(self.extents_after(extents), channels)

    def compute(self, x: Tensor) -> Tensor:
        margins = self.margins(x)
        if not self.average:
            largest = F.max_pool1d if self.dimensions == 1 else F.max_pool2d
            return largest(_pad(x, margins, -math.inf), self.spans, self.strides)
        mean = F.avg_pool1d if self.dimensions == 1 else F.avg_pool2d
        pooled = mean(_pad(x, margins), self.spans, self.strides)
        if self.padding == "valid":
            return pooled
        inside = _pad(x.new_ones(1, 1, *x.shape[2:]), margins)  # padding is not averaged in
        return pooled / mean(inside, self.spans, self.strides)


class GlobalPooling(Spatial):
    def __init__(self, options: Options, dimensions: int, average: bool) -> None:
        super().__init__(options, dimensions)
        self.average = average
        self.keepdims = options.flag("keepdims", False)
        if average and dimensions == 1 and self.channels_last:
            self.masking = "uses"

    def output_shape(self, *shapes: Shape) -> Shape:
        return self.join([1] * self.dimensions * self.keepdims, self.split(shapes[0])[1])

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        if mask is not None:
            inside = mask[..., None]
            return (x * inside).sum(1, self.keepdims) / inside.sum(1, self.keepdims).clamp(min=1)
        first = 1 if self.channels_last else 2
        axes = tuple(range(first, first + self.dimensions))
        return x.mean(axes, self.keepdims) if self.average else x.amax(axes, self.keepdims)


class ZeroPadding(Spatial):
    def __init__(self, options: Options, dimensions: int) -> None:
        super().__init__(options, dimensions)
        given = options.get("padding", 1)
        if dimensions == 1 or not isinstance(given, list):
            given = [given] * dimensions
        if len(given) != dimensions:
            raise options.invalid(f"padding must have {dimensions} parts, not {shown(given)}")
        pairs = (Options(options.owner, {"padding": part}) for part in given)
        self.margins = [(a, b) for a, b in (p.wholes("padding", 2, low=0) for p in pairs)]

    def output_shape(self, *shapes: Shape) -> Shape:
        extents, channels = self.split(shapes[0])
        pairs = zip(extents, self.margins, strict=True)
        return self.join([extent and extent + sum(margin) for extent, margin in pairs], channels)

    def compute(self, x: Tensor) -> Tensor:
        return _pad(x, self.margins)
