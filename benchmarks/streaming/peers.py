"""The peers, each with its library's defaults unless a comment says otherwise."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

import lightgbm
import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import IsolationForest

from streaming.protocols import Stream
from suites.results import Record, Settings, stopwatch

_SEASONS = {"etth1": 24, "exchange_rate": 1, "texas_housing": 12}
_LEVEL = 0.99
_TREES = {"n_estimators": 400, "learning_rate": 0.03, "colsample_bytree": 0.5, "verbose": -1}
_LOOK_BACK, _EXAMPLES = 336, 200_000

Forecaster = Callable[[list[np.ndarray], list[np.ndarray], int, int], list[np.ndarray]]
"""From each series' training values, (origins, look-back) windows, the season and the horizon."""


def run(data: Stream, settings: Settings) -> Iterator[tuple[str, Record]]:
    peers: dict[str, Callable[[Stream], Record]] = {"lightgbm": _rolling_trees}
    if data.task == "classification":
        peers["lda"] = _lda
    if data.task == "anomaly":
        detectors = {"always": _always, "isolation_forest": _forest, "hotelling": _hotelling}
        peers = {name: lambda d, f=each: _detected(d, f) for name, each in detectors.items()}
        smoothed = {f"{name}, smoothed": detectors[name] for name in list(detectors)[1:]}
        peers |= {name: lambda d, f=each: _detected(d, f, 5) for name, each in smoothed.items()}
    if data.task == "forecast":
        methods = {"last": _last, "seasonal_naive": _naive, "lightgbm": _lag_trees, "ets": _ets}
        if _SEASONS[data.name] > 1:  # judging one step ahead, AutoETS often drops the season
            methods["ets, seasonal"] = functools.partial(_ets, form="ZZA")
        peers = {name: lambda d, f=each: _forecast(d, f) for name, each in methods.items()}
    for name, peer in peers.items():
        with stopwatch() as times:
            scores = peer(data)
        yield name, scores | times


def _rolling_trees(data: Stream) -> Record:
    rows, (unit, time) = data.rows, data.keys
    by_unit, now = rows.groupby(unit)[data.channels], rows[data.channels]
    clock = rows[time] if rows[time].dtype.kind == "i" else rows[time].dt.hour
    parts = [now, clock, by_unit.expanding().mean()]
    for span in (5, 15, 30, 60):
        rolling = by_unit.rolling(span, min_periods=1)
        mean = rolling.mean().to_numpy()
        parts += [mean, rolling.std(), mean - parts[2].to_numpy(), by_unit.diff(span)]
    features = np.column_stack(parts)
    kind = lightgbm.LGBMClassifier if data.task == "classification" else lightgbm.LGBMRegressor
    targets = rows[data.meta["target"]]
    trees = kind(**_TREES, n_jobs=1).fit(features[~rows.test], targets[~rows.test])
    return data.scores(trees.predict(features[rows.test]))


def _lda(data: Stream) -> Record:
    train, test = data.rows[~data.rows.test], data.rows[data.rows.test]
    model = LinearDiscriminantAnalysis().fit(train[data.channels], train[data.meta["target"]])
    return data.scores(model.predict(test[data.channels]))


def _detected(data: Stream, scores: Callable[..., np.ndarray], smoothing: int = 1) -> Record:
    """One detector for each run. Smoothing is a trailing median, as on SKAB's leaderboard."""
    alarms = []
    for _, rows in data.rows.groupby(data.keys[0]):
        values, test = rows[data.channels].to_numpy(), rows.test.to_numpy()
        found = scores(values[~test], values)
        smooth = pd.Series(found).rolling(smoothing, min_periods=1).median().to_numpy()
        alarms.append(smooth[test] >= np.quantile(found[~test], _LEVEL))
    return data.scores(np.concatenate(alarms))


def _always(train: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.ones(len(values))


def _forest(train: np.ndarray, values: np.ndarray) -> np.ndarray:
    return -IsolationForest(random_state=0).fit(train).score_samples(values)


def _hotelling(train: np.ndarray, values: np.ndarray) -> np.ndarray:
    away = (values - train.mean(0)) / train.std(0)
    return (away @ np.linalg.pinv(np.corrcoef(train.T)) * away).sum(1)


def _forecast(data: Stream, method: Forecaster) -> Record:
    season, horizon, rows = _SEASONS[data.name], data.meta["horizon"], data.rows
    if not data.rolls:
        series = rows[~rows.test].groupby(data.keys[0])[data.meta["target"]]
        trains = [own.interpolate().dropna().to_numpy() for _, own in series]
        found = method(trains, [train[None] for train in trains], season, horizon)
        return data.scores(np.concatenate(found).ravel())
    scaled, start = (rows[data.channels] / data.deviations).to_numpy().T, (~rows.test).sum()
    spans = [sliding_window_view(own[start - _LOOK_BACK :], _LOOK_BACK + horizon) for own in scaled]
    found = method([*scaled[:, :start]], [span[:, :_LOOK_BACK] for span in spans], season, horizon)
    return {"mse": float(np.mean((np.array(found) - np.array(spans)[..., _LOOK_BACK:]) ** 2))}


def _last(trains: list, windows: list, season: int, horizon: int) -> list[np.ndarray]:
    return _naive(trains, windows, 1, horizon)


def _naive(trains: list, windows: list, season: int, horizon: int) -> list[np.ndarray]:
    return [own[:, np.arange(horizon) % season - season] for own in windows]


def _ets(
    trains: list, windows: list, season: int, horizon: int, form: str = "ZZZ"
) -> list[np.ndarray]:
    """statsforecast's AutoETS: fitted to the training values, and then run on to each origin.

    Its first states are those of where the fit began, so every run has to begin there.
    """
    from statsforecast.models import AutoETS

    found = []
    for train, own in zip(trains, windows, strict=True):
        model, history = AutoETS(season, form).fit(train), np.append(train, own[1:, -1])
        ends = range(len(train), len(history) + 1)
        found.append(np.array([model.forward(history[:end], horizon)["mean"] for end in ends]))
    return found


def _lag_trees(trains: list, windows: list, season: int, horizon: int) -> list[np.ndarray]:
    """One model for all series and steps, on lags and rolling means in units of their window."""
    size = max(min(7 * season, min(map(len, trains)) // 3), 2 * season, 24)
    random = np.random.default_rng(0)

    def features(past: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, ...]:
        level, scale = past[:, -1], past.std(1) + 1e-9
        past, at = (past - level[:, None]) / scale[:, None], np.arange(len(past))
        same = [past[at, steps % season - season * n] for n in range(1, min(size // season, 7) + 1)]
        means = [past[:, -span:].mean(1) for span in (3, season, size // 2, size)]
        return np.column_stack([steps, past[:, -6:], *same, np.mean(same, 0), *means]), level, scale

    spans = np.vstack(
        [sliding_window_view(t, size + horizon) for t in trains if len(t) >= size + horizon]
    )
    drawn, steps = (random.integers(count, size=_EXAMPLES) for count in (len(spans), horizon))
    inputs, level, scale = features(spans[drawn, :size], steps)
    targets = ((spans[drawn, size + steps] - level) / scale).clip(-20, 20)
    trees, found = lightgbm.LGBMRegressor(**_TREES, n_jobs=1).fit(inputs, targets), []
    for own in windows:
        past = own[:, -size:].repeat(horizon, 0)
        inputs, level, scale = features(past, np.tile(np.arange(horizon), len(own)))
        found.append((level + scale * trees.predict(inputs)).reshape(-1, horizon))
    return found
