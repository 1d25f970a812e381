"""The weights at the last few evaluations, for `keep_checkpoints`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pg_automl.search.jobs import Evaluation
from pg_automl.training.member import Member, Recipe


class RecentWeights(Recipe):
    """They match the end of the run's history one for one, and travel with its kept weights."""

    def __init__(self, member: Member) -> None:
        super().__init__(member)
        self.state["recent"] = member.recent

    @staticmethod
    def applies(settings: Mapping[str, Any]) -> bool:
        return bool(settings["keep_checkpoints"])

    def load(self, state: dict[str, Any]) -> None:
        self.member.recent[:] = state["recent"]

    def on_evaluation(self, evaluation: Evaluation) -> None:
        self.member.recent.append(self.member.snapshot())
        del self.member.recent[: -self.settings["keep_checkpoints"]]
