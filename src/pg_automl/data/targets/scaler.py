"""Between a target's own units and those that learners work in."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn

from pg_automl.data.encoder import Target
from pg_automl.data.targets.time_scale import LifetimeScaler

_FLOAT32_ROUNDING = 2.0**-23


class TargetScaler(nn.Module):
    """Computes in the precision, and on the device, of what it is given. A class stays as it is."""

    center: Tensor
    scale: Tensor

    def __init__(self, target: Target) -> None:
        super().__init__()
        self.register_buffer("center", torch.tensor(target.center, dtype=torch.float64))
        self.register_buffer("scale", torch.tensor(target.scale, dtype=torch.float64))
        self.log = target.log
        self._factor = target.balance * (target.log.correction if target.log else 1.0)

    def forward(self, targets: Tensor) -> Tensor:
        if self.log:
            targets = torch.asinh(targets / self.log.unit)
        return (targets - self.center.to(targets)) / self.scale.to(targets)

    def undo(self, scaled: Tensor) -> Tensor:
        """Return the targets that `forward` was given. A loss that tests for 0 needs it exact."""
        center = self.center.to(scaled)
        away = scaled * self.scale.to(scaled)
        values = away + center
        whole = values.round()
        rounding = 2 * (_FLOAT32_ROUNDING * away.abs() + torch.finfo(away.dtype).eps * center.abs())
        values = whole.where((values - whole).abs() <= rounding, values)
        return self.log.unit * values.sinh() if self.log else values

    def prediction(self, outputs: Tensor) -> Tensor:
        values = outputs * self.scale.to(outputs) + self.center.to(outputs)
        if not self.log:
            return values if self._factor == 1 else self._factor * values
        # Beyond the training targets it goes on in a straight line, and cannot explode.
        top = math.asinh(self.log.greatest / self.log.unit)
        inside = values.clamp(-top, top)
        sinh = (inside.exp() - (-inside).exp()) / 2  # onnxruntime has no Sinh for float64
        straight = self.log.greatest * (values - inside)
        return self._factor * (self.log.unit * sinh + straight)

    def output(self, predictions: Tensor) -> Tensor:
        """What to compare with `forward`'s targets, for predictions in the target's own units."""
        return self.forward(predictions / self._factor)


class TargetsScaler(nn.Module):
    """From all target columns of some rows, in their own units, to `Batch.targets`."""

    def __init__(self, targets: tuple[Target, ...]) -> None:
        super().__init__()
        self._scalers = [
            LifetimeScaler(target.time_scale) if target.time_scale else TargetScaler(target)
            for target in targets
        ]
        self._columns = [target.head.target_columns for target in targets]

    def forward(self, values: Tensor) -> Tensor:
        if not self._scalers:
            return values
        parts = zip(self._scalers, values.split(self._columns, dim=1), strict=True)
        return torch.cat([scaler(part) for scaler, part in parts], dim=1)
