"""Forecasting, backtesting and detecting with a stored model."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from pg_automl.common.errors import BadData, InvalidParameter, WrongState, counted
from pg_automl.common.layout import Notice
from pg_automl.common.streams import Forecaster
from pg_automl.data.spool import Spool
from pg_automl.data.streams import applying
from pg_automl.data.streams.derived import Derived
from pg_automl.data.streams.forecasts import FACTS, corrections
from pg_automl.inference import forecasting, formatting
from pg_automl.inference.formatting import Output
from pg_automl.inference.model import Model
from pg_automl.inference.understanding.alarms import DEFAULT_LEVEL
from pg_automl.inference.understanding.intervals import Intervals
from pg_automl.protocol.predicting import Evaluated, MetricValue, OutputColumn
from pg_automl.protocol.streams import Backtest, Detect, Forecast
from pg_automl.service.operations import predicting
from pg_automl.service.session import Session, handles

_UNMEASURED = "Train it again, with more time."


@handles(Forecast)
def forecast(session: Session, request: Forecast) -> list[OutputColumn]:
    model, spool, notices = session.get(predicting.Opened).model, session.get(Spool), list[Notice]()
    forecaster, intervals = _forecasting(model)
    horizon, layout = request.horizon or forecaster.horizon, spool.layout
    if horizon > forecaster.horizon:
        raise InvalidParameter(
            f"the model forecasts {counted(forecaster.horizon, 'step')}, not {horizon}",
            "Fit it with a longer horizon.",
        )
    origins = np.empty(0, np.int64)

    def outputs(facts: np.ndarray, predictions: np.ndarray) -> list[Output]:
        assert layout.time
        values = forecasting.forecasts(forecaster, facts, predictions[:, 0])
        ends = forecasting.bands(forecaster, intervals, facts, values, request.level)
        count = len(layout.targets)
        rows = facts[::count]
        found = predicting.key_outputs(spool, "series", origins[rows["origin"]])
        found += [formatting.time_output(layout.time, rows["time"], digits=15)]
        numbers = (each.reshape(-1, count) for each in (values, *ends))
        return formatting.forecast_outputs(found, layout.targets, rows["step"], *numbers)

    described = [output.description for output in outputs(np.empty(0, FACTS), np.empty((0, 1)))]
    blocks: Iterator[tuple[np.ndarray, np.ndarray]] = iter(())
    if spool.rows > spool.validation_rows:
        derived, grid = applying.continuations(spool, model.encoder, horizon, notices)
        origins, blocks = grid.rows, _predicted(session, derived, len(layout.targets))
    chunks = ((len(facts) // len(layout.targets), outputs(facts, own)) for facts, own in blocks)
    session.put(predicting.Predictions(chunks))
    session.put(predicting.Notices(notices))
    return described


@handles(Backtest)
def backtest(session: Session, request: Backtest) -> Evaluated:
    model, spool, notices = session.get(predicting.Opened).model, session.get(Spool), list[Notice]()
    forecaster, intervals = _forecasting(model)
    if not spool.rows:
        raise BadData("the source table has no rows")
    derived = applying.backtests(spool, model.encoder, request.since, request.stride, notices)
    names = [target.name for target in spool.layout.targets]
    sums, loss = forecasting.Backtest(len(names)), 0.0
    for facts, predictions in _predicted(session, derived):
        values = forecasting.forecasts(forecaster, facts, predictions[:, 0])
        lower, upper = forecasting.bands(forecaster, intervals, facts, values, request.level)
        sums.add(facts, values, (lower <= facts["actual"]) & (facts["actual"] <= upper))
        loss += float(np.square(corrections(facts) - predictions[:, 0]).sum())
    overall, each, count = sums.overall(), sums.measures(), derived.spool.rows
    rows = [("loss", None, loss / count), *((name, None, overall.get(name)) for name in each)]
    found = [MetricValue(*row) for row in rows]
    found += [
        MetricValue(name, target, None if math.isnan(values[at]) else float(values[at]))
        for at, target in enumerate(names)
        for name, values in each.items()
    ]
    held_out = model.profile_for("a backtest").findings.scores
    for prefix, scores in (("baseline_", sums.overall(baseline=True)), ("held_out_", held_out)):
        found += [MetricValue(prefix + name, None, value) for name, value in scores.items()]
    return Evaluated([*found, MetricValue("forecasts", None, float(count))], notices)


@handles(Detect)
def detect(session: Session, request: Detect) -> list[OutputColumn]:
    model, spool, notices = session.get(predicting.Opened).model, session.get(Spool), list[Notice]()
    alarms, normal = model.profile_for("automl_detect").alarms, model.encoder.normal
    if alarms is None or normal is None:
        raise WrongState("this model's scores on held-out rows are not known", _UNMEASURED)
    level = request.level or DEFAULT_LEVEL
    if not alarms.supports(level):
        count = len(alarms.scores)
        text = f"level {level:g} is beyond the {counted(count, 'held-out score')} of this model"
        notices.append(Notice(f"{text}; about 1 normal row in {count + 1:,} will alarm", True))

    def outputs(rows: np.ndarray, scores: np.ndarray, causes: np.ndarray) -> list[Output]:
        own = formatting.alarm_outputs(scores, alarms.threshold(level), normal.channels, causes)
        return [*predicting.identity_outputs(spool, rows, own), *own]

    def chunks() -> Iterator[tuple[int, list[Output]]]:
        done = 0
        for facts, predictions in blocks:
            rows = np.arange(done, done := done + len(facts))
            yield len(rows), outputs(rows, *alarms.score(facts, predictions))

    blocks: Iterator[tuple[np.ndarray, np.ndarray]] = iter(())
    if spool.rows:
        blocks = _predicted(session, applying.observe(spool, model.encoder, notices))
    session.put(predicting.Predictions(chunks()))
    session.put(predicting.Notices(notices))
    none = np.empty(0, np.int64)
    return [output.description for output in outputs(none, none, none)]


def _forecasting(model: Model) -> tuple[Forecaster, Intervals]:
    forecaster, intervals = model.encoder.forecaster, model.profile_for("a forecast").intervals
    if forecaster is None or intervals is None:
        raise WrongState("this model's errors on held-out rows are not known", _UNMEASURED)
    return forecaster, intervals


def _predicted(
    session: Session, derived: Derived, together: int = 1
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The facts and the predictions of the rows, in blocks of a multiple of `together`."""
    opened, done = session.get(predicting.Opened), 0
    # What it would say is of the derived columns, which the caller has never heard of.
    predicting.make_workload(session, derived.spool, None, [])
    waiting = np.empty((0, opened.model.encoder.schema.outputs))
    for block in predicting.predicted_blocks(session, opened, derived.spool):
        waiting = np.vstack([waiting, block[:, 2:]])
        if count := len(waiting) // together * together:
            yield derived.facts.read(done, done := done + count), waiting[:count]
            waiting = waiting[count:]
