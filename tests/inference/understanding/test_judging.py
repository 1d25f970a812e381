"""Measures by group, `automl_curve`, and the drift of predictions."""

import numpy as np
import pytest
from sklearn import metrics

from pg_automl.scoring.curves import ranking_curve
from tests.support.sql import call, evaluate, refused, rows

GROUPED = """CREATE TEMP VIEW grouped AS
SELECT id, a, b, noise, kind, nullif(kind, 'z') AS "Some kind", id % 3 AS third,
       CASE WHEN id % 7 > 0 THEN amount END AS amount, CASE WHEN id % 5 > 0 THEN rare END AS rare
FROM future"""
"""Rows with no target are skipped, which must not shift the groups of the others."""


@pytest.mark.parametrize(
    ("model", "by", "groups"),
    [("amounts", '"Some kind"', ["x", "y", "NULL"]), ("alarms", "third", ["0", "1", "2"])],
)
def test_each_group_scores_as_its_rows_do_alone(known, model, by, groups):
    known.execute(GROUPED)
    found = call(known, "automl_evaluate", model, "grouped", options={"by": by})
    assert list(dict.fromkeys(row[1] for row in found)) == [None, *groups]
    for group in [None, *groups]:
        wanted = f"coalesce({by}::text, 'NULL') = '{group}'" if group else "true"
        known.execute(f"CREATE OR REPLACE TEMP VIEW part AS SELECT * FROM grouped WHERE {wanted}")
        alone = evaluate(known, model, "part")
        alone = {name: value for name, value in alone.items() if not name.endswith(":amount")}
        if group:
            alone.pop("threshold:true", None)
        own = {metric: value for metric, part, value in found if part == group}
        assert own == pytest.approx(alone, abs=1e-6)


def test_a_curve_takes_ties_together_as_scikit_learn_does():
    random = np.random.default_rng(0)
    chances = random.random(777).round(2)
    positive = random.random(777) < chances
    precision, recall, thresholds = metrics.precision_recall_curve(positive, chances)
    false_rates, _, falling = metrics.roc_curve(positive, chances, drop_intermediate=False)
    curve = ranking_curve(chances, positive)
    assert len(curve) == 100
    for step, point in enumerate(curve, start=1):
        at = list(thresholds).index(point.threshold)
        assert (point.precision, point.recall) == pytest.approx((precision[at], recall[at]))
        assert point.false_positive_rate == false_rates[list(falling).index(point.threshold)]
        assert np.mean(chances > point.threshold) < step / 100 <= point.share
        assert point.lift == pytest.approx(point.precision / positive.mean())
    assert ranking_curve(chances[:3], np.zeros(3, bool))[-1].lift is None


@pytest.mark.parametrize(("model", "name"), [("alarms", None), ("grades", "mid")])
def test_a_curves_threshold_gives_its_precision_and_recall(known, model, name):
    curve = call(known, "automl_curve", model, "future", {"class": name} if name else None)
    assert (len(curve), curve[-1].share, curve[-1].lift) == (100, 1, 1)
    point = curve[9]
    name = name or "true"
    scores = evaluate(known, model, "future", options={"threshold": point.threshold, "class": name})
    assert point.precision == pytest.approx(scores[f"precision:{name}"], abs=0.01)
    assert point.recall == pytest.approx(scores[f"recall:{name}"], abs=0.01) and point.lift > 3


@pytest.mark.parametrize("model", ["amounts", "alarms", "grades"])
def test_predictions_drift_only_when_a_column_that_matters_does(known, model):
    def prediction(source):
        found = call(known, "automl_drift", model, source, {"prediction": True})
        assert len(found) == 5 and found[0].feature == "prediction"
        return found[0]

    known.execute(
        "CREATE TEMP VIEW noisier AS SELECT a, b, noise / 2 AS noise, kind FROM future;"
        "CREATE TEMP VIEW higher AS SELECT sqrt(a) AS a, b, noise, kind FROM future"
    )
    assert not any(prediction(source).drifted for source in ("past", "future", "noisier"))
    moved = prediction("higher")
    assert moved.drifted and 0.15 < moved.distance < 0.35 and "in training" in moved.detail


def test_bad_requests(known):
    for sqlstate, text, function, model, options in [
        ("42804", "one class target", "automl_curve", "amounts", {}),
        ("22023", "needs the option class", "automl_curve", "grades", {}),
        ("22023", "stream", "automl_curve", "alarms", {"since": 3}),
        ("42703", 'Did you mean "kind"', "automl_evaluate", "amounts", {"by": "kinds"}),
        ("54000", "limit is 1,000", "automl_evaluate", "amounts", {"by": "id"}),
    ]:
        with refused(known, sqlstate, text):
            call(known, function, model, "future", options=options)
    assert len(rows(known, "SELECT * FROM automl_drift('amounts', 'future')")) == 4
