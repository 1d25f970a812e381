"""A stored model: an encoder and one or more members, in one versioned blob."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pg_automl.common import serial
from pg_automl.common.errors import AutomlError, Corrupt, WrongState
from pg_automl.common.families import FAMILIES
from pg_automl.common.layout import Layout
from pg_automl.common.limits import MAX_ROW_VALUES, check_limit
from pg_automl.data.encoder import Encoder
from pg_automl.hyperparameters.config import Architecture
from pg_automl.inference import frozen
from pg_automl.inference.understanding.decision import Decision
from pg_automl.inference.understanding.profile import Profile
from pg_automl.migrations.model import migrate_model
from pg_automl.models import blobs
from pg_automl.models.batch import Batch
from pg_automl.models.building import check_members, load_members
from pg_automl.models.family import BatchMember, Embedder
from pg_automl.models.pretrained.backbone import Backbone
from pg_automl.models.registry import family_named
from pg_automl.scoring.losses import head_weights
from pg_automl.scoring.metrics import Scorer
from pg_automl.scoring.postprocessor import Postprocessor

_MULTIPLY_ADDS_PER_SECOND = 1.5e10
"""About what one core does on many rows at once."""
_MEMBER_SECONDS = 1e-6
"""What even the smallest member costs for a row: its link, and its share of the mean."""


@dataclass(frozen=True)
class MemberCard:
    architecture: Architecture
    loss: str | None = None
    loss_weights: Any = None
    weight: float = 1.0
    """Its share of the prediction, relative to the other members'."""


@dataclass(frozen=True)
class ModelCard:
    """All of a model but its weights."""

    encoder: Encoder
    layout: Layout
    """The columns that it was trained on, which are the defaults at prediction."""
    members: tuple[MemberCard, ...]
    temperature: float = 1.0
    """Calibrates the class probabilities, once they are averaged."""
    decision: Decision = field(default_factory=Decision)


def pack_model(
    card: ModelCard,
    weights: Sequence[dict[str, Tensor]],
    profile: Profile | None = None,
    whole: bool = False,
    task_state: dict[str, Any] | None = None,
) -> bytes:
    """Return a model's blob. Only a `whole` one holds the weights of its pretrained networks."""
    more = frozen.packed(card.encoder, whole)
    if profile:
        more["profile"] = profile.dump()
    if task_state:
        more["task"] = task_state
    return blobs.pack({**more, "card": serial.dump(card), "members": weights})


class _Pass(NamedTuple):
    outputs: Callable[[Batch], Tensor]
    """(members, rows, outputs)."""
    members: list[int]


def tempered(probabilities: Tensor, temperature: float) -> Tensor:
    if temperature == 1:
        return probabilities
    powers = probabilities.pow(1 / temperature)
    return powers / powers.sum(-1, keepdim=True)


class Model(nn.Module):
    """Maps a `Batch` to the weighted mean of its members' predictions, as float64 on the CPU."""

    def __init__(
        self,
        card: ModelCard,
        members: Sequence[BatchMember],
        profile: Profile | None = None,
        backbones: Sequence[Backbone] = (),
    ) -> None:
        super().__init__()
        self.card = card
        self.encoder = card.encoder
        self.profile = profile
        self.backbones = backbones
        """Held so that the columns that need them find them in use."""
        self.task_state: dict[str, Any] = {}
        """What its task has learnt beside the members. It is as stored, and the task checks it."""
        self.networks = list(members)
        """All the members, under the name that the manual gives them."""
        # Only these follow the model to a device. Postprocessors stay on the CPU.
        self._torch_members = nn.ModuleList(m for m in members if isinstance(m, nn.Module))
        self.postprocessors = [
            Postprocessor(card.encoder, member, described.loss)
            for member, described in zip(members, card.members, strict=True)
        ]
        self._shares = self._shares_of(range(len(members)))
        self._passes: list[_Pass] = []
        self.eval().requires_grad_(False)

    @staticmethod
    def of(
        card: ModelCard,
        states: Sequence[dict[str, Tensor]],
        profile: Profile | None = None,
        backbones: Sequence[Backbone] = (),
    ) -> Model:
        """Return the model whose members have these states."""
        architectures = [member.architecture for member in card.members]
        members = load_members(architectures, card.encoder.schema, states)
        if not members:
            raise Corrupt("this model has no member")
        return Model(card, members, profile, backbones)

    @staticmethod
    def load(blob: bytes) -> Model:
        """Return the model in a blob, which is anyone's bytes."""
        tree = migrate_model(blobs.unpack("model", blob))
        try:
            card = serial.load(ModelCard, tree["card"])
            _check_card(card)
            profile = Profile.load(tree["profile"], card.encoder) if "profile" in tree else None
            model = Model.of(card, tree["members"], profile, frozen.unpacked(tree, card.encoder))
            model.task_state = tree.get("task", {})
            return model
        except AutomlError:
            raise
        except Exception as error:
            raise Corrupt("this model is damaged", detail=repr(error)[:200]) from None

    @property
    def outputs(self) -> int:
        """How many numbers it gives for a row."""
        first = self.networks[0]
        if isinstance(first, Embedder):
            return 1 + first.encoding + first.clusters
        return self.encoder.schema.outputs

    @property
    def seconds_per_row(self) -> float:
        """A rough time, for many rows at once on one core. It is counted, so it never varies."""
        multiply_adds = sum(member.cost() for member in self.networks)
        return len(self.networks) * _MEMBER_SECONDS + multiply_adds / _MULTIPLY_ADDS_PER_SECOND

    @property
    def gains_from_gpu(self) -> bool:
        """Whether most of its work is in networks. Forests are quicker on many CPU segments."""
        costs = {True: 0.0, False: 0.0}
        for member, described in zip(self.networks, self.card.members, strict=True):
            costs[FAMILIES[described.architecture.family].gpu] += member.cost()
        return costs[True] > costs[False]

    def forward(self, batch: Batch) -> Tensor:
        if isinstance(self.networks[0], Embedder):
            return self.postprocessors[0](self.networks[0].predict(batch))
        if self._passes:
            parts = [
                self.postprocessors[one.members[0]](one.outputs(batch)) for one in self._passes
            ]
            predictions = torch.cat(parts)
        else:
            pairs = zip(self.networks, self.postprocessors, strict=True)
            predictions = torch.stack([finish(member.predict(batch)) for member, finish in pairs])
        return tempered((predictions * self._shares[:, None, None]).sum(0), self.card.temperature)

    def join(self) -> None:
        """From now on, run the members of a family in one pass.

        That is much quicker for few rows. Later changes to the members are not seen.
        """
        groups: dict[Any, list[int]] = {}
        for index, member in enumerate(self.networks):
            described = self.card.members[index]
            key = described.architecture.family, described.loss, member.links, member.scaled_targets
            groups.setdefault(key, []).append(index)
        self._passes = [
            _Pass(family_named(family).joint([self.networks[i] for i in indices]), indices)
            for (family, *_), indices in groups.items()
        ]
        self._shares = self._shares_of([i for indices in groups.values() for i in indices])

    def _shares_of(self, members: Iterable[int]) -> Tensor:
        weights = torch.tensor([self.card.members[i].weight for i in members], dtype=torch.float64)
        return weights / weights.sum()

    @property
    def gives_one_distribution(self) -> bool:
        """Its outputs are the probabilities of one target's classes, and add up to 1."""
        heads = self.postprocessors[0].heads
        return [(one.head.kind, one.link) for one in heads] == [("class", "softmax")]

    def profile_for(self, purpose: str) -> Profile:
        if self.profile is None:
            raise WrongState(
                f"this model lacks the summaries of its training that {purpose} needs",
                "Train it again with automl_fit.",
                "The earliest models have none, nor have older step-by-step MADlib models.",
            )
        return self.profile

    def scorer(self, wanted: Sequence[str]) -> Scorer:
        heads = [postprocessor.head for postprocessor in self.postprocessors[0].heads]
        weights = head_weights(self.card.members[0].loss_weights, heads)
        return Scorer(self.encoder, self.postprocessors[0], weights, wanted)


def _check_card(card: ModelCard) -> None:
    """Refuse impossible values. The service makes room for rows of the shapes in a card."""
    check_members(len(card.members))
    if not all(1e-9 < n < 1e9 for n in (card.temperature, *(m.weight for m in card.members))):
        raise Corrupt("this model has an impossible weight or temperature")
    card.decision.check(card.encoder.schema.outputs)
    targets = card.encoder.targets
    for target in targets:
        if (target.kind == "lifetime") != (target.time_scale is not None and len(targets) == 1):
            raise Corrupt("this model has an impossible lifetime")
    signal = card.encoder.signal
    if signal and signal.shape and not all(0 < n < 2**31 for n in vars(signal.shape).values()):
        raise Corrupt("this model has a signal of an impossible shape")
    for columns in (card.encoder.inputs, card.encoder.targets):
        if any(side < 1 for column in columns for side in column.shape):
            raise Corrupt("this model has a column of an impossible shape")
        values = sum(math.prod(column.shape) for column in columns)
        check_limit("the number of values in a row", values, MAX_ROW_VALUES)
