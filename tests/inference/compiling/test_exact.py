"""An exact function gives what `automl_predict` gives, for every kind of column and dirty value."""

import random

import numpy as np
import pytest
from psycopg import sql

from tests.support.sql import call, fit, rows, value

COLUMNS = {
    # Each has its values in training, and others that later rows may have.
    "f float8": ("random() * 4", ["NaN", "Infinity", "-1e300", "1e-320", "0"]),
    "r real": ("nullif(id % 9, 0) / 10.0", ["NaN", "-Infinity", "0.35", "1e-44"]),
    "n numeric": ("round((random() * 900)::numeric, 2)", ["1e400", "-1e-400", "NaN"]),
    '"return" smallint': ("id % 7 * 2", ["1", "3", "5", "7", "-32768"]),
    "m money": ("(id % 13)::numeric", ["1000000", "-2.5"]),
    "b bool": ("random() < 0.5", []),
    "plan text": (
        "(ARRAY['Basic', 'Straße', 'it''s $automl$ \\ \"q\"', 'İki', NULL])[1 + id % 5]",
        [" BASIC", "STRASSE", 'IT\'S  $AUTOML$ \\ "Q"', "other", "", "x" * 300],
    ),
    "code char(4)": ("(ARRAY['a', 'bb', 'ccc'])[1 + id % 3]", ["A", " bb", "dd"]),
    "mood mood": ("(enum_range(NULL::mood))[1 + id / 7 % 2]", ["new"]),
    "price text": ("id % 50 || ',5'", ["12.5", "€ 1.250,5", "(3)", "n/a", "inf", "1e999"]),
    "typed text": (
        "to_char(date '2020-01-01' + id * 3, 'DD/MM/YYYY')",
        ["2021-06-01", "4 March 2022 5:30 pm", "?", "-infinity"],
    ),
    "d date": ("date '2019-01-01' + (random() * 1500)::int", ["infinity", "0044-03-15 BC"]),
    "at timestamptz": (
        "timestamptz '2020-01-01' + random() * interval '1200 days'",
        ["infinity", "2021-03-28 01:00Z", "2021-10-31 00:59:59.999999Z", "2500-01-01Z"],
    ),
    "seen timestamptz": ("now() - random() * interval '20 days'", ["infinity", "1900-01-01Z"]),
    "clock time": ("time '00:00' + random() * interval '1 day'", ["24:00", "00:00"]),
    "wait interval": ("random() * interval '3 days'", ["-1 year", "0"]),
    "v real[]": (
        "ARRAY[random(), id % 3 * 2]",
        ["{}", "{NULL,1}", "{Infinity,3}", "[0:1]={1,NaN}"],
    ),
    "wide float8[]": ("ARRAY[1e9 + random(), random()]", ["{1e-320,1e308}", "{NaN,NULL}"]),
    "tags text[]": (
        "ARRAY['t' || id % 3, 'É' || id % 90, 'u' || id % 31]",
        ["{}", "{NULL,T1,t1}", '{" é7",new,""}', "{{t2,u3},{u4,É80}}"],
    ),
    "doc jsonb": (
        "jsonb_build_object('n', id % 11 / 8.0, 'k', jsonb_build_object('a''b', 'c' || id % 3),"
        " 'on', date '2022-01-01' + id, 'v', ARRAY[random(), 0.5 * (id % 4)],"
        " 't', ARRAY['x' || id % 4], 'is', id % 2 = 0)",
        ["{}", "[]", '{"n": "0,5", "k": {"a\'b": " C1"}, "t": "X2", "v": [], "is": "no"}'],
    ),
}
TARGETS = """
f + coalesce(r, 2) + n / 300 + "return" / 4.0 + b::int + (plan IS NULL)::int + length(code)
+ (mood = 'up')::int + date_part('dow', d) / 3 + date_part('hour', at) / 9 + v[2] / 2
+ (doc ->> 'n')::float8 + (tags[1] = 't1')::int + id % 90 / 45.0 + id % 50 / 25.0 + id / 300.0
"""
NAMES = [column.split()[0] for column in COLUMNS]
FEW_TREES = {"num_boost_round": 12, "max_cat_to_onehot": 2, "feature_fraction": 0.3}
QUICK = {"automl_method": "hyperopt", "automl_params": "num_configs=1, num_iterations=2, folds=2"}
TREES = {"family": "trees", "model_params_grid": FEW_TREES, **QUICK}
LINEAR = {"family": "linear", "model_params_grid": {"bins": 24, "penalty": 0.01}, **QUICK}


@pytest.fixture(scope="module", autouse=True)
def tables(module_db):
    db = module_db
    db.execute(f"""
        SELECT setseed(0); SET TimeZone = 'Europe/Berlin';
        CREATE TYPE mood AS ENUM ('up', 'down', 'new');
        CREATE TABLE clean (id int, {", ".join(COLUMNS)});
        INSERT INTO clean SELECT id, {", ".join(usual for usual, _ in COLUMNS.values())}
        FROM generate_series(1, 600) id;
        CREATE TABLE dirty AS TABLE clean;
        ALTER TABLE clean ADD y float8, ADD skewed float8, ADD two bool, ADD three text;
        UPDATE clean SET y = {TARGETS};
        UPDATE clean SET skewed = exp(y), two = y + random() > 14,
            three = CASE WHEN y > 16 THEN 'z$automl$' WHEN y > 12.5 THEN E'it''s \\\\' ELSE 'a' END
    """)
    generator = random.Random(0)
    for name, (_, odd) in zip(NAMES, COLUMNS.values(), strict=True):
        for text in [None, *odd]:
            update = sql.SQL(f"UPDATE dirty SET {name} = {{}} WHERE id = ANY ({{}})")
            db.execute(update.format(text, generator.sample(range(1, 601), 15)))
    db.execute("INSERT INTO dirty (id) VALUES (601)")


def compiled_and_bulk(db, target, wanted, options=None, **arguments):
    fit(db, "clean", target=target, features=", ".join(NAMES), id_col="id", **arguments)
    (result,) = call(db, "automl_compile", "m", "g", "dirty", options)
    assert result.exact and result.model == result.compiled > 0
    call(db, "automl_predict", "m", "dirty", "p")
    db.execute("""
        CREATE SCHEMA trap;
        CREATE FUNCTION trap.asinh(float8) RETURNS float8 RETURN 0;
        SET LOCAL search_path = trap, pg_catalog, public; SET LOCAL TimeZone = 'Asia/Kathmandu';
        SET LOCAL DateStyle = 'SQL, MDY'; SET LOCAL IntervalStyle = sql_standard;
        SET LOCAL standard_conforming_strings = off; SET LOCAL array_nulls = off;
        CREATE COLLATION loose (provider = icu, locale = 'tr-u-ks-level1', deterministic = false)
    """)
    listed = ", ".join(f"t.{name}" for name in NAMES).replace("t.plan", "t.plan COLLATE loose")
    found = rows(db, f"SELECT g(t), g({listed}), {wanted} FROM dirty t JOIN p USING (id)")
    of_row, of_features, bulk = zip(*found, strict=True)
    assert len(found) == 601 and of_row == of_features and len(set(bulk)) > 2
    return of_row, bulk


@pytest.mark.parametrize(
    ("target", "options", "arguments"),
    [
        ("y", None, LINEAR),
        ("y", None, TREES | {"compile_params_grid": {"loss": "poisson"}}),
        ("skewed", None, TREES),
        ("skewed, y", {"target": "y"}, TREES),
    ],
)
def test_numbers(shared, target, options, arguments):
    wanted = f"p.{target.split()[-1]}"
    ours, bulk = compiled_and_bulk(shared, target, wanted, options, **arguments)
    np.testing.assert_allclose(ours, bulk, rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize(
    ("target", "label", "options", "arguments"),
    [("two", "true", None, TREES), ("three", "a", {"class": "a"}, LINEAR)],
)
def test_probabilities(shared, target, label, options, arguments):
    wanted = f"(probabilities ->> '{label}')::float8"
    ours, bulk = compiled_and_bulk(shared, target, wanted, options, **arguments)
    np.testing.assert_allclose(ours, bulk, atol=2e-5)


@pytest.mark.parametrize("objective", ["balanced_accuracy", "f1:a"])
def test_labels_follow_the_tuned_decision(shared, objective):
    ours, bulk = compiled_and_bulk(shared, "three", "p.three", objective=objective, **TREES)
    assert ours == bulk
    assert value(shared, "SELECT g(t) FROM (SELECT) one LEFT JOIN dirty t ON false") is None
