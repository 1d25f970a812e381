"""The one writer of a fit's tables. Its callers choose their columns."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence

from pg_automl import __version__
from pg_automl.common.formats import FORMAT_VERSION
from pg_automl.common.layout import Column
from pg_automl.database.interface import Database, Row, Table, quote
from pg_automl.database.names import NAME_BYTES, display, type_sql
from pg_automl.database.tables import definitions
from pg_automl.hyperparameters.config import Architecture
from pg_automl.protocol.connection import Connection
from pg_automl.protocol.fitting import Assemble
from pg_automl.search.plan import Plan, Prepared

_ROWS_AT_ONCE = 200
"""A trial's row holds its whole history, so one INSERT takes only this many."""


def class_values_column(target: str) -> str:
    return f"{target}_class_values".encode()[:NAME_BYTES].decode(errors="ignore")


class TableWriter:
    """Tables are named by their suffix to the model table's name."""

    def __init__(self, db: Database, model: Table) -> None:
        self._db = db
        self.model = model

    def create(
        self, suffix: str, columns: Mapping[str, str], about: str, rows: Sequence[Row] = ()
    ) -> None:
        self._db.create(self.model.sibling(suffix), columns, f"pg_automl: {about}")
        self.add_rows(suffix, rows)

    def add_rows(self, suffix: str, rows: Sequence[Row]) -> None:
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            self._db.insert(self.model.sibling(suffix), rows[start : start + _ROWS_AT_ONCE])

    def add_model(
        self,
        suffix: str,
        connection: Connection,
        model: Assemble,
        architecture: Architecture,
        values: Row,
    ) -> None:
        """A row with a model that the service makes, and `values` in other columns."""
        table = self.model.sibling(suffix)
        others = "".join(f", {quote(name)}" for name in values)
        self._db.query(
            f"INSERT INTO {table} (model_weights, model_arch{others})"
            f" SELECT $1, $2::pg_catalog.json{others}"
            f" FROM pg_catalog.json_populate_record(NULL::{table}, $3::pg_catalog.json)",
            connection.call(model),
            json.dumps(definitions.model_arch(architecture)),
            json.dumps(values),
        )

    def class_columns(self, targets: Sequence[Column]) -> dict[str, str]:
        """The `<target>_class_values` columns of a summary, each an array of its target's type."""
        return {
            class_values_column(t.name): type_sql(self._db, t.type).removesuffix("[]") + "[]"
            for t in targets
        }

    def create_summary(
        self, columns: Mapping[str, str], about: str, plan: Plan, prepared: Prepared, values: Row
    ) -> None:
        """`values` add to, or overrule, those that every fit has."""
        layout = plan.layout
        db = self._db
        common = {
            "model": display(db, self.model),
            "model_info": display(db, self.model.sibling("_info")),
            "dependent_varname": [target.name for target in layout.targets],
            "dependent_vartype": [target.type for target in layout.targets],
            **features_and_classes(plan, prepared),
            "normalizing_const": layout.divisor or 1,
            "random_state": str(plan.seed),
            "placement": prepared.placement,
            "format_version": FORMAT_VERSION,
            definitions.VERSION: __version__,
        }
        self.create("_summary", columns, about, [common | values])

    def update_summary(self, values: Row) -> None:
        self._db.update(self.model.sibling("_summary"), values)


def features_and_classes(plan: Plan, prepared: Prepared) -> Row:
    """Return the columns of a summary that follow from how the rows were prepared."""
    channels = plan.layout.readings.channels if plan.layout.readings else ()
    return {
        "independent_varname": [*prepared.features, *(channel.name for channel in channels)],
        "num_classes": [len(labels) for labels in prepared.labels.values()] or None,
        **{class_values_column(name): labels for name, labels in prepared.labels.items()},
    }


def targets_with_classes(plan: Plan, prepared: Prepared) -> list[Column]:
    """Return the class targets, or all of a packed table, whose summary has a column for each."""
    return [t for t in plan.layout.targets if t.name in prepared.labels or plan.layout.packed]
