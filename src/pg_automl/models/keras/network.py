"""A Keras graph fitted to the data: batches to its inputs, and its outputs to heads."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pg_automl.common.errors import BadData, InvalidParameter
from pg_automl.common.schema import Head, Schema
from pg_automl.models.batch import Batch
from pg_automl.models.family import Link, Network
from pg_automl.models.keras.graph import Graph
from pg_automl.models.keras.layer import Layer, Shape
from pg_automl.models.keras.topology import Topology

Source = int | str
"""An index into `Batch.tensors`, or "columns", "signal" or "image"."""


class KerasNetwork(Network):
    scaled_targets = False

    def __init__(self, topology: Topology, schema: Schema) -> None:
        super().__init__()
        self._categories = schema.categories
        self._inputs = _match_inputs([given.shape for given in topology.inputs], schema)
        shapes = [shape for _, shape in self._inputs]
        if not torch.empty(0).is_meta:
            with torch.device("meta"):  # refuse an oversized model before any of it exists
                Graph(topology, shapes)
        self.graph = Graph(topology, shapes)
        self.links, self._binary = _match_outputs(self.graph, schema.heads)

    def forward(self, batch: Batch) -> Tensor:
        outputs = self.graph([self._input(batch, *given) for given in self._inputs])
        # The logits (0, z) give the two classes the probabilities that a sigmoid of z does.
        outputs = [
            F.pad(output, (1, 0)) if index in self._binary else output
            for index, output in enumerate(outputs)
        ]
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs, 1)

    def _input(self, batch: Batch, source: Source, shape: tuple[int, ...]) -> Tensor:
        if isinstance(source, int):
            values = batch.tensors[source].float()
        elif source == "image" and batch.image is not None:
            values = batch.image.movedim(1, -1)
        elif source == "signal" and batch.signal is not None:
            values = batch.signal.padded()
            if values.shape[1] > shape[0]:
                raise BadData(
                    f"a signal has {values.shape[1]} readings, and the model takes {shape[0]}",
                    "Give the model's input the length of the longest signal that it will see.",
                )
            values = F.pad(values, (0, 0, 0, shape[0] - values.shape[1]))
        else:
            columns = zip(batch.categories.unbind(1), self._categories, strict=True)
            known = [F.one_hot(codes, count)[:, 1:] for codes, count in columns]
            values = torch.cat([batch.numbers, *known], 1)
        return values.reshape(values.shape[0], *shape)

    def parts(self) -> dict[str, nn.Module]:
        return dict(self.graph.by_name)

    def penalty(self) -> Tensor | None:
        layers = (layer for layer in self.modules() if isinstance(layer, Layer))
        terms = [term for layer in layers for term in layer.penalties()]
        return torch.stack(terms).sum() if terms else None

    def load_flat(self, values: Tensor) -> None:
        weights = self.graph.keras_weights()
        sizes = [weight.numel() for weight in weights]
        if values.numel() != sum(sizes):
            raise InvalidParameter(
                f"the weights hold {values.numel():,} values, and the model has {sum(sizes):,}",
                "Flatten and join every array of this model's get_weights(), as float32.",
            )
        for weight, part in zip(weights, values.flatten().split(sizes), strict=False):
            weight.detach().copy_(part.view(weight.shape))


def _offered(schema: Schema) -> dict[Source, tuple[int, ...]]:
    if schema.tensors:
        return {index: shape or (1,) for index, shape in enumerate(schema.tensors)}
    offered: dict[Source, tuple[int, ...]] = {}
    width = schema.numbers + sum(count - 1 for count in schema.categories)
    if width:
        offered["columns"] = (width,)
    if schema.signal:
        offered["signal"] = (schema.signal.longest, schema.signal.channels)
    if schema.image:
        offered["image"] = (*schema.image[1:], schema.image[0])
    return offered


def _fitted(
    declared: Shape | None, source: Source, shape: tuple[int, ...]
) -> tuple[int, ...] | None:
    """Return the shape in which the model takes the data, if any. A last 1 is optional."""
    if declared is None:
        return shape
    if source == "signal" and (declared[0] or 0) > shape[0]:
        shape = (declared[0] or 0, *shape[1:])
    for form in (shape, (*shape, 1), shape[:-1] if shape[-1] == 1 else ()):
        pairs = zip(declared, form, strict=False)
        if len(form) == len(declared) and all(wanted in (None, size) for wanted, size in pairs):
            return form
    return None


def _match_inputs(
    declared: Sequence[Shape | None], schema: Schema
) -> list[tuple[Source, tuple[int, ...]]]:
    """Packed columns go to the inputs in order; the parts of ordinary rows go where they fit."""
    offered = _offered(schema)
    matched: list[tuple[Source, tuple[int, ...]]] = []
    unused = list(offered)
    for shape in declared:
        for source in unused[:1] if schema.tensors else unused:
            form = _fitted(shape, source, offered[source])
            if form:
                matched.append((source, form))
                unused.remove(source)
                break
    if unused or len(matched) < len(declared):
        raise InvalidParameter(
            f"the Keras model's input shape {_listed(declared)} does not match "
            f"the data's {_listed(list(offered.values()))}",
            None
            if schema.tensors
            else "Ordinary rows give one input of numbers, missing-value flags and one-hot "
            "categories, one of a signal and one of an image.",
        )
    return matched


def _match_outputs(graph: Graph, heads: Sequence[Head]) -> tuple[tuple[Link, ...], set[int]]:
    """Return each head's link, and the outputs that are one sigmoid for two classes."""
    widths = [math.prod(size or 0 for size in shape) for shape in graph.output_shapes]
    wanted = [head.width for head in heads]
    if not heads:
        return tuple(graph.links), set()
    if len(heads) > 1 and widths == [sum(wanted)] and graph.links != ["softmax"]:
        return tuple(graph.links) * len(heads), set()
    binary = {
        index
        for index, (head, width, link) in enumerate(zip(heads, widths, graph.links, strict=False))
        if (head.kind, head.width, width, link) == ("class", 2, 1, "sigmoid")
    }
    if [width + (index in binary) for index, width in enumerate(widths)] != wanted:
        raise InvalidParameter(
            f"the Keras model's output shape {_listed(graph.output_shapes)} does not match "
            f"the target's {_listed([(width,) for width in wanted])}",
            "Give the last layer one unit for each class or number of the target.",
        )
    return tuple("softmax" if i in binary else link for i, link in enumerate(graph.links)), binary


def _listed(shapes: Sequence[Shape | None]) -> str:
    return " and ".join("[...]" if shape is None else str(list(shape)) for shape in shapes) or "[]"
