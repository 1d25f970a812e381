"""The family whose parameters are a Keras model's JSON."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from pg_automl.common.families import KERAS
from pg_automl.common.schema import Schema
from pg_automl.models.family import Family, Grids, Link, Network, Params
from pg_automl.models.keras.graph import Graph
from pg_automl.models.keras.layer import OpenShape, Shape
from pg_automl.models.keras.network import KerasNetwork
from pg_automl.models.keras.topology import Topology

_ADAPTIVE = {"lr": 0.001, "eps": 1e-7}
_OPTIMIZER_DEFAULTS = {
    "sgd": {"lr": 0.01},
    "adam": _ADAPTIVE,
    "adamax": _ADAPTIVE,
    "nadam": _ADAPTIVE,
    "adamw": _ADAPTIVE | {"weight_decay": 0.004},
    "rmsprop": _ADAPTIVE | {"alpha": 0.9},
    "adagrad": _ADAPTIVE | {"initial_accumulator_value": 0.1},
    "adadelta": _ADAPTIVE | {"rho": 0.95},
}


@dataclass(frozen=True)
class Shapes:
    """What a model takes and gives, for one row."""

    inputs: tuple[Shape, ...]
    outputs: tuple[int, ...]
    """The width of each."""
    links: tuple[Link, ...]


def signature(params: Params, inputs: Sequence[Shape] | None = None) -> Shapes:
    """`inputs` are the data's shapes, which stand in for any that the JSON leaves open."""
    topology = Topology(params)
    shapes = [given.shape for given in topology.inputs]
    if inputs is not None and len(inputs) == len(shapes):
        pairs = zip(shapes, inputs, strict=True)
        shapes = [_closed(shape, actual) for shape, actual in pairs]
    known = tuple(shape for shape in shapes if shape is not None)
    if len(known) < len(shapes):
        raise OpenShape("the Keras model does not give the shape of its input")
    with torch.device("meta"):
        graph = Graph(topology, known)
    if any(None in shape for shape in graph.output_shapes):
        raise OpenShape(f"the Keras model's outputs have the open shapes {graph.output_shapes}")
    widths = tuple(math.prod(size or 0 for size in shape) for shape in graph.output_shapes)
    return Shapes(known, widths, tuple(graph.links))


def _closed(declared: Shape | None, actual: Shape) -> Shape:
    if declared is None:
        return actual
    return tuple(
        size or (actual[axis] if axis < len(actual) else None) for axis, size in enumerate(declared)
    )


class Keras(Family):
    name = KERAS
    parameters = {}

    def resolve(self, params: Params) -> dict[str, Any]:
        with contextlib.suppress(OpenShape):  # `build` has the data's shapes, and checks the rest
            signature(params)
        return dict(params)

    def space(self, schema: Schema, given: Params) -> Sequence[Grids]:
        return [Grids()]

    def optimizer_defaults(self, optimizer: str) -> Mapping[str, Any]:
        return {"decoupled_weight_decay": True, **_OPTIMIZER_DEFAULTS.get(optimizer.lower(), {})}

    def build(self, params: Params, schema: Schema) -> Network:
        return KerasNetwork(Topology(params), schema)
