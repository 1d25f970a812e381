"""`train_test_split`."""

from __future__ import annotations

from pg_automl.common.errors import InvalidParameter
from pg_automl.database import names
from pg_automl.database.interface import Database, quote
from pg_automl.database.relation import Relation
from pg_automl.hyperparameters.parameters import Parameter

_SHARE = Parameter(float, low=0, high=1)


def train_test_split(
    db: Database,
    source_table: str | None,
    output_table: str | None,
    train_proportion: float | None,
    test_proportion: float | None,
    grouping_cols: str | None,
    target_cols: str | None,
    with_replacement: bool | None,
    separate_output_tables: bool | None,
) -> None:
    db.require_writable("train_test_split")
    source = Relation.named(db, source_table)
    output = names.output_table(db, output_table)
    tables = (
        [output.sibling("_train"), output.sibling("_test")] if separate_output_tables else [output]
    )
    names.require_new(db, tables)
    train, total = _shares(train_proportion, test_proportion, bool(with_replacement))
    groups = source.listed("grouping_cols", grouping_cols)
    everything = (target_cols or "").strip() in ("", "*")
    targets = (
        source.attributes.values() if everything else source.listed("target_cols", target_cols)
    )
    kept = list(dict.fromkeys(quote(column.name) for column in (*groups, *targets)))
    if '"split"' in kept and not separate_output_tables:
        raise InvalidParameter(
            'the source already has a column "split"', "Leave it out with target_cols."
        )
    columns = ", ".join(kept)
    keys = ", ".join(quote(column.name) for column in groups) or "1 = 1"
    numbered = f"""
        SELECT {columns}, pg_catalog.dense_rank() OVER (ORDER BY {keys}) AS "$group",
            pg_catalog.row_number() OVER (PARTITION BY {keys} ORDER BY "$order") AS "$place",
            pg_catalog.count(*) OVER (PARTITION BY {keys}) AS "$size"
        FROM (SELECT {columns}, pg_catalog.random() AS "$order" FROM {source.table}) s"""
    # Each group's draws are numbered, and the first of them go to the training side.
    pick = (
        '1 + pg_catalog.floor(pg_catalog.random() * "$size")::int8'
        if with_replacement
        else '"$draw"'
    )
    drawn = f"""
        WITH numbered AS MATERIALIZED ({numbered}), draws AS MATERIALIZED (
            SELECT "$group", {pick} AS "$place",
                ("$draw" <= pg_catalog.round("$size" * $1::numeric))::int AS "$split"
            FROM numbered, pg_catalog.generate_series(
                1, pg_catalog.round("$size" * $2::numeric)::int8) AS "$draw"
            WHERE "$place" = 1)"""
    rows = 'FROM numbered JOIN draws USING ("$group", "$place")'
    split = "" if separate_output_tables else ", 0 AS split"
    for table in tables:
        db.create_as(table, f"SELECT {columns}{split} FROM {source.table} WITH NO DATA")
    if separate_output_tables:
        insert = (
            f'{drawn}, a AS (INSERT INTO {tables[0]} SELECT {columns} {rows} WHERE "$split" = 1)'
            f' INSERT INTO {tables[1]} SELECT {columns} {rows} WHERE "$split" = 0'
        )
    else:
        insert = f'{drawn} INSERT INTO {output} SELECT {columns}, "$split" {rows}'
    db.query(insert, train, total)


def _shares(train: float | None, test: float | None, with_replacement: bool) -> tuple[float, float]:
    """Return the training share, and that of both sides together."""
    first = _SHARE.check("train_proportion", train)
    second = _SHARE.check("test_proportion", test)
    if not first:
        raise InvalidParameter(f"train_proportion must be above 0, not {train}")
    total = 1.0 if second is None else round(first + second, 12)
    if total > 1 and not with_replacement:
        raise InvalidParameter(f"train_proportion and test_proportion add up to {total}, above 1")
    return first, total
