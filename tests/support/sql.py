"""Short ways to call the extension from a test."""

import collections
import contextlib
import json

import psycopg
import pytest
from psycopg import sql

TINY_MLP = {"depth": 1, "width": 16, "activation": "relu", "dropout": 0, "norm": "none"}


def rows(db, query, *values):
    cursor = db.execute(query, values or None)
    row = collections.namedtuple("Row", [column.name for column in cursor.description], rename=True)
    return [row(*found) for found in cursor]


def value(db, query, *values):
    return db.execute(query, values or None).fetchone()[0]


def call(db, function, *positional, **named):
    """`SELECT * FROM function(...)`. A dict is passed as JSON."""

    def literal(item):
        return sql.Literal(json.dumps(item) if isinstance(item, dict) else item)

    arguments = [*map(literal, positional)]
    arguments += [sql.SQL(f"{name} => {{}}").format(literal(v)) for name, v in named.items()]
    return rows(
        db, sql.SQL(f"SELECT * FROM {function}({{}})").format(sql.SQL(", ").join(arguments))
    )


def fit(db, source="base", out="m", **arguments):
    """A short, seeded search. Returns the winner's row."""
    defaults = {"target": "y", "automl_params": "R=3", "random_state": 0}
    return call(db, "automl_fit", source, out, **defaults | arguments)[0]


def evaluate(db, model="m", source="base", **arguments):
    """`{"accuracy": ..., "f1:<class>": ...}`"""
    found = call(db, "automl_evaluate", model, source, **arguments)
    return {
        metric if part is None else f"{metric}:{part}": number for metric, part, number in found
    }


def create_base(db, count=200):
    """Floats `x1` and `x2`, the label `y` = x1 + x2 > 0, and the view `sums` with y = x1 + x2."""
    db.execute("SELECT setseed(0.5)")
    db.execute(
        "CREATE TABLE base AS SELECT *, x1 + x2 > 0 AS y FROM (SELECT id, 2 * random() - 1 AS x1,"
        f" 2 * random() - 1 AS x2 FROM generate_series(1, {count}) id) drawn"
    )
    db.execute("CREATE VIEW sums AS SELECT id, x1, x2, x1 + x2 AS y FROM base")


def tables(db):
    query = "SELECT tablename FROM pg_tables WHERE schemaname !~ '^(pg_|information_schema)'"
    return {row.tablename for row in rows(db, query)}


@contextlib.contextmanager
def notices(db):
    """Collects `SEVERITY: text` for each notice."""
    found = []

    def collect(notice):
        found.append(f"{notice.severity}: {notice.message_primary}")

    db.add_notice_handler(collect)
    yield found
    db.remove_notice_handler(collect)


@contextlib.contextmanager
def refused(db, sqlstate, *texts):
    """The block fails with this SQLSTATE, says all of `texts`, and leaves no table behind."""
    before = tables(db)
    with pytest.raises(psycopg.Error) as caught:
        yield
    found = caught.value.diag
    said = f"{found.message_primary}\n{found.message_detail}\n{found.message_hint}"
    assert found.sqlstate == sqlstate, said
    for text in texts:
        assert text in said
    assert tables(db) == before
