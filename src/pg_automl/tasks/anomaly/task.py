"""Anomaly detection, as the backend sees it."""

from __future__ import annotations

from dataclasses import replace

from pg_automl.common.errors import InvalidParameter
from pg_automl.common.layout import Layout, Notice, Preparation
from pg_automl.tasks.streams.task import DerivedTask, measured_features
from pg_automl.tasks.task import NUMERIC, require_form

_CHANNEL_FORMS = (*NUMERIC, "boolean")


class Anomaly(DerivedTask):
    name = "anomaly"
    workflow = "anomaly.workflow.AnomalyWorkflow"
    predicts_targets = False
    function = "automl_detect"
    evaluation_options = None
    purpose = "Finds rows unlike those of {source}."
    baseline = None

    def roles(self, layout: Layout, how: Preparation, notices: list[Notice]) -> Layout:
        """The channels are the features that are numbers or booleans."""
        layout = super().roles(layout, how, notices)
        if layout.targets:
            raise InvalidParameter(
                "task 'anomaly' takes no target", "With labels, fit a classification instead."
            )
        features = measured_features(layout)
        if layout.chosen:
            for feature in features:
                wanted = "a number or a boolean for anomalies"
                require_form(feature, "feature", _CHANNEL_FORMS, wanted)
        channels = tuple(feature for feature in features if feature.kind in _CHANNEL_FORMS)
        others = [f"{f.name} (type {f.type})" for f in features if f.kind not in _CHANNEL_FORMS]
        if others:
            notices.append(Notice(f"left out: {', '.join(others)}", left_out=True))
        if not channels:
            raise InvalidParameter("there is no number or boolean to find anomalies in")
        return replace(layout, features=channels)
