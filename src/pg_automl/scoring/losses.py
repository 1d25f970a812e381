"""Losses, for all members of a cohort at once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pg_automl.common.errors import InvalidParameter, choose
from pg_automl.common.schema import Head
from pg_automl.data.shards import Manifest
from pg_automl.hyperparameters.metrics import custom_function, is_row_function
from pg_automl.models import whole_batch
from pg_automl.models.batch import Batch
from pg_automl.models.family import Link
from pg_automl.models.lifetimes import ScoreRanges, spread_of
from pg_automl.scoring import functions
from pg_automl.scoring.class_weights import class_indices, class_weights
from pg_automl.scoring.postprocessor import HeadPostprocessor, Postprocessor, apply_link

_LEAST_PROBABILITY = {torch.float32: 1e-7, torch.float64: 1e-15}
"""Probabilities are clipped so that their logarithm is finite. 1 minus each is still below 1."""


def head_weights(given: Any, heads: Sequence[Head]) -> list[float]:
    """Return `loss_weights`, given by position or by target."""
    if isinstance(given, dict):
        names = [head.name for head in heads]
        weights = {choose("target in loss_weights:", k, names): v for k, v in given.items()}
        return [weights.get(name, 1.0) for name in names]
    if given is not None and len(given) != len(heads):
        raise InvalidParameter(f"loss_weights has {len(given)} weights for {len(heads)} targets")
    return [1.0] * len(heads) if given is None else list(given)


def row_losses(
    postprocessor: HeadPostprocessor,
    values: Tensor,
    targets: Tensor,
    smoothing: Tensor | None = None,
    read_out: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """Return each member's loss on each row, and the share of each row's target that is known.

    `values` are (members, rows, width), a network's outputs, or with `read_out` its predictions.
    Numbers are compared in standardised units, so that targets of different scales count alike.
    """
    head = postprocessor.head
    loss = postprocessor.loss
    link: Link = "identity" if read_out else postprocessor.link
    if postprocessor.lifetimes is not None:
        ranges = ScoreRanges.of(targets, head.edges)
        first, second = values.unbind(-1)
        if read_out:
            return ranges.losses(postprocessor.lifetimes.score_of(first), second), None
        return ranges.losses(first, spread_of(second)), None
    if is_row_function(loss):
        predictions = values if read_out else postprocessor.own_units(values)
        return by_function(loss, postprocessor, predictions, targets)
    if head.kind == "class" and loss == "cross_entropy":
        logs = _log_probabilities(values, link).mT
        chosen = logs.gather(1, targets.mT.long().expand(len(values), 1, -1)).squeeze(1)
        return -(chosen if smoothing is None else chosen.lerp(logs.mean(1), smoothing)), None
    present = None
    if head.kind == "class":
        targets = functional.one_hot(targets[:, 0].long(), head.width).to(values.dtype)
    else:
        present = ~targets.isnan()
        targets = targets.nan_to_num(0.0)
    if loss in ("cross_entropy", "binary"):
        targets = postprocessor.scaler.undo(targets) if head.kind == "number" else targets
        losses = _entropy(loss, values, link, targets, smoothing)
    else:
        predicted = apply_link(link, values)
        if head.kind == "number" and (read_out or not postprocessor.standardised):
            predicted = postprocessor.scaler.output(predicted)
        losses = _distance(loss, predicted - targets)
    if present is None:
        return losses.mean(-1), None
    return (losses * present).mean(-1), present.to(values.dtype).mean(-1)


def by_function(
    name: str, postprocessor: HeadPostprocessor, predictions: Tensor, targets: Tensor
) -> tuple[Tensor, Tensor | None]:
    """Return what `row_losses` does, for a Keras or custom function.

    It sees one-hot classes, numbers in their own units, and only rows that have all of their
    target.
    """
    if postprocessor.head.kind == "class":
        actual = functional.one_hot(targets[:, 0].long(), postprocessor.head.width).to(predictions)
        return torch.stack([functions.call(name, actual, own) for own in predictions]), None
    whole = ~targets.isnan().any(1)
    if custom_function(name) is None:  # it works row by row, and picking rows waits for a GPU
        actual = postprocessor.scaler.undo(targets.nan_to_num(0.0))
        known = (own.where(whole[:, None], actual.to(own)) for own in predictions)
        losses = torch.stack([functions.call(name, actual, own) for own in known])
        return losses.where(whole, 0.0), whole.to(predictions.dtype)
    actual = postprocessor.scaler.undo(targets[whole])
    losses = predictions.new_zeros(predictions.shape[:2])
    losses[:, whole] = torch.stack(
        [functions.call(name, actual, own[whole]) for own in predictions]
    )
    return losses, whole.to(predictions.dtype)


def _log_probabilities(values: Tensor, link: Link) -> Tensor:
    if link == "softmax":
        return values.mT.log_softmax(1).mT  # along the rows, the kernel vectorises
    scores = apply_link(link, values)
    return (scores / scores.sum(-1, keepdim=True)).clamp_min(_LEAST_PROBABILITY[values.dtype]).log()


def _entropy(
    loss: str, values: Tensor, link: Link, targets: Tensor, smoothing: Tensor | None
) -> Tensor:
    """Return the cross-entropy of each element, scaled so that the mean over a row is its loss."""
    width = values.shape[-1]
    if smoothing is not None:
        uniform = 1 / width if loss == "cross_entropy" else 0.5
        targets = targets + smoothing[..., None] * (uniform - targets)
    if loss == "cross_entropy":
        return -width * targets * _log_probabilities(values, link)
    if link == "sigmoid":
        return functional.softplus(values) - targets * values
    least = _LEAST_PROBABILITY[values.dtype]
    probabilities = apply_link(link, values).clamp(least, 1 - least)
    return -targets * probabilities.log() - (1 - targets) * (-probabilities).log1p()


def _distance(loss: str, errors: Tensor) -> Tensor:
    if loss == "mse":
        return errors.square()
    if loss == "mae":
        return errors.abs()
    return functional.huber_loss(errors, torch.zeros_like(errors), reduction="none")


class Criterion:
    """The training loss: one number for each member."""

    def __init__(
        self,
        postprocessor: Postprocessor,
        settings: Sequence[Mapping[str, Any]],
        manifest: Manifest,
        device: torch.device,
    ) -> None:
        self._postprocessor = postprocessor
        heads = [head.head for head in postprocessor.heads]
        self._columns = [head.target_columns for head in heads]
        self._weights = head_weights(settings[0]["loss_weights"], heads)
        rates = [member["label_smoothing"] for member in settings]
        self._smoothing = torch.tensor(rates, device=device)[:, None] if any(rates) else None
        self._class_weights = None
        given = [member["class_weight"] for member in settings]
        if any(given):
            table = [class_weights(g, manifest.encoder, manifest.class_counts) for g in given]
            self._class_weights = torch.tensor(table, dtype=torch.float32, device=device)

    def __call__(self, outputs: Tensor, batch: Batch) -> Tensor:
        assert batch.targets is not None
        heads = self._postprocessor.heads
        values = outputs.split(self._postprocessor.widths, -1) if len(heads) > 1 else (outputs,)
        targets = batch.targets.split(self._columns, -1) if len(heads) > 1 else (batch.targets,)
        terms = []
        for head, value, target, weight in zip(heads, values, targets, self._weights, strict=True):
            losses, present = row_losses(head, value, target, self._smoothing)
            if self._class_weights is not None:
                losses = losses * self._class_weights[:, class_indices(target)]
            term = (losses if batch.weights is None else losses * batch.weights).mean(1)
            if present is not None and len(self._columns) + head.head.width > 2:
                known_share = whole_batch.summed(present.sum()) / whole_batch.rows(len(batch))
                term = term / known_share.clamp_min(1e-9)  # a mean over the known targets
            terms.append(term if weight == 1 else weight * term)
        return terms[0] if len(terms) == 1 else torch.stack(terms).sum(0)
