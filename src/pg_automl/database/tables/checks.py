"""Checks on the tables that calls pass to one another, which users are free to edit."""

from __future__ import annotations

from pg_automl.common.errors import BadData, WrongType
from pg_automl.database.interface import Database, Row, Table
from pg_automl.database.names import existing_table
from pg_automl.database.relation import Relation
from pg_automl.migrations.tables import alterations


def require_columns(relation: Relation, what: str, *names: str) -> Relation:
    for name in names:
        if not relation.has(name):
            raise WrongType(f'"{relation.table.name}" is not {what}: it has no {name} column')
    return relation


def sibling(db: Database, table: Table, suffix: str) -> Relation:
    return Relation(db, existing_table(db, str(table.sibling(suffix))))


def only_row(db: Database, relation: Relation, columns: str) -> Row:
    rows = db.query(f"SELECT {columns} FROM {relation.table} LIMIT 2")
    if len(rows) != 1:
        raise BadData(f'"{relation.table.name}" must have exactly one row')
    return rows[0]


def migrate(db: Database, table: Table, part: str) -> None:
    """Bring a table that is about to be changed up to the current format, if it is behind."""
    columns = Relation(db, table).attributes
    clauses = alterations(part, columns, not db.lacks_replica_identity(table))
    if clauses:
        db.query(f"ALTER TABLE {table} {', '.join(clauses)}")


def drop_if_empty(db: Database, table: Table) -> None:
    if not db.query(f"SELECT FROM {table} LIMIT 1"):
        db.query(f"DROP TABLE {table}")
