"""Penalised regression on a matrix in memory, with the penalty chosen from the same rows.

The inputs are first turned onto their principal axes. There the curvature of the loss is nearly
diagonal, so conjugate gradients need one step for a plain ridge and a few dozen for a logistic
regression. The penalty is MacKay's ("Bayesian Interpolation", 1992): it maximises the evidence.
"""

from __future__ import annotations

from collections.abc import Callable, Generator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

MOST_AXES = 1024
_BLOCK_WORK = 2**31
"""Multiply-adds between two yields."""
_ROUNDS, _STEPS, _HALVINGS = 6, 10, 20
_TOLERANCE = 1e-8
_PENALTIES = 1e-4, 1e8


@dataclass(frozen=True)
class Directions:
    """`values` is `inputs @ directions`, and its columns are uncorrelated."""

    directions: Tensor
    values: Tensor
    squares: Tensor
    """(axes, 1): each column's weighted sum of squares."""


def principal_axes(inputs: Tensor, weights: Tensor) -> Generator[None, None, Directions]:
    """Of centred `inputs`. Where they are too wide, the leading axes are found approximately."""
    basis = None
    if inputs.shape[1] > min(len(inputs), MOST_AXES):
        mixtures = torch.randn(min(len(inputs), MOST_AXES), len(inputs))
        basis = torch.linalg.qr((yield from _product(mixtures, inputs)).T).Q
        inputs = yield from _product(inputs, basis)
    gram = yield from _product(inputs.T * weights, inputs)
    squares, directions = torch.linalg.eigh(gram.double())
    real = squares > 1e-7 * squares[-1].clamp(min=1e-6)  # the rest is rounding
    directions = directions[:, real].float()
    values = yield from _product(inputs, directions)
    return Directions(
        directions if basis is None else basis @ directions, values, squares[real, None]
    )


def _product(left: Tensor, right: Tensor) -> Generator[None, None, Tensor]:
    blocks = []
    for block in left.split(max(_BLOCK_WORK // max(right.numel(), 1), 1)):
        blocks.append(block @ right)
        yield
    return torch.cat(blocks)


class Squares:
    """Half the squared error of each target, where it is not missing.

    Here and below, outputs are (outputs, rows): kernels vectorise along the rows.
    """

    def __init__(self, targets: Tensor, weights: Tensor) -> None:
        targets = targets.T.contiguous().double()
        self._targets, self._weights = targets.nan_to_num(), weights.double() * ~targets.isnan()

    def start(self) -> Tensor:
        return (self._weights * self._targets).sum(1) / self._weights.sum(1).clamp(min=1e-12)

    def value(self, outputs: Tensor) -> Tensor:
        return (self._weights * (outputs - self._targets).square()).sum() / 2

    def slopes(self, outputs: Tensor) -> Tensor:
        return self._weights * (outputs - self._targets)

    def curvature(self, outputs: Tensor) -> Tensor:
        """Of each output, averaged over the rows."""
        return self._weights.mean(1)

    def bend(self, outputs: Tensor, change: Tensor) -> Tensor:
        """The second derivative along `change`."""
        return (self._weights * change.square()).sum()

    def penalty(self, outputs: Tensor, freedom: Tensor, size: Tensor) -> Tensor:
        """For each output, from its effective number of coefficients and their squared size."""
        spare = ((self._weights > 0).sum(1) - 1 - freedom).clamp(min=1)
        noise = (self._weights * (outputs - self._targets).square()).sum(1) / spare
        return noise * freedom / size


class Entropy:
    """The cross-entropy of the outputs' softmax, with the methods of `Squares`."""

    def __init__(self, classes: Tensor, count: int, weights: Tensor) -> None:
        self._targets = (torch.arange(count)[:, None] == classes.T).double()
        self._weights = weights.double()

    def start(self) -> Tensor:
        return (self._targets @ self._weights + 0.5).log()

    def value(self, outputs: Tensor) -> Tensor:
        return -(self._targets * outputs.log_softmax(0)).sum(0) @ self._weights

    def slopes(self, outputs: Tensor) -> Tensor:
        return self._weights * (outputs.softmax(0) - self._targets)

    def curvature(self, outputs: Tensor) -> Tensor:
        chances, count = outputs.softmax(0), len(outputs)
        return (self._weights * chances * (1 - chances)).mean(1) * count / (count - 1)

    def bend(self, outputs: Tensor, change: Tensor) -> Tensor:
        chances = outputs.softmax(0)
        return (chances * (change - (chances * change).sum(0)).square()).sum(0) @ self._weights

    def penalty(self, outputs: Tensor, freedom: Tensor, size: Tensor) -> Tensor:
        # One output is redundant: adding to all of them changes nothing.
        return (freedom.sum() * (1 - 1 / len(size)) / size.sum()).expand(len(size))


class Regression:
    """The last coefficient of each output is its intercept, which is not penalised."""

    def __init__(self, axes: Directions, loss: Squares | Entropy) -> None:
        rows, start = len(axes.values), loss.start()
        self._inputs = functional.pad(axes.values, (0, 1), value=1.0)
        self._squares = functional.pad(axes.squares, (0, 0, 0, 1), value=rows)
        self._loss, self._outputs = loss, start[:, None].repeat(1, rows)
        self.coefficients = functional.pad(start[None], (0, 0, len(axes.squares), 0))

    def solve(
        self, penalty: float | None, hurried: Callable[[], bool]
    ) -> Generator[None, None, None]:
        penalties = torch.full_like(self.coefficients[0], 1.0 if penalty is None else penalty)
        for _ in range(_ROUNDS):
            settled = yield from self._descend(penalties)
            better = self._best_penalties(penalties) if penalty is None else penalties
            if hurried() or (settled and better.allclose(penalties, rtol=0.1)):
                return
            penalties = better

    def _best_penalties(self, penalties: Tensor) -> Tensor:
        evidence = self._squares[:-1] * self._loss.curvature(self._outputs)
        freedom = (evidence / (evidence + penalties)).sum(0)
        size = self.coefficients[:-1].square().sum(0).clamp(min=1e-30)
        return self._loss.penalty(self._outputs, freedom, size).clamp(*_PENALTIES)

    def _descend(self, penalties: Tensor) -> Generator[None, None, bool]:
        """Polak and Ribière's conjugate gradients. True if they have converged."""
        loss, stiffness = self._loss, penalties.repeat(len(self.coefficients), 1)
        stiffness[-1] = 0
        diagonal = self._squares * loss.curvature(self._outputs) + stiffness + 1e-6
        direction = before = torch.zeros_like(self.coefficients)
        steepness_before = 1.0
        for _ in range(_STEPS):
            slopes = (loss.slopes(self._outputs).float() @ self._inputs).T
            gradient = slopes + stiffness * self.coefficients
            scaled = gradient / diagonal
            steepness = float((gradient * scaled).sum())
            if steepness <= _TOLERANCE * len(self._inputs):
                return True
            memory = max(float(((gradient - before) * scaled).sum()) / steepness_before, 0)
            direction = memory * direction - scaled
            before, steepness_before = gradient, steepness
            if not self._move(direction, gradient, stiffness):
                return True
            yield
        return False

    def _move(self, direction: Tensor, gradient: Tensor, stiffness: Tensor) -> bool:
        """Newton's step along `direction`, shortened until it gains. False if none does."""
        change = (self._inputs @ direction.float()).T.contiguous().double()

        def objective(length: Tensor | float) -> Tensor:
            moved = self.coefficients + length * direction
            penalty = (stiffness * moved.square()).sum() / 2
            return self._loss.value(self._outputs + length * change) + penalty

        bend = self._loss.bend(self._outputs, change) + (stiffness * direction.square()).sum()
        length, now = -(gradient * direction).sum() / bend, objective(0)
        for _ in range(_HALVINGS):
            if objective(length) < now:
                self.coefficients += length * direction
                self._outputs += length * change
                return True
            length /= 2
        return False
