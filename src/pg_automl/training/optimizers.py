"""A run's optimizer, which sees its weights as one flat row of its cohort's; and a cohort's."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.optim.adam import adam as adam_step

from pg_automl.hyperparameters.optimizers import torch_arguments

Closure = Callable[[], Tensor]
"""Finds the gradient again, and returns the losses. Only a line search needs one."""
_fused_step: Callable[..., None] = functools.partial(adam_step, fused=True)


class Optimizer(Protocol):
    def step(self, rate: float, closure: Closure | None) -> None:
        """Step at `rate` times the learning rate, along the gradient that is already there."""

    def state(self) -> dict[str, Any]: ...

    def load(self, state: dict[str, Any]) -> None: ...


def make_optimizer(
    spec: dict[str, Any],
    weights: Tensor,
    shapes: Sequence[torch.Size],
    penalty: Callable[[], Tensor | float],
) -> Optimizer:
    """`weights.grad` is where the cohort leaves the gradient, which includes that of `penalty`."""
    name = spec["name"]
    arguments = torch_arguments(spec)
    if not shapes:
        return Stock()
    decoupled = arguments.pop("decoupled_weight_decay", False) and arguments.get("weight_decay")
    if name in ("Adam", "AdamW"):
        return FusedAdam(weights, decoupled=name == "AdamW" or bool(decoupled), **arguments)
    if name == "LBFGS":
        search = None if arguments.pop("line_search_fn", None) == "none" else "strong_wolfe"
        return LineSearch(torch.optim.LBFGS([weights], line_search_fn=search, **arguments), penalty)
    if name == "Adafactor":
        return Stock(torch.optim.Adafactor(_parameters(weights, shapes), **arguments))
    if name == "Muon":
        return _muon(weights, shapes, arguments)
    if arguments.get("nesterov") and not arguments.get("momentum"):
        arguments["nesterov"] = False  # the same steps, which torch refuses to take
    if decoupled:
        decay = arguments.pop("weight_decay")
        return DecoupledDecay(getattr(torch.optim, name)([weights], **arguments), decay)
    return Stock(getattr(torch.optim, name)([weights], **arguments))


def unflatten(flat: Tensor, shapes: Sequence[torch.Size]) -> list[Tensor]:
    parts = flat.split([shape.numel() for shape in shapes]) if shapes else ()
    return [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]


def _parameters(weights: Tensor, shapes: Sequence[torch.Size]) -> list[Tensor]:
    """Views of the row, each with its gradient, for optimizers that mind a parameter's shape."""
    assert weights.grad is not None
    parameters = unflatten(weights, shapes)
    for parameter, gradient in zip(parameters, unflatten(weights.grad, shapes), strict=True):
        parameter.grad = gradient
    return parameters


def _muon(weights: Tensor, shapes: Sequence[torch.Size], arguments: dict[str, Any]) -> Optimizer:
    """Muon takes matrices only: a kernel is one with a row per filter, and AdamW has the rest."""
    flattened = [torch.Size([s[0], s[1:].numel()]) if len(s) > 2 else s for s in shapes]
    parameters = _parameters(weights, flattened)
    matrices = [p for p in parameters if p.ndim == 2]
    rest = [p for p in parameters if p.ndim < 2]
    parts: list[torch.optim.Optimizer] = []
    if matrices:
        parts.append(torch.optim.Muon(matrices, **arguments))
    if rest:
        parts.append(torch.optim.AdamW(rest, arguments.get("lr", 1e-3), weight_decay=0))
    return Stock(*parts)


class Stock:
    """torch's own optimizers, which share the weights between them."""

    def __init__(self, *parts: torch.optim.Optimizer) -> None:
        self._parts = [(part, part.param_groups[0]["lr"]) for part in parts]

    def step(self, rate: float, closure: Closure | None) -> None:
        for part, lr in self._parts:
            part.param_groups[0]["lr"] = lr * rate
            part.step()

    def state(self) -> dict[str, Any]:
        return {"parts": [part.state_dict()["state"] for part, _ in self._parts]}

    def load(self, state: dict[str, Any]) -> None:
        for (part, _), own in zip(self._parts, state["parts"], strict=True):
            stored = {int(index): values for index, values in own.items()}
            part.load_state_dict(part.state_dict() | {"state": stored})


class DecoupledDecay(Stock):
    """Shrinks the weights before each step, as AdamW does, and leaves the gradient alone."""

    def __init__(self, optimizer: torch.optim.Optimizer, decay: float) -> None:
        super().__init__(optimizer)
        self._decay = decay

    def step(self, rate: float, closure: Closure | None) -> None:
        ((optimizer, lr),) = self._parts
        optimizer.param_groups[0]["params"][0].mul_(1 - lr * rate * self._decay)
        super().step(rate, closure)


class LineSearch(Stock):
    """Its closure runs the whole cohort, so it is that cohort's only run."""

    def __init__(self, optimizer: torch.optim.LBFGS, penalty: Callable[[], Tensor | float]) -> None:
        super().__init__(optimizer)
        self._penalty = penalty

    def step(self, rate: float, closure: Closure | None) -> None:
        ((optimizer, lr),) = self._parts
        group = optimizer.param_groups[0]
        group["lr"] = lr * rate

        def objective() -> float:
            assert closure
            loss = float(closure().item() + self._penalty())
            if not math.isfinite(loss):
                raise FloatingPointError
            return loss

        try:
            optimizer.step(objective)
        except FloatingPointError:  # torch's search cannot back away from a NaN
            group["params"][0].fill_(math.nan)


class FusedAdam:
    """Adam on one vector, with its state laid open to the training kernel and `CohortAdam`."""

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
        self.plain = not amsgrad
        """It is the textbook's, which the training kernel has too."""
        self.lr = lr
        self.decoupled = decoupled
        self.options: dict[str, Any] = {
            "beta1": betas[0],
            "beta2": betas[1],
            "weight_decay": 0.01 * decoupled if weight_decay is None else weight_decay,
            "eps": eps,
            "amsgrad": amsgrad,
            "maximize": False,
        }
        names = ["mean", "square", "largest"] if amsgrad else ["mean", "square"]
        self.moments = {name: torch.zeros_like(weights) for name in names}
        self.steps = 0
        self._counter = weights.new_zeros(())
        mean, square, *largest = self.moments.values()
        self.tensors: Any = ([weights], [weights.grad], [mean], [square], largest, [self._counter])

    def step(self, rate: float, closure: Closure | None) -> None:
        self._counter.fill_(self.steps)
        self.steps += 1
        lr = self.lr * rate
        _fused_step(*self.tensors, lr=lr, decoupled_weight_decay=self.decoupled, **self.options)

    def state(self) -> dict[str, Any]:
        return {"steps": self.steps, **self.moments}

    def load(self, state: dict[str, Any]) -> None:
        self.steps = int(state["steps"])
        for name, moment in self.moments.items():
            moment.copy_(state[name])


class CohortAdam:
    """Steps all runs with one call of the fused kernel, where a launch costs more than the
    arithmetic. The kernel takes one rate, so it only finds the directions. The rates and counts
    are then on the device, where a CUDA graph reads them afresh."""

    def __init__(self, own: Sequence[FusedAdam], weights: Tensor, gradient: Tensor) -> None:
        """`weights` and `gradient` have a row for each run."""
        self.own = own
        self._weights = weights
        self._gradient = gradient
        self._options: dict[str, Any] = own[0].options | {"weight_decay": 0.0}
        self._directions = torch.zeros_like(weights)
        self._rates = weights.new_zeros(len(own), 1)
        rows, *self._tensors = (
            [tensor for part in parts for tensor in part]
            for parts in zip(*(adam.tensors for adam in own), strict=True)
        )
        self._rows = list(self._directions[:, : len(rows[0])])
        for adam, counter in zip(own, self._tensors[-1], strict=True):
            counter.fill_(adam.steps)
        decays = [
            [[adam.options["weight_decay"] if adam.decoupled == kind else 0.0] for adam in own]
            for kind in (False, True)
        ]
        self._coupled, self._decoupled = (
            torch.tensor(decay).to(weights, non_blocking=True) if any(map(any, decay)) else None
            for decay in decays
        )

    @staticmethod
    def suits(own: Sequence[Optimizer]) -> bool:
        shared = [a.options | {"weight_decay": 0} for a in own if isinstance(a, FusedAdam)]
        return len(shared) == len(own) and all(options == shared[0] for options in shared)

    @property
    def state(self) -> list[Tensor]:
        """Return all that a step changes."""
        return [self._weights, *(tensor for part in self._tensors[1:] for tensor in part)]

    def prepare(self, rates: Sequence[float]) -> None:
        """Do the host's part of the coming step."""
        for adam in self.own:
            adam.steps += 1
        scaled = [[adam.lr * rate] for adam, rate in zip(self.own, rates, strict=True)]
        self._rates.copy_(torch.tensor(scaled), non_blocking=True)

    def step(self) -> None:
        if self._coupled is not None:
            self._gradient.addcmul_(self._weights, self._coupled)
        self._directions.zero_()
        _fused_step(self._rows, *self._tensors, lr=1.0, **self._options)
        if self._decoupled is not None:
            self._directions.addcmul_(self._weights, self._decoupled, value=-1)
        self._weights.addcmul_(self._directions, self._rates)
