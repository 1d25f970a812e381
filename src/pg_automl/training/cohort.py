"""Runs of one shape, trained in step on the same batches. A single model is a cohort of one."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from pg_automl.data.dataset import Dataset
from pg_automl.models.batch import Batch
from pg_automl.models.family import Differentiable, Embedder, Stack
from pg_automl.models.registry import family_named
from pg_automl.search.jobs import Evaluation, Job
from pg_automl.search.plan import Plan
from pg_automl.training.losses import Criterion, head_weights
from pg_automl.training.member import Member
from pg_automl.training.metrics import Scorer, merge
from pg_automl.training.postprocessor import Postprocessor

_ROW_ALIGNMENT = 16
"""So that a member's arithmetic does not depend on its place in the cohort."""


class Cohort:
    def __init__(self, plan: Plan, jobs: Sequence[Job], dataset: Dataset) -> None:
        self.members = [Member(plan, job, dataset) for job in jobs]
        first, self._device = self.members[0], dataset.device
        self.settings = first.settings
        architecture = plan.architecture(first.job.config)
        family = family_named(architecture.family)
        stacked = family.stack_type(family.resolve(architecture.params), dataset.schema)
        if self.settings["freeze"]:  # a stacked form expects every weight in the buffer
            stacked = None
        weights, gradients = self._flatten()
        self.trainable = bool(weights)
        networks = [member.network for member in self.members]
        self._stack = (stacked if stacked and weights else Stack)(networks, weights)
        if self._stack.batched:
            self._leaves = [weight.requires_grad_() for weight in weights.values()]
            self._gradients = list(gradients.values())
        else:
            self._leaves = [n.get_parameter(name) for n in networks for name in weights]
            self._gradients = [g[m] for m in range(len(jobs)) for g in gradients.values()]
        encoder, loss = dataset.manifest.encoder, self.settings["loss"]
        self._postprocessor = Postprocessor(encoder, first.network, loss)
        heads = [postprocessor.head for postprocessor in self._postprocessor.heads]
        settings = [member.settings for member in self.members]
        self._criterion = Criterion(self._postprocessor, settings, dataset.manifest, self._device)
        loss_weights = head_weights(self.settings["loss_weights"], heads)
        metrics = {metric for member in self.members for metric in member.metrics}
        self._scorer = Scorer(encoder, self._postprocessor, loss_weights, metrics)
        self._ones = torch.ones(len(jobs), device=self._device)
        self._penalised = first.network.penalty() is not None
        exact = self.settings["amp"] == "off" and not self._penalised and self._criterion.has_slopes
        self._direct = self._stack if exact and isinstance(self._stack, Differentiable) else None
        self._named_gradients = gradients
        self._on_gradient = [hook for member in self.members for hook in member.on_gradient]

    def step(self, batch: Batch, seed: int) -> None:
        """`seed` fixes this step's noise, which all members share."""
        closure = functools.partial(self._backpropagate, batch, seed)
        if self._direct is None:
            closure()
        else:
            _seed(self._device, seed)
            slopes = functools.partial(self._criterion.slopes, batch=batch)
            with torch.inference_mode():
                self._direct.differentiate(batch, slopes, self._named_gradients)
            for hook in self._on_gradient:
                hook()
        for member in self.members:
            member.step(closure)

    def check_weights(self) -> None:
        """Find members that have diverged. This waits for the device."""
        for member, finite in zip(self.members, self._flat.isfinite().all(1).tolist(), strict=True):
            if not finite:
                member.diverge("the weights")

    @torch.no_grad()
    def score(self, batches: Iterable[tuple[str, Batch]]) -> None:
        """Add some rows of either side to the evaluation that is under way."""
        with contextlib.ExitStack() as stack:
            for member in self.members:
                stack.enter_context(member.scored_weights())
                member.network.eval()
                stack.callback(member.network.train)
            for side, batch in batches:
                assert batch.targets is not None
                predictions = self._postprocessor(self._stack(batch))
                for member, own in zip(self.members, predictions, strict=True):
                    merge(member.sums[side], self._scorer.tally(own, batch.targets, batch.weights))

    def record(self, clock: int, listed: bool, seconds: float, interim: bool) -> None:
        """Finish the evaluation that is under way."""
        for member in self.members:
            sums, member.sums = member.sums, {"training": {}, "validation": {}}
            sides = {}
            for side in (side for side in sums if sums[side]):
                found = self._scorer.measures(sums[side])
                sides[side] = {
                    name: found[name] for name in ["loss", *member.metrics] if name in found
                }
            confusion = self._scorer.confusion(sums["validation"] or sums["training"])
            evaluation = Evaluation(
                clock, member.epoch, sides["training"], sides.get("validation"), listed, seconds,
                confusion,
            )  # fmt: skip
            member.record(evaluation, interim)

    def _backpropagate(self, batch: Batch, seed: int) -> Tensor:
        """Fill in the gradients, and return the losses."""
        _seed(self._device, seed)
        with self._precision():
            losses = self._losses(batch)
        scales = self._ones
        if self.members[0].loss_scale is not None:
            scales = torch.stack([m.loss_scale for m in self.members])  # type: ignore[misc]
        torch._foreach_copy_(self._gradients, _differentiate(losses, self._leaves, scales))
        for hook in self._on_gradient:
            hook()
        return losses

    def _losses(self, batch: Batch) -> Tensor:
        first = self.members[0]
        if isinstance(first.network, Embedder):
            losses = self._stack.each(lambda _, n: n.loss(batch, first.epoch), self._device)
        else:
            losses = self._criterion(self._stack(batch).float(), batch)
        if self._penalised:
            losses = losses + torch.stack([m.network.penalty() for m in self.members])  # type: ignore[misc]
        return losses.float()

    def _precision(self) -> contextlib.AbstractContextManager[Any]:
        if self.settings["amp"] == "off":
            return contextlib.nullcontext()
        return torch.autocast(self._device.type, getattr(torch, self.settings["amp"]))

    def _flatten(self) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """Move all trainable weights into one buffer with a row per member, so that an optimizer
        step is one kernel. Returns views of it and of its gradient, member first, by name."""
        named = self.members[0].network.named_parameters()
        shapes = {name: parameter.shape for name, parameter in named if parameter.requires_grad}
        size = sum(shape.numel() for shape in shapes.values())
        padded = -(-size // _ROW_ALIGNMENT) * _ROW_ALIGNMENT
        self._flat = torch.zeros(len(self.members), padded, device=self._device)
        gradient = torch.zeros_like(self._flat)
        weights, gradients, start = {}, {}, 0
        for name, shape in shapes.items():
            span = slice(start, start + shape.numel())
            weights[name] = self._flat[:, span].view(len(self.members), *shape).detach()
            gradients[name] = gradient[:, span].view(len(self.members), *shape)
            start = span.stop
            for view, member in zip(weights[name], self.members, strict=True):
                parameter = member.network.get_parameter(name)
                parameter.data = view.copy_(parameter.detach())
        for index, member in enumerate(self.members):
            member.attach(self._flat[index, :size], gradient[index, :size])
        return weights, gradients


def _differentiate(losses: Tensor, leaves: list[Tensor], scales: Tensor) -> list[Tensor]:
    """`torch.autograd.grad` without its checks in Python, a tenth of a small cohort's step."""
    found = torch.autograd.Variable._execution_engine.run_backward(
        (losses,), (scales,), False, False, tuple(leaves), True, False
    )
    pairs = zip(found, leaves, strict=True)
    return [torch.zeros_like(leaf) if gradient is None else gradient for gradient, leaf in pairs]


def _seed(device: torch.device, seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)
