"""Rows about one customer stay on one side of the hold-out. Ordinary columns do not tie rows."""

import uuid

import numpy as np
import pytest

from pg_automl.common.layout import Column
from tests.support.preparing import prepare
from tests.support.sql import call, notices, value

CUSTOMERS = np.repeat(np.arange(150), 8)
ROWS = len(CUSTOMERS)
SPELLINGS = {
    "integer": lambda ids: ids * 1.0,
    "text": lambda ids: [f"C{n}" for n in ids],
    "digits": lambda ids: [str(1000 + n) for n in ids],
    "uuid": lambda ids: [str(uuid.UUID(int=7**40 * int(n))) for n in ids],
    "a detail": lambda ids: np.random.default_rng(5).random(ROWS)[ids],
}
VISITS = """
SELECT setseed(0.1);
CREATE TABLE people (person {type} PRIMARY KEY, age int, own float8);
INSERT INTO people SELECT {id}, 100 * random(), 30 * random() FROM generate_series(1, 60) n;
CREATE TABLE visits (who {type} {reference}, age int, x float8, y float8);
INSERT INTO visits SELECT person, age, random(), own + random() FROM people, generate_series(1, 8)
"""


def outcome(ids):
    random = np.random.default_rng(0)
    return random.normal(size=ROWS)[ids] + random.normal(size=len(ids))


def is_whole(ids, prepared):
    return len(set(zip(ids, prepared.records["fold"], strict=True))) == len(set(ids))


def with_noise(**features):
    return features | {"x": np.random.default_rng(1).random(ROWS)}


@pytest.mark.parametrize("folds", [1, 5])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_column_that_acts_as_a_key_is_found_whatever_its_name(spelling, folds):
    features = with_noise(who=SPELLINGS[spelling](CUSTOMERS))
    integers = ["who"] if spelling == "integer" else []
    prepared = prepare(features, {"y": outcome(CUSTOMERS)}, folds=folds, integers=integers)
    assert is_whole(CUSTOMERS, prepared)
    assert 'rows with the same "who"' in prepared.notices
    assert not prepared.warnings


def test_entities_are_found_for_a_class_and_all_stay_categories():
    labels = np.where(outcome(CUSTOMERS) > 0, "yes", "no").tolist()
    prepared = prepare(with_noise(who=SPELLINGS["text"](CUSTOMERS)), {"y": labels})
    assert is_whole(CUSTOMERS, prepared)
    assert len(prepared.encoder.inputs[0].categories) == 150  # the refit learns the held-out ones


def test_visits_stay_with_their_patient_and_a_crossing_key_is_not_followed():
    row = np.arange(ROWS)
    features = with_noise(visit_id=row // 2 * 1.0, patient=row // 24 * 1.0, drug_id=row % 41 * 1.0)
    prepared = prepare(features, {"y": outcome(row)}, folds=5)
    assert is_whole(row // 24, prepared)
    assert "drug_id" not in prepared.notices.splitlines()[0]


@pytest.mark.parametrize("seed", range(5))
def test_ordinary_columns_tie_no_rows(seed):
    random = np.random.default_rng(seed)
    store, city, days, unrelated = (random.integers(0, n, ROWS) for n in (12, 60, 300, 200))
    features = with_noise(
        store_id=store * 1.0,
        city=[f"city {n}" for n in city],
        days=days * 1.0,
        unrelated=unrelated * 1.0,
    )
    targets = [outcome(store), outcome(city), np.sin(days / 30) + random.normal(size=ROWS) / 100]
    for y in targets:
        prepared = prepare(features, {"y": y}, integers=["store_id", "days", "unrelated"])
        assert "rows with the same" not in prepared.notices


def test_a_category_with_common_values_and_a_long_tail_ties_no_rows():
    origin = np.where(np.arange(ROWS) < 300, np.arange(ROWS) % 3, CUSTOMERS)
    prepared = prepare(with_noise(origin=SPELLINGS["text"](origin)), {"y": outcome(origin)})
    assert "rows with the same" not in prepared.notices


def test_with_a_time_the_latest_rows_are_held_out_whoever_they_are_about():
    time = np.arange(ROWS) % 8 * 1.0
    prepared = prepare(with_noise(user_id=CUSTOMERS * 1.0), {"y": outcome(CUSTOMERS)}, time=time)
    assert "held out: the latest" in prepared.notices
    assert "rows with the same" not in prepared.notices


def test_which_names_are_those_of_keys():
    keys = ["customer_id", "customerId", "CustomerID", "Order ID", "patient", "userid", "cust_key"]
    keys += ["customer_no", "AccountNumber", "username", "participant"]
    others = ["paid", "PAID", "humid", "turkey", "customer_age", "users"]
    assert [name for name in keys + others if Column(name, "integer").is_key] == keys


@pytest.mark.parametrize(
    "column",
    [
        {"type": "uuid", "id": "md5(n::text)::uuid", "reference": ""},
        {"type": "int8", "id": "(2 ^ 62)::int8 + n", "reference": "REFERENCES people"},
    ],
)
def test_a_key_that_is_no_feature_counts_too_unless_group_col_is_empty(db, column):
    db.execute(VISITS.format(**column))
    how = {"target": "y", "features": "age, x", "family": "linear", "random_state": 0}
    for model, group_col in (("kept", None), ("apart", "")):
        with notices(db) as said:
            call(db, "automl_fit", "visits", model, group_col=group_col, run=False, **how)
        assert ('the same "who"' in str(said)) == (model == "kept")
    db.execute("CALL automl_run('kept')")
    assert value(db, """SELECT automl_predict_value('kept', '{"age": 30, "x": 0.5}')""") > 0
