"""From a member's outputs to predictions: probabilities, and numbers in their own units."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from pg_automl.common.schema import Head
from pg_automl.data.encoder import Encoder, Target
from pg_automl.data.targets.scaler import TargetScaler
from pg_automl.data.targets.time_scale import LifetimeScaler
from pg_automl.hyperparameters.metrics import LIFETIME_LOSS, LOSSES
from pg_automl.models.family import BatchMember, Link

_LOGARITHMIC_LOSSES = ("poisson", "msle")
"""Losses that need a positive prediction."""


def loss_of(head: Head, name: str | None) -> str:
    """Return the loss that `name` means for this head."""
    if head.kind == "lifetime":
        return LIFETIME_LOSS
    if name is None:
        return "cross_entropy" if head.kind == "class" else "mse"
    return LOSSES.get(name, name)


def apply_link(link: Link, values: Tensor) -> Tensor:
    if link == "softmax":
        return values.softmax(-1)
    return values.sigmoid() if link == "sigmoid" else values


class HeadPostprocessor(nn.Module):
    def __init__(self, target: Target, link: Link | None, loss: str | None, scaled: bool) -> None:
        super().__init__()
        self.head = target.head
        self.loss = loss_of(target.head, loss)
        natural: Link = "sigmoid" if self.loss == "binary" else "identity"
        shares = self.loss == "kld" and target.nonnegative and scaled
        if self.head.kind == "class" or self.loss == "cross_entropy" or shares:
            natural = "softmax"
        self.link: Link = link or natural
        self.standardised = self.head.kind == "number" and scaled and self.link == "identity"
        """The outputs are in the units of `Batch.targets`, not the target's own."""
        self.scaler = TargetScaler(target)
        self.lifetimes = LifetimeScaler(target.time_scale) if target.time_scale else None
        self._nonnegative = target.nonnegative and self.standardised
        self.uses_softplus = (
            self._nonnegative and self.loss in _LOGARITHMIC_LOSSES and not target.log
        )

    def forward(self, values: Tensor) -> Tensor:
        if self.lifetimes is not None:
            return self.lifetimes.prediction(values)
        values = self.own_units(values)
        return values.clamp_min(0.0) if self._nonnegative else values

    def own_units(self, values: Tensor) -> Tensor:
        """Do `forward` without its cut at zero, below which a loss would have no gradient."""
        values = apply_link(self.link, values)
        if not self.standardised:
            return values
        values = self.scaler.prediction(values)
        if not self.uses_softplus:
            return values
        # A softplus, spelt out since onnxruntime has none for float64.
        width = self.scaler.center.minimum(self.scaler.scale).clamp_min(1e-30).to(values)
        return values.clamp_min(0.0) + width * (-(values / width).abs()).exp().log1p()


class Postprocessor(nn.Module):
    """Works in float64, which keeps a small probability's logarithm and a large target's digits."""

    def __init__(self, encoder: Encoder, member: BatchMember, loss: str | None) -> None:
        super().__init__()
        targets = () if encoder.embeds else encoder.targets
        links = member.links or (None,) * len(targets)
        self.heads = [
            HeadPostprocessor(target, link, loss, member.scaled_targets)
            for target, link in zip(targets, links, strict=True)
        ]
        self._modules_of_heads = nn.ModuleList(self.heads)
        self.widths = [postprocessor.head.width for postprocessor in self.heads]

    def forward(self, outputs: Tensor) -> Tensor:
        outputs = outputs.cpu().double()
        if len(self.heads) < 2:
            return self.heads[0](outputs) if self.heads else outputs
        parts = outputs.split(self.widths, dim=-1)
        return torch.cat([head(part) for head, part in zip(self.heads, parts, strict=True)], -1)
