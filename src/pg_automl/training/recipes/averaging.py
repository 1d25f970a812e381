"""An exponential moving average of the weights, which is what gets scored and stored."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pg_automl.training.gradient_member import GradientMember, StepRecipe


class Averaging(StepRecipe):
    """As in torch's `AveragedModel`, it starts from the weights after the first step, and leaves
    running statistics as they are."""

    def __init__(self, member: GradientMember) -> None:
        super().__init__(member)
        self.state["average"] = member.weights.clone()

    @staticmethod
    def applies(settings: Mapping[str, Any]) -> bool:
        return bool(settings["ema_decay"])

    def load(self, state: dict[str, Any]) -> None:
        self.state["average"].copy_(state["average"])

    def after_step(self) -> None:
        share = 1.0 if self.member.steps == 1 else 1 - self.settings["ema_decay"]
        self.state["average"].lerp_(self.member.weights, share)

    def enter_scoring(self) -> None:
        self._live = self.member.weights.clone()
        self.member.weights.copy_(self.state["average"])

    def leave_scoring(self) -> None:
        self.member.weights.copy_(self._live)
        del self._live

    def on_restart(self) -> None:
        self.state["average"].copy_(self.member.weights)
