"""A topology with its layers built, for inputs of given shapes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from pg_automl.common.errors import InvalidParameter, NotSupported, shown
from pg_automl.common.limits import MAX_MODEL_VALUES, check_limit
from pg_automl.models.family import Link
from pg_automl.models.keras.basic import EmbeddingLayer
from pg_automl.models.keras.catalogue import LAYERS
from pg_automl.models.keras.layer import Layer, Shape, softmax
from pg_automl.models.keras.normalization import BatchNormalization
from pg_automl.models.keras.options import Options
from pg_automl.models.keras.topology import Entry, Topology

_DESCRIPTIVE = ("name", "batch_input_shape", "input_length", "autocast", "seed")
"""Options that change nothing here. Dropout's noise follows the fit's seed."""


@dataclass(frozen=True)
class _Step:
    layer: Layer
    reads: list[int]
    codes: int | None
    """The value whose zeros are masked, if the layer acts on a mask."""


class Graph(nn.Module):
    """Maps the inputs to the outputs, each before its link."""

    def __init__(self, topology: Topology, input_shapes: Sequence[Shape]) -> None:
        super().__init__()
        self._whole = [given.whole for given in topology.inputs]
        self._outputs = topology.outputs
        self._steps: list[_Step] = []
        self._shapes = list(input_shapes)
        self._masks: list[int | None] = [None] * len(input_shapes)
        self._row_values = 0
        built: dict[Entry, Layer] = {}
        size = 0
        for entry, reads in topology.calls:
            if entry not in built:
                built[entry] = _build(entry, self._shapes[reads[0]], topology.keras2)
                size += sum(weight.numel() for weight in built[entry].keras_weights())
                check_limit("the number of weights of the Keras model", size, MAX_MODEL_VALUES)
            self._append(built[entry], reads)
        self.layers = nn.ModuleList(built[entry] for entry in topology.layers if entry in built)
        self.by_name = {entry.name: built[entry] for entry in topology.layers if entry in built}
        self.output_shapes = [self._shapes[value] for value in self._outputs]
        self.links = [self._link(value) for value in self._outputs]

    def _append(self, layer: Layer, reads: list[int]) -> None:
        owner = layer.options.owner
        shapes = [self._shapes[value] for value in reads]
        if len(reads) > 1 and not layer.merges:
            raise NotSupported(f"{owner} takes one input, not {len(reads)}")
        for shape in shapes:
            _check_rank(layer, shape)
        if layer.masking == "refuses" and any(self._masks[value] is not None for value in reads):
            raise NotSupported(
                f"{owner} is given a masked sequence, which is not supported",
                "Set mask_zero to false, or put this layer after the last recurrent layer.",
            )
        shape = layer.output_shape(*shapes)
        mask = self._masks[reads[0]]
        self._row_values += math.prod(size or 1 for size in shape)
        what = f"the number of values that one row takes up to {owner}"
        check_limit(what, self._row_values, MAX_MODEL_VALUES)
        self._steps.append(_Step(layer, reads, mask if layer.masking == "uses" else None))
        self._shapes.append(shape)
        if isinstance(layer, EmbeddingLayer):
            self._masks.append(reads[0] if layer.mask_zero else None)
        else:
            kept = layer.masking == "keeps" or getattr(layer, "return_sequences", False)
            self._masks.append(mask if kept else None)

    def _link(self, value: int) -> Link:
        if value < len(self._whole):
            return "identity"
        last = self._steps[value - len(self._whole)].layer.activation
        # A link spans a whole output, so a softmax for each step of a sequence is not one.
        if last is softmax and all(size == 1 for size in self._shapes[value][:-1]):
            return "softmax"
        return "sigmoid" if last is torch.sigmoid else "identity"

    def keras_weights(self) -> list[Tensor]:
        layers = (layer for layer in self.layers if isinstance(layer, Layer))
        return [weight for layer in layers for weight in layer.keras_weights()]

    def forward(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        values = [x.trunc() if whole else x for x, whole in zip(inputs, self._whole, strict=True)]
        logits: dict[int, Tensor] = {}
        for step in self._steps:
            given = [values[value] for value in step.reads]
            if step.codes is not None:
                given.append(values[step.codes] != 0)
            result = step.layer(*given)
            if len(values) in self._outputs:
                logits[len(values)] = result
            activation = step.layer.activation
            values.append(result if activation is None else activation(result))
        return [
            (values[value] if link == "identity" else logits[value]).flatten(1)
            for value, link in zip(self._outputs, self.links, strict=True)
        ]


def _build(entry: Entry, shape: Shape, keras2: bool) -> Layer:
    owner = f"{entry.kind} layer {shown(entry.name)}"
    layer = LAYERS[entry.kind](Options(owner, entry.config, keras2))
    _check_rank(layer, shape)
    layer.build(shape)
    for part in layer.modules():
        if isinstance(part, Layer):
            if not (part.options.flag("trainable", True) and entry.trainable):
                part.requires_grad_(False)
            _check_precision(part.options)
            part.options.ignore(*_DESCRIPTIVE)
            part.options.finish()
    if isinstance(layer, BatchNormalization):
        layer.frozen = not entry.trainable
    return layer


def _check_rank(layer: Layer, shape: Shape) -> None:
    if layer.rank not in (None, len(shape)):
        raise InvalidParameter(
            f"{layer.options.owner} takes rows of {layer.rank} dimensions, not of shape {shape}",
            "Correct the input's shape, or add a Reshape or Flatten layer before it.",
        )


def _check_precision(options: Options) -> None:
    policy = options.get("dtype", "float32")
    if isinstance(policy, Mapping) and isinstance(policy.get("config"), Mapping):
        policy = policy["config"].get("name")
    # An integer type is that of the input, which Keras 2 records on a first layer.
    if policy not in ("float32", "int32", "int64"):
        raise NotSupported(
            f"{options.owner}: dtype {shown(policy)} is not supported",
            "Use float32. The compile parameter amp gives mixed precision.",
        )
