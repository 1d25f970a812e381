"""A session's styles and limits change no result, and no numeric is too large or too small."""

import numpy as np
import psycopg
import pytest
from psycopg.conninfo import make_conninfo
from typer.testing import CliRunner

from pg_automl.admin.cli import app
from pg_automl.client import AutoML, Service
from tests.support.routes import bulk, quick_fit, row_wise
from tests.support.sql import call, evaluate, rows, value

STYLES = (
    "-cDateStyle=German,DMY -cIntervalStyle=sql_standard -cextra_float_digits=-12"
    " -cbytea_output=escape"
)
TIMES = """
CREATE TABLE times AS
SELECT n / 7.0::float8 AS id, sin(n) AS x, jsonb_build_object('a', cos(n)) AS extra,
       date '2024-01-02' + n % 2 AS day, timestamptz '2024-01-02 03:04+00' AS instant,
       interval '-1 day 2 hours' * (1 + n % 2) AS span
FROM generate_series(1, 60) n;
UPDATE times SET instant = instant + span
"""


@pytest.mark.parametrize("target", ["day", "instant", "span"])
def test_styles_change_no_result(db, dsn, sandbox, target):
    db.execute(TIMES)
    styled = make_conninfo(dsn, options=STYLES)
    arguments = {"target": target, "task": "classification", "features": "x, extra"}
    quick_fit(db, "times", "m", **arguments)
    with psycopg.connect(styled, autocommit=True) as other:
        quick_fit(other, "times", "n", **arguments)
        call(other, "automl_predict", "n", "times", "found")
    call(db, "automl_predict", "m", "times", "expected")
    expected = rows(db, "TABLE expected ORDER BY id")
    assert rows(db, "TABLE found ORDER BY id") == expected
    assert evaluate(db, "n", "times") == evaluate(db, "m", "times")
    for service in (None, Service(socket=sandbox.socket)):
        with AutoML(dsn, service) as plain, AutoML(styled, service) as client:
            assert list(map(tuple, client.predict("m", "times"))) == expected
            assert client.evaluate("m", "times") == plain.evaluate("m", "times")
            assert [m.created for m in client.models()] == [m.created for m in plain.models()]
            assert client.leaderboard("m") == plain.leaderboard("m")
            assert client.export("m", "safetensors") == plain.export("m", "safetensors")
    assert CliRunner().invoke(app, ["models", "--dsn", styled]).exit_code == 0


def test_a_numeric_beyond_every_float(db):
    db.execute("""
        CREATE TABLE t AS SELECT n AS id, x, ARRAY[x, -x] AS v, jsonb_build_object('a', x) AS extra,
            2 * x AS y FROM generate_series(1, 100) n, LATERAL (SELECT sin(n)::numeric AS x) s;
        CREATE TABLE odd AS SELECT id, x, ARRAY[x, -x] AS v, jsonb_build_object('a', x) AS extra,
            x AS y FROM unnest(ARRAY[1e400, -1e5000, 1e-400, 1e30, -1e30, 0])
            WITH ORDINALITY AS given(x, id);
        INSERT INTO t SELECT -id, x, v, extra, y FROM odd WHERE id <= 3""")
    quick_fit(db, "t", "m")
    for route in (bulk, row_wise):
        found = route(db, "m", "odd")
        np.testing.assert_allclose(found[:3], found[3:], atol=1e-5)
        assert len(set(found[:3])) == 3


def test_no_source_is_sorted(db):
    db.execute("""
        CREATE TABLE parts (id int, x real, at timestamp, word text, v float8[], y float8)
            PARTITION BY HASH (id);
        CREATE TABLE even PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE odd PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 1);
        INSERT INTO parts SELECT n, nullif(sin(n), sin(7)), date '2024-01-01' + n % 99,
            nullif((ARRAY['é"', 'b', ''])[1 + n % 3], ''), ARRAY[cos(n), n % 5], cos(n)
        FROM generate_series(1, 15000) n;
        CREATE TABLE plain AS SELECT id, x, at, word, y FROM parts;
        SET temp_file_limit = 0; SET work_mem = '1MB'""")
    quick_fit(db, "parts", "whole")
    for source, model in (("parts", "m"), ("plain", "n")):
        quick_fit(db, source, model, features="x, at, word")
    db.execute("RESET temp_file_limit")
    np.testing.assert_array_equal(bulk(db, "m", "parts"), bulk(db, "n", "plain"))
    assert value(db, "SELECT independent_varname FROM whole_summary") == ["x", "at", "word", "v"]
