"""Building a network, after checking what it would cost."""

from __future__ import annotations

import itertools

import torch

from pg_automl.common.limits import MAX_LAYERS, MAX_MEMBERS, MAX_MODEL_VALUES, check_limit
from pg_automl.common.schema import Schema
from pg_automl.hyperparameters.config import Architecture
from pg_automl.models.family import BatchMember, Network
from pg_automl.models.registry import family_named


def build(architecture: Architecture, schema: Schema) -> BatchMember:
    family = family_named(architecture.family)
    family.check(schema)
    return family.build(family.resolve(architecture.params), schema)


def outline(architecture: Architecture, schema: Schema) -> BatchMember:
    """The network with shapes and no memory."""
    with torch.device("meta"):
        return build(architecture, schema)


def size_of(network: Network) -> int:
    return sum(t.numel() for t in itertools.chain(network.parameters(), network.buffers()))


def cost_of(architecture: Architecture, member: BatchMember, schema: Schema) -> float:
    """Multiply-adds to predict one typical row."""
    family = family_named(architecture.family)
    return family.cost(family.resolve(architecture.params), schema) or member.size() or 1


def layers_of(network: Network) -> int:
    return sum(1 for _ in network.modules())


def check_members(count: int) -> None:
    hint = "Lower replicas, folds or ensemble."
    check_limit("the number of networks in the model", count, MAX_MEMBERS, hint)


def check_layers(count: int) -> None:
    check_limit("the number of layers in the model's networks", count, MAX_LAYERS)


def check_size(values: int) -> None:
    check_limit(
        f"the number of weights in the model ({values * 4 / 1e6:,.0f} MB)",
        values,
        MAX_MODEL_VALUES,
        "Make the network smaller. Replicas, folds and an ensemble's members each count.",
    )
