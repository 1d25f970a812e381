"""The output tables of `fit_model` and `fit_multiple_models`, with MADlib's columns first."""

from __future__ import annotations

import json

from pg_automl.database.interface import Database, Row, Table
from pg_automl.database.names import display
from pg_automl.database.tables import definitions
from pg_automl.database.tables.outputs import describe_data, members
from pg_automl.madlib.selection import Choice
from pg_automl.protocol.connection import Connection
from pg_automl.protocol.fitting import (
    Assemble,
)
from pg_automl.search.ledger import Ledger, Trial
from pg_automl.search.plan import FORMAT_VERSION, Prepared

_MODEL = {"model_weights": "bytea", "model_arch": "json"}
_MODELS = {
    "mst_key": "integer PRIMARY KEY",
    **_MODEL,
    "__dist_key__": "integer",
    "is_best": "boolean",
}
_INFO = {name: kind for name, kind in definitions.INFO.items() if name not in ("s", "i", "sweep")}
_ONE = {
    **dict.fromkeys(("source_table", "model"), "text"),
    **dict.fromkeys(("dependent_varname", "independent_varname"), "text[]"),
    "model_arch_table": "text",
    "model_id": "integer",
    **dict.fromkeys(("compile_params", "fit_params"), "text"),
    "num_iterations": "integer",
    **dict.fromkeys(("validation_table", "object_table"), "text"),
    "metrics_compute_frequency": "integer",
    **dict.fromkeys(("name", "description", "model_type"), "text"),
    "model_size": "float8",
    **dict.fromkeys(("start_training_time", "end_training_time"), "timestamp"),
    "metrics_elapsed_time": "float8[]",
    "madlib_version": "text",
    "num_classes": "integer[]",
    "dependent_vartype": "text[]",
    "normalizing_const": "real",
    **definitions.SCORES,
    "metrics_iters": "integer[]",
}
_SEVERAL = {
    **definitions.SUMMARY_HEAD,
    "object_table": "text",
    **dict.fromkeys(("num_iterations", "metrics_compute_frequency"), "integer"),
    "warm_start": "boolean",
}
_OWN = {"random_state": "text", "format_version": "integer", "placement": "text"}
_ONE_OWN = {"metrics": "jsonb", "extra_tables": "text[]"}


class Results:
    def __init__(
        self, db: Database, connection: Connection, model: Table, ledger: Ledger, facts: Prepared
    ) -> None:
        self._db, self._connection, self._model, self._ledger = db, connection, model, ledger
        self._class_values, self._data = describe_data(db, ledger.plan, facts)
        self._data |= {
            "model": display(db, model),
            "model_info": display(db, model.sibling("_info")),
            "end_training_time": db.now(),
            "random_state": str(ledger.plan.seed),
            "format_version": FORMAT_VERSION,
            "placement": facts.placement,
        }

    def write_one(self, choices: list[Choice], record: Row) -> None:
        (info,) = self._info(choices)
        self._db.create(self._model, _MODEL, "pg_automl: a trained model")
        insert = f"INSERT INTO {self._model} VALUES ($1, $2::pg_catalog.json)"
        self._db.query(insert, *self._stored(self._ledger.kept()[0]))
        self._summarise(_ONE | self._class_values | _OWN | _ONE_OWN, record | info)

    def write_several(self, choices: list[Choice], record: Row) -> None:
        db, kept, info = self._db, self._ledger.kept(), self._info(choices)
        db.create(self._model, _MODELS, "pg_automl: trained models")
        for trial in sorted(kept, key=lambda trial: trial.key):
            insert = f"INSERT INTO {self._model} VALUES ($1, $2, $3::pg_catalog.json, 0, $4)"
            db.query(insert, trial.key, *self._stored(trial), trial is kept[0])
        db.create(self._model.sibling("_info"), _INFO, "pg_automl: one row for each model")
        db.insert(self._model.sibling("_info"), info)
        longest = max((row["metrics_iters"] or [] for row in info), key=len)
        tail = definitions.summary_tail(self._class_values) | {"metrics_iters": "integer[]"}
        self._summarise(_SEVERAL | tail | _OWN, record | {"metrics_iters": longest})

    def _info(self, choices: list[Choice]) -> list[Row]:
        """The parameter strings stay as they were given. A stopped fit may lack some trials."""
        ledger, winner = self._ledger, self._ledger.winner()
        return [
            definitions.info_row(ledger, trial, trial is winner)
            | {"compile_params": choice.compile_params, "fit_params": choice.fit_params}
            for choice in choices
            if (trial := ledger.trials.get(choice.key))
        ]

    def _stored(self, trial: Trial) -> tuple[bytes, str]:
        blob = self._connection.call(Assemble(members(self._ledger, trial)))
        architecture = self._ledger.plan.architecture(trial.config)
        return blob, json.dumps(definitions.model_arch(architecture))

    def _summarise(self, columns: dict[str, str], values: Row) -> None:
        summary = self._model.sibling("_summary")
        self._db.create(summary, columns, "pg_automl: the summary of a fit")
        self._db.insert(summary, [values | self._data])
