"""The weights at the last few evaluations, for `keep_checkpoints`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pg_automl.search.jobs import Evaluation
from pg_automl.training.run import Recipe, Run


class RecentWeights(Recipe):
    """They match the end of the run's history one for one, and travel with its kept weights."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.state["recent"] = run.recent

    @staticmethod
    def applies(settings: Mapping[str, Any]) -> bool:
        return bool(settings["keep_checkpoints"])

    def load(self, state: dict[str, Any]) -> None:
        self.run.recent[:] = state["recent"]

    def on_evaluation(self, evaluation: Evaluation) -> None:
        self.run.recent.append(self.run.snapshot())
        del self.run.recent[: -self.settings["keep_checkpoints"]]
