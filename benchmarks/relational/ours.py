"""pg_automl's side: one fit with `related => 'auto'`, on the database as it is loaded."""

from __future__ import annotations

import psycopg
from psycopg import sql

import pg_automl
from pg_automl.admin.sandbox import Sandbox
from relational.databases import RelationalSet
from suites import ours
from suites.results import Outcome, Settings
from suites.sets import ID, Split


def run(sandbox: Sandbox, data: RelationalSet, split: Split, settings: Settings) -> Outcome:
    """The test rows' outcomes, and all later events, stay where the fit could read them."""
    call = {"target": data.target, "time_col": data.time, "related": "auto"}
    call |= {"objective": data.metric, "random_state": settings.seed}
    call |= {"max_seconds": settings.max_seconds} | settings.arguments
    with psycopg.connect(sandbox.dsn, autocommit=True) as db:
        tables = sql.SQL(", ").join(map(sql.Identifier, [*data.definitions, "predictions"]))
        db.execute(sql.SQL("DROP TABLE IF EXISTS {} CASCADE").format(tables))
        ours.load(sandbox, data)
        _create_view(db, "train", [*data.features, data.target], split.train.index.tolist())
        _create_view(db, "test", data.features, split.test.index.tolist())
        seconds = ours.fit(db, call)
        predictions = ours.predict(db, data.target, data.classifies)
        ((held_out,),) = db.execute("SELECT score FROM automl_models WHERE model_table = 'model'")
        ((features,),) = db.execute("SELECT count(*) FROM automl_features('model')")
        details = {
            "seconds": round(seconds, 1),
            "version": pg_automl.__version__,
            "call": call,
            "held_out": held_out,
            "features": features,
            "composition": ours.composition(db),
        }
        db.execute(sql.SQL("DROP TABLE {} CASCADE").format(tables))
    return Outcome(predictions, details)


def _create_view(db: psycopg.Connection, name: str, columns: list[str], ids: list[int]) -> None:
    listed = sql.SQL(", ").join(map(sql.Identifier, [ID, *columns]))
    query = sql.SQL("CREATE VIEW {} AS SELECT {} FROM samples WHERE {} = ANY({})")
    db.execute(query.format(sql.Identifier(name), listed, sql.Identifier(ID), ids))
