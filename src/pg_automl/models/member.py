"""What a stored model asks of each of its members."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Generic, TypeVar

from torch import Tensor

FEWEST_ROWS_IN_A_MEAN = 3
"""A stored mean of one row is that row's value, and one of two rows tells each the other's."""

Rows = TypeVar("Rows")
Inputs = TypeVar("Inputs")
Outputs = TypeVar("Outputs")


class Member(ABC, Generic[Rows, Inputs, Outputs]):
    """One learnt part of a model, such as a network, a forest or a forecaster.

    It is built from its parameters, and then either learns or loads a state. Whoever may predict
    can read that state, so it must hold no training row.
    """

    def learn(self, rows: Rows) -> Iterator[None]:
        """Learn from `rows` in one go, and yield about ten times a second.

        A member that its family's learner trains in instalments need not define this.
        """
        raise NotImplementedError(f"{type(self).__name__} is trained by a learner")

    @abstractmethod
    def predict(self, inputs: Inputs) -> Outputs:
        """Return the answer for each row, which does not depend on the other rows."""

    @abstractmethod
    def state(self) -> dict[str, Tensor]:
        """Return all that has been learnt."""

    @abstractmethod
    def load(self, state: Mapping[str, Tensor]) -> None:
        """Take on a state. It is anyone's bytes: raise `Corrupt` unless it could be this one's."""

    def size(self) -> int:
        """Return the number of values in the state."""
        return sum(tensor.numel() for tensor in self.state().values())

    def cost(self) -> float:
        """Return about how many multiply-adds one prediction takes. It is counted, not timed."""
        return self.size()
