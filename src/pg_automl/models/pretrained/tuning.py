"""Fine-tuning a backbone's upper layers under a linear head, which is then thrown away."""

from __future__ import annotations

import collections
import copy
import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from pg_automl.models.pretrained.backbone import Backbone, narrowed

_BATCH = 16
"""Small, so that a few hundred rows give many steps."""
_CPU_PART = 8
"""On a CPU, parts of a batch of this size are computed side by side."""
_MOST_EPOCHS = 8
"""A large network soon learns a few hundred rows by heart."""
_RATE = 5e-5
"""A usual rate for fine-tuning, which keeps what was pretrained."""
_HEAD_RATE = 1e-3
"""The head starts from nothing, so it learns faster."""
_WARM_UP = 0.15
"""The share of the time in which the rates rise, while the head finds its direction."""
_TUNED_SHARE = 0.5
"""The lower layers are general, and leaving them frozen halves the backward pass."""


@dataclass(frozen=True)
class Examples:
    """The training rows. Each has an input, or None, in every column that the backbone reads."""

    inputs: Callable[[int], Sequence[Tensor | None]]
    frozen: np.ndarray
    """(rows, columns, features): what the backbone gives them now, with NaN for NULL."""
    targets: np.ndarray
    """(rows, outputs), centred."""
    weights: np.ndarray


def fine_tuned(
    backbone: Backbone,
    examples: Examples,
    seconds: float,
    device: torch.device,
    seed: int,
    check: Callable[[], None],
    mapper: Callable[..., Iterable[Sequence[Tensor]]] = map,
) -> Backbone:
    """The rate falls to nothing as the epochs or the `seconds` run out, whichever is first.

    On a CPU, `mapper` may compute the parts of a batch side by side.
    """
    model = _WithHead(backbone, examples).to(device)
    started = time.monotonic()
    upper = _upper_weights(model.network)
    groups = [{"params": upper, "lr": _RATE}, {"params": [model.head], "lr": _HEAD_RATE}]
    optimizer = torch.optim.AdamW(groups, fused=True)
    trained = [*upper, model.head]
    batches = list(_batches(len(examples.targets), seed))
    size = _CPU_PART if device.type == "cpu" else _BATCH

    def gradients(rows: np.ndarray) -> Sequence[Tensor]:
        return torch.autograd.grad(model(rows) / _BATCH, trained, materialize_grads=True)

    for step, rows in enumerate(batches):
        check()
        done = max((step + 0.5) / len(batches), (time.monotonic() - started) / seconds)
        if done >= 1:
            break
        parts = mapper(gradients, np.split(rows, range(size, len(rows), size)))
        for weight, *slopes in zip(trained, *parts, strict=True):
            weight.grad = sum(slopes[1:], slopes[0])
        nn.utils.clip_grad_norm_(upper, 1.0)
        for group, rate in zip(optimizer.param_groups, (_RATE, _HEAD_RATE), strict=True):
            group["lr"] = rate * min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))
        optimizer.step()
    weights = {name: narrowed(value.cpu()) for name, value in model.network.state_dict().items()}
    return Backbone(backbone.card, weights).shared().ready()


class _WithHead(nn.Module):
    """It stays in evaluation mode: batches are too small for a batch norm's statistics."""

    center: Tensor
    unit: Tensor

    def __init__(self, backbone: Backbone, examples: Examples) -> None:
        super().__init__()
        self.network = copy.deepcopy(backbone.network)
        self._pooled = backbone.type.pooled
        self._examples = examples
        frozen = torch.from_numpy(examples.frozen)
        self._targets = examples.targets / (examples.targets.std() or 1)
        self.register_buffer("center", frozen.nanmean(0).nan_to_num())
        self.register_buffer("unit", (frozen - self.center).nan_to_num().std().clamp_min(1e-6))
        self.head = nn.Parameter(torch.zeros(*frozen.shape[1:], self._targets.shape[1]))

    def forward(self, rows: np.ndarray) -> Tensor:
        """Return the rows' weighted squared error, summed."""
        alike = collections.defaultdict(list)  # only inputs of one shape can share a pass
        for place, row in enumerate(rows.tolist()):
            for column, given in enumerate(self._examples.inputs(row)):
                if given is not None:
                    alike[column, given.shape].append((place, given))
        features = self.head.new_zeros(len(rows), *self.center.shape)
        for (column, _), members in alike.items():
            places, inputs = zip(*members, strict=True)
            found = self._pooled(self.network(torch.stack(inputs).to(self.head.device)))
            features[list(places), column] = (found - self.center[column]) / self.unit
        predictions = features.flatten(1) @ self.head.flatten(0, 1)
        errors = (predictions - predictions.new_tensor(self._targets[rows])).square().mean(1)
        weights = self._examples.weights
        return errors @ errors.new_tensor(weights[rows] / weights.mean())


def _upper_weights(network: nn.Module) -> list[Tensor]:
    """Parameters are declared in the order in which a row meets them."""
    weights = [weight for name, weight in network.named_parameters() if "embed" not in name]
    upper = weights[int(len(weights) * (1 - _TUNED_SHARE)) :]
    network.requires_grad_(False)
    return [weight.requires_grad_() for weight in upper]


def _batches(rows: int, seed: int) -> Iterator[np.ndarray]:
    random = np.random.default_rng(seed)
    epochs = (random.permutation(rows) for _ in range(_MOST_EPOCHS))
    return itertools.chain.from_iterable(np.array_split(e, -(-rows // _BATCH)) for e in epochs)
