"""Lifetimes through SQL. A pump lasts 100 exp(-load) days, times noise, and most are censored."""

import re

import numpy as np
import pytest
from lifelines.utils import concordance_index
from scipy import stats

from pg_automl.client import AutoML
from tests.support import routes
from tests.support.sql import call, evaluate, fit, notices, refused, rows, value

LIFETIME = {"event_col": "failed"}
STREAM = {"series_col": "unit", "time_col": "cycle"}
NOISE = 0.3
"""The scale of the logistic noise in a log lifetime."""


@pytest.fixture(scope="module", autouse=True)
def fitted(shared):
    shared.execute(
        "CREATE TABLE truth AS SELECT *, least(life, watched) AS y, life <= watched AS failed FROM"
        f" (SELECT *, 100 * exp({NOISE} * ln(u / (1 - u)) - load) AS life FROM"
        " (SELECT id, 2 * random() - 1 AS load, chr(97 + id % 3) AS site, random() AS u,"
        " 200 * random() AS watched FROM generate_series(1, 2000) id) drawn) lived;"
        "CREATE VIEW base AS SELECT id, load, site, y, failed FROM truth WHERE id <= 1000;"
        "CREATE VIEW test AS SELECT id, load, site, y, failed FROM truth WHERE id > 1000;"
        "CREATE TABLE fleet AS SELECT unit, cycle, (life - cycle) / 30.0 + noise() / 10 AS margin,"
        " life - cycle AS remaining, least(life, 40) - cycle AS y, life <= 40 AS failed"
        " FROM (SELECT unit, 25 + unit AS life FROM generate_series(1, 40) unit) engines,"
        " generate_series(1, least(life, 40)) cycle;"
        "CREATE VIEW readings AS SELECT unit, cycle, margin, y, failed FROM fleet"
    )
    fit(shared, family="linear, trees", automl_params="R=3, ensemble=4", **LIFETIME)
    call(shared, "automl_predict", "m", "test", "outlook", level=0.9, within=60)


def test_medians_intervals_and_risks_are_the_true_ones(db):
    query = "SELECT o.y, y_lower, y_upper, risk, load, life FROM outlook o JOIN truth USING (id)"
    medians, lower, upper, risks, loads, lives = np.array(rows(db, query)).T
    true_medians = 100 * np.exp(-loads)
    assert np.median(np.abs(np.log(medians / true_medians))) < 0.1
    assert np.mean((lower <= lives) & (lives <= upper)) == pytest.approx(0.9, abs=0.05)
    true_risks = stats.logistic.cdf(np.log(60 / true_medians) / NOISE)
    assert np.abs(risks - true_risks).mean() < 0.04


def test_every_route_agrees(db):
    db.execute("CREATE VIEW few AS SELECT * FROM test WHERE id <= 1010")
    expected = rows(db, "SELECT * FROM outlook JOIN few USING (id) ORDER BY id")
    medians, lower, upper, risks = np.array([row[1:5] for row in expected]).T
    for route in routes.ROUTES:
        np.testing.assert_allclose(route(db, "m", "few"), medians, rtol=1e-4)
    query = (
        "SELECT lower, upper, automl_predict_risk('m', t, 60)"
        " FROM few t, automl_predict_interval('m', t) ORDER BY id"
    )
    np.testing.assert_allclose(np.array(rows(db, query)).T, [lower, upper, risks], rtol=1e-4)
    returned = call(db, "automl_predictions", "m", "few", {"within": 60})
    np.testing.assert_allclose([row.probability for row in returned], risks, rtol=1e-4)
    inputs = {name: np.array([getattr(r, name) for r in expected]) for name in ("load", "site")}
    (exported,) = routes.onnx_session(db, "m").run(None, inputs)
    np.testing.assert_allclose(exported, medians, rtol=1e-4)


def test_the_client_gives_a_risk_and_a_report(shared):
    row, risk = rows(shared, "SELECT to_jsonb(t), risk FROM test t JOIN outlook USING (id)")[0]
    client = AutoML(shared.info.dsn)
    assert client.predict_risk("m", row, 60) == pytest.approx(risk, rel=1e-4)
    page = str(client.report("m"))
    assert "concordance" in page and "Calibration" in page and "Residuals" not in page


def test_evaluation_agrees_with_lifelines(db):
    query = "SELECT t.y, o.y, failed::int FROM outlook o JOIN test t USING (id)"
    found = evaluate(db, source="test")
    assert found["concordance"] == pytest.approx(concordance_index(*np.array(rows(db, query)).T))
    assert found["baseline_concordance"] == 0.5
    assert found["brier"] < 0.8 * found["baseline_brier"]
    db.execute("CREATE VIEW ended AS SELECT id, load, site, life AS y, true AS failed FROM truth")
    db.execute("CREATE VIEW whole AS SELECT * FROM ended WHERE id > 1000")
    query = "SELECT avg((risk - (w.y <= 60)::int) ^ 2) FROM outlook JOIN whole w USING (id)"
    assert evaluate(db, source="whole", options={"within": 60})["brier"] == pytest.approx(
        value(db, query)
    )


def test_explanations_add_up_to_the_median(db):
    query = "SELECT e.* FROM test t, automl_explain('m', t) e WHERE id = 1001"
    total = sum(row.contribution for row in rows(db, query))
    assert total == pytest.approx(value(db, "SELECT y FROM outlook WHERE id = 1001"), rel=1e-4)
    for source in ([], ["test"]):
        assert call(db, "automl_feature_importance", "m", *source)[0].feature == "load"
    assert not any(row.drifted for row in call(db, "automl_drift", "m", "test"))


def test_a_network_learns_them_and_replaces_a_worse_model(db):
    db.execute("CREATE VIEW coded AS SELECT id, load, site, y, failed::int FROM base")
    grid = {"penalty": 1e6}
    fit(db, "coded", "flat", family="linear", model_params_grid=grid, **LIFETIME)
    fit(db, "coded", "net", family="mlp", **LIFETIME)
    call(db, "automl_publish", "flat", "served")
    (outcome,) = call(db, "automl_promote", "net", "served", "test")
    assert outcome.promoted and outcome.metric == "brier"
    assert evaluate(db, "served", "test")["concordance"] > 0.75


def test_extrapolation_is_named_once(db):
    with notices(db) as said:
        db.execute("SELECT automl_predict_risk('m', t, 1000) FROM test t WHERE id <= 1005")
        call(db, "automl_predict", "m", "test", "again")
    assert sum("WARNING: within is 1000" in text for text in said) == 1
    assert sum("where the training rows end" in text for text in said) == 1


@pytest.mark.parametrize(
    ("columns", "arguments", "sqlstate", "text"),
    [
        ("y, failed", {"task": "regression"}, "22023", "event_col go together"),
        ("y, failed", {"task": "survival", "event_col": None}, "22023", "event_col go together"),
        ("y, failed", {"features": "load, failed"}, "22023", "both a feature and a target"),
        ("y, failed", {"family": "gaussian_process"}, "22023", "cannot learn lifetimes"),
        ("y, failed", {"objective": "rmse"}, "22023", "does not apply to survival"),
        ("y, failed", {"compile_params_grid": {"loss": ["mae"]}}, "22023", "censored_likelihood"),
        ("y, site AS failed", {}, "42804", "must be a boolean"),
        ("y, failed::int + 1 AS failed", {}, "22000", "is 2"),
        ("y, nullif(failed, false) AS failed", {}, "22000", "is NULL"),
        ("y, false AS failed", {}, "22000", "events at 0 values"),
        ("y - 50 AS y, failed", {}, "22000", "zero or more"),
        ("CASE WHEN failed THEN y END AS y, failed", {}, "22000", 'wherever "failed" is false'),
    ],
)
def test_bad_input_is_named(shared, columns, arguments, sqlstate, text):
    shared.execute(f"CREATE OR REPLACE TEMP VIEW bad AS SELECT id, load, {columns} FROM base")
    try:
        with refused(shared, sqlstate, text):
            fit(shared, "bad", "never", **{"family": "linear"} | LIFETIME | arguments)
    finally:
        shared.execute("DROP VIEW bad")


def test_within_must_be_a_time(shared):
    for within in ("0", "'NaN'", "NULL"):
        with refused(shared, "22023", "within must be above zero"):
            shared.execute(f"SELECT automl_predict_risk('m', t, {within}) FROM test t")


def test_a_column_that_gives_the_event_away_is_named(db):
    db.execute(
        "CREATE TABLE leaky AS SELECT *, CASE WHEN failed THEN sin(id) END AS repair FROM base"
    )
    with notices(db) as said:
        fit(db, "leaky", "leak", family="linear", **LIFETIME)
    assert any('"repair" alone gives away "failed"' in text for text in said)


def test_related_tables_teach_them(db):
    db.execute(
        "CREATE TABLE pumps AS SELECT id, site, y, failed FROM base;"
        "ALTER TABLE pumps ADD PRIMARY KEY (id);"
        "CREATE TABLE jobs AS SELECT id AS pump, load + noise() / 10 AS effort"
        " FROM base, generate_series(1, 3);"
        "ALTER TABLE jobs ADD FOREIGN KEY (pump) REFERENCES pumps"
    )
    fit(db, "pumps", "joined", family="linear", related="auto", **LIFETIME)
    assert evaluate(db, "joined", "pumps")["concordance"] > 0.75
    query = (
        "SELECT corr(automl_predict_risk('joined', p, 60), load) FROM pumps p JOIN base USING (id)"
    )
    assert value(db, f"{query} WHERE id <= 20") > 0.8


@pytest.mark.parametrize(("family", "most_error"), [("linear", 4), ("signal_net", 8)])
def test_running_machines_teach_a_stream(db, family, most_error):
    with notices(db) as said:
        fit(db, "readings", "life", family=family, window_size=16, **STREAM, **LIFETIME)
    assert any("whole series are held out" in text for text in said)
    assert "NOTICE: features: margin" in said
    call(db, "automl_predict", "life", "readings", "left_over")
    error = value(
        db,
        "SELECT avg(abs(p.y - remaining)) FROM left_over p JOIN fleet USING (unit, cycle)"
        " WHERE NOT failed AND remaining <= 30",
    )
    assert error < most_error


def test_half_of_a_fleets_ensemble_is_a_straight_line(db):
    arguments = {"family": "linear, trees", "automl_params": "R=3, ensemble=4", "window_size": 16}
    fit(db, "readings", "blend", **arguments, **STREAM, **LIFETIME)
    query = "SELECT sum(weight) FROM blend_info WHERE family = 'linear' AND params->>'bins' = '0'"
    assert value(db, query) > 0.499


def test_the_window_is_too_short_to_tell_a_machines_age(db):
    """A window that still holds the surge at the start would show how long ago that was."""
    db.execute("""CREATE VIEW surging AS
        SELECT unit, cycle, (cycle <= 3)::int + noise() / 100 AS amps, y, true AS failed
        FROM fleet""")

    def window(**arguments):
        with notices(db) as said:
            fit(db, "surging", "aged", run=False, replace=True, **STREAM, **arguments)
        return int(re.search(r"a window of (\d+)", " ".join(said))[1])

    assert window(exclude="failed") == 64
    assert window(**LIFETIME) <= 16


def test_a_fit_without_the_running_machines_names_event_col(db):
    for sign, warns in (("", True), ("-", False)):
        db.execute(
            "CREATE OR REPLACE VIEW partial AS"
            f" SELECT unit, cycle, margin, CASE WHEN failed THEN {sign}y END AS y FROM fleet"
        )
        with notices(db) as said:
            fit(db, "partial", "short", family="linear", window_size=1, replace=True, **STREAM)
        assert any("end of 25 series" in t and "event_col" in t for t in said) == warns
    with refused(db, "42804", "event_col"), db.transaction():
        call(db, "automl_predict", "short", "partial", "never", within=5)
