"""`automl_publish` and `automl_export`: one model, taken out of its search."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

from pg_automl.common import checksum, serial
from pg_automl.common.errors import (
    Corrupt,
    InvalidParameter,
    NotPermitted,
    NotSupported,
    WrongType,
    choose,
    counted,
)
from pg_automl.common.layout import Column
from pg_automl.common.related import Related
from pg_automl.common.signature import Feature, Signature
from pg_automl.database.handlers.compile import script
from pg_automl.database.interface import Database, Table, quote
from pg_automl.database.lifecycle import catalog, history
from pg_automl.database.names import (
    locate,
    output_table,
    qualified,
    remembered_table,
    require_new,
    table_parts,
)
from pg_automl.database.relation import Relation
from pg_automl.database.sources.related.authors import AuthorCheck
from pg_automl.database.tables import models
from pg_automl.database.tables.checks import migrate
from pg_automl.protocol.predicting import CacheModel, ExportOnnx, OpenModel
from pg_automl.tasks import task_named
from pg_automl.tasks.compatibility import Contract
from pg_automl.tasks.streams.task import key_names

_FORMATS = ("onnx", "safetensors", "sql")
_SERVING = {
    "mst_key": "integer",
    "model_weights": "bytea NOT NULL",
    "model_arch": "json",
    "is_best": "boolean PRIMARY KEY CHECK (is_best)",  # so it can hold one row only
    "published_from": "text",
    "published_at": "timestamptz",
}
_PROVENANCE = {"source_table": "text", "objective": "text", "score": "float8"}
"""Where the model came from, as far as the publisher could read it."""


def automl_publish(
    db: Database,
    model_table: str | None,
    as_table: str | None,
    mst_key: int | None,
    force: bool | None,
) -> None:
    db.require_writable("automl_publish")
    source = models.model_table(db, model_table)
    put(db, source, mst_key, models.read_model(db, source, mst_key), as_table, bool(force))


def is_serving(relation: Relation) -> bool:
    return relation.has(*_SERVING)


def serving_table(db: Database, as_table: str | None) -> Relation | None:
    """Readers find the table on the search path, so that is the one to swap."""
    found = locate(db, ".".join(map(quote, table_parts(as_table, "output"))))
    serving = Relation(db, found) if found else None
    if serving and not is_serving(serving):
        raise WrongType(
            f'"{serving.table.name}" exists, and was not made by automl_publish',
            "Choose another name; publishing would overwrite what it holds.",
        )
    return serving


def put(
    db: Database,
    source: Relation,
    mst_key: int | None,
    blob: bytes,
    as_table: str | None,
    force: bool,
) -> None:
    """`blob` is the model of `source` that has that key."""
    if not force:
        related = _related_in(blob)
        if related:  # its readers will trust the serving table's owner
            AuthorCheck(db).require_safe(related, str(source.table), None)
    serving = serving_table(db, as_table)
    if serving:
        migrate(db, serving.table, "serving")
    if serving is None:
        table = output_table(db, as_table)
        require_new(db, [table])
        db.create(table, _SERVING | _PROVENANCE, "pg_automl: a published model")
        serving = Relation(db, table)
        history.create(db, serving)  # now, so that its owner can grant rights on it
    elif db.query(f"SELECT FROM {serving.table} FOR UPDATE"):
        if not force:
            check_successor(db, serving.table, blob)
        history.keep(db, serving)
    key = "m.mst_key" if source.has("mst_key") else "NULL"
    provenance = catalog.provenance(db, source.table, mst_key)
    trained_on = remembered_table(db, provenance["source_table"], source.table.schema)
    if trained_on and trained_on.schema != serving.table.schema:
        provenance["source_table"] = qualified(db, trained_on)
    names = [*_SERVING, *_PROVENANCE]
    swapped = ", ".join(f"{name} = EXCLUDED.{name}" for name in names if name != "is_best")
    db.query(
        f"INSERT INTO {serving.table} ({', '.join(names)})"
        f" SELECT {key}, $3, m.model_arch::pg_catalog.json, true,"
        " pg_catalog.format('%I.%I', $1, $2), pg_catalog.now()"
        f", known.* FROM {source.table} m,"
        " pg_catalog.json_to_record($4::pg_catalog.json)"
        " AS known(source_table text, objective text, score float8)"
        f" WHERE {models.row_filter(source, mst_key)}"
        f" ON CONFLICT (is_best) DO UPDATE SET {swapped}",
        source.table.schema,
        source.table.name,
        blob,
        json.dumps(provenance, ensure_ascii=False),
    )


def check_successor(db: Database, serving: Table, blob: bytes) -> bool:
    """Raise unless its readers could use `blob`. False if it holds no model that they can use."""
    # Locked, so that of two publications at once the second is checked against the first.
    published = db.value(f"SELECT model_weights FROM {serving} FOR UPDATE")
    if published is None:
        return False
    new = _contract(db, blob)
    try:
        old = _contract(db, published)
    except (Corrupt, NotPermitted, NotSupported):
        return False
    found = task_named(old.signature.task).breaches(old, new)
    if found:
        raise WrongType(
            f'readers of "{serving.name}" could not use this model as before',
            "Publish it under another name, or with automl_publish(..., force => true).",
            " ".join(found),
        )
    return True


def _contract(db: Database, blob: bytes) -> Contract:
    """This also leaves the model in the service's cache, ready for its first reader."""
    with db.connect() as connection:
        opened = connection.call(OpenModel(blob))
        signature = connection.call(CacheModel(blob)).signature
    layout = opened.layout
    signature = _as_given(signature)
    keys = tuple(key_names(layout))
    return Contract(signature, tuple(t.name for t in layout.targets), keys, opened.stream)


def _as_given(signature: Signature) -> Signature:
    """Readers give a model's keys and time, whichever features it computes from them."""
    related = signature.related
    if related is None:
        return signature
    names = [*related.keys, *([related.time.column] if related.time else [])]
    own = [f for f in signature.features if f.name not in {*related.names, *names}]
    keys = [Feature(Column(name, "text", "key"), "category") for name in names]
    return replace(signature, features=(*own, *keys))


def _related_in(blob: bytes) -> Related | None:
    """Read a model's related features without the service. This also checks that it is whole."""
    found = json.loads(checksum.verified("model", blob))
    for key in ("card", "layout", "related"):
        found = found.get(key) if isinstance(found, dict) else None
    return None if found is None else serial.load(Related, found)


def automl_export(
    db: Database, model_table: str | None, format: str | None, mst_key: int | None, options: Any
) -> bytes:
    format = choose("export format", "onnx" if format is None else format, _FORMATS)
    model = models.model_table(db, model_table)
    if format == "sql":
        return script(db, model, mst_key, options)
    if options:
        raise InvalidParameter(f"the format {format} takes no options")
    blob = models.read_model(db, model, mst_key)
    related = _related_in(blob)
    if related:
        db.notify(
            f"the export reads no table: it takes {counted(len(related.features), 'feature')}"
            " computed from related tables as inputs, and automl_features gives the SQL of each"
        )
    if format == "safetensors":
        return blob
    with db.connect() as connection:
        return connection.call(ExportOnnx(blob))
