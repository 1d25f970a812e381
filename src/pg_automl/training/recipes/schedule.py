"""The learning rate, as a function of a run's own step and its max_iterations."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

from pg_automl.training.gradient_run import StepRecipe

_ONE_CYCLE_RISE = 0.3
"""The share of the steps in which the rate rises, as in torch's OneCycleLR."""
_ONE_CYCLE_START = 1 / 25
"""The first rate, as a share of the peak, likewise."""
_ONE_CYCLE_END = 1 / 25e4
"""The last rate, likewise."""
_TRAPEZOID_WARMUP = 0.02
"""Just long enough for Adam's moments to settle."""
_DECAY_RATE = 0.95
"""The manual's default for `decay_rate`."""
_DECAY_EPOCHS = 1
"""The manual's default for `decay_epochs`."""


def _ease(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * min(progress, 1))) / 2


def _one_cycle(step: float, total: float) -> float:
    peak = _ONE_CYCLE_RISE * total - 1
    if 0 < peak >= step:
        return _ease(_ONE_CYCLE_START, 1, step / peak)
    if total <= 1:
        return 1.0
    return _ease(1, _ONE_CYCLE_END, (step - peak) / (total - 1 - peak))


def _trapezoid(step: float, total: float) -> float:
    """Flat while trials are being compared: Hyperband's last round is over half of any run."""
    return max(min(1, 2 * (1 - step / total)), 0)


_SHAPES: dict[str, Callable[[float, float], float]] = {
    "one_cycle": _one_cycle,
    "trapezoid": _trapezoid,
    "cosine": lambda step, total: _ease(1, 0, step / total),
}


class Schedule(StepRecipe):
    @staticmethod
    def applies(settings: Mapping[str, Any]) -> bool:
        shaped = settings["lr_schedule"] != "constant" or settings["warmup_epochs"]
        return bool(shaped or settings["optimizer"].get("decay"))

    def rate(self) -> float:
        run = self.run
        settings = self.settings
        step = run.steps
        total = run.max_steps
        name = settings["lr_schedule"]
        warmup = _TRAPEZOID_WARMUP * total if name == "trapezoid" else 0.0
        if settings["warmup_epochs"] is not None:
            warmup = settings["warmup_epochs"] * run.epoch_steps
        if step < warmup:
            rate = min((step + 1) / warmup, 1.0)
        elif name == "exponential":
            period = (settings["decay_epochs"] or _DECAY_EPOCHS) * run.epoch_steps
            periods = (
                (step - warmup) // period if settings["staircase"] else (step - warmup) / period
            )
            rate = (settings["decay_rate"] or _DECAY_RATE) ** periods
        else:
            shape = _SHAPES.get(name)
            rate = shape(step - warmup, max(total - warmup, 1)) if shape else 1.0
        return float(rate / (1 + (settings["optimizer"].get("decay") or 0) * step))
