"""Featuretools' deep feature synthesis with its defaults, and LightGBM on what it gives."""

from __future__ import annotations

import featuretools
import lightgbm
import pandas as pd

from relational.databases import RelationalSet
from suites.results import Outcome, Settings, stopwatch
from suites.sets import ID, Split

STOPPING_SHARE = 0.2
"""The latest training rows choose the number of trees, and a second fit then learns from all."""


def run(data: RelationalSet, split: Split, settings: Settings) -> Outcome:
    with stopwatch() as times:
        features = _synthesise(data, pd.concat([split.train, split.test]))
        model = _learn(data, features, split.train.sort_values(data.time), settings.seed)
    test = features.loc[split.test.index]
    if data.classifies:
        predictions = pd.DataFrame(model.predict_proba(test), test.index, model.classes_)
    else:
        predictions = pd.Series(model.predict(test), test.index)
    versions = f"featuretools {featuretools.__version__}, lightgbm {lightgbm.__version__}"
    return Outcome(predictions, times | {"version": versions, "features": features.shape[1]})


def _entity_set(data: RelationalSet) -> featuretools.EntitySet:
    """It is told every key and every event time. A row without a time is given its parent's."""
    frames = {name: data.table(name) for name in data.definitions if name != "samples"}
    keys = [key for key in data.foreign_keys if key.child in frames]
    times = dict(data.meta["event_time_columns"])
    for key in keys:
        if key.child not in times and key.parent in times:
            time = times[key.child] = times[key.parent]
            by_key = frames[key.parent].set_index(data.primary_key(key.parent)[0])[time]
            frames[key.child][time] = frames[key.child][key.column].map(by_key)
    entities = featuretools.EntitySet(data.name)
    for name, frame in frames.items():
        index, *more = data.primary_key(name)
        codes = [column for column in frame if column.endswith("_id") and column != index]
        codes = [c for c in codes if not any((k.child, k.column) == (name, c) for k in keys)]
        entities.add_dataframe(
            frame,
            name,
            index="row" if more else index,
            make_index=bool(more),
            time_index=times.get(name),
            logical_types=dict.fromkeys(codes, "Categorical"),
        )
    for key in keys:
        entities.add_relationship(
            key.parent, data.primary_key(key.parent)[0], key.child, key.column
        )
    return entities


def _synthesise(data: RelationalSet, examples: pd.DataFrame) -> pd.DataFrame:
    key = next(key for key in data.foreign_keys if key.child == "samples")
    cutoffs = examples[[key.column, data.time]].set_axis(["instance_id", "time"], axis=1)
    features, _ = featuretools.dfs(
        entityset=_entity_set(data),
        target_dataframe_name=key.parent,
        cutoff_time=cutoffs.reset_index()[["instance_id", "time", ID]],
    )
    features = features.set_index(ID)
    features[data.time] = examples[data.time].astype("int64")
    for name, column in features.items():
        is_number = pd.api.types.is_numeric_dtype(column)
        features[name] = (
            column.astype(float) if is_number else column.astype(str).astype("category")
        )
    return features.set_axis([f"f{place}" for place in range(features.shape[1])], axis=1)


def _learn(
    data: RelationalSet, features: pd.DataFrame, train: pd.DataFrame, seed: int
) -> lightgbm.LGBMModel:
    kind = lightgbm.LGBMClassifier if data.classifies else lightgbm.LGBMRegressor
    objective = "binary" if data.classifies else data.metric
    model = kind(
        objective=objective, metric=data.metric, learning_rate=0.05, random_state=seed, verbose=-1
    )
    rows = features.loc[train.index]
    targets = train[data.target]
    later = train[data.time] >= train[data.time].quantile(1 - STOPPING_SHARE)
    model.set_params(n_estimators=2000).fit(
        rows[~later],
        targets[~later],
        eval_set=[(rows[later], targets[later])],
        callbacks=[lightgbm.early_stopping(50, verbose=False)],
    )
    return model.set_params(n_estimators=model.best_iteration_).fit(rows, targets)
