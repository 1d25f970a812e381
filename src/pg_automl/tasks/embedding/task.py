"""An embedding, as the backend sees it."""

from __future__ import annotations

from pg_automl.common.errors import InvalidParameter
from pg_automl.common.families import FAMILIES
from pg_automl.tasks.task import Task, TaskArguments


class Embedding(Task):
    """It may be given targets, which guide what the embedding keeps."""

    name = "embedding"
    workflow = "embedding.workflow.EmbeddingWorkflow"
    implied_by = tuple(name for name, able in FAMILIES.items() if able.learns == ("embedding",))
    predicts_targets = False
    averages = False
    common_metric = "loss"
    function = "automl_embed"
    purpose = "Embeds the signals of {source}."

    def check_arguments(self, given: TaskArguments) -> None:
        self._check_forecast_arguments(given)
        if given.time_col:
            raise InvalidParameter(
                "an embedding takes no time_col", "Its signals have signal_order."
            )
