"""`gmvae`: a variational autoencoder whose prior is a mixture of Gaussians, which clusters."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from pg_automl.common.errors import InvalidParameter
from pg_automl.common.schema import Head, Schema, SignalShape
from pg_automl.hyperparameters.parameters import Parameter
from pg_automl.models.activations import activation
from pg_automl.models.batch import Batch
from pg_automl.models.family import Embedder, Grids, Network, Params
from pg_automl.models.mixture import Mixture
from pg_automl.models.seq_autoencoder import (
    SeqAutoencoder,
    WindowDecoder,
    WindowEncoder,
    row_mean,
    squared_error,
    windows_of,
)
from pg_automl.models.tabular import RowNorm

_FIRST_WINDOWS = 2048
"""Enough codes to place the first mixture."""
_FOLLOW_RATE = 0.05
"""The mixture follows the codes of about the last twenty batches."""


class GmvaeNetwork(Embedder):
    def __init__(self, params: Params, shape: SignalShape, heads: Sequence[Head]) -> None:
        super().__init__()
        self.params = params
        self.heads = heads
        self.encoding = params["encoding"]
        self.clusters = params["n_components"]
        self.encoder = WindowEncoder(params, shape, 2 * self.encoding)
        # The prior follows the codes, so nothing else would stop both from shrinking to a point.
        self.norm = RowNorm(self.encoding, affine=False, momentum=0.05)
        self.decoder = WindowDecoder(params, shape)
        self.prior = Mixture(self.clusters, self.encoding)
        self.next_head = WindowDecoder(params, shape) if params["next_weight"] else None
        self.target_head = None
        if params["target_weight"]:
            self.target_head = nn.Sequential(
                nn.Linear(self.encoding, params["units_dense"]),
                activation(params["activation"]),
                nn.Linear(params["units_dense"], sum(head.width for head in heads)),
            )

    def posterior(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and the standard deviation of each window's code."""
        mean, raw = self.encoder(windows).chunk(2, 1)
        # Narrow at first, or noise would drown the codes of the untrained encoder.
        return self.norm(mean), nn.functional.softplus(raw - 2) + 1e-4

    def initialise(self, batches: Callable[[], Iterable[Batch]]) -> None:
        codes: list[Tensor] = []
        for batch in batches():
            codes.append(self.encoder(windows_of(batch)[:_FIRST_WINDOWS])[:, : self.encoding])
            if sum(map(len, codes)) >= _FIRST_WINDOWS:
                break
        points = torch.cat(codes)
        self.prior.fit((points - points.mean(0)) / (points.var(0, correction=0) + 1e-5).sqrt())

    def forward(self, batch: Batch) -> Tensor:
        windows = windows_of(batch)
        codes, _ = self.posterior(windows)
        errors = squared_error(self.decoder(codes), windows)
        return torch.cat([errors[:, None], codes, self.prior(codes).softmax(1)], 1)

    def loss(self, batch: Batch, epoch: float) -> Tensor:
        return torch.stack(list(self.terms(batch, epoch).values())).sum()

    def terms(self, batch: Batch, epoch: float) -> dict[str, Tensor]:
        """Return the weighted parts of the loss, in the units of a mean squared error."""
        params = self.params
        windows = windows_of(batch)
        mean, spread = self.posterior(windows)
        noise = torch.randn(params["montecarlo_kl"], *mean.shape, device=mean.device)
        draws = mean + spread * noise
        codes = draws[0]
        terms = {"reconstruction": squared_error(self.decoder(codes), windows)}
        if self.next_head is not None and batch.following is not None:
            predicted = self.next_head(codes)
            terms["next"] = params["next_weight"] * _known_error(predicted, batch.following)
        if self.target_head is not None and batch.targets is not None:
            losses = _target_losses(self.target_head(codes), batch.targets, self.heads)
            terms["target"] = params["target_weight"] * losses
        # Half precision cannot factor a covariance.
        with torch.autocast(mean.device.type, enabled=False):
            if self.training:
                self.prior.follow(draws.detach().flatten(0, 1), _FOLLOW_RATE)
            terms |= self._prior_terms(draws, noise, spread, epoch, windows[0].numel())
        return {name: row_mean(term, batch) if term.ndim else term for name, term in terms.items()}

    def _prior_terms(
        self, draws: Tensor, noise: Tensor, spread: Tensor, epoch: float, readings: int
    ) -> dict[str, Tensor]:
        params = self.params
        terms = {}
        joint = self.prior(draws.flatten(0, 1)).unflatten(0, draws.shape[:2])
        if "elbo" in params["loss"]:
            own = -(noise.square() / 2 + spread.log() + math.log(2 * math.pi) / 2).sum(2)
            divergence = (own - joint.logsumexp(2)).mean(0)
            # With unit variance, the log-likelihood is the mean squared error times -readings / 2.
            weight = params["kl_weight"] * 2 / readings
            terms["kl"] = weight * _warmed(epoch, params["kl_warmup"]) * divergence
        if "mmd" in params["loss"]:
            width = 2 * self.encoding * self.prior.variance()
            discrepancy = _mmd(draws[0], self.prior.sample(draws.shape[1]), width)
            terms["mmd"] = params["mmd_weight"] * _warmed(epoch, params["mmd_warmup"]) * discrepancy
        if params["overlap_weight"]:
            # The chance that two assignments of one code name different components.
            overlap = 1 - joint.softmax(2).square().sum(2).mean(0)
            terms["overlap"] = params["overlap_weight"] * overlap
        return terms


def _warmed(epoch: float, warmup: float) -> float:
    return min(epoch / warmup, 1.0) if warmup else 1.0


def _mmd(first: Tensor, second: Tensor, width: Tensor) -> Tensor:
    """Return the squared maximum mean discrepancy, under inverse multiquadric kernels of three
    widths.
    """
    points = torch.cat([first, second])
    distances = (points[:, None] - points).square().sum(2) / width
    kernel = sum(scale / (scale + distances) for scale in (0.04, 0.2, 1.0))
    signs = torch.cat([first.new_ones(len(first)), -second.new_ones(len(second))]) / len(first)
    return signs @ kernel @ signs


def _known_error(predicted: Tensor, actual: Tensor) -> Tensor:
    """Return (rows,): the mean squared error, to which a NaN in `actual` adds nothing."""
    return ((predicted - actual.nan_to_num()) * ~actual.isnan()).square().flatten(1).mean(1)


def _target_losses(outputs: Tensor, targets: Tensor, heads: Sequence[Head]) -> Tensor:
    predictions = outputs.split([head.width for head in heads], 1)
    columns = targets.split([head.target_columns for head in heads], 1)
    losses = []
    for head, predicted, actual in zip(heads, predictions, columns, strict=True):
        if head.kind == "class":
            classes = actual[:, 0].nan_to_num(-1).long()
            losses.append(
                nn.functional.cross_entropy(predicted, classes, ignore_index=-1, reduction="none")
            )
        else:
            losses.append(_known_error(predicted, actual))
    return torch.stack(losses).mean(0)


class Gmvae(SeqAutoencoder):
    name = "gmvae"
    parameters = {
        **SeqAutoencoder.parameters,
        "n_components": Parameter(int, 8, low=1, high=1024),
        "loss": Parameter(str, "elbo", choices=("elbo", "mmd", "elbo+mmd")),
        "montecarlo_kl": Parameter(int, 4, low=1, high=1024),
        "kl_weight": Parameter(float, 1.0, low=0),
        "kl_warmup": Parameter(float, 2.0, low=0),
        "mmd_weight": Parameter(float, 1.0, low=0),
        "mmd_warmup": Parameter(float, 2.0, low=0),
        "overlap_weight": Parameter(float, 0.0, low=0),
        "next_weight": Parameter(float, 0.0, low=0),
        "target_weight": Parameter(float, 0.0, low=0),
    }

    def space(self, schema: Schema, given: Params) -> Sequence[Grids]:
        # The weights of the loss are not searched: on reconstruction error zero always wins.
        heads = {"target_weight": 0.1} if schema.heads else {}
        return [replace(arm, model={**arm.model, **heads}) for arm in super().space(schema, given)]

    def build(self, params: Params, schema: Schema) -> Network:
        if params["target_weight"] and not schema.heads:
            raise InvalidParameter(
                f"target_weight is {params['target_weight']}, but there is no target",
                "Name a target, or leave target_weight at 0.",
            )
        return GmvaeNetwork(params, self.window(schema), schema.heads)
