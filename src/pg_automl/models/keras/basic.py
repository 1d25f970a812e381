"""Dense, embedding, activation, dropout, reshaping and merging layers."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce

import torch
from torch import Tensor
from torch.nn import functional as F

from pg_automl.common.errors import BadData, shown
from pg_automl.models.keras.layer import Function, Layer, Shape, activation, softmax
from pg_automl.models.keras.options import Options

ANY_AXIS = -(2**31)
"""A lower bound that lets any negative axis through, to be checked against the shape."""


def _count(shape: Shape) -> int | None:
    return None if None in shape else math.prod(size or 0 for size in shape)


class Dense(Layer):
    masking = "keeps"
    kernel: Tensor
    bias: Tensor | None

    def build(self, shape: Shape) -> None:
        self.units = self.options.whole("units")
        self.activation = activation(self.options, "activation", "linear")
        self.add_weight("kernel", (self.size(shape, -1), self.units), "GlorotUniform")
        self.add_weight("bias", (self.units,), "Zeros", wanted=self.options.flag("use_bias", True))

    def output_shape(self, *shapes: Shape) -> Shape:
        self.size(shapes[0], -1, self.kernel.shape[0])
        return (*shapes[0][:-1], self.units)

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.kernel.T, self.bias)


class EmbeddingLayer(Layer):
    embeddings: Tensor

    def build(self, shape: Shape) -> None:
        self.mask_zero = self.options.flag("mask_zero", False)
        size = self.options.whole("input_dim"), self.options.whole("output_dim")
        self.add_weight("embeddings", size, "RandomUniform")

    def output_shape(self, *shapes: Shape) -> Shape:
        return (*shapes[0], self.embeddings.shape[1])

    def forward(self, x: Tensor) -> Tensor:
        codes = x.long()
        known = len(self.embeddings)
        # Checked here because a GPU answers a bad index by ending the process's use of it.
        real = not (codes.is_meta or torch.compiler.is_exporting())
        outside = (codes < 0) | (codes >= known)
        if real and outside.any():
            raise BadData(
                f"{self.options.owner} takes codes from 0 to {known - 1}, not {x[outside][0]:g}",
                "Raise input_dim, and pack the codes with a normalizing_const of 1.",
            )
        return F.embedding(codes, self.embeddings)


class Softmax(Layer):
    masking = "refuses"

    def build(self, shape: Shape) -> None:
        self.dim = self.axis(self.options.whole("axis", -1, low=ANY_AXIS), shape)
        self.rank = len(shape)
        if self.dim == -1:
            self.activation = softmax

    def forward(self, x: Tensor) -> Tensor:
        return x if self.dim == -1 else x.softmax(self.dim)


class Elementwise(Layer):
    """A layer that is only its activation, which `read` makes of its options."""

    masking = "keeps"

    def __init__(self, options: Options, read: Callable[[Options], Function]) -> None:
        super().__init__(options)
        self.activation = read(options)

    def forward(self, x: Tensor) -> Tensor:
        return x


def _relu(x: Tensor, ceiling: float, slope: float, threshold: float) -> Tensor:
    return torch.where(x > threshold, x.clamp(max=ceiling), slope * (x - threshold))


def _rescale(x: Tensor, scale: float, offset: float) -> Tensor:
    return x * scale + offset


ELEMENTWISE: dict[str, Callable[[Options], Function]] = {
    "Activation": lambda options: activation(options, "activation", "linear"),
    "ReLU": lambda options: partial(
        _relu,
        ceiling=options.number("max_value", 1e38, 0, 1e38),
        slope=options.number("negative_slope", 0.0, low=0),
        threshold=options.number("threshold", 0.0, 0, 1e38),
    ),
    "LeakyReLU": lambda options: partial(
        F.leaky_relu,
        negative_slope=options.number("negative_slope", options.number("alpha", 0.3), 0, 1e38),
    ),
    "ELU": lambda options: partial(F.elu, alpha=options.number("alpha", 1.0, -1e38, 1e38)),
    "Rescaling": lambda options: partial(
        _rescale, scale=options.number("scale", 1.0), offset=options.number("offset", 0.0)
    ),
}


class Dropout(Layer):
    masking = "keeps"

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.rate = options.number("rate", 0.0, 0, 1)
        self.noise_shape = options.get("noise_shape")

    def output_shape(self, *shapes: Shape) -> Shape:
        full = (None, *shapes[0])
        noise = self.noise_shape
        if noise is not None and not (
            isinstance(noise, list)
            and len(noise) == len(full)
            and all(size in (None, 1, whole) for size, whole in zip(noise, full, strict=True))
        ):
            raise self.options.invalid(f"noise_shape {shown(noise)} does not fit shape {full}")
        return shapes[0]

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.noise_shape is None:
            return F.dropout(x, self.rate, self.training)
        shape = [1 if n == 1 else size for n, size in zip(self.noise_shape, x.shape, strict=True)]
        return x * F.dropout(x.new_ones(shape), self.rate)


class SpatialDropout(Dropout):
    """Drops whole channels."""

    def __init__(self, options: Options, dimensions: int) -> None:
        super().__init__(options)
        self.rank = dimensions + 1
        shared = [1] * dimensions
        self.noise_shape = (
            [None, *shared, None] if channels_last(options) else [None, None, *shared]
        )


def channels_last(options: Options) -> bool:
    return options.choice("data_format", "channels_last", "channels_first") == "channels_last"


class Flatten(Layer):
    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.channels_last = channels_last(options)

    def output_shape(self, *shapes: Shape) -> Shape:
        return (_count(shapes[0]),)

    def forward(self, x: Tensor) -> Tensor:
        return (x if self.channels_last else x.movedim(1, -1)).flatten(1)


class Reshape(Layer):
    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.target = options.wholes("target_shape", low=-1)
        if not 0 < len(self.target) <= 8 or 0 in self.target or self.target.count(-1) > 1:
            raise options.invalid(f"target_shape {shown(self.target)} is not a shape")

    def output_shape(self, *shapes: Shape) -> Shape:
        count = _count(shapes[0])
        given = abs(math.prod(self.target))
        if count is not None and (count % given if -1 in self.target else count != given):
            raise self.options.invalid(f"cannot reshape {shapes[0]} to {self.target}")
        rest = None if count is None else count // given
        return tuple(rest if size == -1 else size for size in self.target)

    def forward(self, x: Tensor) -> Tensor:
        return x.reshape(x.shape[0], *self.target)


class Merge(Layer):
    """Combines its inputs element by element."""

    merges = True
    masking = "refuses"  # Keras 2 and 3 disagree on what a masked step contributes
    OPERATIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
        "Add": torch.add,
        "Average": torch.add,
        "Subtract": torch.sub,
        "Multiply": torch.mul,
        "Maximum": torch.maximum,
        "Minimum": torch.minimum,
    }

    def __init__(self, options: Options, kind: str) -> None:
        super().__init__(options)
        self.kind = kind

    def output_shape(self, *shapes: Shape) -> Shape:
        if self.kind == "Subtract" and len(shapes) != 2:
            raise self.options.invalid(f"it takes 2 inputs, not {len(shapes)}")
        rank = max(map(len, shapes))
        aligned = [(1,) * (rank - len(shape)) + shape for shape in shapes]
        sizes = [set(column) - {1} for column in zip(*aligned, strict=True)]
        if any(len(column - {None}) > 1 for column in sizes):
            raise self.options.invalid(f"cannot combine inputs of shapes {shown(shapes)}")
        return tuple(next(iter(column - {None} or column), 1) for column in sizes)

    def forward(self, *inputs: Tensor) -> Tensor:
        rank = max(x.dim() for x in inputs)
        aligned = (x.reshape(x.shape[0], *[1] * (rank - x.dim()), *x.shape[1:]) for x in inputs)
        merged = reduce(self.OPERATIONS[self.kind], aligned)
        return merged / len(inputs) if self.kind == "Average" else merged


class Concatenate(Layer):
    merges = True
    masking = "refuses"

    def build(self, shape: Shape) -> None:
        self.dim = self.axis(self.options.whole("axis", -1, low=ANY_AXIS), shape)
        self.rank = len(shape)

    def output_shape(self, *shapes: Shape) -> Shape:
        joined: list[int | None] = []
        for axis, column in enumerate(zip(*shapes, strict=True), -len(shapes[0])):
            known = [size for size in column if size is not None]
            if axis == self.dim:
                joined.append(None if None in column else sum(known))
            elif len(set(known)) > 1:
                raise self.options.invalid(f"cannot join inputs of shapes {shown(shapes)}")
            else:
                joined.append(known[0] if known else None)
        return tuple(joined)

    def forward(self, *inputs: Tensor) -> Tensor:
        return torch.cat(inputs, self.dim)
