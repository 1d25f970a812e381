"""Far, skewed, offset and mistyped numbers, from the fit to every route of prediction."""

import numpy as np
import onnxruntime
import pytest

from pg_automl.inference.onnx_export import to_onnx
from pg_automl.training.predictor import Predictor
from tests.support.sql import call, evaluate, fit, notices, refused, value

MLP = {"family": "mlp", "automl_params": "R=9"}
READINGS = {"signal_table": "readings", "signal_key": "sample", "signal_order": "t"}
POOLED = {"model_params_grid": {"preset": "pooled"}, "fit_params_grid": {"epochs": 5}}


def column(db, query):
    return np.array([found for (found,) in db.execute(query)])


def warnings(said):
    return [text for text in said if text.startswith("WARNING")]


def predictor(db):
    return Predictor.load(value(db, "SELECT automl_export('m', 'safetensors')"))


@pytest.fixture
def draws(db):
    db.execute(
        "SELECT setseed(0); CREATE TABLE draws AS"
        " SELECT id, 100 * random() AS x, random() AS z FROM generate_series(1, 1500) id"
    )
    return db


def test_one_absurd_target_leaves_the_model_usable_and_its_score_honest(draws):
    draws.execute(
        "CREATE TABLE base AS SELECT id, x, z, 2 * x + 4 * z AS y FROM draws;"
        "UPDATE base SET y = 999999 WHERE id = 7"
    )
    with notices(draws) as said:
        score = fit(draws, objective="mae", **MLP).score
    (warning,) = warnings(said)
    assert '"y" of the row with id = 7 is 999999' in warning
    call(draws, "automl_predict", "m", "base", "p")
    error = value(draws, "SELECT avg(abs(p.y - b.y)) FROM p JOIN base b USING (id) WHERE id <> 7")
    assert error < 5
    assert score == pytest.approx(error, rel=0.3)
    with notices(draws) as said:
        assert evaluate(draws)["mae"] > 600
    assert "999999" in warnings(said)[0]
    draws.execute("UPDATE base SET y = 1e300 WHERE id = 7")
    with refused(draws, "22000", "id = 7 is 1e+300"):
        evaluate(draws)


def test_a_skewed_target_is_predicted_in_its_own_units_on_every_route(draws):
    draws.execute("CREATE TABLE base AS SELECT id, x, exp(x / 8 + z / 2) AS y FROM draws")
    with notices(draws) as said:
        fit(draws, **MLP)
    assert not warnings(said) and any("log scale" in text for text in said)
    call(draws, "automl_predict", "m", "base", "p")
    x, y, bulk = (
        column(draws, f"SELECT {q} ORDER BY id") for q in ("x FROM base", "y FROM base", "y FROM p")
    )
    assert bulk.min() > 0
    assert np.median(np.abs(bulk / y - 1)) < 0.25
    assert evaluate(draws)["rmse"] == pytest.approx(np.sqrt(np.mean((bulk - y) ** 2)), rel=1e-4)
    single = column(
        draws, "SELECT automl_predict_value('m', b) FROM base b WHERE id < 9 ORDER BY id"
    )
    np.testing.assert_allclose(single, bulk[:8], rtol=1e-4)
    (exported,) = onnxruntime.InferenceSession(to_onnx(predictor(draws))).run(None, {"x": x})
    np.testing.assert_allclose(exported, bulk, rtol=1e-4)


def test_no_prediction_is_negative_where_no_target_was(base):
    base.execute("CREATE VIEW v AS SELECT id, x1, x2, greatest(x1 + x2 + 0.5, 0) AS y FROM base")
    fit(base, "v", **MLP)
    base.execute("CREATE VIEW low AS SELECT id, x1 - 1 AS x1, x2 - 1 AS x2 FROM base")
    call(base, "automl_predict", "m", "low", "p")
    assert value(base, "SELECT min(y) FROM p") == 0


def test_a_loss_that_cannot_suit_the_target_is_refused(base):
    with refused(base, "22023", "poisson", "negative"):
        fit(base, "sums", compile_params_grid={"loss": "poisson"})
    with refused(base, "22023", "kld", '"y" is a number'):
        fit(base, "sums", compile_params_grid={"loss": "kld"})


def test_numbers_typed_as_text_are_a_regression(base):
    base.execute("CREATE VIEW v AS SELECT id, x1, x2, round(y::numeric, 2)::text AS y FROM sums")
    with notices(base) as said:
        fit(base, "v", validation_table="sums", **MLP)
    assert 'NOTICE: text column "y" is read as numbers' in said
    assert evaluate(base, "m", "v")["r2"] == pytest.approx(
        evaluate(base, "m", "sums")["r2"], abs=0.01
    )
    call(base, "automl_predict", "m", "v", "p")
    assert value(base, "SELECT corr(p.y, s.y) FROM p JOIN sums s USING (id)") > 0.95
    fit(base, "v", "asked", task="regression", family="mlp")


def test_a_boolean_target_may_be_given_as_0_and_1(base):
    base.execute(
        "CREATE VIEW source AS SELECT * FROM base WHERE id > 50;"
        "CREATE VIEW held AS SELECT * FROM base WHERE id <= 50;"
        "CREATE VIEW digits AS SELECT id, x1, x2, y::int AS y FROM held"
    )
    expected = fit(base, "source", "plain", validation_table="held", family="mlp").score
    assert fit(base, "source", validation_table="digits", family="mlp").score == expected
    assert evaluate(base, "m", "digits") == evaluate(base, "m", "held")


@pytest.fixture
def meters(db):
    """60 signals of 0 to 50; `y` says which are fast."""
    db.execute(
        """
        SELECT setseed(0);
        CREATE TABLE base AS SELECT id, id % 2 = 0 AS y FROM generate_series(1, 60) id;
        CREATE TABLE readings AS SELECT id AS sample, t,
            25 + 20 * sin(id + t * CASE WHEN y THEN 1.5 ELSE 0.2 END) + 5 * random() AS v
        FROM base, generate_series(1, 64) t;
        CREATE VIEW arrays AS SELECT id, y, array_agg(v ORDER BY t) AS v
        FROM base JOIN readings ON sample = id GROUP BY id, y
        """
    )
    return db


def chances(db, source):
    db.execute("DROP TABLE IF EXISTS p")
    call(db, "automl_predict", "m", source, "p")
    return column(db, "SELECT (probabilities->>'true')::float8 FROM p ORDER BY id")


@pytest.mark.parametrize("source", ["base", "arrays"])
def test_an_offset_changes_nothing(meters, source):
    arguments = POOLED | (READINGS if source == "base" else {"family": "signal_net"})
    meters.execute("UPDATE readings SET v = NULL WHERE sample IN (3, 4, 5) AND t = 9")
    fit(meters, source, **arguments)
    expected = chances(meters, source)
    assert ((expected > 0.5) == (np.arange(1, 61) % 2 == 0)).mean() > 0.9
    call(meters, "automl_drop", "m")
    meters.execute("UPDATE readings SET v = v + 1.7e9")
    fit(meters, source, **arguments)
    bulk = chances(meters, source)
    np.testing.assert_allclose(bulk, expected, atol=0.02)  # training magnifies the last digit
    query = "SELECT (automl_predict_proba('m', a)->>'true')::float8 FROM arrays a ORDER BY id"
    np.testing.assert_allclose(column(meters, query), bulk, atol=1e-4)
    model = predictor(meters)
    signals = column(meters, "SELECT v FROM arrays ORDER BY id").astype(float)
    found = [row["probabilities"]["true"] for row in model.predict({"v": v} for v in signals)]
    np.testing.assert_allclose(found, bulk, atol=1e-4)
    with pytest.warns(match='"v" is far outside its training range in 100%'):
        model.predict({"v": v - 1.7e9} for v in signals)
    if source == "base":
        feed = {"signal": signals[..., None], "lengths": np.full(60, 64)}
        exported = onnxruntime.InferenceSession(to_onnx(model)).run(None, feed)[0]
        np.testing.assert_allclose(exported[:, 1], bulk, atol=1e-4)


def test_a_far_reading_is_named_and_leaves_the_model_usable(meters):
    meters.execute("UPDATE readings SET v = 1e12 WHERE sample IN (3, 4, 5) AND t = 9")
    with notices(meters) as said:
        fit(meters, **READINGS, **POOLED)
    assert "as far out as 1e+12" in warnings(said)[0]
    assert ((chances(meters, "base") > 0.5) == (np.arange(1, 61) % 2 == 0)).mean() > 0.9


def test_copies_of_a_signal_stay_together(meters):
    meters.execute(
        "INSERT INTO base SELECT id + 60, y FROM base;"
        "INSERT INTO readings SELECT sample + 60, t, v FROM readings"
    )
    with notices(meters) as said:
        fit(meters, **READINGS, **POOLED | {"fit_params_grid": {"epochs": 1}})
    assert any("60 rows are copies" in text for text in said)


@pytest.mark.parametrize(
    ("order", "shown"),
    [
        ("t + 1700000000000000000", "1700000000000000009"),
        ("(t / -4.0)::float8", "-2.25"),
        ("timestamp '2024-05-01' + t * interval '1 s'", "2024-05-01 00:00:09"),
        ("date '2024-05-01' + t", "2024-05-10"),
    ],
)
def test_a_repeated_time_is_shown(meters, order, shown):
    meters.execute(
        "INSERT INTO readings VALUES (3, 9, 0);"
        f"CREATE VIEW timed AS SELECT sample, {order} AS t, v FROM readings"
    )
    with refused(meters, "22000", f'id = 3 has two readings with the same "t", {shown}'):
        fit(meters, **READINGS | {"signal_table": "timed"}, **POOLED)
