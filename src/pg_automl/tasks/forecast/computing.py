"""From a piece to the features and the facts of its rows. This runs on a segment.

There is a row for each origin, step ahead and target. A member predicts how far the truth lies from
the base forecast, in units of that forecast's usual error on the row's window. So one model serves
series of any size, and new ones.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pg_automl.common.time_steps import Stream
from pg_automl.models.forecasters.chronos import load_chronos
from pg_automl.models.forecasters.forecaster import FURTHEST
from pg_automl.models.forecasters.regression import KnownFeatures
from pg_automl.models.forecasters.summaries import SUMMARIES, LocalForecasts, Yardstick, summarise
from pg_automl.models.shocks import without_shocks
from pg_automl.models.windows import Windows, nan_mean
from pg_automl.tasks.forecast.base import BaseForecast
from pg_automl.tasks.forecast.pieces import Piece

FACTS = np.dtype(
    [
        ("base", float),  # the forecast is this, plus `unit` times the members' prediction
        ("unit", float),
        ("actual", float),
        ("naive", float),  # the seasonal naive forecast
        ("naive_error", float),  # its mean error within the window
        ("pretrained", float),  # the pretrained forecaster's forecast, or NaN
        ("level", float),  # the series' mean size of late
        ("season", float),  # what the season adds to that
        ("borrowed", float),  # for a new series, the deviation of the levels of those like it
        ("volatility", np.float32),  # as in `SUMMARIES`
        ("doubt", np.float32),  # how much the local methods disagree, in units
        ("origin", np.int64),  # a cell of the grid
        ("step", np.int32),
        ("target", np.int32),
        ("negative", bool),  # the window has a negative value
    ]
)
_CLEAR_ANNIVERSARY = 2.5
"""In root mean square changes. A date that stood out by this much two years running will again."""
_LARGEST_ANNIVERSARY = 4.0
"""In units. Members see no more of one, since it may have been a bad value."""
_ERROR_OF_EFFECT = 0.15
"""An expected effect is taken to be wrong by this share, so it widens the row's unit."""
_LARGEST_SINGLE = 1e30
"""Features are spooled as float32."""
_LARGEST_DEVIATION = 10.0
"""In standard deviations, or in multiples of the mean."""
_RIVALS = ("seasonal", "theta", "smoothing", "seasonal_median")
"""Where these disagree with the base forecast, it tends to be further out."""


class ComputedRows(NamedTuple):
    """In the order of origin, step and target."""

    summaries: np.ndarray
    features: list[np.ndarray]
    """Of each one that is known ahead: a text's code, or what is made of a number."""
    effects: np.ndarray
    """(rows, features): what each adds to the forecast of exponential smoothing, in units."""
    facts: np.ndarray


def compute_rows(stream: Stream, base: BaseForecast, raw: bool, piece: Piece) -> ComputedRows:
    """Unless the piece is `raw`, its shocks have been taken out already."""
    features = piece.known_features(stream.window)
    facts = np.zeros((*piece.steps.shape, len(base.scales)), FACTS)
    facts["step"] = piece.steps[..., None]
    summaries = np.empty((*facts.shape, len(SUMMARIES)), np.float32)
    relative_units = np.empty(facts.shape)
    effects = np.empty((*facts.shape, len(features.is_text)), np.float32)
    for target, values in enumerate(_windows_of(piece, stream, base, raw)):
        windows = base.windows(values, target, stream.horizon)
        own = facts[..., target]
        own["target"] = target
        own["actual"] = piece.values[target, piece.places[:, None] + piece.steps]
        local = LocalForecasts.of(windows, piece.steps, features)
        found, unit = _describe(base, target, windows, piece, features, local, own)
        each = np.nan_to_num(local.smoothed.each_feature / unit).clip(-FURTHEST, FURTHEST)
        effects[:, :, target] = np.moveaxis(each, 0, -1)
        for index, name in enumerate(SUMMARIES):
            summaries[..., target, index] = found[name]
        relative_units[..., target] = unit / base.scales[target]

    columns = []
    for index, is_text in enumerate(features.is_text):
        if is_text:
            codes = np.nan_to_num(features.ahead[:, index], nan=-1).astype(np.int32)
            columns.append(codes.repeat(len(base.scales)))
        else:
            columns.append(_of_number(base, piece, features, index, relative_units))
    effects = effects.reshape(facts.size, len(features.is_text))
    return ComputedRows(summaries.reshape(facts.size, -1), columns, effects, facts.ravel())


def pretrained_forecasts(
    stream: Stream, base: BaseForecast, raw: bool, piece: Piece
) -> tuple[np.ndarray, str]:
    """Return its forecast for each of the piece's rows, and the digest of its weights."""
    assert stream.pretrained
    chronos = load_chronos(stream.pretrained)
    horizon = int(piece.steps.max())
    places = piece.places[:, None] + np.arange(1 - stream.window, horizon + 1)
    features = piece.features[~piece.is_text][:, places].swapaxes(0, 1)
    forecasts = [
        np.take_along_axis(
            chronos.predict(values, features, horizon, stream.medians), piece.steps - 1, axis=1
        )
        for values in _windows_of(piece, stream, base, raw)
    ]
    return np.stack(forecasts, -1).ravel(), chronos.digest


def _windows_of(piece: Piece, stream: Stream, base: BaseForecast, raw: bool) -> list[np.ndarray]:
    places = piece.window_places(stream.window)
    if not (raw and base.cycles):
        return [values[places] for values in piece.values]
    excused = piece.excused(stream.window)
    return [without_shocks(values[places], base.cycles, excused) for values in piece.values]


def _describe(
    base: BaseForecast,
    target: int,
    windows: Windows,
    piece: Piece,
    features: KnownFeatures,
    local: LocalForecasts,
    facts: np.ndarray,
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Fill in one target's `facts`. Return its summaries, and the unit that they are in."""
    steps = piece.steps
    growth = base.growth[steps - 1]
    last_year, agreed = _anniversaries(piece.anniversaries[target])
    anniversary = np.zeros(steps.shape)
    unit = windows.scale[:, None] * growth
    usual_unit = base.scales[target] * growth
    if base.cycles:
        anniversary = np.where(np.abs(agreed) > _CLEAR_ANNIVERSARY * _change(windows), agreed, 0)
        # A flat window has no scale of its own, and yet something may be about to happen.
        if features:
            unit = np.where((unit == 0) & features.unseen(), usual_unit, unit)
        if base.counts[target]:
            one_sale = growth / np.sqrt(np.maximum(windows.known, 1))[:, None]
            unit = np.where((unit == 0) & (windows.last == 0)[:, None], one_sale, unit)
        expected = np.nan_to_num(local.smoothed.features) + anniversary
        unit = np.where(unit > 0, np.hypot(unit, _ERROR_OF_EFFECT * expected), 0)

    facts["base"] = _mapped(base, windows, steps) + anniversary
    facts["unit"] = unit
    facts["naive"] = windows.seasonal_naive(steps)
    facts["naive_error"] = windows.naive_error[:, None]
    facts["pretrained"] = np.nan
    facts["season"] = local.smoothed.season
    facts["negative"] = (windows.values < 0).any(1, keepdims=True)

    unit = np.where(unit > 0, unit, usual_unit)
    yardstick = Yardstick(facts["base"], unit, base.scales[target], anniversary)
    found = summarise(windows, steps, base.seasons[-1], local, yardstick)
    for name, effect in (("anniversary", agreed - anniversary), ("last_year", last_year)):
        found[name] = (effect / unit).clip(-_LARGEST_ANNIVERSARY, _LARGEST_ANNIVERSARY)
    facts["level"] = np.abs(local.slow_mover)
    facts["volatility"] = found["volatility"]
    facts["doubt"] = np.mean([np.abs(found[name]) for name in _RIVALS], 0)
    return found, unit


def _anniversaries(effects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return last year's effect of the date, and as much of it as the year before showed too."""
    effects = np.nan_to_num(effects)
    return effects[..., 0], np.clip(0, effects.min(-1), effects.max(-1))


def _change(windows: Windows) -> np.ndarray:
    """Return (windows, 1): the root mean square of the changes from a season before."""
    changes = windows.values[:, windows.season :] - windows.values[:, : -windows.season]
    return np.sqrt(nan_mean(changes * changes))[:, None]


def _of_number(
    base: BaseForecast,
    piece: Piece,
    features: KnownFeatures,
    index: int,
    relative_units: np.ndarray,
) -> np.ndarray:
    """Return what members read of a feature that is a number. New columns go at the end."""
    past = Windows(features.past[:, index], base.seasons[0], 1.0)
    ahead = features.ahead[:, index]
    # The map has carried the feature's past effect forward, so its surprise is what counts.
    surprise = ahead - _mapped(base, past, piece.steps)
    mean = nan_mean(past.values)[:, None]
    deviation = np.sqrt(nan_mean(np.square(past.values - mean)))[:, None]
    deviation = np.where(deviation > 0, deviation, np.inf)
    before = piece.features[index, piece.places[:, None] + piece.steps - 1]
    relative = [
        (ahead - mean) / deviation,
        (before - mean) / deviation,
        (ahead - mean) / np.where(mean != 0, np.abs(mean), np.inf),
    ]
    parts = [
        ahead[..., None],
        surprise[..., None],
        (surprise[..., None] / relative_units).clip(-_LARGEST_SINGLE, _LARGEST_SINGLE),
        *(part.clip(-_LARGEST_DEVIATION, _LARGEST_DEVIATION)[..., None] for part in relative),
    ]
    return np.stack(np.broadcast_arrays(*parts), -1).reshape(-1, len(parts))


def _mapped(base: BaseForecast, windows: Windows, steps: np.ndarray) -> np.ndarray:
    return np.take_along_axis(base.linear_map.predict(windows), steps - 1, axis=1)
