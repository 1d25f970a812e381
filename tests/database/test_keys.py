"""Keys of several columns, repeated ids, and users' names that meet ours."""

import pytest

from tests.support.routes import SIGNAL_NET, load, quick_fit, warned
from tests.support.sql import call, notices, refused, rows, value

LOGS = """
SET DateStyle = SQL; SET TimeZone = 'Asia/Kolkata';
CREATE TABLE logs (ts timestamptz, machine text, x float8, y float8, PRIMARY KEY (machine, ts));
INSERT INTO logs SELECT timestamptz '2024-01-01' + n / 2 * interval '1 hour',
    (ARRAY['a, "b"', 'c'])[1 + n % 2], sin(n), 2 * sin(n) + cos(7 * n) FROM generate_series(1, 40) n
"""


def columns(db, table):
    query = "SELECT attname, atttypid::regtype::text FROM pg_attribute"
    found = rows(db, f"{query} WHERE attrelid = %s::regclass AND attnum > 0 ORDER BY attnum", table)
    return dict(found)


@pytest.mark.parametrize("id_col", [None, "machine, ts"])
def test_a_key_of_several_columns_joins_back(db, id_col):
    db.execute(LOGS)
    quick_fit(db, "logs", "m", id_col=id_col)
    features = value(db, "SELECT independent_varname FROM m_summary")
    assert features == (["x"] if id_col else ["ts", "machine", "x"])
    db.execute("CREATE VIEW keyless AS TABLE logs")
    with notices(db) as said:
        call(db, "automl_predict", "m", "keyless", "p")
    assert not said
    assert list(columns(db, "p").items())[:2] == [
        ("machine", "text"),
        ("ts", "timestamp with time zone"),
    ]
    same = "abs(p.y - automl_predict_value('m', l)) < 1e-5"
    assert value(db, f"SELECT count(*) FROM p JOIN logs l USING (machine, ts) WHERE {same}") == 40
    with notices(db) as said:
        call(db, "automl_predict", "m", "logs", "q", id_col="machine")
    (warning,) = warned(said)
    assert 'id "machine" repeats in 38 of 40 rows' in warning


def test_readings_under_a_key_of_several_columns_and_in_exact_order(db):
    db.execute(LOGS)
    db.execute("""
        CREATE TABLE readings AS SELECT machine AS unit, ts AS run, k, sin(k * y) AS v,
            1700000000000000000 + k AS whole, 1700000000000000000 + k / 1e6 AS exact
        FROM logs, generate_series(1, 12) k ORDER BY random()""")
    signal = {"signal_table": "readings", "signal_channels": "v", "signal_order": "k"}
    with refused(db, "22023", "signal_key has 1 column, and the id has 2", '"machine", "ts"'):
        quick_fit(db, "logs", "m", signal_key="unit", **signal | SIGNAL_NET)
    quick_fit(db, "logs", "m", features="", signal_key="unit, run", **signal | SIGNAL_NET)
    gathered = """
        SELECT array_agg(automl_predict_value('m', ARRAY(
            SELECT v FROM readings WHERE (unit, run) = (machine, ts) ORDER BY k
        )) ORDER BY machine, ts) FROM logs"""
    expected = pytest.approx(value(db, gathered), abs=1e-4)
    for order in ("whole", "exact"):
        call(db, "automl_predict", "m", "logs", order, signal_order=order)
        assert value(db, f"SELECT array_agg(y ORDER BY machine, ts) FROM {order}") == expected
    db.execute("UPDATE readings SET exact = exact + 1e-6 WHERE k = 4")
    with refused(db, "22000", "two readings", "1700000000000000000.000005", "(machine, ts) = ("):
        call(db, "automl_predict", "m", "logs", "p", signal_order="exact")


def test_columns_may_have_our_names(base):
    base.execute("""
        CREATE VIEW v AS SELECT id AS probabilities, x1 AS "$end", x2 AS "$chunk", x1 * x2 AS t,
            x1 * x1 AS part, x2 * x2 AS "$end_", y AS confidence FROM base""")
    quick_fit(base, "v", "m", target="confidence", id_col="probabilities")
    call(base, "automl_predict", "m", "v", "p")
    assert columns(base, "p") == {
        "probabilities": "integer",
        "confidence": "boolean",
        "confidence_": "double precision",
        "probabilities_": "jsonb",
    }
    agree = "p.confidence::text = automl_predict_label('m', v)"
    assert value(base, f"SELECT count(*) FROM p JOIN v USING (probabilities) WHERE {agree}") == 200
    first = value(base, "SELECT to_json(v) FROM v WHERE probabilities = 1")
    (found,) = load(base, "m").predict([first])
    (row,) = rows(base, "SELECT confidence::text, confidence_ FROM p WHERE probabilities = 1")
    assert (found["confidence"], found["confidence_"]) == (row[0], pytest.approx(row[1], abs=1e-5))
    base.execute("CREATE VIEW unkeyed AS SELECT x1, x2 AS row_number FROM base")
    quick_fit(base, "unkeyed", "n", target="row_number")
    call(base, "automl_predict", "n", "unkeyed", "q")
    assert columns(base, "q") == {"row_number_": "bigint", "row_number": "double precision"}
