"""A stock PyTorch loop on scikit-learn's digits, which trains one trial at a time."""

from __future__ import annotations

import functools
from typing import Any

import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.nn import functional

OPTIMIZER = {"optimizer": "Adam", "lr": [1e-4, 3e-2, "log"], "weight_decay": [1e-6, 1e-2, "log"]}
BATCH = 32


@functools.cache
def tensors(device: str = "cpu") -> tuple[Tensor, ...]:
    x, y = map(torch.tensor, load_digits(return_X_y=True))
    held = torch.arange(len(y)) % 5 == 0
    x = ((x - x[~held].mean(0)) / x[~held].std(0).clamp_min(2)).float()
    return tuple(part.to(device) for part in (x[~held], y[~held], x[held], y[held]))


def network(activation: str = "relu") -> nn.Module:
    torch.manual_seed(0)
    kind = {"relu": nn.ReLU, "silu": nn.SiLU}[activation]
    hidden = [nn.Linear(64, 64), kind(), nn.Linear(64, 64), kind()]
    return nn.Sequential(*hidden, nn.Linear(64, 10))


def stock(
    params: dict[str, Any], epochs: int, fused: bool | None = None, device: str = "cpu"
) -> float:
    torch.set_flush_denormal(True)
    (x, y, held_x, held_y), net = (
        tensors(device),
        network(params.get("activation", "relu")).to(device),
    )
    rates = {"lr": params["lr"], "weight_decay": params["weight_decay"]}
    optimizer = torch.optim.Adam(net.parameters(), fused=fused, **rates)
    for _ in range(epochs):
        for rows in torch.randperm(len(y), device=device).split(BATCH):
            optimizer.zero_grad()
            functional.cross_entropy(net(x[rows]), y[rows]).backward()
            optimizer.step()
    with torch.no_grad():
        return functional.cross_entropy(net(held_x), held_y).item()
