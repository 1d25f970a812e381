"""A member's optimizer. It sees the member's weights as one flat row of its cohort's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor

from pg_automl.core.optimizers import torch_arguments


class Optimizer(Protocol):
    def step(self, rate: float, closure: Callable[[], Tensor]) -> None:
        """Step at `rate` times the learning rate, along the gradient that is already there."""

    def state(self) -> dict[str, Any]: ...

    def load(self, state: dict[str, Any]) -> None: ...


def make_optimizer(spec: dict[str, Any], weights: Tensor) -> Optimizer:
    """`weights.grad` is where the cohort leaves the gradient."""
    arguments = torch_arguments(spec)
    if spec["name"] in ("Adam", "AdamW"):
        return FusedAdam(weights, decoupled=spec["name"] == "AdamW", **arguments)
    if arguments.get("nesterov") and not arguments.get("momentum"):
        arguments["nesterov"] = False  # the same steps, which torch refuses to take
    return Stock(getattr(torch.optim, spec["name"])([weights], **arguments))


class Stock:
    def __init__(self, optimizer: torch.optim.Optimizer) -> None:
        self._optimizer = optimizer
        self._lr = optimizer.param_groups[0]["lr"]

    def step(self, rate: float, closure: Callable[[], Tensor]) -> None:
        self._optimizer.param_groups[0]["lr"] = self._lr * rate
        self._optimizer.step()

    def state(self) -> dict[str, Any]:
        return dict(self._optimizer.state_dict()["state"])

    def load(self, state: dict[str, Any]) -> None:
        stored = {int(index): values for index, values in state.items()}
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": stored})


class FusedAdam:
    """torch's fused kernel, called directly: for a small model, `torch.optim` takes five times
    as long to reach the kernel as the kernel takes to run."""

    def __init__(
        self,
        weights: Tensor,
        decoupled: bool,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float | None = None,
        amsgrad: bool = False,
    ) -> None:
        self._kernel = torch._fused_adamw_ if decoupled else torch._fused_adam_
        self._lr = lr
        self._options: dict[str, Any] = {
            "beta1": betas[0],
            "beta2": betas[1],
            "weight_decay": 0.01 * decoupled if weight_decay is None else weight_decay,
            "eps": eps,
            "amsgrad": amsgrad,
            "maximize": False,
        }
        names = ["mean", "square", "largest"] if amsgrad else ["mean", "square"]
        self._moments = {name: torch.zeros_like(weights) for name in names}
        self._steps, self._counter = 0, weights.new_zeros(())
        mean, square, *largest = self._moments.values()
        self._tensors: Any = ([weights], [weights.grad], [mean], [square], largest, [self._counter])

    def step(self, rate: float, closure: Callable[[], Tensor]) -> None:
        self._steps += 1
        self._counter.fill_(self._steps)
        self._kernel(*self._tensors, lr=self._lr * rate, **self._options)

    def state(self) -> dict[str, Any]:
        return {"steps": self._steps, **self._moments}

    def load(self, state: dict[str, Any]) -> None:
        self._steps = int(state["steps"])
        for name, moment in self._moments.items():
            moment.copy_(state[name])
