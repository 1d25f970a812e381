"""What a fit says of its model, as it goes and at its end."""

import re

import pytest

from tests.support.searches import search
from tests.support.sql import create_base, notices, value


@pytest.fixture(scope="module", autouse=True)
def tables(module_db):
    create_base(module_db, 600)
    module_db.execute(
        "CREATE TABLE prices AS SELECT id, x1, x2, 5000 + 1000 * (x1 + x2) AS y FROM base;"
        "CREATE TABLE rare AS SELECT id, x1, x2, x1 + x2 + random() > 1.8 AS y FROM base;"
        "CREATE TABLE noise AS SELECT id, x1, x2, random() AS y FROM base;"
        "CREATE VIEW coin AS SELECT id, x1, x2, y < 0.2 AS y FROM noise;"
        "CREATE VIEW die AS SELECT id, x1, x2, 'side ' || ceil(y * 4) AS y FROM noise"
    )


def told(db, source, **arguments):
    with notices(db) as said:
        search(db, source=source, automl_params="R=9, skip_last=1", **arguments)
    return said


def test_a_regression_speaks_in_the_targets_units(shared):
    said = told(shared, "prices")
    rounds = [notice for notice in said if notice.startswith("NOTICE: round")]
    assert re.search(r"round 1 of 2, .*: RMSE [\d.]+ so far; a constant guess has", rounds[0])
    last = re.search(r"RMSE ([\d.]+) on 120 held-out rows; a constant guess has (\d+)$", said[-1])
    spread = value(shared, "SELECT stddev(y) FROM prices")
    assert float(last[1]) < spread / 2 and float(last[2]) == pytest.approx(spread, rel=0.15)


@pytest.mark.parametrize(("objective", "measure"), [(None, "AUC"), ("f1:true", "F1 of true")])
def test_two_classes_are_judged_by_auc_or_by_the_objective(shared, objective, measure):
    last = told(shared, "rare", objective=objective)[-1]
    assert re.search(rf": {measure} [\d.]+ on 120 held-out rows; a constant guess has 0", last)


@pytest.mark.parametrize("source", ["noise", "coin", "die"])
def test_a_model_of_noise_is_said_to_be_no_better(shared, source):
    assert re.search("which (is|may be) no better than a constant guess", told(shared, source)[-1])
