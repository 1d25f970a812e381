"""Reading an architecture table: models to train, and weights to start them from."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

from pg_automl.common.errors import InvalidParameter, UndefinedObject
from pg_automl.common.families import KERAS
from pg_automl.common.layout import Notice
from pg_automl.common.limits import check_limit
from pg_automl.database.interface import Database
from pg_automl.database.relation import Relation
from pg_automl.database.tables.checks import require_columns
from pg_automl.hyperparameters.config import Architecture
from pg_automl.protocol.connection import Connection
from pg_automl.protocol.fitting import LoadWeights

WHAT = "an architecture table"
_MAX_CHARACTERS = 4_000_000
"""The JSON of a Keras model with the most layers that we allow fits in this."""
_MAX_NESTING = 64
"""It leaves room for nested models, and keeps recursion far from Python's limit."""


class ArchitectureTable:
    def __init__(self, db: Database, name: str | None) -> None:
        self._db = db
        relation = Relation.named(db, name)
        self.table = require_columns(
            relation, WHAT, "model_id", "model_arch", "model_weights"
        ).table

    def ids(self, listed: Iterable[Any] | None) -> list[int]:
        """`listed` without repeats, once each is known to be there."""
        listed = list(listed or ())
        if not listed or not all(type(model_id) is int for model_id in listed):
            raise InvalidParameter(f"model_id_list must list some model ids, not {listed}")
        ids = list(dict.fromkeys(listed))
        for model_id in ids:
            self._column(model_id, "1")
        return ids

    def architecture(self, model_id: int | None) -> Architecture:
        what = f'model_arch {model_id} of "{self.table.name}"'
        text = self._column(model_id, "model_arch::pg_catalog.text") or "null"
        check_limit(f"the length of {what}", len(text), _MAX_CHARACTERS)
        try:
            document = json.loads(text)
            nesting = _nesting(document)
        except RecursionError:
            nesting = _MAX_NESTING + 1
        except ValueError as error:
            raise InvalidParameter(f"{what} cannot be read: {error}") from None
        check_limit(f"the nesting of {what}", nesting, _MAX_NESTING)
        if isinstance(document, dict) and isinstance(document.get("family"), str):
            return Architecture(document.pop("family").lower(), model_id, document)
        if isinstance(document, dict) and "class_name" in document:
            return Architecture(KERAS, model_id, document)
        raise InvalidParameter(
            f"{what} is neither a Keras model nor one of our families",
            'Load the text of model.to_json(), or something like {"family": "mlp"}.',
        )

    def architectures(self, listed: Iterable[Any] | None) -> tuple[Architecture, ...]:
        return tuple(map(self.architecture, self.ids(listed)))

    def weights(self, model_id: int | None) -> bytes | None:
        return self._column(model_id, "model_weights::pg_catalog.bytea") or None

    def send_weights(
        self, connection: Connection, architectures: Iterable[Architecture]
    ) -> dict[str, str]:
        """`Plan.starting`, for a fit whose data has been prepared."""
        starting = {}
        for architecture in architectures:
            blob = self.weights(architecture.model_id)
            if blob:
                loaded = connection.call(LoadWeights(architecture, blob))
                starting[str(architecture.model_id)] = loaded.name
                if loaded.differences:
                    text = (
                        f"the weights of model_id {architecture.model_id} were trained with other "
                        f"{' and '.join(loaded.differences)}; warm_start would keep a model's own"
                    )
                    self._db.notify(Notice(text, warning=True))
        return starting

    def _column(self, model_id: int | None, expression: str) -> Any:
        query = f"SELECT {expression} AS v FROM {self.table} WHERE model_id = $1::pg_catalog.int4"
        rows = self._db.query(query, model_id)
        if rows:
            return rows[0]["v"]
        raise UndefinedObject(f'"{self.table.name}" has no model_id {model_id}')


def _nesting(document: Any) -> int:
    depth = 0
    level = [document]
    while level:
        inner: list[Any] = []
        for value in level:
            if isinstance(value, dict | list):
                inner += value.values() if isinstance(value, dict) else value
        level = inner
        if level:
            depth += 1
    return depth
