"""A forecast, as the backend sees it."""

from __future__ import annotations

from dataclasses import replace

from pg_automl.common.errors import InvalidParameter
from pg_automl.common.layout import Layout, Notice, Preparation
from pg_automl.common.limits import MAX_HORIZON, check_limit
from pg_automl.hyperparameters.parameters import Parameter
from pg_automl.tasks.compatibility import Contract
from pg_automl.tasks.streams.task import DerivedTask, measured_features
from pg_automl.tasks.task import NUMERIC, TaskArguments, horizon_mismatch, require_form

HORIZON = Parameter(int, low=1)


class Forecast(DerivedTask):
    name = "forecast"
    workflow = "forecast.workflow.ForecastWorkflow"
    function = "automl_forecast"
    evaluation_options = ("since", "stride", "level")
    purpose = "Forecasts {targets} in {source}."
    baseline = "seasonal naive"

    def check_arguments(self, given: TaskArguments) -> None:
        if given.time_col is None:
            raise InvalidParameter(
                "a forecast needs time_col",
                "Name the column that orders the readings: time_col => '...'.",
            )
        super().check_arguments(given)

    def roles(self, layout: Layout, how: Preparation, notices: list[Notice]) -> Layout:
        """A feature must be known for the steps ahead, so there are none unless they are named."""
        layout = super().roles(layout, how, notices)
        for target in layout.targets:
            require_form(target, "target", NUMERIC, "a number")
        features = measured_features(layout) if layout.chosen else []
        for feature in features:
            forms = (*NUMERIC, "boolean", "text")
            require_form(feature, "feature", forms, "a number, a boolean or text in a forecast")
        targets = tuple(replace(target, kind="number") for target in layout.targets)
        return replace(layout, features=tuple(features), targets=targets)

    def breaches(self, old: Contract, new: Contract) -> list[str]:
        found = super().breaches(old, new)
        if not found and new.horizon < old.horizon:
            return [f"It forecasts {new.horizon} steps, not {old.horizon}."]
        return found

    def _check_horizon(self, given: TaskArguments) -> None:
        if given.horizon is None:
            raise horizon_mismatch()
        check_limit("horizon", HORIZON.check("horizon", given.horizon), MAX_HORIZON)
