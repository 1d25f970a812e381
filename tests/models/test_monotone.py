"""`monotone` holds for any row, in each member and in the stored ensemble."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pg_automl.inference.model import Model
from tests.support.routes import load
from tests.support.sql import call, evaluate, fit, notices, refused, value

DIRECTIONS = {"debt": 1, "income": -1, "extra.late": 1, "insured": -1, "flat": 1}
TARGETS = {
    "classes": ("score > 0 AS y", {}),
    "a skewed number": ("exp(2 * score) AS y", {}),
    "lifetimes": ("exp(score) AS y, id % 4 > 0 AS seen", {"event_col": "seen"}),
}
NUMBERS = st.floats(-3, 3) | st.floats(allow_nan=False)
ROWS = st.fixed_dictionaries(
    {
        "debt": st.none() | NUMBERS,
        "income": st.none() | NUMBERS,
        "age": st.none() | NUMBERS,
        "region": st.sampled_from(["a", "b", "c", "new", None]),
        "insured": st.booleans(),
        "extra": st.fixed_dictionaries({"late": st.floats(-3, 3)}),
    }
)


@pytest.fixture(scope="module", autouse=True)
def loans(module_db):
    """The truth bends against the promise in `debt` and `income`, and opposes it in `insured`."""
    module_db.execute(
        """SELECT setseed(0.1);
        CREATE TABLE loans AS
        SELECT id, CASE WHEN id % 20 > 0 THEN debt END AS debt, income, age, region, insured,
               1 AS flat, jsonb_build_object('late', late) AS extra,
               debt + sin(6 * debt) / 2 - income * (1 - age) + late / 2 + insured::int / 3.0
               - age ^ 2 + random() / 2 AS score
        FROM (SELECT id, 3 * random() - 1.5 AS debt, 2 * random() - 1 AS income,
                     3 * random() - 1.5 AS age, random() AS late, random() < 0.5 AS insured,
                     chr(97 + id % 3) AS region
              FROM generate_series(1, 600) id) drawn"""
    )


def fitted(db, out, kind, **arguments):
    target, roles = TARGETS[kind]
    columns = "id, debt, income, age, region, insured, flat, extra"
    db.execute(f"CREATE VIEW {out}_rows AS SELECT {columns}, {target} FROM loans")
    fit(db, f"{out}_rows", out, **roles | arguments)
    return load(db, out)


@pytest.fixture(scope="module", params=TARGETS)
def predictors(module_db, request):
    """The winning ensemble, and then the best trial of each family by itself."""
    out = request.param.split()[-1]
    arguments = {"family": "linear, trees", "automl_params": "R=3, ensemble=4", "keep_models": 20}
    winner = fitted(module_db, out, request.param, monotone=DIRECTIONS, **arguments)
    query = f"SELECT model_weights FROM {out} JOIN {out}_info USING (mst_key) WHERE family = %s"
    blobs = [
        value(module_db, f"{query} ORDER BY score LIMIT 1", name) for name in ("linear", "trees")
    ]
    return [winner, *map(type(winner).load, blobs)]


def swept(predictor, row, name, values):
    """The number, the second class's probability or the median, as one column takes each value."""
    column, _, key = name.partition(".")
    rows = [row | {column: {key: each} if key else each} for each in values]
    with torch.no_grad():
        outputs = predictor(predictor.reader.read(rows)).numpy()
    return outputs[:, -1] if predictor.signature.labels else outputs[:, 0]


def worst_step(predictor, row, name, far=()):
    values = [False, True] if name == "insured" else sorted([*np.linspace(-2, 2, 41), *far])
    found = swept(predictor, row, name, values)
    return (DIRECTIONS[name] * np.diff(found)).min() / (found.max() or 1)


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(ROWS, st.lists(NUMBERS, max_size=5))
def test_the_prediction_moves_only_one_way(predictors, row, far):
    for predictor in predictors:
        for name in ("debt", "income", "insured"):
            assert worst_step(predictor, row, name, far) >= -1e-6, name  # float32's rounding
        assert worst_step(predictor, row, "extra.late") >= -1e-6


TYPICAL = {"debt": 0, "income": 0, "age": 0, "region": "a", "insured": True, "extra": {"late": 0.5}}


def test_it_still_learns_from_those_columns(predictors):
    for predictor in predictors:
        low, high = swept(predictor, TYPICAL, "debt", [-1, 1])
        assert high > 2 * low


def test_without_it_the_same_rows_break_the_promise(shared):
    for family in ("linear", "trees"):
        predictor = fitted(shared, family, "a skewed number", family=family)
        assert worst_step(predictor, TYPICAL, "debt") < -1e-3


def test_other_families_stand_aside(shared):
    with notices(shared) as said:
        fitted(shared, "m", "classes", monotone={"debt": 1}, automl_params=None, max_seconds=2)
    assert "NOTICE: mlp stands aside: family mlp cannot promise monotone" in said
    model = Model.load(value(shared, "SELECT model_weights FROM m WHERE is_best"))
    assert {member.architecture.family for member in model.card.members} <= {"linear", "trees"}
    assert evaluate(shared, "m", "m_rows")["auc"] > 0.8


@pytest.mark.parametrize(
    ("arguments", "sqlstate", "text"),
    [
        ({"monotone": {"dept": 1}}, "42703", "which is no feature"),
        ({"monotone": {"debt": 2}}, "22023", "1 or -1"),
        ({"monotone": {"debt": True}}, "22023", "1 or -1"),
        ({"monotone": '["debt"]'}, "22023", "a JSON object"),
        ({"monotone": {"region": 1}}, "22023", "is read as a category"),
        ({"family": "mlp"}, "22023", "cannot promise monotone"),
        ({"target": "region"}, "22023", "two classes"),
        ({"time_col": "id", "window_size": 4}, "22023", "its history"),
        ({"task": "forecast", "time_col": "id", "horizon": 2}, "22023", "takes no monotone"),
    ],
)
def test_what_cannot_be_promised_is_refused(module_db, arguments, sqlstate, text):
    arguments = {"target": "score", "monotone": {"debt": 1}} | arguments
    with refused(module_db, sqlstate, text):
        call(module_db, "automl_fit", "loans", "never", **arguments)
