"""A forecast, as the backend sees it."""

from __future__ import annotations

from dataclasses import replace

from pg_automl.common.errors import InvalidParameter, choose
from pg_automl.common.layout import Layout, Notice, Preparation
from pg_automl.common.limits import MAX_HORIZON, check_limit
from pg_automl.common.time_steps import Stream
from pg_automl.hyperparameters.parameters import Parameter
from pg_automl.tasks.compatibility import Contract
from pg_automl.tasks.streams.task import DerivedTask, measured_features
from pg_automl.tasks.task import NUMERIC, TaskArguments, horizon_mismatch, require_form

HORIZON = Parameter(int, low=1)


class Forecast(DerivedTask):
    name = "forecast"
    workflow = "forecast.workflow.ForecastWorkflow"
    function = "automl_forecast"
    evaluation_options = ("since", "stride", "horizon", "level", "by")
    purpose = "Forecasts {targets} in {source}."
    baseline = "seasonal naive"
    headline = "mae"
    runs_pretrained = True
    explains_steps = True
    row_answers = ("explain",)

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
        if "," in (how.pretrained or ""):
            raise InvalidParameter("a forecast takes one pretrained network: amazon/chronos-2")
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
        if found:
            return found
        assert old.stream and new.stream
        before = _describe_steps(old.stream)
        after = _describe_steps(new.stream)
        if before != after:
            return [f"It forecasts {after}, and the published one {before}."]
        if new.stream.step.open_steps != old.stream.step.open_steps:
            return ["It skips other times of the week or the year than the published one."]
        if new.stream.horizon < old.stream.horizon:
            return [f"It forecasts {new.stream.horizon} steps, not {old.stream.horizon}."]
        return []

    def _check_forecast_arguments(self, given: TaskArguments) -> None:
        if given.horizon is None:
            raise horizon_mismatch()
        check_limit("horizon", HORIZON.check("horizon", given.horizon), MAX_HORIZON)
        if given.missing_steps is not None:
            choose("missing_steps", given.missing_steps, ("unknown", "zero"))


def _describe_steps(stream: Stream) -> str:
    return f"steps of {stream.step}" + (" with missing ones as zero" if stream.zero_filled else "")
