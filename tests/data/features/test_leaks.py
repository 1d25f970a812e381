"""A WARNING names a column that may not be known in time. A clean table draws none."""

import numpy as np
import pytest

from tests.support.preparing import prepare
from tests.support.sql import call, notices

ROWS = 500
RANDOM = np.random.default_rng(0)
LEFT = RANDOM.random(ROWS) < 0.25
FILLED = LEFT & (RANDOM.random(ROWS) < 0.8)
NOISE = RANDOM.random(ROWS)
WHERE_FILLED = {
    "number": lambda filled: np.where(filled, NOISE, np.nan),
    "category": lambda filled: np.where(filled, RANDOM.choice(["a", "b"], ROWS), "").tolist(),
    "date": lambda filled: [f"2024-03-{1 + n % 28:02}" if filled[n] else "" for n in range(ROWS)],
}
ORDERS = """
SELECT setseed(0.3);
CREATE TABLE orders AS
SELECT day, random() AS y, day - (90 * random())::int AS joined, day + 30 AS due,
       day + random() * interval '1 day' AS placed,
       day + (50 * random())::int - 10 AS last_seen,
       (day + (50 * random())::int)::text AS typed,
       jsonb_build_object('closed', day + (50 * random())::int) AS extra
FROM (SELECT date '2025-01-01' + n / 2 AS day FROM generate_series(1, 300) n) days
"""


@pytest.mark.parametrize("kind", WHERE_FILLED)
@pytest.mark.parametrize("y", [np.where(LEFT, "left", "stayed").tolist(), LEFT * (NOISE + 1)])
def test_a_column_that_is_filled_for_one_outcome_is_named(kind, y):
    x = RANDOM.random(ROWS)
    leaking = prepare({"x": x, "reason": WHERE_FILLED[kind](FILLED)}, {"y": y})
    assert 'column "reason" alone gives away "y", by where it is NULL' in leaking.warnings
    somewhat = RANDOM.random(ROWS) < np.where(LEFT, 0.6, 0.2)
    clean = prepare({"x": x, "reason": WHERE_FILLED[kind](somewhat)}, {"y": y})
    assert "gives away" not in clean.warnings


def test_arrays_and_documents_leak_by_being_null_too(db):
    db.execute("""CREATE TABLE accounts AS
        SELECT random() AS x, n % 4 = 0 AS gone,
               CASE WHEN n % 4 = 0 THEN ARRAY[random(), random()] END AS survey,
               CASE WHEN n % 4 = 0 THEN ARRAY['tag ' || n % 3] END AS reasons,
               CASE WHEN n % 4 = 0 THEN jsonb_build_object('fee', random()) END AS extra
        FROM generate_series(1, 200) n""")
    with notices(db) as said:
        call(db, "automl_fit", "accounts", "m", target="gone", run=False)
    named = [text.split('"')[1] for text in said if "by where it is NULL" in text]
    assert named == ["survey", "reasons", "extra.fee"]


@pytest.mark.parametrize(
    ("leak", "y"),
    [
        (5 * NOISE, np.exp(5 * NOISE)),
        (np.where(NOISE > 0.7, np.arange(ROWS), np.nan), NOISE),
        (np.where(LEFT, NOISE, np.inf), LEFT.astype(str).tolist()),
        ((LEFT ^ (np.arange(ROWS) < 3)).astype(str).tolist(), LEFT.astype(str).tolist()),
        (1.0 * (LEFT ^ (np.arange(ROWS) < 3)), LEFT.astype(str).tolist()),
    ],
    ids=["logarithm", "filled if large", "infinite if not", "label with slips", "flag with slips"],
)
def test_a_disguised_copy_of_the_target_is_named(leak, y):
    features = {"x": RANDOM.random(ROWS), "leak": leak}
    assert 'column "leak" alone gives away "y"' in prepare(features, {"y": y}).warnings


def test_a_category_that_fixes_a_numeric_target_is_named():
    plans = np.arange(ROWS) % 4
    features = {"x": NOISE, "plan": np.array(["free", "team", "pro", "solo"])[plans].tolist()}
    prices = np.array([0.0, 49.5, 19.9, 9.9])[plans]
    assert 'column "plan" alone gives away "y"' in prepare(features, {"y": prices}).warnings


def test_a_strong_category_is_no_leak():
    status = (LEFT ^ (NOISE < 0.05)).astype(str).tolist()
    features = {"x": RANDOM.random(ROWS), "status": status}
    assert not prepare(features, {"y": LEFT.astype(str).tolist()}).warnings


def test_each_of_several_targets_is_checked():
    targets = {"y": RANDOM.random(ROWS), "z": 3 * NOISE}
    assert 'column "x" alone gives away "z"' in prepare({"x": NOISE}, targets).warnings


def test_dates_after_time_col_are_named_and_earlier_or_fixed_ones_are_not(db):
    db.execute(ORDERS)
    with notices(db) as said:
        call(db, "automl_fit", "orders", "m", target="y", time_col="day", run=False)
    named = [text.split('"')[1] for text in said if 'is later than "day"' in text]
    assert named == ["last_seen", "typed", "extra.closed"]
