"""`automl_models`: the models that the caller may read, found afresh from their own tables.

It needs neither the extension nor the service. Listing must not run another role's code, so only
inert tables are read, and of them only columns that have the built-in types we gave them.
"""

from __future__ import annotations

import contextlib
import datetime
import json
import math
import re
import struct
from typing import Any

from pg_automl.common import checksum
from pg_automl.common.jobs import JOBS, holder
from pg_automl.database.interface import Database, Row, Table
from pg_automl.database.lifecycle import fits
from pg_automl.database.names import remembered_table
from pg_automl.database.relation import inert
from pg_automl.hyperparameters.metrics import spelt
from pg_automl.migrations.card import migrate_card
from pg_automl.migrations.tasks import task_of_summary

COLUMNS = (
    "model_table",
    "owner",
    "source_table",
    "task",
    "target",
    "family",
    "objective",
    "score",
    "state",
    "created",
    "seconds",
    "bytes",
    "published_from",
)
_LONGEST_HEADER = 16 << 20
"""A damaged blob may claim any length, and a list must not fetch that much."""
_TYPED_COLUMNS = """(
    SELECT pg_catalog.json_object_agg(a.attname, t.typname)::pg_catalog.text
    FROM pg_catalog.pg_class c JOIN pg_catalog.pg_attribute a ON a.attrelid = c.oid
    JOIN pg_catalog.pg_type t ON t.oid = a.atttypid
     AND t.typnamespace = 'pg_catalog'::pg_catalog.regnamespace::pg_catalog.oid
    WHERE c.relnamespace = n.oid AND c.relowner = m.relowner AND c.relname = {name}::pg_catalog.name
      AND a.attnum > 0 AND pg_catalog.has_column_privilege(c.oid, a.attnum, 'SELECT') AND {inert})
"""
_OWN, _SUMMARY, _INFO = (
    _TYPED_COLUMNS.format(name=f"pg_catalog.concat(m.relname, '{suffix}')", inert=inert("c"))
    for suffix in ("", "_summary", "_info")
)
_MODEL_TABLES = f"""
SELECT n.nspname, m.relname, m.oid::pg_catalog.regclass::pg_catalog.text AS model_table,
       pg_catalog.pg_get_userbyid(m.relowner) AS owner,
       {holder("m.oid")} AS pid, {_OWN} AS own, {_SUMMARY} AS summary, {_INFO} AS info
FROM pg_catalog.pg_attribute w
JOIN pg_catalog.pg_class m ON m.oid = w.attrelid AND m.relkind = 'r'
JOIN pg_catalog.pg_namespace n ON n.oid = m.relnamespace
WHERE w.attname = 'model_weights'
  AND w.atttypid = 'pg_catalog.bytea'::pg_catalog.regtype::pg_catalog.oid
  AND EXISTS (SELECT FROM pg_catalog.pg_attribute WHERE attrelid = m.oid AND attname = 'model_arch')
  AND NOT EXISTS (SELECT FROM pg_catalog.pg_attribute WHERE attrelid = m.oid
                  AND attname IN ('model_id', 'replaced_at', 'iteration'))
  AND pg_catalog.has_schema_privilege(n.oid, 'USAGE')
  AND pg_catalog.has_column_privilege(m.oid, w.attnum, 'SELECT')
  AND NOT pg_catalog.pg_is_other_temp_schema(n.oid)
ORDER BY n.nspname DESC, m.relname DESC
"""
"""Libraries of architectures, histories and a fit's last checkpoints have weights too.

Tables are read in the order in which a replacement locks them, so that the two cannot deadlock:
a draft before the fit that it replaces; and the model, then `_info`, then `_summary`.
"""
_SHORTEST_NAME = """
SELECT c.oid::pg_catalog.regclass::pg_catalog.text
FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
WHERE n.nspname = $1 AND c.relname = $2
"""
_PUBLISHED = {
    "published_from": "text",
    "published_at": "timestamptz",
    "source_table": "text",
    "objective": "text",
    "score": "float8",
}
_SUMMARISED = {
    "source_table": "text",
    "objective": "text",
    "state": "text",
    "dependent_varname": "_text",
    "num_classes": "_int4",
    "start_training_time": "timestamp",
    "end_training_time": "timestamp",
    "bookkeeping": "jsonb",
    "plan": "jsonb",
}
_DAMAGED = (ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError)


def models(db: Database) -> list[Row]:
    """Rows of `COLUMNS`, as JSON values. What the caller may not read is None."""
    queued = {_place(job): job for job in db.query(JOBS)}
    rows = []
    for found in db.query(_MODEL_TABLES):
        row = _described(db, found)
        job = queued.get(_place(found))
        if job and job["obstacle"]:
            row["state"] = "failed"
        elif row["state"] == "running" and not found["pid"]:
            row["state"] = "queued" if job else "interrupted"
        source = remembered_table(db, row["source_table"], found["nspname"])
        if source:
            row["source_table"] = db.value(_SHORTEST_NAME, source.schema, source.name)
        rows.append(row)
    return rows[::-1]


def _place(found: Row) -> tuple[str, str]:
    return found["nspname"], found["relname"]


def provenance(db: Database, model: Table, mst_key: int | None) -> Row:
    """The `source_table`, `objective` and `score` of one model, as far as they can be read."""
    query = f"SELECT * FROM ({_MODEL_TABLES}) found WHERE nspname = $1 AND relname = $2"
    found = db.query(query, model.schema, model.name)
    known = _described(db, found[0], mst_key, weights=False) if found else {}
    return {name: known.get(name) for name in ("source_table", "objective", "score")}


def _described(db: Database, found: Row, mst_key: int | None = None, weights: bool = True) -> Row:
    table = Table(*_place(found))
    own, summary, info = (json.loads(found[name] or "{}") for name in ("own", "summary", "info"))
    row = dict.fromkeys(COLUMNS) | {name: found[name] for name in ("model_table", "owner")}
    stored = _of_weights(db, table, _winner(own)) if weights and own else {}
    if "published_at" in own:
        published = _read(db, table, own, _PUBLISHED)
        row |= {"state": "published", "created": published.pop("published_at", None), **published}
        return row | stored
    if mst_key is None or info.get("mst_key") == "int4":
        which = _winner(info) if mst_key is None else f"mst_key = {int(mst_key)}"
        row |= _read(db, table.sibling("_info"), info, {"score": "float8"}, which)
    summarised = _read(db, table.sibling("_summary"), summary, _SUMMARISED)
    return row | (_of_summary(summarised) if summarised else {}) | stored


def _winner(columns: Row) -> str:
    return "is_best" if columns.get("is_best") == "bool" else "true"


def _read(db: Database, table: Table, columns: Row, wanted: Row, which: str = "true") -> Row:
    names = ", ".join(name for name, kind in wanted.items() if columns.get(name) == kind)
    picked = f"SELECT {names} FROM ONLY {table} WHERE {which} LIMIT 1"
    query = f"SELECT pg_catalog.to_json(picked)::pg_catalog.text AS fields FROM ({picked}) picked"
    with contextlib.suppress(*_DAMAGED):
        return dict(json.loads(fits.read_if_there(db, query)["fields"])) if names else {}
    return {}


def _of_summary(summary: Row) -> Row:
    """A summary is its owner's to edit, and a damaged one must not break everyone's list."""
    targets = summary.get("dependent_varname") or []
    row = {
        "source_table": summary.get("source_table"),
        "objective": spelt(summary.get("objective")),
        "state": summary.get("state", "finished"),
        "created": summary.get("start_training_time"),
        "task": task_of_summary(summary),
        "target": _listed(targets),
    }
    with contextlib.suppress(*_DAMAGED):
        row["task"] = str(summary["plan"]["preparation"].get("task") or row["task"])
        row["family"] = _listed([each["family"] for each in summary["plan"]["architectures"]])
    with contextlib.suppress(*_DAMAGED):
        if fits.used_its_time(summary):
            row["state"] = "finished"
    with contextlib.suppress(*_DAMAGED):
        row["seconds"] = _seconds(summary)
    with contextlib.suppress(*_DAMAGED):
        row["created"] = _instant(summary["bookkeeping"]["created"]).isoformat()
    return row


def _seconds(summary: Row) -> float | None:
    if "bookkeeping" in summary:
        seconds = float(summary["bookkeeping"]["progress"]["seconds"])
        return round(seconds, 3) if math.isfinite(seconds) else None
    start, end = (_instant(summary[f"{side}_training_time"]) for side in ("start", "end"))
    return (end - start).total_seconds()


def _instant(text: str) -> datetime.datetime:
    """Read a time to the second. Python 3.10 takes only three or six digits of a fraction."""
    instant = datetime.datetime.fromisoformat(re.sub(r"\.\d+", "", text))
    if abs(instant.utcoffset() or datetime.timedelta()) > datetime.timedelta(hours=15):
        raise ValueError("PostgreSQL has no such zone")
    return instant


def _of_weights(db: Database, table: Table, which: str) -> Row:
    """Describe a model from its blob, of which only the header is fetched."""

    def start(length: int) -> Row:
        return fits.read_if_there(
            db,
            f"SELECT pg_catalog.substr(model_weights, 1, {length}) AS start,"
            f" pg_catalog.length(model_weights) AS bytes FROM ONLY {table} WHERE {which} LIMIT 1",
        )

    first = start(8)
    row = {"bytes": first.get("bytes")}
    with contextlib.suppress(struct.error, *_DAMAGED):
        (size,) = struct.unpack("<Q", first["start"])
        header = json.loads(start(8 + min(size, _LONGEST_HEADER))["start"][8:])
        model = json.loads(header["__metadata__"][checksum.METADATA])
        card = migrate_card(model["card"], model["format_version"])
        row |= {
            "task": _listed([card["encoder"]["task"]]),
            "target": _listed([target["name"] for target in card["layout"]["targets"]]),
            "family": _listed([member["architecture"]["family"] for member in card["members"]]),
        }
    return row


def _listed(names: list[Any]) -> str | None:
    """Join the names, without what no text column could hold."""
    text = ", ".join(dict.fromkeys(map(str, names))).replace("\0", " ")
    return text.encode(errors="replace").decode() or None
