"""`automl_publish` and `automl_export`: one model, taken out of its search."""

from __future__ import annotations

from pg_automl.common import checksum
from pg_automl.common.errors import Corrupt, NotPermitted, NotSupported, WrongType, choose
from pg_automl.database.compatibility import Contract, breaches
from pg_automl.database.interface import Database, Table, quote
from pg_automl.database.names import locate, output_table, require_new, table_parts
from pg_automl.database.relation import Relation
from pg_automl.database.tables import models
from pg_automl.protocol.predicting import CacheModel, ExportOnnx, OpenModel

_SERVING = {
    "mst_key": "integer",
    "model_weights": "bytea NOT NULL",
    "model_arch": "json",
    "is_best": "boolean PRIMARY KEY CHECK (is_best)",  # so it can hold one row only
    "published_from": "text",
    "published_at": "timestamptz",
}


def automl_publish(
    db: Database,
    model_table: str | None,
    as_table: str | None,
    mst_key: int | None,
    force: bool | None,
) -> None:
    db.require_writable("automl_publish")
    source = models.model_table(db, model_table)
    blob = models.read_model(db, source, mst_key)
    if not force:
        checksum.verified("model", blob)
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
    elif not force:
        _check_successor(db, serving, blob)
    key = "mst_key" if source.has("mst_key") else "NULL"
    swapped = ", ".join(f"{name} = EXCLUDED.{name}" for name in _SERVING if name != "is_best")
    db.query(
        f"INSERT INTO {serving} ({', '.join(_SERVING)})"
        f" SELECT {key}, $3, model_arch::pg_catalog.json, true,"
        " pg_catalog.format('%I.%I', $1, $2), pg_catalog.now()"
        f" FROM {source.table} WHERE {models.row_filter(source, mst_key)}"
        f" ON CONFLICT (is_best) DO UPDATE SET {swapped}",
        source.table.schema,
        source.table.name,
        blob,
    )


def _check_successor(db: Database, serving: Table, blob: bytes) -> None:
    # Locked, so that of two publications at once the second is checked against the first.
    published = db.value(f"SELECT model_weights FROM {serving} FOR UPDATE")
    if published is None:
        return
    new = _contract(db, blob)
    try:
        old = _contract(db, published)
    except (Corrupt, NotPermitted, NotSupported):
        return  # nobody can use it as it is
    if found := breaches(old, new):
        raise WrongType(
            f'readers of "{serving.name}" could not use this model as before',
            "Publish it under another name, or pass force => true.",
            " ".join(found),
        )


def _contract(db: Database, blob: bytes) -> Contract:
    """This also leaves the model in the service's cache, ready for its first reader."""
    with db.connect() as connection:
        targets = connection.call(OpenModel(blob)).layout.targets
        signature = connection.call(CacheModel(blob)).signature
    return Contract(signature, tuple(target.name for target in targets))


def automl_export(
    db: Database, model_table: str | None, format: str | None, mst_key: int | None
) -> bytes:
    format = choose("export format", "onnx" if format is None else format, ("onnx", "safetensors"))
    blob = models.read_model(db, models.model_table(db, model_table), mst_key)
    checksum.verified("model", blob)
    if format == "safetensors":
        return blob
    with db.connect() as connection:
        return connection.call(ExportOnnx(blob))
