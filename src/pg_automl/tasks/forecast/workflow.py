"""Fitting a forecast, continuing series with it, and backtesting it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pg_automl.common.errors import BadData, WrongState
from pg_automl.common.layout import distinct_names
from pg_automl.data.preparing import Preparer
from pg_automl.inference.formatting import Output, lines_of, suffixed, text_output, time_output
from pg_automl.inference.model import Model, ModelCard
from pg_automl.inference.understanding.intervals import Intervals
from pg_automl.inference.understanding.profile import Profile
from pg_automl.models.states import require_stored
from pg_automl.models.windows import every_step
from pg_automl.protocol.predicting import Evaluate, MetricValue, Predict
from pg_automl.search.plan import SearchOptions
from pg_automl.tasks.forecast import scoring
from pg_automl.tasks.forecast.backtests import backtest
from pg_automl.tasks.forecast.base import BaseForecast
from pg_automl.tasks.forecast.continuations import continuations
from pg_automl.tasks.forecast.grid import Grid
from pg_automl.tasks.forecast.preparing import ForecastPreparer
from pg_automl.tasks.forecast.reading import checked_horizon
from pg_automl.tasks.forecast.rows import FACTS, ForecastRows, is_scorable, true_corrections
from pg_automl.tasks.keys import key_outputs
from pg_automl.tasks.streams.derived import one_thread
from pg_automl.tasks.workflow import (
    Calibrated,
    FitInputs,
    HeldOutRows,
    OpenedModel,
    OutputTable,
    Workflow,
)

_TIME_DIGITS = 15
"""A computed time, such as 30.1 + 0.2, is written without the rounding of float64."""


class ForecastWorkflow(Workflow):
    _base: BaseForecast

    def prepare(self, inputs: FitInputs) -> Preparer:
        """Learn the base forecast, which the members correct.

        The one that is stored has learnt from the held-out steps too, unless they are a table of
        their own.
        """
        preparer = ForecastPreparer(inputs)
        learnt = preparer.base
        self._base = learnt.searched if inputs.spool.layout.validation else learnt.refitted
        self._repeats_last_value = learnt.naive
        self._facts = preparer.facts
        self.state = self._base.dump()
        return preparer

    def search_options(self, given: SearchOptions) -> SearchOptions:
        return (
            replace(given, model_grid={"method": ["last"]}) if self._repeats_last_value else given
        )

    def calibrate(self, card: ModelCard, profile: Profile, held_out: HeldOutRows) -> Calibrated:
        """Score the held-out forecasts in their own units, and learn the bands from them."""
        facts = self._facts[held_out.places]
        corrections = held_out.predictions[:, 0].numpy()
        values = scoring.forecasts(facts, corrections, self._base.nonnegative)
        own = scoring.Errors(len(self._base.scales))
        own.add(facts, values)
        naive = scoring.Errors(len(self._base.scales))
        naive.add(facts, facts["naive"])
        findings = replace(
            profile.findings, rows=len(facts), scores=own.overall(), baseline=naive.overall()
        )
        profile = replace(profile, findings=findings, intervals=scoring.learn_bands(facts, values))
        return Calibrated(card, profile, self.state)

    def load(self, model: Model) -> None:
        stream = model.encoder.stream
        require_stored(stream, "window")
        assert stream
        self._stream = stream
        self._base = BaseForecast.load(model.task_state, stream, len(model.card.layout.targets))

    def predict(self, opened: OpenedModel, request: Predict) -> OutputTable:
        """Continue each series from its last reading. Any validation rows are the future table."""
        assert request.level
        level = request.level
        intervals = _intervals(opened.model)
        horizon = checked_horizon(self._stream, request.horizon)
        spool = opened.spool
        targets = len(spool.layout.targets)

        def columns(facts: np.ndarray, corrections: np.ndarray, grid: Grid | None) -> list[Output]:
            values = scoring.forecasts(facts, corrections[:, 0], self._base.nonnegative)
            ends = scoring.bands(facts, values, intervals, level, self._base.nonnegative)
            return _outputs(opened, facts[::targets], grid, [values, *ends])

        empty = columns(np.empty(0, FACTS), np.empty((0, 1)), None)
        if spool.rows == spool.validation_rows:
            return OutputTable(empty, iter(()))
        rows = self._continuations(opened, horizon)
        chunks = (
            (len(facts) // targets, columns(facts, corrections, rows.series.grid))
            for facts, corrections in _predict_corrections(opened, rows, rows_per_step=targets)
        )
        return OutputTable(empty, chunks)

    def evaluate(self, opened: OpenedModel, request: Evaluate) -> list[MetricValue]:
        """Backtest the model, beside the seasonal naive forecast."""
        assert request.level
        intervals = _intervals(opened.model)
        if not opened.spool.rows:
            raise BadData("the source table has no rows")
        rows = self._backtests(opened, request)
        names = [target.name for target in opened.spool.layout.targets]
        nonnegative = self._base.nonnegative
        own = scoring.Errors(len(names))
        naive = scoring.Errors(len(names))
        loss = 0.0
        for facts, corrections in _predict_corrections(opened, rows):
            values = scoring.forecasts(facts, corrections[:, 0], nonnegative)
            lower, upper = scoring.bands(facts, values, intervals, request.level, nonnegative)
            own.add(facts, values, (lower <= facts["actual"]) & (facts["actual"] <= upper))
            naive.add(facts, facts["naive"])
            loss += float(np.square(true_corrections(facts) - corrections[:, 0]).sum())

        count = rows.derived.spool.rows
        overall = own.overall()
        by_target = own.by_target()
        found = [MetricValue("loss", None, loss / count)]
        found += [MetricValue(metric, None, overall.get(metric)) for metric in by_target]
        for index, name in enumerate(names):
            for metric, each in by_target.items():
                value = None if math.isnan(each[index]) else float(each[index])
                found.append(MetricValue(metric, name, value))
        held_out = opened.model.profile_for("a backtest").findings.scores
        for prefix, scores in (("baseline_", naive.overall()), ("held_out_", held_out)):
            found += [MetricValue(prefix + metric, None, value) for metric, value in scores.items()]
        return [*found, MetricValue("forecasts", None, float(count))]

    @one_thread
    def _continuations(self, opened: OpenedModel, horizon: int) -> ForecastRows:
        """Return the rows that forecast `horizon` steps from each series' last reading."""
        ahead = continuations(opened.spool, self._stream, horizon, opened.notices)
        rows = ForecastRows(opened.spool, ahead.series, self._stream, self._base)

        def wanted(facts: np.ndarray, cells: np.ndarray) -> np.ndarray:
            return ahead.wanted[np.searchsorted(ahead.origins, facts["origin"]), facts["step"] - 1]

        rows.add(ahead.origins, every_step(len(ahead.origins), horizon), wanted)
        return rows

    @one_thread
    def _backtests(self, opened: OpenedModel, request: Evaluate) -> ForecastRows:
        test = backtest(opened.spool, self._stream, request, opened.notices)
        rows = ForecastRows(opened.spool, test.series, self._stream, self._base)
        steps = every_step(len(test.origins), test.horizon)
        rows.add(test.origins, steps, lambda facts, _: is_scorable(facts))
        if not rows.derived.spool.rows:
            raise BadData(
                "there is no forecast to score",
                "A series needs readings both before and after since.",
            )
        return rows


def _intervals(model: Model) -> Intervals:
    intervals = model.profile_for("a forecast").intervals
    if intervals is None:
        raise WrongState(
            "this model's errors on held-out rows are not known", "Train it again, with more time."
        )
    return intervals


def _predict_corrections(
    opened: OpenedModel, rows: ForecastRows, rows_per_step: int = 1
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Send `rows` to the segments, and return blocks of their `FACTS` and the members' corrections.

    Each block holds a multiple of `rows_per_step` rows.
    """
    opened.distribute(rows.with_history(rows.derived.write_shards(opened), opened.folder))
    return rows.derived.predicted(opened, rows_per_step)


def _outputs(
    opened: OpenedModel, facts: np.ndarray, grid: Grid | None, numbers: list[np.ndarray]
) -> list[Output]:
    """Return the columns of the forecast table.

    `facts` has a row for each origin and step. `numbers` are the forecasts and the two ends of
    their bands, with a value for each target of each row.
    """
    layout = opened.spool.layout
    assert layout.time
    rows = times = np.empty(0, np.int64)
    if grid:
        rows = grid.rows[grid.series_of(facts["origin"])]
        times = grid.times(facts["origin"], facts["step"][:, None])[:, 0]
    outputs = key_outputs(opened.spool, "series", rows)
    outputs.append(time_output(layout.time, times, digits=_TIME_DIGITS))
    taken = [*(output.name for output in outputs), *(target.name for target in layout.targets)]
    step = distinct_names([*taken, "step"])[-1]
    outputs.append(Output(step, "integer", lines_of("%d", facts["step"])))
    for index, target in enumerate(layout.targets):
        for suffix, values in zip(("", "_lower", "_upper"), numbers, strict=True):
            own = values[index :: len(layout.targets)].tolist()
            texts = ("NULL" if math.isnan(value) else repr(value) for value in own)
            outputs.append(text_output(suffixed(target.name, suffix), "float8", texts))
    return outputs
