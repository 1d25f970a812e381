"""`automl_publish` and `automl_export`: one model, taken out of its search."""

from __future__ import annotations

from pg_automl.common.errors import WrongType, choose
from pg_automl.database.interface import Database, quote
from pg_automl.database.names import locate, output_table, require_new, table_parts
from pg_automl.database.relation import Relation
from pg_automl.database.tables import models
from pg_automl.protocol.predicting import (
    ExportOnnx,
)

_SERVING = {
    "mst_key": "integer",
    "model_weights": "bytea NOT NULL",
    "model_arch": "json",
    "is_best": "boolean PRIMARY KEY CHECK (is_best)",  # so it can hold one row only
    "published_from": "text",
    "published_at": "timestamptz",
}


def automl_publish(
    db: Database, model_table: str | None, as_table: str | None, mst_key: int | None
) -> None:
    db.require_writable("automl_publish")
    source = models.model_table(db, model_table)
    models.read_model(db, source, mst_key)  # to refuse a model that is not there
    # Readers find the table on the search path, so that is the one to swap.
    serving = locate(db, ".".join(map(quote, table_parts(as_table, "output"))))
    if serving is None:
        serving = output_table(db, as_table)
        require_new(db, [serving])
        db.create(serving, _SERVING, "pg_automl: a published model")
    elif not Relation(db, serving).has(*_SERVING):
        raise WrongType(
            f'"{serving.name}" exists, and was not made by automl_publish',
            "Choose another name; publishing would overwrite what it holds.",
        )
    key = "mst_key" if source.has("mst_key") else "NULL"
    swapped = ", ".join(f"{name} = EXCLUDED.{name}" for name in _SERVING if name != "is_best")
    db.query(
        f"INSERT INTO {serving} ({', '.join(_SERVING)})"
        f" SELECT {key}, model_weights, model_arch::pg_catalog.json, true,"
        " pg_catalog.format('%I.%I', $1, $2), pg_catalog.now()"
        f" FROM {source.table} WHERE {models.row_filter(source, mst_key)}"
        f" ON CONFLICT (is_best) DO UPDATE SET {swapped}",
        source.table.schema,
        source.table.name,
    )


def automl_export(
    db: Database, model_table: str | None, format: str | None, mst_key: int | None
) -> bytes:
    format = choose("export format", "onnx" if format is None else format, ("onnx", "safetensors"))
    blob = models.read_model(db, models.model_table(db, model_table), mst_key)
    if format == "safetensors":
        return blob
    with db.connect() as connection:
        return connection.call(ExportOnnx(blob))
