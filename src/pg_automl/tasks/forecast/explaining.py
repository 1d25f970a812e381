"""Splitting one forecast into its level, its season, the calendar and each feature.

The model forecasts the same step several times: with features set to their usual values, and on
other dates of the year.
"""

from __future__ import annotations

import json
from dataclasses import replace

import numpy as np

from pg_automl.common.errors import BadData, shown
from pg_automl.protocol.understanding import Contribution, ExplainStep
from pg_automl.tasks.forecast.continuations import Continuations, continuations
from pg_automl.tasks.forecast.forecasting import StoredForecast
from pg_automl.tasks.forecast.gathering import steps_in_week
from pg_automl.tasks.forecast.known_ahead import KnownAhead
from pg_automl.tasks.forecast.pieces import Piece
from pg_automl.tasks.workflow import OpenedModel

_OTHER_WEEKS = np.array([-46, -39, -33, -26, -20, -13, -7])
"""The same weekday and hour of these weeks stand for an ordinary date."""
_SLACK = 1e-6
"""In steps. It allows for the rounding of a time that is a fraction."""


def explain_step(
    stored: StoredForecast, opened: OpenedModel, request: ExplainStep
) -> list[Contribution]:
    """Return the level, the season, the calendar and each feature. They add up to the forecast.

    Features are given their own values one by one, in order and in reverse, and each is credited
    with the mean of its two changes. For up to two features that is Shapley's value.
    """
    if opened.spool.rows == opened.spool.validation_rows:
        raise BadData("the source table has no rows")
    ahead = continuations(opened.spool, stored.stream, stored.stream.horizon, [])
    origin, step = _locate(ahead, request)
    series = ahead.series
    count = len(series.features)
    firsts = np.arange(count + 1)[:, None] > np.arange(count)
    week = steps_in_week(stored.stream.step)
    shifts = week * _OTHER_WEEKS if week else _OTHER_WEEKS[:0]
    given = np.vstack([firsts, firsts[:, ::-1], np.zeros((len(shifts), count), bool)])
    dates = np.append(np.zeros(2 * len(firsts), np.int64), shifts)[:, None] + step
    ordinary = np.arange(len(given)) >= 2 * len(firsts)

    rows = stored.rows(opened, series)
    piece = rows.piece(np.array([origin]), np.array([[step]]))
    variants = _variants(piece, given, ordinary, stored.stream.window)
    (computed,) = rows.compute([variants], raw=True, pretrained=stored.pretrained)
    own = computed.facts["target"] == request.target
    if np.isnan(computed.facts["base"][own]).any():
        raise BadData("that series has no value of this target to forecast from")
    rows.append(computed, np.full(len(given), origin), dates, lambda _: own)
    blocks = list(stored.predicted(opened, rows))
    values = np.concatenate([distribution.values for _, _, distribution in blocks])
    season = float(np.concatenate([facts["season"] for facts, _, _ in blocks])[-1])

    forwards, backwards = values[~ordinary].reshape(2, -1)
    effects = (np.diff(forwards) + np.diff(backwards)[::-1]) / 2
    plain = float(values[ordinary].mean() if len(shifts) else forwards[0])
    parts = [
        Contribution("level", None, plain - season),
        Contribution("season", None, season),
        Contribution("calendar", None, float(forwards[0]) - plain),
    ]
    for (name, feature), effect in zip(series.features.items(), effects.tolist(), strict=True):
        parts.append(Contribution(name, _value_of(feature, origin + step), effect))
    return parts


def _locate(ahead: Continuations, request: ExplainStep) -> tuple[int, int]:
    """Return the origin of the series that is asked about, and the step ahead."""
    grid = ahead.series.grid
    for origin, wanted in zip(ahead.origins.tolist(), ahead.wanted, strict=True):
        series = grid.series_of(np.array([origin]))
        if request.series and tuple(map(_as_text, grid.keys(int(series[0])))) != request.series:
            continue
        steps = np.flatnonzero(wanted) + 1
        times = grid.times(np.array([origin]), np.append(0, steps))[0]
        nearest = int(np.abs(times[1:] - request.time).argmin())
        if abs(times[1 + nearest] - request.time) > _SLACK * np.diff(times).min():
            raise BadData(
                f"the input's time is not one of the steps ahead of {grid.describe(series)}",
                "Pass a row of its forecast, and that forecast's source_table as an option.",
            )
        return origin, int(steps[nearest])
    names = ", ".join(map(shown, request.series))
    raise BadData(f"there is no forecast of the series {names}")


def _as_text(key: object) -> str | None:
    return key if isinstance(key, str | None) else json.dumps(key)


def _value_of(feature: KnownAhead, cell: int) -> str | None:
    if feature.is_null(np.array([cell]))[0]:
        return None
    value = feature.values[cell]
    if feature.codes is not None:
        return next(text for text, code in feature.codes.items() if code == value)
    if feature.column.kind == "boolean" and value in (0, 1):
        return "true" if value else "false"
    return f"{value:.15g}"


def _variants(piece: Piece, given: np.ndarray, ordinary: np.ndarray, window: int) -> Piece:
    """Copy a piece of one origin for each row of `given`, which marks the features that keep their
    values ahead. An `ordinary` copy has no anniversary."""
    copies = len(given)
    features = np.repeat(piece.features[:, None], copies, 1)
    for index, values in enumerate(piece.features[:, :window]):
        known = values[~np.isnan(values)]
        if len(known):
            distinct, counts = np.unique(known, return_counts=True)
            is_label = piece.is_text[index] or len(distinct) <= 2
            usual = distinct[counts.argmax()] if is_label else np.median(known)
            features[index, ~given[:, index], window:] = usual
    anniversaries = piece.anniversaries.repeat(copies, 1)
    anniversaries[:, ordinary] = np.nan
    length = piece.values.shape[1]
    return replace(
        piece,
        values=np.tile(piece.values, copies),
        features=features.reshape(len(features), copies * length),
        holidays=np.tile(piece.holidays, copies),
        places=piece.places + length * np.arange(copies),
        steps=piece.steps.repeat(copies, 0),
        anniversaries=anniversaries,
    )
