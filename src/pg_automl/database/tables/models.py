"""Finding one model in a model table."""

from __future__ import annotations

from pg_automl.common.checksum import lacks_pretrained
from pg_automl.common.errors import InvalidParameter, UndefinedObject, WrongState, WrongType
from pg_automl.database.interface import Database
from pg_automl.database.relation import Relation
from pg_automl.protocol.predicting import CompleteModel


def model_table(db: Database, text: str | None) -> Relation:
    relation = Relation.named(db, text)
    for name in ("model_weights", "model_arch"):
        if not relation.has(name):
            raise WrongType(
                f'"{relation.table.name}" is not a model table: it has no {name} column',
                "Pass the output table of a fit.",
            )
    return relation


def row_filter(relation: Relation, mst_key: int | None) -> str:
    """The condition that picks the given model, or else the winner."""
    if mst_key is None:
        return "is_best" if relation.has("is_best") else "true"
    if not relation.has("mst_key"):
        raise InvalidParameter(
            f'"{relation.table.name}" holds a single model, so it takes no mst_key'
        )
    return f"mst_key = {int(mst_key)}"


def _whole(db: Database, relation: Relation, blob: bytes) -> bytes:
    if not lacks_pretrained(blob):
        return blob
    winner = db.value(
        f"SELECT model_weights FROM {relation.table} WHERE {row_filter(relation, None)} LIMIT 1"
    )
    with db.connect() as connection:
        return connection.call(CompleteModel(blob, winner if isinstance(winner, bytes) else blob))


def read_model(db: Database, relation: Relation, mst_key: int | None) -> bytes:
    name = relation.table.name
    condition = row_filter(relation, mst_key)
    found = db.query(f"SELECT model_weights FROM {relation.table} WHERE {condition} LIMIT 2")
    if len(found) > 1:
        raise InvalidParameter(f'"{name}" holds several models', "Choose one with mst_key.")
    if found and isinstance(found[0]["model_weights"], bytes):
        return _whole(db, relation, found[0]["model_weights"])
    if mst_key is None:
        raise WrongState(
            f'"{name}" has no trained model yet', "A planned search is trained by CALL automl_run."
        )
    keys = db.query(f"SELECT mst_key FROM {relation.table} ORDER BY 1 LIMIT 20")
    raise UndefinedObject(
        f'"{name}" has no weights for mst_key {mst_key}',
        f"It has {', '.join(str(row['mst_key']) for row in keys) or 'none'}; "
        "keep_models says how many a fit keeps.",
    )
