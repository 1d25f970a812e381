"""An exponential moving average of the weights, which is what gets scored and stored."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pg_automl.training.gradient_run import GradientRun, StepRecipe


class Averaging(StepRecipe):
    """Keeps the average, and swaps it for the live weights while the run is scored.

    As in torch's `AveragedModel`, it starts from the weights after the first step, and does not
    average buffers such as batch normalisation's statistics.
    """

    def __init__(self, run: GradientRun) -> None:
        super().__init__(run)
        self.state["average"] = run.weights.clone()

    @staticmethod
    def applies(settings: Mapping[str, Any]) -> bool:
        return bool(settings["ema_decay"])

    def load(self, state: dict[str, Any]) -> None:
        self.state["average"].copy_(state["average"])

    def share(self) -> float:
        """Return how far the average moves towards the weights of the step just taken."""
        return 1.0 if self.run.steps == 1 else 1 - float(self.settings["ema_decay"])

    def after_step(self) -> None:
        self.state["average"].lerp_(self.run.weights, self.share())

    def enter_scoring(self) -> None:
        self._live = self.run.weights.clone()
        self.run.weights.copy_(self.state["average"])

    def leave_scoring(self) -> None:
        self.run.weights.copy_(self._live)
        del self._live

    def on_restart(self) -> None:
        self.state["average"].copy_(self.run.weights)
