"""JSON, tags, and categories of many values."""

import re

import numpy as np
import pytest

from tests.support.routes import ROUTES, bulk, column, load, onnx_session, records, warned
from tests.support.sql import call, evaluate, fit, notices, refused, rows

TABLE = """
SELECT setseed(0.4);
CREATE TABLE base AS
SELECT id, x, CASE WHEN id % 50 > 0 THEN jsonb_build_object(
           'plan', plan, 'session', md5(id::text), 'rare' || id, 1,
           'usage', jsonb_build_object('it''s "a.b"', CASE WHEN id % 2 = 0 THEN to_jsonb(seats)
                                                          ELSE to_jsonb(seats::text) END),
           'since', date '2020-01-01' + day, 'flags', CASE WHEN beta THEN '["beta"]'::jsonb
                                                           ELSE '[]' END) END AS extra,
       CASE WHEN id % 45 > 0 THEN ARRAY['t' || tag, 'u' || id % 5] END AS tags,
       CASE WHEN id % 50 > 0 THEN (plan = 'pro')::int + seats / 30.0 + beta::int
           + (extract(isodow FROM date '2020-01-01' + day) > 5)::int ELSE 0 END
       + CASE WHEN id % 45 > 0 THEN tag % 2 ELSE 0 END + x AS y
FROM (SELECT id, random() AS x, (ARRAY['free', 'pro'])[1 + round(random())] AS plan,
             (random() * 30)::int AS seats, random() < 0.5 AS beta, (random() * 900)::int AS day,
             (random() * 90)::int AS tag
      FROM generate_series(1, 900) id) drawn
"""
SEATS = 'extra.usage.it\'s "a.b"'


@pytest.fixture(scope="module")
def said(module_db):
    module_db.execute(TABLE)
    module_db.execute("CREATE VIEW few AS SELECT * FROM base WHERE id <= 100")
    with notices(module_db) as found:
        fit(module_db, family="linear")
    return found


def test_each_common_key_has_a_kind_of_its_own(said, shared):
    kinds = {item.label: item.kind for item in load(shared, "m").encoder.inputs}
    assert kinds == {
        "x": "number", "extra.flags": "tags", "extra.plan": "category", "extra.since": "time",
        SEATS: "number", "tags": "tags",
    }  # fmt: skip
    assert re.fullmatch(r"NOTICE: keys left out: \d+ rare keys of extra", said[0])
    assert said[1] == "NOTICE: left out: extra.session (differs in most rows)"
    assert not warned(said)
    assert rows(shared, "SELECT independent_varname FROM m_summary") == [(["x", "extra", "tags"],)]
    assert evaluate(shared)["r2"] > 0.95


def test_the_cells_of_sparse_keys_grow_no_faster_than_the_documents(db):
    db.execute("""CREATE TABLE base AS
        SELECT random() AS y, (SELECT jsonb_object_agg('k' || (n + 30 * k) % 150, random())
                               FROM generate_series(1, 5) k) AS extra
        FROM generate_series(1, 1500) n""")
    with notices(db) as said:
        fit(db, family="linear")
    assert len(load(db, "m").encoder.inputs) == 100
    assert any(re.search(r"keys left out: extra\.k\d+, .* 30 rare keys", text) for text in said)


def test_every_route_agrees_on_odd_documents(said, shared):
    shared.execute("""
        UPDATE base SET extra = odd::jsonb, tags = tagged::text[]
        FROM (VALUES (1, 'null', '{}'), (2, '[1, 2]', '{NULL}'), (3, '"text"', '{{t1,u1},{a,b}}'),
                     (4, '{"plan": {"a": 1}, "usage": 7, "flags": "beta"}', '{""," T1 "}'),
                     (5, '{"plan": ["pro"], "since": [], "flags": [{"a": 1}, 2]}', '{new}'))
             odd(id, odd, tagged)
        WHERE base.id = odd.id;
        CREATE VIEW texts AS SELECT id, x, extra::text, tags FROM few""")
    expected = bulk(shared, "m", "few")
    for source in ("few", "texts"):
        for route in ROUTES:
            np.testing.assert_allclose(route(shared, "m", source), expected, atol=1e-4)


def test_onnx_takes_each_key(said, shared):
    def key(expression):
        return column(shared, f"SELECT ({expression})::float8 FROM few ORDER BY id")

    found = records(shared, "few")
    feed = {
        "x": key("x"),
        "extra.plan": np.array([(row["extra"] or {}).get("plan", "") for row in found]),
        "extra.since": key("date_part('epoch', (extra->>'since')::date)"),
        SEATS: key("extra->'usage'->>'it''s \"a.b\"'"),
        **load(shared, "m").onnx_inputs(found),
    }
    predicted = onnx_session(shared, "m").run(["y"], feed)[0]
    np.testing.assert_allclose(predicted, bulk(shared, "m", "few"), atol=1e-4)


def test_they_may_be_null_in_later_rows_and_in_a_validation_table(said, shared):
    shared.execute("""CREATE VIEW nulls AS
        SELECT id, x, y, NULL::jsonb AS extra, NULL::text[] AS tags FROM few""")
    for route in ROUTES:
        found = route(shared, "m", "nulls")
        np.testing.assert_allclose(found, bulk(shared, "m", "nulls"), atol=1e-4)
    with notices(shared) as told:
        fit(shared, out="checked", family="linear", validation_table="nulls")
    assert '"extra.plan" is NULL or an unknown category in 100%' in warned(told)[0]


def test_what_cannot_be_read_is_refused(said, shared):
    shared.execute("CREATE VIEW joined AS SELECT id, x, extra, tags::text FROM few")
    with refused(shared, "42804", '"tags" must be an array of text'), shared.transaction():
        call(shared, "automl_predict", "m", "joined", "p")
    for document, error in [
        ('{"since": 3}', """"extra.since" must be a date, not '3'"""),
        ('{"since": ["2020-01-01", "2020-01-02"]}', '"extra.since" must be a date'),
        ('{"plan": ', '"extra" must be JSON'),
    ]:
        with refused(shared, "42804", error), shared.transaction():
            shared.execute(f"CREATE VIEW odd AS SELECT id, x, '{document}' AS extra, tags FROM few")
            call(shared, "automl_predict", "m", "odd", "p")
    shared.execute("CREATE VIEW bare AS SELECT id, jsonb_build_object(id, 1) AS j, y FROM few")
    with refused(shared, "22000", '"j" has no common key'), shared.transaction():
        fit(shared, "bare", "none", features="j")


def test_arrays_of_numbers_are_vectors_and_no_common_key_is_dropped(shared):
    shared.execute("""
        SELECT setseed(0.5);
        CREATE TABLE wide AS
        SELECT id, (SELECT jsonb_object_agg('k' || k, random() + 0 * id)
                    FROM generate_series(1, 105) k)
               || jsonb_build_object(
                   'probe', ARRAY[a, 0.5], 'ragged', (ARRAY[c, 0.5])[:1 + id % 2],
                   'matrix', ARRAY[[0, b], [1, 1]],
                   'ids', (ARRAY[id % 3, 7])[:1 + id % 2], 'eighths', 1 + id % 2 * 0.125,
                   'a', '{"b": {"c": {"d": {}}}}'::jsonb, 'weight', d) AS j,
               a - b + c + d AS y
        FROM (SELECT id, random() AS a, random() AS b, random() AS c, random() AS d
              FROM generate_series(1, 300) id) drawn;
        UPDATE wide SET j = jsonb_set(j, '{a,b,c,d,e}', to_jsonb(id % 3));
        CREATE VIEW first_rows AS SELECT * FROM wide WHERE id <= 10""")
    fit(shared, "wide", "keys", family="linear")
    kinds = {item.label: item.kind for item in load(shared, "keys").encoder.inputs}
    assert len(kinds) == 112
    assert kinds["j.matrix"] == "vector"
    assert [kinds[f"j.{key}"] for key in ("probe", "ragged", "ids")] == ["vector", "vector", "tags"]
    expected = column(shared, "SELECT y FROM first_rows ORDER BY id")
    for route in ROUTES:
        np.testing.assert_allclose(route(shared, "keys", "first_rows"), expected, atol=0.15)


def test_arrays_of_objects_and_of_quoted_decimals_are_learnt_from(shared):
    shared.execute("""
        CREATE TABLE baskets AS
        SELECT id, jsonb_build_object(
                   'lines', jsonb_build_array(jsonb_build_object('sku', 'a' || id % 2)),
                   'prices', ARRAY[round(sin(id)::numeric, 2)::text, '0.50']) AS j,
               id % 2 + sin(id) AS y
        FROM generate_series(1, 100) id;
        CREATE VIEW some_baskets AS SELECT * FROM baskets WHERE id <= 10""")
    fit(shared, "baskets", "basket", family="linear")
    expected = column(shared, "SELECT y FROM some_baskets ORDER BY id")
    for route in ROUTES:
        np.testing.assert_allclose(route(shared, "basket", "some_baskets"), expected, atol=0.1)


@pytest.mark.parametrize("family", ["trees", "linear", "mlp"])
def test_many_categories_are_learnt_and_flatter_no_score(shared, family):
    """Half of the target is the shop's. The customer, with three rows each, says nothing."""
    shared.execute("""
        SELECT setseed(0.6);
        CREATE TABLE sales AS
        SELECT id, 's' || shop AS shop, 'c' || (random() * 2000)::int AS customer,
               shop * 7919 % 100 / 100.0 + random() AS y
        FROM (SELECT id, (random() * 300)::int AS shop FROM generate_series(1, 9000) id) drawn;
        CREATE VIEW known AS SELECT * FROM sales WHERE id <= 6000;
        CREATE VIEW new AS SELECT * FROM sales WHERE id > 6000""")
    params = "R=3, folds=1, ensemble=1"
    won = fit(shared, "known", "shops", family=family, objective="rmse", automl_params=params)
    found = evaluate(shared, "shops", "new")
    assert found["r2"] > 0.35
    assert won.score > 0.95 * found["rmse"]
