"""Giving a table the rows of another, in place.

Its grants, policies and views stay, and until the commit its readers see the old rows. They wait
only if its columns change.
"""

from __future__ import annotations

from collections.abc import Iterable

from pg_automl.common.errors import WrongType
from pg_automl.database.interface import Database, Table, quote
from pg_automl.database.relation import Relation

_USED = """
SELECT COALESCE(a.attname::pg_catalog.text, '') AS name,
       pg_catalog.pg_describe_object(d.classid, d.objid, d.objsubid) AS dependant
FROM pg_catalog.pg_depend d
LEFT JOIN pg_catalog.pg_attribute a ON a.attrelid = d.refobjid AND a.attnum = d.refobjsubid
WHERE d.refclassid = 'pg_catalog.pg_class'::pg_catalog.regclass::pg_catalog.oid
  AND d.refobjid = $1::pg_catalog.oid AND d.deptype = 'n'
  AND NOT EXISTS (
      SELECT FROM pg_catalog.pg_depend own
      WHERE own.classid = d.classid AND own.objid = d.objid AND own.refobjid = d.refobjid
        AND own.refobjsubid = d.refobjsubid AND own.refobjsubid <> 0 AND own.deptype = 'a')
"""
"""A column's own checks go with it, and so do not count."""
_BOUND_TO = """
SELECT conrelid::pg_catalog.regclass::pg_catalog.text AS name, 'a foreign key' AS bond
FROM pg_catalog.pg_constraint
WHERE contype = 'f' AND confdeltype IN ('c', 'n', 'd') AND conrelid <> confrelid
  AND confrelid IN (SELECT $1::pg_catalog.oid UNION SELECT relid::pg_catalog.oid
                    FROM pg_catalog.pg_partition_tree($1::pg_catalog.oid::pg_catalog.regclass))
UNION ALL
SELECT c.oid::pg_catalog.regclass::pg_catalog.text, 'inheritance'
FROM pg_catalog.pg_inherits i JOIN pg_catalog.pg_class c ON c.oid = i.inhrelid
WHERE i.inhparent = $1::pg_catalog.oid AND NOT c.relispartition
"""


def require_alone(db: Database, table: Relation) -> None:
    """Raise if deleting its rows would change another table."""
    others = db.query(_BOUND_TO, table.oid)
    if others:
        name = others[0]["name"]
        raise WrongType(
            f'replacing "{table.table.name}" would change {name} too, by {others[0]["bond"]}',
            "Choose another name for the output, or separate the two tables.",
        )


def dependants(db: Database, table: Relation) -> dict[str, str]:
    """Name, for each column, something that depends on it. "" stands for the whole table."""
    return {row["name"]: row["dependant"] for row in db.query(_USED, table.oid)}


def retyped(db: Database, table: Relation, new: Relation) -> list[str]:
    """The columns of `table` that have another type in `new`. Raises if any has to keep its own."""
    old = table.attributes
    names = [n for n, column in new.attributes.items() if n in old and old[n].type != column.type]
    used = dependants(db, table)
    name = next((name for name in names if name in used), None)
    if name:
        raise WrongType(
            f'column "{name}" of "{table.table.name}" would change from {old[name].type} to '
            f"{new.attributes[name].type}, and something depends on it",
            "Drop that first, or choose another name for the output.",
            used[name],
        )
    return names


def refill(db: Database, table: Relation, new: Relation, unwanted: Iterable[str] = ()) -> None:
    """The `unwanted` columns are dropped, and those that `table` then lacks are added."""
    require_alone(db, table)
    dropped = dict.fromkeys([*retyped(db, table, new), *unwanted])
    changes = [f"DROP {quote(name)}" for name in dropped]
    changes += [
        f"ADD {quote(name)} {column.type}"
        for name, column in new.attributes.items()
        if name in dropped or not table.has(name)
    ]
    if changes:
        db.query(f"ALTER TABLE {table.table} {', '.join(changes)}")
    empty(db, table.table)
    copy_rows(db, table.table, new)


def empty(db: Database, table: Table) -> None:
    """Delete its rows. After TRUNCATE, a reader with an older snapshot would find none at all."""
    db.ensure_replica_identity(table)
    db.query(f"DELETE FROM {table}")


def copy_rows(db: Database, table: Table, new: Relation) -> None:
    names = ", ".join(map(quote, new.attributes))
    db.query(f"INSERT INTO {table} ({names}) SELECT {names} FROM {new.table}")
