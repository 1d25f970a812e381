"""Supervised learning, as the backend sees it."""

from __future__ import annotations

from pg_automl.common.layout import Layout, Notice, Preparation
from pg_automl.tasks.streams.task import check_stream
from pg_automl.tasks.task import Task


class Supervised(Task):
    """Its preparation finds out from the target whether it is a classification or a regression."""

    workflow = "supervised.workflow.SupervisedWorkflow"
    evaluation_options: tuple[str, ...] | None = ("threshold", "class", "since", "by")

    def is_stream(self, layout: Layout, how: Preparation) -> bool:
        return bool(layout.time and (layout.series or how.window_size))

    def roles(self, layout: Layout, how: Preparation, notices: list[Notice]) -> Layout:
        if self.is_stream(layout, how):
            check_stream(layout, how, whole_windows=how.wants_signal)
        return layout


class Classification(Supervised):
    name: str = "classification"
    target_kind = "class"
    common_metric = "log_loss"
    compiles = True
    row_answers = ("label", "proba", "explain")
    row_functions = "automl_predict_label or automl_predict_proba"


class Regression(Supervised):
    name: str = "regression"
    target_kind = "number"
    compiles = True
    row_answers: tuple[str, ...] = ("value", "interval", "explain")
    row_functions = "automl_predict_value"
