"""Whether a reader may safely query the tables that a model names.

A model holds no SQL, but its author could name a view of their own, or a table with a policy, and
so have their code run with the reader's rights.
"""

from __future__ import annotations

from pg_automl.common.errors import NotPermitted
from pg_automl.common.related import Related
from pg_automl.database.interface import Database, Table
from pg_automl.database.relation import inert

_TRUSTED = """
(SELECT r.oid FROM pg_catalog.pg_roles r
 WHERE pg_catalog.pg_has_role(r.oid, CURRENT_USER, 'MEMBER')
    OR r.oid = (SELECT datdba FROM pg_catalog.pg_database
                WHERE datname = pg_catalog.current_database())
    OR r.oid = (SELECT typowner FROM pg_catalog.pg_type WHERE oid = $2::pg_catalog.oid))"""
"""The roles that could run code as the caller anyway: those that may become the caller, which
superusers may; the database's owner, who sets its search_path; and the owner of what is scored."""
_FIRST_UNSAFE = f"""
WITH trusted AS MATERIALIZED {_TRUSTED}
SELECT c.oid::pg_catalog.regclass::pg_catalog.text AS name,
       c.relowner::pg_catalog.regrole::pg_catalog.text AS owner
FROM pg_catalog.unnest($1) given(name)
JOIN pg_catalog.pg_class c ON c.oid = pg_catalog.to_regclass(given.name)::pg_catalog.oid
WHERE c.relowner NOT IN (TABLE trusted) AND NOT (
    {inert("c")} AND NOT c.relhassubclass AND NOT EXISTS (
        SELECT FROM pg_catalog.pg_attribute a JOIN pg_catalog.pg_type t ON t.oid = a.atttypid
        WHERE a.attrelid = c.oid AND t.typowner NOT IN (TABLE trusted)))
  AND EXISTS (
    SELECT FROM pg_catalog.pg_class m, pg_catalog.pg_roles w
    WHERE m.oid = pg_catalog.to_regclass($3)::pg_catalog.oid AND w.oid NOT IN (TABLE trusted)
      AND w.rolname <> 'pg_write_all_data' AND (
          w.oid = m.relowner
          OR pg_catalog.has_any_column_privilege(w.oid, m.oid, 'INSERT, UPDATE')))
LIMIT 1
"""


class AuthorCheck:
    """It is planned once, since a row-wise call makes it for every row."""

    def __init__(self, db: Database) -> None:
        self._first_unsafe = db.prepare(_FIRST_UNSAFE, "text[]", "int8", "text")

    def require_safe(self, related: Related, model: str, scored_type: int | None) -> None:
        """Refuse a stranger's model that reads a stranger's table which can run code.

        `model` is its table's name in SQL, and `scored_type` the type of the rows to be scored.
        """
        names = list(dict.fromkeys(str(Table(join.schema, join.table)) for join in related.joins))
        for row in self._first_unsafe(names, scored_type or 0, model):
            raise NotPermitted(
                f"this model reads {row['name']}, which could run code of {row['owner']} with"
                " your rights",
                f"Score a table or a row that {row['owner']} owns. Or, if you trust that role,"
                " take a copy of the model: automl_publish(..., force => true).",
                "It is a view, or has row security, partitions, an index with an expression or a"
                " type of its owner's.",
            )
