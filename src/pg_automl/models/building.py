"""Building a member, after checking what it would cost."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from pg_automl.common.limits import MAX_LAYERS, MAX_MEMBERS, MAX_MODEL_VALUES, check_limit
from pg_automl.common.schema import Schema
from pg_automl.hyperparameters.config import Architecture
from pg_automl.models.family import BatchMember, Network
from pg_automl.models.registry import family_named


def build(architecture: Architecture, schema: Schema) -> BatchMember:
    family = family_named(architecture.family)
    family.check(schema)
    params = family.resolve(architecture.params)
    member = family.build(params, schema)
    member.expected_cost = family.cost(params, schema)
    return member


def outline(architecture: Architecture, schema: Schema) -> BatchMember:
    """Return the member with shapes and no memory."""
    with torch.device("meta"):
        return build(architecture, schema)


def load_members(
    architectures: Sequence[Architecture], schema: Schema, states: Sequence[Mapping[str, Tensor]]
) -> list[BatchMember]:
    """Build a model's members. Both lists are anyone's, so no memory is spent on their word."""
    members = []
    size = 0
    layers = 0
    for architecture, state in zip(architectures, states, strict=True):
        expected = outline(architecture, schema)
        size += max(expected.size(), sum(tensor.numel() for tensor in state.values()))
        check_size(size)
        layers += layers_of(expected)
        check_layers(layers)
        if isinstance(expected, Network):
            expected.check_state(state)
        member = build(architecture, schema)
        member.load(state)
        members.append(member)
    return members


def layers_of(member: BatchMember) -> int:
    return len(list(member.modules())) if isinstance(member, Network) else 1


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
