"""The joins that the catalog does not declare: those that are listed, and those that names show."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from pg_automl.common.errors import InvalidParameter, WrongType, counted
from pg_automl.database.interface import Table
from pg_automl.database.names import existing_table
from pg_automl.database.sources.related.listing import ListedTable
from pg_automl.database.sources.related.tables import (
    SOURCE,
    TableLink,
    Tables,
    column_comment,
    spelt,
)

KEY_COMMENT = "pg_automl: a key of "
"""Begins the comment on a column of examples that could not be given a foreign key."""
_NEIGHBOURS = """
SELECT c.relname FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
WHERE n.nspname = $1 AND c.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT c.relispartition
  AND pg_catalog.has_any_column_privilege(c.oid, 'SELECT')
ORDER BY 1 LIMIT 200
"""
"""A hint is made of these. In a larger schema it may miss a table."""


def source_links(tables: Tables, source: Table) -> list[TableLink]:
    """Return the source's keys. A copy of a table has none, and its columns' names stand in."""
    links = tables.keys_under(source) or _commented(tables, source) or _by_name(tables, source)
    return [replace(link, child=SOURCE) for link in links]


def listed_links(
    tables: Tables, source: Table, entry: ListedTable, earlier: Sequence[ListedTable]
) -> list[TableLink]:
    """Join a listed table that no declared key reaches, to the source or to an earlier entry."""
    table = entry.table
    columns = entry.columns
    if not columns:
        columns = _only_shared_key(tables, source, table)
    other: Table
    if entry.other_columns:
        other = entry.other_table or source
        other_columns = entry.other_columns
    else:
        other, other_columns = _partner(tables, source, table, columns, earlier)
    _check_pairs(tables, table, columns, other, other_columns)
    if other == source:
        is_parent = any(
            (k.parent, k.parent_columns) == (table, columns) for k in tables.foreign_keys
        )
        other = SOURCE
    else:
        is_parent = tables.repeats(other, other_columns) and not tables.repeats(table, columns)
    if is_parent:
        return [TableLink(other, other_columns, table, columns)]
    return [TableLink(table, columns, other, other_columns, unique=False)]


def likely_entries(tables: Tables, source: Table) -> list[str]:
    """Spell the entries of `related` for the tables that seem to be about the source's rows."""
    entries = []
    for row in tables.db.query(_NEIGHBOURS, source.schema):
        table = Table(source.schema, row["relname"])
        if table != source and not tables.is_output(table):
            pairs = _shared_keys(tables, source, table)
            entries += [_entry(tables, table, *pair) for pair in pairs]
    return entries


def _commented(tables: Tables, source: Table) -> list[TableLink]:
    """Return the link of examples to entities that `automl_examples` has noted."""
    by_parent: dict[str, list[tuple[str, str]]] = {}
    for attribute in tables.relation(source).attributes.values():
        origin = tables.lineage(source).stored_in(attribute)
        comment = column_comment(tables.db, *origin) if origin else ""
        if origin and comment.startswith(KEY_COMMENT):
            name = comment.removeprefix(KEY_COMMENT)
            by_parent.setdefault(name, []).append((attribute.name, origin[1]))
    links = []
    for name, pairs in by_parent.items():
        own, stored = zip(*pairs, strict=True)
        parent = existing_table(tables.db, name)
        links.append(TableLink(source, own, parent, stored))
        for key in tables.keys_under(parent):  # the entities may be a view
            if key.columns == stored and key.parent != parent:
                links.append(TableLink(source, own, key.parent, key.parent_columns))
    return links


def _by_name(tables: Tables, source: Table) -> list[TableLink]:
    """Take columns for a key where all the declared keys of the same names have one parent."""
    relation = tables.relation(source)
    parents: dict[tuple[str, ...], set[tuple[Table, tuple[str, ...]]]] = {}
    for key in tables.foreign_keys:
        if key.columns != ("id",) and relation.has(*key.columns):
            parents.setdefault(key.columns, set()).add((key.parent, key.parent_columns))
    links = []
    for columns, found in parents.items():
        found = {pair for pair in found if pair[0].schema == source.schema} or found
        if len(found) == 1:
            links.append(TableLink(source, columns, *found.pop()))
    return links


def _shared_keys(tables: Tables, source: Table, table: Table) -> list[tuple[str, str]]:
    """Pair the table's columns with those of the source that have their names' meaning."""
    relation = tables.relation(source)
    owners = [(source, "id")] if relation.has("id") else []
    for link in source_links(tables, source):
        owners += [(link.parent, link.columns[0])] if len(link.columns) == 1 else []
    pairs = []
    for name, attribute in tables.relation(table).attributes.items():
        if name != "id" and attribute.column.is_key and relation.has(name):
            pairs.append((name, name))
        elif name == "id":
            pairs += [(name, own) for own in relation.attributes if _names_a_row_of(own, table)]
        else:
            pairs += [(name, own) for owner, own in owners if _names_a_row_of(name, owner)][:1]
    return pairs


def _only_shared_key(tables: Tables, source: Table, table: Table) -> tuple[str, ...]:
    pairs = _shared_keys(tables, source, table)
    if len(pairs) == 1:
        return (pairs[0][0],)
    name = tables.name(table)
    entries = [_entry(tables, table, *pair) for pair in pairs] or [f"{name}(its_key = our_key)"]
    raise InvalidParameter(
        f"no foreign key says how {name} is joined to {tables.name(source)}",
        f"Name the join: {' or '.join(related_argument([entry]) for entry in entries)}.",
    )


def _partner(
    tables: Tables,
    source: Table,
    table: Table,
    columns: tuple[str, ...],
    earlier: Sequence[ListedTable],
) -> tuple[Table, tuple[str, ...]]:
    """Find what an entry's columns equal, where it does not say."""
    shared = dict(_shared_keys(tables, source, table))
    if all(name in shared for name in columns):
        return source, tuple(shared[name] for name in columns)
    if tables.relation(source).has(*columns):
        return source, columns
    for entry in earlier:
        relation = tables.relation(entry.table)
        if relation.has(*columns) and entry.columns != columns and columns != ("id",):
            return entry.table, columns
        if relation.has("id") and len(columns) == 1 and _names_a_row_of(columns[0], entry.table):
            return entry.table, ("id",)
    keys = {link.columns for link in source_links(tables, source)}
    if not keys:
        primary = tuple(attribute.name for attribute in tables.lineage(source).primary_key)
        keys = {primary or (("id",) if tables.relation(source).has("id") else ())}
    fitting = sorted(key for key in keys if len(key) == len(columns))
    if len(fitting) == 1:
        return source, fitting[0]
    others = fitting[0] if fitting else ("our_key",) * len(columns)
    pairs = ", ".join(f"{spelt(a)} = {spelt(b)}" for a, b in zip(columns, others, strict=True))
    name = tables.name(table)
    raise InvalidParameter(
        f"it is not clear which {counted(len(columns), 'column')} of {tables.name(source)}"
        f" {name} is joined to",
        f"Name both sides, as in {related_argument([f'{name}({pairs})'])}.",
    )


def _check_pairs(
    tables: Tables, table: Table, columns: Sequence[str], other: Table, others: Sequence[str]
) -> None:
    for pair in zip(columns, others, strict=True):
        own = tables.relation(table).attribute(pair[0])
        theirs = tables.relation(other).attribute(pair[1])
        kinds = {own.kind, theirs.kind}
        if len(kinds) > 1 and kinds != {"integer", "number"}:
            raise WrongType(
                f'"{own.name}" of {tables.name(table)} is {own.type}, and cannot equal'
                f' "{theirs.name}" of {tables.name(other)}, which is {theirs.type}',
                "Cast one of them in a view.",
            )


def _names_a_row_of(column: str, table: Table) -> bool:
    """Tell whether it is as `customer_id` is to `customers`, or `CompanyId` to `companies`."""
    stem = re.fullmatch(r"(.+?)[\W_]?id", column.lower())
    if stem is None:
        return False
    word = stem[1]
    return table.name.lower() in (word, f"{word}s", f"{word}es", f"{word[:-1]}ies")


def _entry(tables: Tables, table: Table, own: str, other: str) -> str:
    join = spelt(own) if own == other else f"{spelt(own)} = {spelt(other)}"
    return f"{tables.name(table)}({join})"


def related_argument(entries: Sequence[str]) -> str:
    """Spell the argument for a hint, ready to paste."""
    text = ", ".join(entries).replace("'", "''")
    return f"related => '{text}'"
