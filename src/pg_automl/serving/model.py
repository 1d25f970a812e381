"""A stored model: an encoder and one or more members, in one versioned blob."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from pg_automl.common import serial
from pg_automl.common.errors import AutomlError, Corrupt
from pg_automl.common.layout import Layout
from pg_automl.common.limits import MAX_ROW_VALUES, check_limit
from pg_automl.data.encoder import Encoder
from pg_automl.hyperparameters.config import Architecture
from pg_automl.models.batch import Batch
from pg_automl.models.family import Network
from pg_automl.training import blobs
from pg_automl.training.building import (
    build,
    check_layers,
    check_members,
    check_size,
    layers_of,
    outline,
    size_of,
)
from pg_automl.training.losses import head_weights
from pg_automl.training.metrics import Scorer
from pg_automl.training.postprocessor import Postprocessor


@dataclass(frozen=True)
class MemberCard:
    architecture: Architecture
    loss: str | None = None
    loss_weights: Any = None


@dataclass(frozen=True)
class ModelCard:
    """All of a model but its weights."""

    encoder: Encoder
    layout: Layout
    """The columns that it was trained on, which are the defaults at prediction."""
    members: tuple[MemberCard, ...]


def pack_model(card: ModelCard, weights: Sequence[dict[str, Tensor]]) -> bytes:
    return blobs.pack({"card": serial.dump(card), "members": weights})


class Model(nn.Module):
    """Maps a `Batch` to the mean of its members' predictions, as float64 on the CPU."""

    def __init__(self, card: ModelCard, networks: Sequence[Network]) -> None:
        super().__init__()
        self.card, self.encoder = card, card.encoder
        self.networks = nn.ModuleList(networks)
        # Not a submodule: postprocessors stay on the CPU wherever the networks go.
        self.postprocessors = [
            Postprocessor(card.encoder, network, member.loss)
            for network, member in zip(networks, card.members, strict=True)
        ]
        self.eval().requires_grad_(False)

    @staticmethod
    def load(blob: bytes) -> Model:
        """The blob is anyone's bytes, so no memory is spent on its word alone."""
        tree = blobs.unpack("model", blob)
        try:
            card = serial.load(ModelCard, tree["card"])
            _check_card(card)
            schema, networks, size, layers = card.encoder.schema, [], 0, 0
            for member, weights in zip(card.members, tree["members"], strict=True):
                expected = outline(member.architecture, schema)
                expected.resize(weights)
                check_size(size := size + size_of(expected))
                check_layers(layers := layers + layers_of(expected))
                check_weights(expected, weights)
                networks.append(build(member.architecture, schema))
                networks[-1].load_state_dict(weights)
            if not networks:
                raise Corrupt("this model has no member")
            return Model(card, networks)
        except AutomlError:
            raise
        except Exception as error:
            raise Corrupt("this model is damaged", detail=repr(error)[:200]) from None

    def forward(self, batch: Batch) -> Tensor:
        networks = self.networks[:1] if self.encoder.task == "embedding" else self.networks
        found = [
            postprocessor(net(batch))
            for net, postprocessor in zip(networks, self.postprocessors, strict=False)
        ]
        return found[0] if len(found) == 1 else torch.stack(found).mean(0)

    def scorer(self, wanted: Sequence[str]) -> Scorer:
        heads = [postprocessor.head for postprocessor in self.postprocessors[0].heads]
        weights = head_weights(self.card.members[0].loss_weights, heads)
        return Scorer(self.encoder, self.postprocessors[0], weights, wanted)


def _check_card(card: ModelCard) -> None:
    """The service makes room for rows of the shapes that a card gives."""
    check_members(len(card.members))
    signal = card.encoder.signal
    if signal and signal.shape and not all(0 < n < 2**31 for n in vars(signal.shape).values()):
        raise Corrupt("this model has a signal of an impossible shape")
    for columns in (card.encoder.inputs, card.encoder.targets):
        if any(side < 1 for column in columns for side in column.shape):
            raise Corrupt("this model has a column of an impossible shape")
        values = sum(math.prod(column.shape) for column in columns)
        check_limit("the number of values in a row", values, MAX_ROW_VALUES)


def check_weights(network: Network, weights: dict[str, Tensor]) -> None:
    network.resize(weights)
    wanted = {name: list(value.shape) for name, value in network.state_dict().items()}
    given = {name: list(value.shape) for name, value in weights.items()}
    for name in wanted | given:
        if wanted.get(name) != given.get(name):
            raise Corrupt(
                "the weights belong to another architecture",
                detail=f'"{name}" has shape {given.get(name)}, not {wanted.get(name)}.',
            )
