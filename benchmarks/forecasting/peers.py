"""Chronos-2 by itself, and AutoGluon's `TimeSeriesPredictor`. Both get the features known ahead."""

from __future__ import annotations

import tempfile

import pandas as pd

from forecasting.sets import CHRONOS, KEYS, QUANTILES, ForecastSet
from suites.results import Record, Settings, stopwatch

_CONTEXT = 2048
"""As for the MASE of Chronos-2 that each `meta.json` gives."""


def chronos(data: ForecastSet, settings: Settings) -> Record:
    """Forecast only the series that the pinball loss is of."""
    from chronos import Chronos2Pipeline

    inputs = []
    keys = []
    for name in data.sampled_series:
        past = data.train[data.train.series == name].tail(_CONTEXT)
        ahead = data.test[data.test.series == name]
        keys.append(ahead[KEYS])
        inputs.append(
            {
                "target": past.y.to_numpy(),
                "past_covariates": {n: past[n].to_numpy(float) for n in data.features},
                "future_covariates": {n: ahead[n].to_numpy(float) for n in data.features},
            }
        )
    pipeline = Chronos2Pipeline.from_pretrained(CHRONOS)
    with stopwatch() as times:
        found, _ = pipeline.predict_quantiles(inputs, data.horizon, list(QUANTILES.values()))
    forecasts = pd.concat(keys)
    forecasts[list(QUANTILES)] = [step for each in found for step in each[0].tolist()]
    return {"pinball": data.pinball(forecasts)} | times


def autogluon(data: ForecastSet, seconds: float, seed: int) -> Record:
    """It is told the metric and the season, and gets the same Chronos-2 as we do.

    Each model gets an equal share of the time that is left. In the larger presets Chronos-2 runs
    out of its share of a few minutes, so this takes the small one, with Chronos-2 last.
    """
    from autogluon.timeseries import TimeSeriesDataFrame, TimeSeriesPredictor, __version__
    from autogluon.timeseries.configs import get_hyperparameter_presets
    from autogluon.timeseries.models.registry import ModelRegistry

    models = get_hyperparameter_presets()["light"]
    models["Chronos2"] = {"model_path": CHRONOS}
    ModelRegistry.REGISTRY["Chronos2"].ag_priority = 0

    def frame(rows: pd.DataFrame) -> TimeSeriesDataFrame:
        rows = rows.astype(dict.fromkeys(data.features, float))
        return TimeSeriesDataFrame.from_data_frame(rows, "series", "ts")

    known = frame(data.test.drop(columns="y")) if data.features else None
    with tempfile.TemporaryDirectory() as folder:
        predictor = TimeSeriesPredictor(
            target="y",
            known_covariates_names=data.features,
            prediction_length=data.horizon,
            eval_metric="MASE",
            eval_metric_seasonal_period=data.meta["season"],
            quantile_levels=list(QUANTILES.values()),
            path=folder,
            verbosity=1,
        )
        with stopwatch() as times:
            predictor.fit(
                frame(data.train),
                presets="medium_quality",
                hyperparameters=models,
                time_limit=int(seconds),
                random_seed=seed,
            )
        found = pd.DataFrame(predictor.predict(frame(data.train), known)).reset_index()
        details = {"time_limit": seconds, "version": __version__, "models": predictor.model_names()}
    names = {str(share): name for name, share in QUANTILES.items()}
    forecasts = found.rename(columns={"item_id": "series", "timestamp": "ts"} | names)
    forecasts = forecasts.assign(y=forecasts.y_q50).astype({"ts": data.test.ts.dtype})
    return data.scores(forecasts) | times | details
