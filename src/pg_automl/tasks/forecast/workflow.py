"""Fitting a forecast, continuing series with it, backtesting it and explaining it."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

import numpy as np

from pg_automl.common.errors import BadData
from pg_automl.data.preparing import Preparer
from pg_automl.inference.model import Model, ModelCard
from pg_automl.inference.understanding.profile import Profile
from pg_automl.protocol.predicting import Evaluate, MetricValue, Predict
from pg_automl.protocol.understanding import Contribution, ExplainStep
from pg_automl.search.plan import SearchOptions
from pg_automl.tasks.forecast.backtests import backtest
from pg_automl.tasks.forecast.continuations import continuations
from pg_automl.tasks.forecast.explaining import explain_step
from pg_automl.tasks.forecast.forecasting import StoredForecast
from pg_automl.tasks.forecast.importance import importance_of_effects
from pg_automl.tasks.forecast.outputs import ForecastColumns
from pg_automl.tasks.forecast.preparing import ForecastPreparer
from pg_automl.tasks.forecast.reading import checked_horizon
from pg_automl.tasks.forecast.rows import true_corrections
from pg_automl.tasks.forecast.scoring import BacktestScores, Errors
from pg_automl.tasks.forecast.uncertainty import Uncertainty, forecast_values
from pg_automl.tasks.streams.derived import one_thread
from pg_automl.tasks.workflow import (
    Calibrated,
    FitInputs,
    HeldOutRows,
    OpenedModel,
    OutputTable,
    Workflow,
)


class ForecastWorkflow(Workflow):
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
        self._times = preparer.times
        self._effects = preparer.effects
        self._features = list(inputs.spool.features)
        self.state = self._base.dump()
        return preparer

    def search_options(self, given: SearchOptions) -> SearchOptions:
        return (
            replace(given, model_grid={"method": ["last"]}) if self._repeats_last_value else given
        )

    @one_thread
    def calibrate(self, card: ModelCard, profile: Profile, held_out: HeldOutRows) -> Calibrated:
        """Score the held-out forecasts in their own units, and learn the bands from them."""
        stream = card.encoder.stream
        assert stream
        facts = self._facts[held_out.places]
        values = forecast_values(facts, held_out.predictions[:, 0].numpy(), stream, self._base)
        own = Errors(len(self._base.scales))
        own.add(facts, values)
        naive = Errors(len(self._base.scales))
        naive.add(facts, facts["naive"])
        errors = (held_out.targets - held_out.predictions)[:, 0].numpy()
        effects = self._effects[held_out.places]
        findings = replace(
            profile.findings,
            rows=len(facts),
            scores=own.overall(),
            baseline=naive.overall(),
            importance=importance_of_effects(
                self._features, effects, errors, profile.findings.metric
            ),
            importance_rows=len(facts) if self._features else 0,
        )
        times = self._times[held_out.places]
        uncertainty = Uncertainty.learn(facts, values, times, stream, self._base)
        return Calibrated(
            card, replace(profile, findings=findings), self.state | uncertainty.dump()
        )

    def load(self, model: Model) -> None:
        self._stored = StoredForecast.load(model)

    @one_thread
    def predict(self, opened: OpenedModel, request: Predict) -> OutputTable:
        """Continue each series from its last reading. Any validation rows are the future table."""
        stored = self._stored
        spool = opened.spool
        horizon = checked_horizon(stored.stream, request.horizon)
        columns = ForecastColumns(spool, request)
        columns.check(stored.uncertainty.bands, "fit on more rows")
        empty = columns.empty()
        if spool.rows == spool.validation_rows:
            return OutputTable(empty, iter(()))
        if request.since is not None:
            terms = Evaluate(since=request.since, horizon=horizon)
            past = backtest(spool, stored.stream, terms, opened.notices)
            return OutputTable(empty, stored.look_back(opened, past, columns))
        added_up = request.total_by is not None
        ahead = continuations(spool, stored.stream, horizon, opened.notices, added_up)
        if not len(ahead.origins):
            return OutputTable(empty, iter(()))
        if request.cumulative or added_up:
            return OutputTable(empty, stored.add_up(opened, ahead, request, columns))
        return OutputTable(empty, stored.continue_each(opened, ahead, columns))

    @one_thread
    def evaluate(self, opened: OpenedModel, request: Evaluate) -> list[MetricValue]:
        """Backtest the model, beside the seasonal naive forecast."""
        assert request.level
        stored = self._stored
        columns = ForecastColumns(opened.spool, Predict(request.level))
        columns.check(stored.uncertainty.bands, "fit on more rows")
        if not opened.spool.rows:
            raise BadData("the source table has no rows")
        past = backtest(opened.spool, stored.stream, request, opened.notices)
        names = [target.name for target in opened.spool.layout.targets]
        overall = BacktestScores(names)
        by_group: dict[int, BacktestScores] = defaultdict(lambda: BacktestScores(names))
        for facts, corrections, distribution in stored.backtested(opened, past):
            lower, upper = distribution.band(request.level)
            covered = (lower <= facts["actual"]) & (facts["actual"] <= upper)
            losses = np.square(true_corrections(facts) - corrections)
            scored = (facts, distribution.values, covered, losses)
            overall.add(*scored)
            if past.groups:
                codes = past.groups.codes[facts["origin"] + facts["step"]]
                for code in np.unique(codes).tolist():
                    by_group[code].add(*(part[codes == code] for part in scored))

        found = overall.measures(opened.model.profile_for("a backtest").findings.scores)
        if past.groups:
            for code in sorted(by_group):
                found += past.groups.named(code, by_group[code].measures({}))
        return found

    @one_thread
    def explain_step(self, opened: OpenedModel, request: ExplainStep) -> list[Contribution]:
        return explain_step(self._stored, opened, request)
