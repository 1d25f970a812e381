"""Write the output table of a call, and decide by `if_exists` where one is already there."""

from __future__ import annotations

import itertools
import secrets
from collections.abc import Iterable, Sequence
from typing import Protocol

from pg_automl.common.errors import InvalidParameter, UndefinedColumn, WrongType, choose
from pg_automl.common.layout import Layout, distinct_names
from pg_automl.database.dependencies import related_tables, tables_read, training_tables
from pg_automl.database.interface import Database, Table, quote
from pg_automl.database.names import locate, output_table, remembered_table, require_new
from pg_automl.database.relation import Relation
from pg_automl.database.tables import refilling
from pg_automl.protocol.predicting import OutputColumn

_MODES = ("error", "replace", "append")
_COMMENT = "pg_automl: predictions"
"""It marks a table that may be replaced whatever its columns are."""
_OWN = "pg_automl: "
"""The comments of all our tables begin so."""
_OTHER_TABLE = "Choose another output table."
_PROPERTIES = """
SELECT relkind IN ('r', 'p') AS is_table, pg_catalog.obj_description(oid, 'pg_class') AS comment,
       pg_catalog.row_security_active(oid) AS hides_rows
FROM pg_catalog.pg_class WHERE oid = $1::pg_catalog.oid
"""
_WITH_DEFAULTS = """
SELECT attname FROM pg_catalog.pg_attribute
WHERE attrelid = $1::pg_catalog.oid AND (atthasdef OR attidentity IN ('a', 'd'))
"""


class Sink(Protocol):
    """Takes the rows that a call gives. Call `check`, and then `write`."""

    def check(self, model: Relation, trained: Layout, *sources: Relation | None) -> None: ...

    def write(self, columns: Sequence[OutputColumn], chunks: Iterable[list[str]]) -> None: ...


class Destination:
    """The output table of one call, as a `Sink`."""

    def __init__(self, db: Database, name: str | None, if_exists: str | None) -> None:
        self._db = db
        self._mode = choose("if_exists", "error" if if_exists is None else if_exists, _MODES)
        self._draft = output_table(db, name)
        self._existing: Relation | None = None
        self._is_read = False
        """The source reads it, as a view of the rows that have no prediction yet does."""
        found = None if self._mode == "error" else locate(db, self._draft)
        if found is None:
            require_new(db, [self._draft])
        else:
            self._existing = Relation(db, found)
            self._draft = Table("pg_temp", f"automl_{secrets.token_hex(8)}")

    def check(self, model: Relation, trained: Layout, *sources: Relation | None) -> None:
        """Refuse an output that holds what this call, or the model's training, reads."""
        db = self._db
        existing = self._existing
        if existing is None:
            return
        name = existing.table.name
        read = [source.table for source in sources if source]
        if existing.table in read:
            message = f'"{name}" is the source, so it cannot be the output too'
            raise InvalidParameter(message, _OTHER_TABLE)
        properties = db.query(_PROPERTIES, existing.oid)[0]
        if not properties["is_table"]:
            raise WrongType(f'"{name}" exists, and is not a table', _OTHER_TABLE)
        comment = properties["comment"] or ""
        is_part_of_fit = comment.startswith(_OWN) and comment != _COMMENT
        if is_part_of_fit or any(map(existing.has, ("model_weights", "bookkeeping", "ledger"))):
            raise WrongType(f'"{name}" holds a model or its search', _OTHER_TABLE)
        changed = tables_read(db, [existing.table])
        self._is_read = not changed.isdisjoint(tables_read(db, read))
        if self._is_read and self._mode == "replace":
            message = f'the source reads "{name}", so it cannot be replaced'
            raise InvalidParameter(message, _OTHER_TABLE)
        training = training_tables(db, model.table)
        training.update(related_tables(trained.related))
        if trained.readings:
            readings = remembered_table(db, trained.readings.table, model.table.schema)
            training.update([readings] if readings else [])
        if not changed.isdisjoint(tables_read(db, training)):
            message = f'the model was trained on "{name}", so it cannot be the output'
            raise InvalidParameter(message, _OTHER_TABLE)

    def write(self, columns: Sequence[OutputColumn], chunks: Iterable[list[str]]) -> None:
        """Write chunks that hold a text for each column. The columns' types must be our own SQL.

        `CREATE TABLE AS` takes about half the time of `INSERT`. It is one statement, so it reads
        every chunk from one query, the database's `feed`.
        """
        names = distinct_names(column.name for column in columns)
        values = ", ".join(
            f"{chunk_values(at, column)} AS {quote(names[at])}" for at, column in enumerate(columns)
        )
        with self._db.feed(chunks) as feed:
            self._db.create_as(self._draft, f"SELECT {values} FROM ({feed}) chunk")
        if self._existing is None:
            self._db.comment(self._draft, _COMMENT)
            return
        new = Relation(self._db, self._draft)
        if self._mode == "replace":
            self._replace(self._existing, new)
        else:
            self._append(self._existing, new)
        self._db.query(f"DROP TABLE {self._draft}")

    def _replace(self, existing: Relation, new: Relation) -> None:
        db = self._db
        # Or each of two calls at once would delete the old rows, and both would add their own.
        db.query(f"LOCK TABLE {existing.table} IN SHARE ROW EXCLUSIVE MODE")
        existing = Relation(db, existing.table)
        if not self._holds_only_outputs(existing, new):
            raise WrongType(
                f'"{existing.table.name}" is no output of pg_automl, and its rows would be lost',
                f"{_OTHER_TABLE} If you do not need those rows, delete them first.",
                f"The output's columns are {', '.join(new.attributes)}.",
            )
        names = self._output_columns(existing, new)
        unwanted = [name for name in names if not new.has(name)]
        if unwanted or len(names) < len(new.attributes):  # so that they come in the usual order
            pairs = zip(names, new.attributes, strict=False)
            alike = len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))
            used = refilling.dependants(db, existing)
            unwanted += [name for name in names[alike:] if name not in used]
        refilling.refill(db, existing, new, unwanted)

    def _append(self, existing: Relation, new: Relation) -> None:
        table = existing.table.name
        hint = "Pass if_exists => 'replace', or choose another table."
        for name, column in new.attributes.items():
            if not existing.has(name):
                raise UndefinedColumn(f'"{table}" has no column "{name}" to append to', hint)
            own = existing.attributes[name]
            if own.kind != column.kind:  # INSERT would round a number into an integer
                message = f'column "{name}" of "{table}" is {own.type}, not {column.type}'
                raise WrongType(message, hint)
        if self._is_read and not self._holds_only_outputs(existing, new):
            message = f'the source reads "{table}", so predictions cannot be added to it'
            raise InvalidParameter(message, _OTHER_TABLE)
        refilling.copy_rows(self._db, existing.table, new)

    def _holds_only_outputs(self, existing: Relation, new: Relation) -> bool:
        """Tell whether we wrote it, or it has the output's columns, or it is empty."""
        properties = self._db.query(_PROPERTIES, existing.oid)[0]
        if properties["comment"] == _COMMENT:
            return True
        # An earlier call may have asked for intervals.
        bounds = {name + end for name in new.attributes for end in ("_lower", "_upper")}
        names = [n for n in self._output_columns(existing, new) if new.has(n) or n not in bounds]
        kinds = {name: existing.attributes[name].kind for name in names}
        if kinds == {name: column.kind for name, column in new.attributes.items()}:
            return True
        if properties["hides_rows"]:
            return False
        return not self._db.query(f"SELECT FROM {existing.table} LIMIT 1")

    def _output_columns(self, existing: Relation, new: Relation) -> list[str]:
        """Leave out those that the user added with a default, such as the time of scoring."""
        defaulted = {row["attname"] for row in self._db.query(_WITH_DEFAULTS, existing.oid)}
        return [name for name in existing.attributes if new.has(name) or name not in defaulted]


def chunk_values(place: int, column: OutputColumn) -> str:
    """Return SQL for the values of one column of a chunk."""
    text = f"chunk.texts[{place + 1}]"
    split = (
        f"pg_catalog.string_to_array({text}, E'\\n')"
        if column.lines
        else f"{text}::pg_catalog.{'int8' if column.whole else 'text'}[]"
    )
    return f"pg_catalog.unnest({split})::{column.type}"
