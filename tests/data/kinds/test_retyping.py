"""A column whose type or spelling differs from training: the same answer, or a refusal."""

import numpy as np
import psycopg
import pytest

from pg_automl.common.errors import AutomlError
from tests.support.routes import ROUTES, bulk, by_onnx, load, onnx_session, quick_fit, warned
from tests.support.sql import evaluate, notices, value

TABLE = """
SELECT setseed(0.1);
SET TimeZone = 'Asia/Kolkata';
CREATE EXTENSION citext;
CREATE TYPE colours AS ENUM ('red', 'green', 'blue');
CREATE TABLE trained AS
SELECT id, (ARRAY['t', 'f'])[1 + id % 2] AS letter, id % 3 = 0 AS flag,
       (ARRAY['red', 'green', 'blue'])[1 + id % 7 % 3] AS colour,
       (ARRAY['Ann', 'ANN', 'bob', 'Bob'])[1 + id % 5 % 4]::citext AS who,
       lpad((id % 4 * 7)::text, 3, '0') AS code, (ARRAY['01', '001', '02'])[1 + id % 3] AS twin,
       (random() * 50)::int AS n, round(random()::numeric, 2) AS x,
       to_char(random() * 5000, 'FM9,990.00') AS amount,
       to_char(date '2024-01-01' + (random() * 9)::int, 'YYYY-MM-DD') AS written,
       date '2024-01-01' + (random() * 9)::int AS day,
       date_trunc('second', timestamptz '2024-01-01' + random() * interval '1 day') AS instant,
       random() AS y
FROM generate_series(1, 40) id;
UPDATE trained SET amount = 'N/A', written = '', n = NULL, day = NULL WHERE id % 10 = 0;
"""
AMOUNT = "replace(nullif(amount, 'N/A'), ',', '')"
SAME = {
    "typed": {
        "letter": "letter::bool", "flag": "flag::int", "colour": "colour::colours",
        "who": "who::text", "code": "code::int", "n": "n::numeric", "x": "x::float8",
        "amount": f"{AMOUNT}::numeric", "written": "nullif(written, '')::date",
        "day": "day::timestamp", "instant": "instant::timestamp",
    },
    "typed otherwise": {
        "letter": "letter::bool::int", "colour": "colour::citext", "code": "code::numeric(5, 1)",
        "n": "n::real", "amount": f"{AMOUNT}::float8", "day": "day::timestamptz",
        "written": "nullif(written, '')::timestamptz",
    },
    "as text": {
        "letter": "letter::bool::text", "flag": "flag::text", "code": "code::int::text",
        "n": "coalesce(n::text, 'n/a')", "x": "x::text", "amount": AMOUNT,
        "day": "coalesce(day::text, '')", "instant": "instant::text",
        "written": "nullif(written, '') || ' 00:00'",
    },
    "spelt otherwise": {
        "amount": "translate(amount, ',.', '.,')", "x": "replace(x::text, '.', ',')",
        "written": "replace(written, '-', '/')",
    },
    "shouted and padded": {
        "letter": "upper(letter)", "flag": "CASE WHEN flag THEN ' Yes' ELSE 'NO' END",
        "colour": "' ' || upper(colour) || '  '", "who": "lower(who)::char(9)",
        "code": "code::char(5)", "n": "n::text::char(6)", "written": "written || ' '",
    },
}  # fmt: skip


@pytest.fixture(scope="module")
def expected(module_db):
    module_db.execute(TABLE)
    quick_fit(module_db, "trained", "m")
    assert len(load(module_db, "m").encoder.inputs) == 12
    return bulk(module_db, "m", "trained")


def retype(db, changes):
    names = [column.name for column in db.execute("TABLE trained").description]
    listed = ", ".join(f"{changes.get(name, name)} AS {name}" for name in reversed(names))
    db.execute(f"CREATE TABLE changed AS SELECT {listed} FROM trained")


@pytest.mark.parametrize("change", SAME)
def test_an_equivalent_type_or_spelling_gives_the_same_answers(expected, shared, change):
    retype(shared, SAME[change])
    for route in ROUTES:
        # Python has no session, so it takes a time with no zone for UTC.
        if route.__name__ == "client" and change == "typed":
            shared.execute("ALTER TABLE changed ALTER instant TYPE timestamptz")
        with notices(shared) as said:
            np.testing.assert_allclose(route(shared, "m", "changed"), expected, atol=1e-5)
        assert not said
    assert evaluate(shared, "m", "changed") == pytest.approx(evaluate(shared, "m", "trained"))


@pytest.mark.parametrize("change", ["typed", "as text"])
def test_a_validation_table_is_read_likewise(expected, shared, change):
    retype(shared, SAME[change])
    with notices(shared) as said:
        same = quick_fit(shared, "trained", "a", validation_table="trained")
        changed = quick_fit(shared, "trained", "b", validation_table="changed")
    assert changed.score == pytest.approx(same.score, rel=1e-6)
    assert not warned(said)


def test_onnx_knows_the_likeliest_spellings(expected, shared):
    found = by_onnx(
        shared, onnx_session(shared, "m"), "trained",
        letter="letter::bool", flag="flag::int", colour="upper(colour)", code="code::int",
        amount=AMOUNT, written="date_part('epoch', nullif(written, '')::date)",
        day="date_part('epoch', day)", instant="date_part('epoch', instant)",
    )  # fmt: skip
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "expression", "said"),
    [
        ("twin", "twin::int", "could be '001' or '01'"),
        ("colour", "id", "was text such as 'blue'"),
        ("colour", "flag", "was text such as 'blue'"),
        ("colour", "ARRAY[n]", "must be text"),
        ("x", "x || ' kg'", "must be a number"),
        ("n", "'1,234'::text", "must be a number"),
        ("n", "date '2024-01-01'", "must be a number"),
        ("flag", "colour", "must be a number"),
        ("day", "interval '1 day'", "must be date"),
        ("written", "20240101", "must be a date"),
        ("written", "'soon'::text", "must be a date, not 'soon'"),
        ("written", "'03/04/2024'::text", "could be 3 April or 4 March"),
        ("amount", "'12 kg'::text", "must be a number, not '12 kg'"),
        ("amount", "'many'::text", "must be a number, not 'many'"),
    ],
)
def test_what_has_no_plain_meaning_is_refused(expected, shared, name, expression, said):
    retype(shared, {name: expression})
    for route in ROUTES:
        with (
            pytest.raises((psycopg.Error, AutomlError), match=said) as caught,
            shared.transaction(),
        ):
            route(shared, "m", "changed")
        assert f'"{name}"' in str(caught.value)


def test_spellings_of_a_label_are_one_category_in_text_as_in_citext(expected, shared):
    categories = {item.name: item.categories for item in load(shared, "m").encoder.inputs}
    assert sorted(map(str.lower, categories["who"])) == ["ann", "bob"]
    assert categories["code"] == ("000", "007", "014", "021")
    shared.execute("CREATE VIEW plain AS SELECT id, who::text, y FROM trained")
    with notices(shared) as said:
        quick_fit(shared, "plain", "a")
    assert not warned(said)
    assert load(shared, "a").encoder.inputs[0].categories == categories["who"]
    assert value(shared, "SELECT independent_varname FROM a_summary") == ["who"]
