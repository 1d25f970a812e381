"""Anomaly detection, as the backend sees it."""

from __future__ import annotations

from dataclasses import replace

from pg_automl.common.errors import InvalidParameter
from pg_automl.common.families import AUTO, DETECTOR
from pg_automl.common.layout import Column, Layout, Notice, Preparation
from pg_automl.tasks.compatibility import Contract
from pg_automl.tasks.streams.task import DerivedTask, measured_features
from pg_automl.tasks.task import NUMERIC, TaskArguments, require_form

_CHANNEL_FORMS = (*NUMERIC, "boolean", "text")


class Anomaly(DerivedTask):
    name = "anomaly"
    workflow = "anomaly.workflow.AnomalyWorkflow"
    implied_by = (DETECTOR,)
    predicts_targets = False
    function = "automl_detect"
    row_answers = ("value", "label")
    row_functions = "automl_predict_value or automl_predict_label"
    evaluation_options = ("labels", "level", "since", "by")
    evaluation_level = None
    purpose = "Finds rows unlike those of {source}."
    baseline = None

    def roles(self, layout: Layout, how: Preparation, notices: list[Notice]) -> Layout:
        """The channels are the features that are numbers, booleans or categories."""
        if DETECTOR in how.families and len(how.families) > 1:
            raise InvalidParameter(f"family {DETECTOR} cannot be listed with others")
        for_tables = replace(how, family=None) if DETECTOR in how.families else how
        layout = super().roles(layout, for_tables, notices)
        if len(layout.targets) > 1:
            raise InvalidParameter("a detector has one target, which marks the known faults")
        features = measured_features(layout)
        if layout.chosen:
            for feature in features:
                wanted = "a number, a boolean or text for anomalies"
                require_form(feature, "feature", _CHANNEL_FORMS, wanted)
        channels = tuple(feature for feature in features if feature.kind in _CHANNEL_FORMS)
        others = [f"{f.name} (type {f.type})" for f in features if f.kind not in _CHANNEL_FORMS]
        if others:
            notices.append(Notice(f"left out: {', '.join(others)}", left_out=True))
        if not channels:
            raise InvalidParameter("there is no number, boolean or category to find anomalies in")
        return replace(layout, features=channels, targets=self.labels([*layout.targets]))

    def labels(self, columns: list[Column]) -> tuple[Column, ...]:
        for column in columns:
            require_form(column, "the label", _CHANNEL_FORMS, "a boolean")
        return tuple(replace(column, kind="number") for column in columns)

    def breaches(self, old: Contract, new: Contract) -> list[str]:
        """A reader gets the same columns whatever labels a detector has learnt from."""
        return super().breaches(replace(old, targets=()), replace(new, targets=()))

    def _check_forecast_arguments(self, given: TaskArguments) -> None:
        if given.holidays is not None and given.time_col is None:
            raise InvalidParameter("holidays needs time_col")
        super()._check_forecast_arguments(replace(given, holidays=None))


def searches_detectors(how: Preparation) -> bool:
    """Otherwise the caller has named families for tables, or given grids that are theirs."""
    return DETECTOR in how.families or (how.families in ((), (AUTO,)) and not how.shaped)
