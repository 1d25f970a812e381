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

from pg_automl.models.lifetimes import ScoreRanges, spread_of

MOST_AXES = 1024
"""Finding the axes costs the cube of their number."""
_BLOCK_WORK = 2**31
"""Multiply-adds between two yields."""
_ROUNDS = 6
"""The penalty is chosen anew at most this often. It settles in a few rounds."""
_STEPS = 10
"""Conjugate gradients between two choices of the penalty."""
_HALVINGS = 20
"""A step that gains nothing at a millionth of its length is at the optimum."""
_TOLERANCE = 1e-8
"""The squared norm of the preconditioned gradient, for each row, that counts as zero."""
_PENALTIES = 1e-4, 1e8
"""The evidence goes to zero for a perfect fit, and to infinity for pure noise."""


@dataclass(frozen=True)
class Directions:
    """`values` is `inputs @ directions`, and its columns are uncorrelated."""

    directions: Tensor
    values: Tensor
    squares: Tensor
    """(axes, 1): each column's weighted sum of squares."""


def principal_axes(inputs: Tensor, weights: Tensor) -> Generator[None, None, Directions]:
    """Return the principal axes of centred `inputs`.

    If they are too wide, the leading ones are found approximately.
    """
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


class SquaredError:
    """Half the squared error of each target, where it is not missing.

    Here and below, outputs are (outputs, rows): kernels vectorise along the rows.
    """

    def __init__(self, targets: Tensor, weights: Tensor) -> None:
        targets = targets.T.contiguous().double()
        self._targets = targets.nan_to_num()
        self._weights = weights.double() * ~targets.isnan()

    def start(self) -> Tensor:
        return (self._weights * self._targets).sum(1) / self._weights.sum(1).clamp(min=1e-12)

    def value(self, outputs: Tensor) -> Tensor:
        return (self._weights * (outputs - self._targets).square()).sum() / 2

    def gradients(self, outputs: Tensor) -> Tensor:
        return self._weights * (outputs - self._targets)

    def curvature(self, outputs: Tensor) -> Tensor:
        """Return each output's second derivative, averaged over the rows."""
        return self._weights.mean(1)

    def second_derivative(self, outputs: Tensor, change: Tensor) -> Tensor:
        """Return the second derivative along `change`."""
        return (self._weights * change.square()).sum()

    def penalty(self, outputs: Tensor, degrees_of_freedom: Tensor, size: Tensor) -> Tensor:
        """Return each output's best penalty, from its effective number of coefficients and their
        squared size.
        """
        spare = ((self._weights > 0).sum(1) - 1 - degrees_of_freedom).clamp(min=1)
        noise = (self._weights * (outputs - self._targets).square()).sum(1) / spare
        return noise * degrees_of_freedom / size


class CrossEntropy:
    """The cross-entropy of the outputs' softmax, with the methods of `SquaredError`."""

    def __init__(self, classes: Tensor, count: int, weights: Tensor) -> None:
        self._targets = (torch.arange(count)[:, None] == classes.T).double()
        self._weights = weights.double()

    def start(self) -> Tensor:
        return (self._targets @ self._weights + 0.5).log()

    def value(self, outputs: Tensor) -> Tensor:
        return -(self._targets * outputs.log_softmax(0)).sum(0) @ self._weights

    def gradients(self, outputs: Tensor) -> Tensor:
        return self._weights * (outputs.softmax(0) - self._targets)

    def curvature(self, outputs: Tensor) -> Tensor:
        chances = outputs.softmax(0)
        count = len(outputs)
        return (self._weights * chances * (1 - chances)).mean(1) * count / (count - 1)

    def second_derivative(self, outputs: Tensor, change: Tensor) -> Tensor:
        chances = outputs.softmax(0)
        return (chances * (change - (chances * change).sum(0)).square()).sum(0) @ self._weights

    def penalty(self, outputs: Tensor, degrees_of_freedom: Tensor, size: Tensor) -> Tensor:
        # One output is redundant: adding to all of them changes nothing.
        return (degrees_of_freedom.sum() * (1 - 1 / len(size)) / size.sum()).expand(len(size))


class CensoredLikelihood:
    """The negative log likelihood of lifetimes, with the methods of `SquaredError`."""

    def __init__(self, ranges: ScoreRanges, weights: Tensor) -> None:
        self._ranges = ranges
        self._weights = weights.double()

    def start(self) -> Tensor:
        return self._weights.new_zeros(2)

    def value(self, outputs: Tensor) -> Tensor:
        return self._ranges.losses(outputs[0], spread_of(outputs[1])) @ self._weights

    def gradients(self, outputs: Tensor) -> Tensor:
        return self._weights * self._ranges.derivatives(outputs)[0]

    def curvature(self, outputs: Tensor) -> Tensor:
        return (self._weights * self._ranges.derivatives(outputs)[1]).mean(1)

    def second_derivative(self, outputs: Tensor, change: Tensor) -> Tensor:
        return (self._ranges.derivatives(outputs)[1] * change.square()).sum(0) @ self._weights

    def penalty(self, outputs: Tensor, degrees_of_freedom: Tensor, size: Tensor) -> Tensor:
        return degrees_of_freedom / size


Loss = SquaredError | CrossEntropy | CensoredLikelihood


class PenalisedRegression:
    """The last coefficient of each output is its intercept, which is not penalised."""

    def __init__(self, axes: Directions, loss: Loss) -> None:
        rows = len(axes.values)
        start = loss.start()
        self._inputs = functional.pad(axes.values, (0, 1), value=1.0)
        self._squares = functional.pad(axes.squares, (0, 0, 0, 1), value=rows)
        self._loss = loss
        self._outputs = start[:, None].repeat(1, rows)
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
        degrees_of_freedom = (evidence / (evidence + penalties)).sum(0)
        size = self.coefficients[:-1].square().sum(0).clamp(min=1e-30)
        return self._loss.penalty(self._outputs, degrees_of_freedom, size).clamp(*_PENALTIES)

    def _descend(self, penalties: Tensor) -> Generator[None, None, bool]:
        """Run Polak and Ribière's conjugate gradients, and return whether they converged."""
        loss = self._loss
        l2_penalty = penalties.repeat(len(self.coefficients), 1)
        l2_penalty[-1] = 0
        diagonal = self._squares * loss.curvature(self._outputs) + l2_penalty + 1e-6
        direction = before = torch.zeros_like(self.coefficients)
        gradient_norm_before = 1.0
        for _ in range(_STEPS):
            gradients = (loss.gradients(self._outputs).float() @ self._inputs).T
            gradient = gradients + l2_penalty * self.coefficients
            scaled = gradient / diagonal
            gradient_norm = float((gradient * scaled).sum())
            if gradient_norm <= _TOLERANCE * len(self._inputs):
                return True
            beta = max(float(((gradient - before) * scaled).sum()) / gradient_norm_before, 0)
            direction = beta * direction - scaled
            before = gradient
            gradient_norm_before = gradient_norm
            if not self._move(direction, gradient, l2_penalty):
                return True
            yield
        return False

    def _move(self, direction: Tensor, gradient: Tensor, l2_penalty: Tensor) -> bool:
        """Take Newton's step along `direction`, shortened until it gains.

        Return whether one did.
        """
        change = (self._inputs @ direction.float()).T.contiguous().double()

        def objective(length: Tensor | float) -> Tensor:
            moved = self.coefficients + length * direction
            penalty = (l2_penalty * moved.square()).sum() / 2
            return self._loss.value(self._outputs + length * change) + penalty

        second_derivative = (
            self._loss.second_derivative(self._outputs, change)
            + (l2_penalty * direction.square()).sum()
        )
        length = -(gradient * direction).sum() / second_derivative
        now = objective(0)
        for _ in range(_HALVINGS):
            if objective(length) < now:
                self.coefficients += length * direction
                self._outputs += length * change
                return True
            length /= 2
        return False
