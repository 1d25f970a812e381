"""Loss scaling, which keeps float16 gradients from vanishing."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from pg_automl.training.gradient_run import GradientRun, StepRecipe

_START, _LARGEST = 2.0**12, 2.0**24
_GROWTH = 2 ** (1 / 1000)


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
        scale, gradient = self.state["scale"], self.run.gradient
        finite = gradient.isfinite().all()
        gradient.div_(scale).masked_fill_(~finite, 0)
        scale.mul_(torch.where(finite, _GROWTH, 0.5)).clamp_(1, _LARGEST)
