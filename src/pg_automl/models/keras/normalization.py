"""Batch and layer normalisation."""

from __future__ import annotations

import torch
from torch import Tensor

from pg_automl.models import whole_batch
from pg_automl.models.keras.basic import ANY_AXIS
from pg_automl.models.keras.layer import Layer, Shape


class Normalization(Layer):
    """Has a scale and an offset for each position along `axes`."""

    gamma: Tensor | None
    beta: Tensor | None

    def build(self, shape: Shape) -> None:
        options = self.options
        self.rank = len(shape)
        given = options.wholes("axis", default=-1, low=ANY_AXIS)
        self.axes = sorted({self.axis(axis, shape) for axis in given})
        if not self.axes:
            raise options.invalid("axis is empty")
        self.sizes = tuple(self.size(shape, axis) for axis in self.axes)
        self.spread_out = [shape[a] if a in self.axes else 1 for a in range(-len(shape), 0)]
        self.epsilon = options.number("epsilon", 1e-3, low=0)
        self.add_weight("gamma", self.sizes, "Ones", wanted=options.flag("scale", True))
        self.add_weight("beta", self.sizes, "Zeros", wanted=options.flag("center", True))

    def output_shape(self, *shapes: Shape) -> Shape:
        for axis, size in zip(self.axes, self.sizes, strict=True):
            self.size(shapes[0], axis, size)
        return shapes[0]

    def aligned(self, weight: Tensor) -> Tensor:
        return weight.view(*self.spread_out)  # type: ignore[arg-type]

    def normalise(self, x: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        scale = torch.rsqrt(variance + self.epsilon)
        if self.gamma is not None:
            scale = scale * self.aligned(self.gamma)
        x = (x - mean) * scale
        return x if self.beta is None else x + self.aligned(self.beta)


class LayerNormalization(Normalization):
    masking = "keeps"

    def forward(self, x: Tensor) -> Tensor:
        variance, mean = torch.var_mean(x, self.axes, correction=0, keepdim=True)
        return self.normalise(x, mean, variance)


class BatchNormalization(Normalization):
    """Unlike torch's, it tracks the biased variance, and accepts a batch of one row."""

    masking = "refuses"  # Keras 3 leaves masked steps out of the statistics, and Keras 2 does not
    moving_mean: Tensor
    moving_variance: Tensor
    frozen = False
    """A frozen layer uses its stored statistics in training too."""

    def build(self, shape: Shape) -> None:
        super().build(shape)
        self.momentum = self.options.number("momentum", 0.99, 0, 1)
        self.options.ignore("renorm_momentum", "fused", "synchronized")
        self.add_weight("moving_mean", self.sizes, "Zeros", trained=False)
        self.add_weight("moving_variance", self.sizes, "Ones", trained=False)

    def forward(self, x: Tensor) -> Tensor:
        stored = self.aligned(self.moving_mean), self.aligned(self.moving_variance)
        if self.frozen or not self.training:
            return self.normalise(x, *stored)
        others = [axis for axis in range(-x.dim(), 0) if axis not in self.axes]
        variance, mean = whole_batch.var_mean(x.float(), others)
        for moving, seen in zip(stored, (mean, variance), strict=True):
            moving.lerp_(seen.detach()[0], 1 - self.momentum)
        return self.normalise(x, mean, variance)
