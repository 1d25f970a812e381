"""What a recipe may do to one member's training."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from torch import Tensor

from pg_automl.search.jobs import Evaluation

if TYPE_CHECKING:
    from pg_automl.training.member import Member


class Recipe:
    """Override only the hooks that are needed: the loop calls no others.

    The hooks of a step must not wait for the device. All that must outlive a pause goes in
    `state`, as tensors and JSON values.
    """

    def __init__(self, member: Member) -> None:
        self.member = member
        self.settings = member.settings
        self.state: dict[str, Any] = {}

    @staticmethod
    def applies(settings: Mapping[str, Any]) -> bool:
        raise NotImplementedError

    def load(self, state: dict[str, Any]) -> None:
        self.state = state

    def rate(self) -> float:
        """A factor on the learning rate of the coming step."""
        return 1.0

    def on_gradient(self) -> None:
        """`member.weights.grad` is ready, and may be changed."""

    def penalties(self) -> dict[str, Tensor]:
        """The terms whose slope `on_gradient` adds, by the names that evaluations give them."""
        return {}

    def after_step(self) -> None: ...

    def enter_scoring(self) -> None:
        """The weights are about to be scored or stored."""

    def leave_scoring(self) -> None: ...

    def on_evaluation(self, evaluation: Evaluation) -> None:
        """May end the run, with `member.end`."""

    def keeps(self, evaluation: Evaluation) -> bool:
        """Whether the weights with these scores should replace those kept so far."""
        return True

    def recovers(self) -> bool:
        """The member has diverged. True if this has put it right."""
        return False

    def on_restart(self) -> None:
        """The member has gone back to earlier weights."""
