"""Survival analysis, as the backend sees it."""

from __future__ import annotations

from pg_automl.common.errors import InvalidParameter
from pg_automl.common.layout import Layout, Notice, Preparation
from pg_automl.tasks.supervised.task import Supervised
from pg_automl.tasks.task import NUMERIC, event_mismatch, require_form


class Survival(Supervised):
    name = "survival"
    workflow = "survival.workflow.SurvivalWorkflow"
    target_kind = "number"
    takes_events = True
    common_metric = "loss"
    row_answers = ("value", "interval", "risk", "explain")
    row_functions = "automl_predict_value or automl_predict_risk"
    evaluation_options = ("since", "by", "within")
    purpose = "Predicts {targets}, the time until an event, in {source}."
    baseline = "one curve for all rows"
    headline = "concordance"

    def roles(self, layout: Layout, how: Preparation, notices: list[Notice]) -> Layout:
        if layout.event is None:
            raise event_mismatch()
        if len(layout.targets) != 1:
            raise InvalidParameter(f"a lifetime has one target, not {len(layout.targets)}")
        wanted = "a number: the time until the event"
        require_form(layout.targets[0], "target", (*NUMERIC, "text"), wanted)
        return super().roles(layout, how, notices)
