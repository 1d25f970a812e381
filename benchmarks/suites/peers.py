"""The alternatives to pg_automl. Each imports its library when run, so it can have its own venv."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from unittest import mock

import pandas as pd

from suites.results import Outcome, RunFailed, Settings, stopwatch
from suites.sets import SIGNAL, TABLE, DataSet, Split

Contender = Callable[[DataSet, Split, Settings], Outcome]

CORES = 2
AUTOGLUON_METRICS = {
    "rmse": "root_mean_squared_error",
    "auc": "roc_auc",
    "loss": "log_loss",
    "accuracy": "accuracy",
}
FLAML_METRICS = {"rmse": "rmse", "auc": "roc_auc", "loss": "log_loss", "accuracy": "accuracy"}
CATBOOST_METRICS = {"rmse": "RMSE", "auc": "AUC", "accuracy": "Accuracy"}
"""Log loss is absent: it is what CatBoost's classifier evaluates by default."""


def autogluon(data: DataSet, split: Split, settings: Settings) -> Outcome:
    """The preset `best_quality`. It seeds its own models."""
    train, test = split.train, split.test[data.features]
    classes = "binary" if train[data.target].nunique() == 2 else "multiclass"
    told = {"presets": "best_quality", "time_limit": settings.max_seconds, "num_cpus": CORES}
    with _local_ray(), tempfile.TemporaryDirectory(prefix="autogluon-") as folder:
        from autogluon.tabular import TabularPredictor

        predictor = TabularPredictor(
            label=data.target,
            problem_type=classes if data.classifies else "regression",
            eval_metric=AUTOGLUON_METRICS[data.metric],
            path=f"{folder}/predictor",
        )
        with stopwatch() as times:
            predictor.fit(train, **told | settings.arguments)
        predict = predictor.predict_proba if data.classifies else predictor.predict
        details = {
            "seconds": times["seconds"],  # its CPU time is in Ray's workers, out of our sight
            "max_seconds": settings.max_seconds,
            "version": version("autogluon.tabular"),
            "models": predictor.model_names(),
            "failed_models": len(predictor.model_failures()),
        }
        return Outcome(predict(test), details)


@contextmanager
def _local_ray() -> Iterator[None]:
    """Starts Ray, in which AutoGluon trains: before the clock, like our server, and on loopback.

    Even with its usage reports off, Ray asks the clouds' metadata addresses where it is running,
    unless it finds a cluster's description in the home folder. So it gets a home with an empty one.
    """
    with tempfile.TemporaryDirectory(prefix="ray-home-") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        switches = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        with mock.patch.dict(os.environ, switches, HOME=home):
            import ray

            with ray.init(address="local", num_cpus=CORES, include_dashboard=False):
                yield


def flaml(data: DataSet, split: Split, settings: Settings) -> Outcome:
    """Its default learners. It reads categories and dates itself, and drops a free text."""
    from flaml import AutoML

    if data.features == data.texts:
        raise RunFailed("it is left with no feature")
    search = AutoML()
    told = {
        "task": "classification" if data.classifies else "regression",
        "metric": FLAML_METRICS[data.metric],
        "time_budget": settings.max_seconds,
        "n_jobs": CORES,
        "seed": settings.seed,
        "verbose": 0,
    }
    test = split.test[data.features]
    with stopwatch() as times:
        search.fit(
            split.train[data.features], split.train[data.target], **told | settings.arguments
        )
    if data.classifies:
        predictions = pd.DataFrame(search.predict_proba(test), test.index, search.classes_)
    else:
        predictions = pd.Series(search.predict(test), test.index)
    details = {"max_seconds": settings.max_seconds, "version": version("flaml")}
    return Outcome(predictions, times | details)


def catboost(data: DataSet, split: Split, settings: Settings) -> Outcome:
    """Its defaults, with its own handling of categories and text, and no limit on time."""
    from catboost import CatBoostClassifier, CatBoostRegressor

    model = (CatBoostClassifier if data.classifies else CatBoostRegressor)(
        cat_features=data.categories,
        text_features=data.texts or None,
        eval_metric=CATBOOST_METRICS.get(data.metric),
        random_seed=settings.seed,
        thread_count=CORES,
        verbose=False,
        allow_writing_files=False,
    )
    model.set_params(**settings.arguments)
    train, test = _for_catboost(data, split.train), _for_catboost(data, split.test)
    with stopwatch() as times:
        model.fit(train, split.train[data.target])
    if data.classifies:
        predictions = pd.DataFrame(model.predict_proba(test), test.index, model.classes_)
    else:
        predictions = pd.Series(model.predict(test), test.index)
    return Outcome(predictions, times | {"version": version("catboost")})


def _for_catboost(data: DataSet, rows: pd.DataFrame) -> pd.DataFrame:
    """CatBoost takes no dates, and no NULL in a category or a text."""
    features = rows[data.features].fillna(dict.fromkeys(data.categories + data.texts, ""))
    for name in data.dates:
        date = features.pop(name)
        features[f"{name}_days"] = (date - pd.Timestamp(0)).dt.days
        for part in ("year", "month", "day", "dayofweek", "dayofyear"):
            features[f"{name}_{part}"] = getattr(date.dt, part)
    return features


def minirocket(data: DataSet, split: Split, settings: Settings) -> Outcome:
    """As aeon ships it, with no limit on time."""
    from aeon.classification.convolution_based import MiniRocketClassifier

    model = MiniRocketClassifier(n_jobs=CORES, random_state=settings.seed)
    model.set_params(**settings.arguments)
    train, test = data.signals(split.train.index), data.signals(split.test.index)
    with stopwatch() as times:
        model.fit(train, split.train[data.target].to_numpy(str))
    predictions = pd.Series(model.predict(test), split.test.index)
    return Outcome(predictions, times | {"version": version("aeon")})


@dataclass(frozen=True)
class Peer:
    kind: str
    run: Contender
    max_seconds: float | None = None


PEERS = {
    "autogluon": Peer(TABLE, autogluon, max_seconds=120),
    "flaml": Peer(TABLE, flaml, max_seconds=10),
    "catboost": Peer(TABLE, catboost),
    "minirocket": Peer(SIGNAL, minirocket),
}
