"""Rows unlike the training rows draw one warning a statement, on every route."""

import re
import warnings

import pytest

from tests.support.routes import SIGNAL_NET, bulk, load, quick_fit, records, row_wise, warned
from tests.support.sql import evaluate, notices, value

ROWS = """
SELECT id, chr(97 + (random() * 3)::int) AS kind, exp(4 * random()) AS x, random() < 0.02 AS rare,
       CASE WHEN random() < 0.7 THEN random() END AS holed, ARRAY[random(), random()] AS v,
       random() AS y
FROM generate_series(1, {}) id
"""


@pytest.fixture(scope="module", autouse=True)
def _model(module_db):
    module_db.execute(f"SELECT setseed(0.2); CREATE TABLE trained AS {ROWS.format(200)}")
    module_db.execute(f"CREATE TABLE fresh AS {ROWS.format(60)}")
    quick_fit(module_db, "trained", "m")


def warnings_by_route(db):
    found = []
    for route in (bulk, evaluate, row_wise, row_wise):
        with notices(db) as said:
            route(db, "m", "fresh")
        found.append(warned(said))
    with notices(db) as said:
        quick_fit(db, "trained", "validated", validation_table="fresh")
    model, rows = load(db, "m"), records(db, "fresh")
    with warnings.catch_warnings(record=True, action="always") as caught:
        model.predict(rows)
    return [*found, warned(said), [str(warning.message) for warning in caught]]


def test_far_signals(shared):
    shared.execute("""
        CREATE VIEW waves AS SELECT id, v || v[:id % 3] AS s, y FROM trained;
        CREATE VIEW louder AS SELECT id, ARRAY[v[1], 50, 0] AS s, y FROM fresh""")
    with notices(shared) as said:
        quick_fit(shared, "waves", "w", validation_table="louder", **SIGNAL_NET)
        for source in ("louder", "waves"):
            bulk(shared, "w", source), row_wise(shared, "w", source)
    told = [warning.partition(" rows: ")[2] for warning in warned(said)]
    assert told == ['"s" is far outside its training range in 100%'] * 3


def test_clean_rows_draw_none(shared):
    assert warnings_by_route(shared) == [[]] * 6


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ("kind = kind || repeat('z', id % 2)", '"kind" is NULL or an unknown category in 50%'),
        ("x = CASE WHEN id % 2 = 0 THEN x END", '"x" is NULL in 50%'),
        ("x = x + 273", '"x" is far outside its training range in 100%'),
        ("v = ARRAY[v[1] + 9, v[2]]", '"v" is far outside its training range in 100%'),
        ("v = NULL", '"v" is NULL in 100%'),
    ],
)
def test_many_odd_rows_draw_one(shared, change, said):
    shared.execute(f"UPDATE fresh SET {change}")
    for found in warnings_by_route(shared):
        assert len(found) == 1
        assert found[0].endswith(f"rows are unlike the training rows: {said}")


def test_it_gives_the_share_in_training_where_there_was_one(shared):
    shared.execute("UPDATE fresh SET holed = NULL")
    share = value(shared, "SELECT avg((holed IS NULL)::int)::float8 FROM trained")
    with notices(shared) as said:
        bulk(shared, "m", "fresh")
    found = re.search(r'"holed" is NULL in 100% \(was (\d+)%\)$', warned(said)[0])
    assert int(found[1]) / 100 == pytest.approx(share, abs=0.03)


@pytest.mark.parametrize("order", ["holed DESC", "x DESC", "rare DESC", "kind"])
def test_a_sorted_scan_of_the_training_table_draws_none(shared, order):
    query = f"SELECT automl_predict_value('m', t) FROM (TABLE trained ORDER BY {order}) t"
    with notices(shared) as said:
        shared.execute(query)
    assert warned(said) == []
