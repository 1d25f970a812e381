"""Changes to a random table that must not change what is learnt from it, or predicted for it."""

import numpy as np
import pytest

from tests.support.routes import ROUTES, SIGNAL_NET, bulk, by_onnx, onnx_session, quick_fit, warned
from tests.support.sql import evaluate, notices

TABLE = """
SELECT setseed(0.7);
CREATE FUNCTION drawn(count int, level float8) RETURNS float8[] VOLATILE
    RETURN ARRAY(SELECT floor(level + 16 * random()) FROM generate_series(1, count));
CREATE FUNCTION moved(a float8[], factor float8, shift float8) RETURNS float8[]
    RETURN ARRAY(SELECT x * factor + shift FROM unnest(a) x);
CREATE FUNCTION picture(a float8[]) RETURNS float8[]
    RETURN ARRAY[ARRAY[a[1:3], a[4:6], a[7:9]], ARRAY[a[10:12], a[13:15], a[16:18]]];
CREATE TABLE base AS
SELECT *, drawn(3, n) AS v, drawn(18, n) AS pixels, drawn(20 + id % 5, n) AS s, 1 AS w,
       n / 16 + b::int + (c = 'a')::int + random() AS y,
       d + n * interval '61 minutes' AS later,
       format('the %s parcel came %s, said %s', (ARRAY['blue', 'heavy'])[b::int + 1],
              (ARRAY['late', 'open', 'early', 'whole'])[n / 16 + 1], md5(id::text)) AS words,
       jsonb_build_object('n', n, 'in', jsonb_build_object('c', c), 'tags', ARRAY[b]) AS j,
       ARRAY[c, 'n' || n::int / 16] AS tags
FROM (SELECT id, floor(random() * 64) AS n, random() < 0.5 AS b,
             chr(97 + (random() * 2)::int) AS c, date '2024-01-01' + (random() * 64)::int AS d
      FROM generate_series(1, 100) id) scalars
"""
BRIEFLY = {
    "weight_col": "w",
    "compile_params_grid": {"optimizer": "SGD(lr=0.02)"},
    "fit_params_grid": {"epochs": 3, "batch_size": 20},
}
FAMILIES = {
    "table": {},
    "rich": {},
    "image": {"family": "cnn", "model_params_grid": {"width": 4, "depth": 1, "norm": "none"}},
    "signal": SIGNAL_NET,
}
# A date moves by 28 years, after which its weekday and its day of the year are the same.
FEATURES = {
    "table": {
        "as it is": "n, b, c, d, v",
        "shifted": "n + 1.7e12 AS n, b, c, d + 10227 AS d, moved(v, 1, 1.7e12) AS v",
        "scaled": "n * 1e200 AS n, b::int * 50 AS b, c, d, moved(v, 1e-60, 0) AS v",
        "retyped": "n::text, b::int, c::char(4), d::timestamp::text, v::int[]",
        "renamed": 'n AS "Z", b AS "a b", c AS n, d AS c, v AS signal',
    },
    "rich": {
        "as it is": "n, d, later, words, j, tags",
        "shifted": "n, d + 10227 AS d, later + interval '28 years' AS later, words, j, tags",
        "retyped": "n, d::text, later::text, words::char(90), j::json, tags::varchar[]",
        "respelt": "n, d, later, upper(replace(words, ' ', E' \\n')) AS words,"
                   " j || jsonb_build_object('n', n::text) AS j,"
                   " ARRAY[upper(tags[2]), NULL] || tags AS tags",
        "renamed": 'n AS "j.n", d AS later, later AS d, words AS "a b", j, tags AS words',
    },
    "image": {
        "as it is": "picture(pixels) AS p",
        "shifted": "picture(moved(pixels, 1, 1.7e12)) AS p",
        "scaled": "picture(moved(pixels, 1e60, 0)) AS p",
        "retyped": 'picture(pixels)::int2[] AS "P"',
    },
    "signal": {
        "as it is": "s",
        "shifted": "moved(s, 1, 1.7e12) AS s",
        "scaled": "moved(s, 1e-9, 0) AS s",
        "retyped": 's::numeric[] AS "S"',
    },
}  # fmt: skip
each_kind = pytest.mark.parametrize("kind", FAMILIES)


def fitted(db, kind, out, change="as it is", source="base"):
    """The predictions for `base`, of a model of `source`."""
    for view, table in ((f"{out}_rows", source), (f"{out}_base", "base")):
        db.execute(f"CREATE VIEW {view} AS SELECT id, {FEATURES[kind][change]}, w, y FROM {table}")
    quick_fit(db, f"{out}_rows", out, **BRIEFLY | FAMILIES[kind])
    return bulk(db, out, f"{out}_base")


@pytest.fixture(scope="module")
def expected(module_db):
    module_db.execute(TABLE)
    found = {kind: fitted(module_db, kind, f"of_{kind}") for kind in FAMILIES}
    assert min(map(np.std, found.values())) > 0.02
    return found


@pytest.mark.parametrize(
    ("kind", "change"),
    [(kind, change) for kind in FEATURES for change in FEATURES[kind] if change != "as it is"],
)
def test_shifting_scaling_retyping_or_renaming_a_feature(expected, shared, kind, change):
    with notices(shared) as said:
        fitted(shared, kind, "m", change)
        for route in ROUTES:
            np.testing.assert_allclose(route(shared, "m", "m_base"), expected[kind], atol=1e-3)
    assert not warned(said)
    if change == "shifted" and kind in ("table", "image"):
        session = onnx_session(shared, "m")
        found = by_onnx(shared, session, "m_base", b="b::int", d="date_part('epoch', d)")
        np.testing.assert_allclose(found, expected[kind], atol=1e-3)


def test_reordering_columns_and_rows(expected, shared):
    shared.execute("CREATE TABLE shuffled AS SELECT y, v, d, w, c, b, id, n FROM base ORDER BY n")
    for route in ROUTES:
        np.testing.assert_allclose(
            route(shared, "of_table", "shuffled"), expected["table"], atol=1e-5
        )
    np.testing.assert_array_equal(
        fitted(shared, "table", "m", source="shuffled"), expected["table"]
    )


def test_reordering_rows_of_text_json_and_tags(expected, shared):
    shared.execute("CREATE TABLE shuffled AS TABLE base ORDER BY md5(words)")
    np.testing.assert_array_equal(fitted(shared, "rich", "m", source="shuffled"), expected["rich"])


@each_kind
def test_adding_rows_that_must_not_count(expected, shared, kind):
    shared.execute("""
        CREATE TABLE more AS TABLE base;
        INSERT INTO more (id, n, b, c, d, later, words, j, tags, v, pixels, s, w, y)
        SELECT -id, n * 1e6, NULL, 'new' || id, d + 9999, d, 'the parcel is new ' || id,
               jsonb_build_object('new', id), ARRAY['new'], moved(v, 50, 0) || v[:id % 2],
               moved(pixels, 9, 9), moved(s || s, 1e4, 0), id % 2,
               CASE WHEN id % 2 = 0 THEN 1e5 END
        FROM base""")
    np.testing.assert_allclose(fitted(shared, kind, "m", source="more"), expected[kind], atol=1e-5)


@each_kind
@pytest.mark.parametrize("absurd", [1e12, -1e300])
def test_a_far_cell_spoils_no_other_row(expected, shared, kind, absurd):
    shared.execute(f"""
        CREATE TABLE spoilt AS TABLE base;
        UPDATE spoilt SET n = {absurd} WHERE id = 3;
        UPDATE spoilt SET v[2] = {absurd}, pixels[5] = {absurd}, s[7] = {absurd} WHERE id = 8""")
    others = ~np.isin(np.arange(1, 101), [3, 8])
    moved = fitted(shared, kind, "m", source="spoilt") - expected[kind]
    assert np.abs(moved[others]).mean() < 0.15 * expected[kind].std()
    shared.execute("CREATE VIEW others AS SELECT * FROM m_rows WHERE id NOT IN (3, 8)")
    clean = evaluate(shared, f"of_{kind}", "others")["rmse"]
    assert evaluate(shared, "m", "others")["rmse"] == pytest.approx(clean, rel=0.1)
    found = [route(shared, f"of_{kind}", "m_rows") for route in ROUTES]
    np.testing.assert_allclose(found[1:], [found[0]] * 2, rtol=1e-4, atol=1e-4)
