"""`automl_features`: what a model's features are. It only reads, so it works in a view."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from pg_automl.common.related import Related, RelatedFeature
from pg_automl.database.handlers.options import read_options
from pg_automl.database.interface import Database, Row, Table, quote
from pg_automl.database.relation import Relation
from pg_automl.database.sources.related.query import ExampleRows, features_query
from pg_automl.database.sources.related.scoring import examples_in
from pg_automl.database.sources.related.wording import described
from pg_automl.database.tables import models
from pg_automl.hyperparameters.parameters import Parameter
from pg_automl.protocol.predicting import OpenModel

_OPTIONS = {"mst_key": Parameter(int), "source_table": Parameter(str), "as_of": Parameter(str)}


def automl_features(db: Database, model_table: str | None, options: Any) -> list[Row]:
    given = read_options(options, _OPTIONS)
    blob = models.read_model(db, models.model_table(db, model_table), given["mst_key"])
    with db.connect() as connection:
        layout = connection.call(OpenModel(blob)).layout
    related = layout.related or Related()
    rows = [
        {"feature": c.name, "description": "a column of the source", "sql": quote(c.name)}
        for c in layout.features
        if c.name not in related.names
    ]
    if not related.features:
        return rows
    if given["source_table"] is None:
        keys = {key: f"s.{quote(key)}" for key in related.keys}
        time = f"s.{quote(related.time.column)}" if related.time else None
        examples = ExampleRows(str(Table(*related.source)), keys, time)
    else:
        source = Relation.named(db, given["source_table"])
        examples = examples_in(db, source, related, given["as_of"])
    return rows + [_row(related, examples, feature) for feature in related.features]


def _row(related: Related, examples: ExampleRows, feature: RelatedFeature) -> Row:
    """Its query gives each example's keys and time, and the feature as `value`."""
    passed = dict(examples.keys)
    if related.time and examples.time:
        passed[related.time.column] = examples.time
    query = features_query(replace(related, features=(feature,)), examples, ["value"], passed)
    description = f"{feature.name}, from {described(feature.path)}"
    return {"feature": feature.name, "description": description, "sql": query}
