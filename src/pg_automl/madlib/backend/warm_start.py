"""Carrying on from the weights that an earlier fit left in its tables."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from pg_automl.common.errors import InvalidParameter, NotPermitted, WrongType
from pg_automl.common.layout import Layout
from pg_automl.database.interface import Database, Row
from pg_automl.database.lifecycle import fits
from pg_automl.database.names import table_parts
from pg_automl.database.tables import definitions, models
from pg_automl.database.tables.checks import only_row, require_columns, sibling
from pg_automl.database.tables.outputs import EXTRA_SUFFIXES
from pg_automl.hyperparameters.config import Architecture
from pg_automl.protocol.connection import Connection
from pg_automl.protocol.fitting import AdoptEncoder, LoadWeights


class WarmStart:
    def __init__(self, db: Database, name: str | None, several: bool) -> None:
        table_parts(name, "output")
        relation = models.model_table(db, name)
        self._db = db
        self.model = relation.table
        self._several = several
        if relation.has("mst_key") != several:
            wanted = "several models" if several else "a single model"
            raise WrongType(
                f'warm_start needs the table of {wanted}, and "{self.model.name}" is not'
            )
        summary = sibling(db, self.model, "_summary")
        require_columns(summary, "the summary of a fit", definitions.VERSION)
        if not fits.acts_for(db, relation.owner):
            raise NotPermitted(f'only the owner of "{self.model.name}" may replace it')
        names = map(self.model.sibling, ("", "_summary", "_info", *EXTRA_SUFFIXES.values()))
        own = fits.tables_of(db, relation)
        self.tables = [table for table in names if table in own]
        """Those that the new fit takes the place of."""
        self.seed: int | None = None
        if summary.has("random_state"):
            self.seed = only_row(db, summary, "random_state::pg_catalog.int8 AS seed")["seed"]

    def adopt_encoder(self, connection: Connection, keys: list[int]) -> Layout | None:
        """Have the rows encoded as they were. The models of one fit share their encoder."""
        found = self._first_of(keys)
        return connection.call(AdoptEncoder(found[0]["model_weights"])) if found else None

    def send(self, connection: Connection, key: int, architecture: Architecture) -> str | None:
        """Return the blob to start from, or None for a key that is new."""
        found = self._first_of([key])
        if not found:
            return None
        if _frozen_or_not(json.loads(found[0]["model_arch"] or "null")) != _frozen_or_not(
            definitions.model_arch(architecture)
        ):
            row = f"mst_key {key} of " if self._several else ""
            raise InvalidParameter(
                f'the weights in {row}"{self.model.name}" belong to another architecture',
                "To transfer weights between architectures of one shape, give them to load_model.",
            )
        loaded = connection.call(LoadWeights(architecture, found[0]["model_weights"]))
        if loaded.differences:
            raise InvalidParameter(
                f'the models in "{self.model.name}" were trained with unlike '
                f"{' and '.join(loaded.differences)}, and cannot carry on together"
            )
        return loaded.name

    def drop(self) -> None:
        fits.drop(self._db, self.tables)

    def _first_of(self, keys: list[int]) -> Sequence[Row]:
        listed = ", ".join(f"{key:d}" for key in keys)
        which = f"AND mst_key IN ({listed}) ORDER BY mst_key" if self._several else ""
        return self._db.query(
            f"SELECT model_weights, model_arch::pg_catalog.text FROM {self.model}"
            f" WHERE model_weights IS NOT NULL {which} LIMIT 1"
        )


def _frozen_or_not(document: Any) -> Any:
    """Freezing or thawing layers leaves the architecture the same."""
    if isinstance(document, dict):
        return {key: _frozen_or_not(value) for key, value in document.items() if key != "trainable"}
    return list(map(_frozen_or_not, document)) if isinstance(document, list) else document
