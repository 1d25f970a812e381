"""`cnn`: a residual network sized to the image, with side inputs."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pg_automl.common.errors import InvalidParameter
from pg_automl.common.schema import Schema
from pg_automl.hyperparameters.parameters import Parameter
from pg_automl.models.activations import activation, activation_parameter
from pg_automl.models.batch import Batch
from pg_automl.models.checks import image_shape
from pg_automl.models.family import Family, Grids, Network, Params
from pg_automl.models.images import AUGMENTATION, Augment, images
from pg_automl.models.tabular import Scalars


def _convolution(
    params: Params, inputs: int, outputs: int, kernel: int, stride: int = 1
) -> nn.Sequential:
    norm = params["norm"]
    layers: list[nn.Module] = [
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=norm == "none")
    ]
    if norm == "batch":
        layers.append(nn.BatchNorm2d(outputs))
    elif norm == "group":
        layers.append(nn.GroupNorm(math.gcd(outputs, 4), outputs))
    return nn.Sequential(*layers, activation(params["activation"]))


class Residual(nn.Module):
    def __init__(self, params: Params, channels: int) -> None:
        super().__init__()
        self.body = nn.Sequential(*(_convolution(params, channels, channels, 3) for _ in range(2)))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x)


class Inception(nn.Module):
    """Kernels of 1, 3 and 5 and a pooling side by side, a quarter of the channels each."""

    def __init__(self, params: Params, channels: int) -> None:
        super().__init__()
        part = channels // 4

        def reduced(first: nn.Module, inputs: int, kernel: int) -> nn.Module:
            return nn.Sequential(first, _convolution(params, inputs, part, kernel))

        self.branches = nn.ModuleList(
            [
                _convolution(params, channels, channels - 3 * part, 1),
                reduced(_convolution(params, channels, 2 * part, 1), 2 * part, 3),
                reduced(_convolution(params, channels, part, 1), part, 5),
                reduced(nn.MaxPool2d(3, 1, 1), channels, 1),
            ]
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + torch.cat([branch(x) for branch in self.branches], 1)


_BLOCKS = {"residual": Residual, "inception": Inception}


class _Stage(NamedTuple):
    stride: int
    channels: int
    pixels: int


def _stages(params: Params, image: Sequence[int]) -> list[_Stage]:
    """Stages halve the image down to 4 a side. A large one shrinks before its channels grow."""
    _, height, width = image
    stages: list[_Stage] = []
    channels = params["width"]
    while not stages or max(height, width) > 4:
        stride = 2 if stages or max(height, width) > 16 else 1
        height = -(-height // stride)
        width = -(-width // stride)
        stages.append(_Stage(stride, channels, height * width))
        if max(height, width) <= 32:
            channels *= 2
    return stages


class CnnNetwork(Network):
    def __init__(self, params: Params, schema: Schema) -> None:
        super().__init__()
        shape = _shape(schema)
        self.augment = Augment(params)
        stages = _stages(params, shape)
        channels = shape[0]
        self.trunk = nn.Sequential()
        for index, stage in enumerate(stages):
            kernel = 5 if index == 0 and stage.stride == 2 else 3
            self.trunk.append(_convolution(params, channels, stage.channels, kernel, stage.stride))
            channels = stage.channels
            if index > 0 or len(stages) == 1:  # in the first stage they cost most and add least
                block = _BLOCKS[params["block"]]
                self.trunk.extend(block(params, channels) for _ in range(params["depth"]))
        self.pool = params["pool"]
        self.pixels = stages[-1].pixels
        features = channels * (self.pixels if self.pool == "none" else 1)
        self.dropout = nn.Dropout(params["dropout"])
        self.scalars = Scalars(schema)
        self.head = nn.Sequential()
        if self.scalars.features:  # a hidden layer lets the scalars and the image interact
            joined = features + self.scalars.features
            features = 4 * params["width"]
            self.head.extend([nn.Linear(joined, features), activation(params["activation"])])
        self.head.append(nn.Linear(features, schema.outputs))

    def forward(self, batch: Batch) -> Tensor:
        x = self.trunk(self.augment(images(batch)).contiguous(memory_format=torch.channels_last))
        if self.pool == "none":
            x = x.flatten(1) * self.pixels**-0.5  # so that one learning rate suits every `pool`
        else:
            x = x.mean((2, 3)) if self.pool == "mean" else x.amax((2, 3))
        return self.head(torch.cat([self.dropout(x), self.scalars(batch)], 1))


def _shape(schema: Schema) -> tuple[int, ...]:
    shape = image_shape(schema)
    assert shape, "the family needs an image"
    if shape[1] * shape[2] < 2:
        raise InvalidParameter(
            "family cnn needs an image of two pixels or more", "For a plain table use family mlp."
        )
    return shape


class Cnn(Family):
    name = "cnn"
    parameters = {
        "width": Parameter(int, 16, low=4),
        "depth": Parameter(int, 1, low=0, high=32),
        "block": Parameter(str, "residual", choices=tuple(_BLOCKS)),
        "activation": activation_parameter("relu"),
        "norm": Parameter(str, "batch", choices=("batch", "group", "none")),
        "pool": Parameter(str, "none", choices=("none", "mean", "max")),
        "dropout": Parameter(float, 0.0, low=0, high=0.99),
        **AUGMENTATION,
    }

    def check_limits(self, schema: Schema) -> None:
        _shape(schema)

    def space(self, schema: Schema, given: Params) -> Sequence[Grids]:
        ranges = {"lr": [2e-3, 8e-3, "log"], "weight_decay": [0.01, 0.2, "log"]}
        return _arms(schema, ranges, _flips(schema))

    def portfolio(self, schema: Schema) -> Sequence[Grids]:
        if not schema.image or schema.signal or schema.embeds:
            return ()
        middle = {"lr": 4e-3, "weight_decay": 0.05}
        moved, pooled, still = _arms(schema, middle, False)
        mirrored = _arms(schema, middle, True)[:1] if _flips(schema) else []
        return [moved, *mirrored, pooled, *([still] if "shift" in moved.model else [])]

    def search(self, schema: Schema) -> Mapping[str, Any]:
        return {"R": 9, "refit": True, "ensemble": 3 if schema.rows < 20_000 else 1}

    def build(self, params: Params, schema: Schema) -> Network:
        return CnnNetwork(params, schema)

    def cost(self, params: Params, schema: Schema) -> float:
        stages = _stages(params, _shape(schema))
        per_block = 18 if params["block"] == "residual" else 4
        # Halving the image costs 4.5 multiply-adds per pixel and pair of channels.
        work = [stage.pixels * stage.channels**2 for stage in stages]
        return 4.5 * sum(work) + per_block * params["depth"] * sum(work[1:] or work)


def _flips(schema: Schema) -> list[bool] | bool:
    """Colour suggests photographs, whose mirror images are as likely; glyphs' are not."""
    return [False, True] if _shape(schema)[0] == 3 else False


def _arms(schema: Schema, rates: Params, flip: list[bool] | bool) -> list[Grids]:
    optimizer = {"optimizer": "AdamW", **rates}
    compiled = {"optimizer_params_list": [optimizer], "lr_schedule": "trapezoid"}
    # An iteration of some fifty steps at least, so that the first round can tell trials apart.
    epochs = min(max(round(1600 / schema.rows), 1), 8)
    fit = {"batch_size": 32 if schema.rows < 20_000 else 64, "epochs": epochs}
    channels, height, width = _shape(schema)
    moved = {"shift": 0.07, "rotate": 12, "zoom": 0.1} if min(height, width) >= 16 else {}
    size = {"width": 16 if channels == 1 else 24, "dropout": 0.1}
    return [
        Grids(size | moved | {"flip": flip}, compiled, fit, share=4),
        Grids(size | moved | {"flip": flip, "pool": "max"}, compiled, fit),
        Grids(size, compiled, fit),  # for targets that depend on position, angle or size
    ]
