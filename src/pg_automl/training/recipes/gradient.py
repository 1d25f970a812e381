"""Recipes that change the gradient before a step: penalties, clipping and loss scaling."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from pg_automl.hyperparameters.optimizers import searches_lines
from pg_automl.training.gradient_run import GradientRun, StepRecipe
from pg_automl.training.optimizers import unflatten

_START = 2.0**12
"""The first loss scale. It is low, since an overflow wastes a step."""
_LARGEST = 2.0**24
"""The loss scale grows no further, or a gradient of zeros would make it infinite."""
_GROWTH = 2 ** (1 / 1000)
"""The loss scale doubles in a thousand steps without an overflow."""


class Penalties(StepRecipe):
    """L1 and L2, on matrices and kernels: biases and norms' scales go free. They never enter the
    autograd graph, so a stack needs to know nothing of them."""

    def __init__(self, run: GradientRun) -> None:
        super().__init__(run)
        self._l1 = self.settings["l1"]
        self._l2 = self.settings["l2"]
        self._mask = torch.zeros_like(run.weights)
        for part in unflatten(self._mask, run.shapes):
            part.fill_(part.ndim > 1)

    @staticmethod
    def applies(settings: Mapping[str, Any]) -> bool:
        return bool(settings["l1"] or settings["l2"])

    def on_gradient(self) -> None:
        weights = self.run.weights
        gradient = self.run.gradient
        if self._l1:
            gradient.addcmul_(weights.sign(), self._mask, value=self._l1)
        if self._l2:
            gradient.addcmul_(weights, self._mask, value=2 * self._l2)

    def penalties(self) -> dict[str, Tensor]:
        weights = self.run.weights
        found = {}
        if self._l1:
            found["l1_penalty"] = self._l1 * (weights.abs() @ self._mask)
        if self._l2:
            found["l2_penalty"] = self._l2 * (weights.square() @ self._mask)
        return found


class Clipping(StepRecipe):
    @staticmethod
    def applies(settings: Mapping[str, Any]) -> bool:
        # A line search needs the true slope, and bounds its own steps.
        clipped = settings["clip_value"] or settings["clip_norm"]
        return bool(clipped) and not searches_lines(settings["optimizer"])

    def on_gradient(self) -> None:
        gradient = self.run.gradient
        largest = self.settings["clip_value"]
        if largest:
            gradient.clamp_(-largest, largest)
        longest = self.settings["clip_norm"]
        if longest:
            gradient.mul_((longest / (torch.linalg.vector_norm(gradient) + 1e-6)).clamp_(max=1))


class LossScaling(StepRecipe):
    """An overflow halves the scale and zeroes that gradient. Skipping the step instead, as
    `GradScaler` does, would need the host to wait for the device."""

    def __init__(self, run: GradientRun) -> None:
        super().__init__(run)
        self.state["scale"] = run.loss_scale = run.weights.new_tensor(_START)

    @staticmethod
    def applies(settings: Mapping[str, Any]) -> bool:
        return bool(settings["amp"] == "float16")

    def load(self, state: dict[str, Any]) -> None:
        self.state["scale"].copy_(state["scale"])

    def on_gradient(self) -> None:
        scale = self.state["scale"]
        gradient = self.run.gradient
        finite = gradient.isfinite().all()
        gradient.div_(scale).masked_fill_(~finite, 0)
        scale.mul_(torch.where(finite, _GROWTH, 0.5)).clamp_(1, _LARGEST)
