"""What the two trained forms share: a compressor that a cohort runs together, and the heads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pg_automl.common.schema import Schema
from pg_automl.models.activations import activation
from pg_automl.models.batch import Batch, Signals
from pg_automl.models.family import Link, Network, Params, Stack
from pg_automl.models.signal_net.inputs import signals_of


class Compressing(Network):
    """A forward pass in two halves, of which only the first reads the signal."""

    def __init__(self, params: Params, schema: Schema) -> None:
        super().__init__()
        self.schema = schema
        # A lifetime's outputs are on a scale of their own, and may have either sign.
        name = "identity" if schema.has_lifetimes else params["out_act"]
        self.scaled_targets = name == "identity"
        # As a link, a sigmoid leaves its logits to the losses that want them.
        self.out_act = None if name in ("identity", "sigmoid") else activation(name)
        if name == "sigmoid":
            links: list[Link] = [
                "softmax" if head.kind == "class" else "sigmoid" for head in schema.heads
            ]
            self.links = tuple(links)

    def augmented(self, batch: Batch) -> Batch:
        return batch

    def compress(self, members: Sequence[Any], signals: Signals) -> Sequence[Any]:
        """Return the compressed batch for each of `members`, which have this network's shape."""
        raise NotImplementedError

    def finish(self, compressed: Any, batch: Batch) -> Tensor:
        raise NotImplementedError

    def forward(self, batch: Batch) -> Tensor:
        batch = self.augmented(batch)
        return self.finish(self.compress([self], signals_of(batch))[0], batch)

    def activate(self, outputs: Tensor) -> Tensor:
        """Return `out_act` on every head but the classes."""
        if self.out_act is None:
            return outputs
        heads = self.schema.heads
        parts = zip(heads, outputs.split([head.width for head in heads], dim=1), strict=True)
        return torch.cat([x if head.kind == "class" else self.out_act(x) for head, x in parts], 1)


class SharedPass(Stack):
    """One pass over each signal serves every member's compressor."""

    def __call__(self, batch: Batch) -> Tensor:
        batch = self.networks[0].augmented(batch)
        compressed = self.networks[0].compress(self.networks, signals_of(batch))
        return self.each(
            lambda index, network: network.finish(compressed[index], batch), batch.numbers.device
        )


def dense(inputs: int, width: int, layers: int, act: str) -> nn.Sequential:
    stack = nn.Sequential()
    for layer in range(layers):
        stack.extend([nn.Linear(width if layer else inputs, width), activation(act)])
    return stack
