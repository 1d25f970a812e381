"""madlib_keras_evaluate, madlib_keras_predict and madlib_keras_predict_byom."""

import json

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.datasets import load_iris

from tests.support.madlib import COMPILE, FIT, SPECIES, dense

FLAT = np.random.default_rng(0).normal(size=15).astype("<f4")
EXPECTED = softmax(load_iris().data / 2 @ FLAT[:12].reshape(4, 3) + FLAT[12:], axis=1)
STILL = "loss='categorical_crossentropy', optimizer='SGD(lr=0)', metrics=['accuracy']"
INPUT = ("iris_data", "id", "attributes", "out")


@pytest.fixture
def model(madlib):
    """Table m holds FLAT, which is also model 3 of the library; features are halved."""
    madlib.load_keras_model("library", dense(3), FLAT.tobytes())
    madlib.training_preprocessor_dl("iris_data", "halved", "class_text", "attributes", 64, 2.0)
    madlib.madlib_keras_fit("halved", "m", "library", 3, STILL, FIT, 1)


def probabilities(madlib):
    return np.reshape(madlib.column("SELECT prob FROM out ORDER BY id, class_value"), (150, -1))


def test_evaluate(madlib, model):
    madlib.madlib_keras_evaluate("m", "halved", "out")
    truth = load_iris().target
    assert list(madlib.row("out").items()) == [
        ("loss", pytest.approx(-np.log(EXPECTED[np.arange(150), truth]).mean(), rel=1e-5)),
        ("metric", pytest.approx((EXPECTED.argmax(1) == truth).mean())),
        ("metrics_type", ["accuracy"]),
        ("loss_type", "categorical_crossentropy"),
    ]
    madlib.refuses("mst_key", "madlib_keras_evaluate", "m", "halved", "other", False, 1)
    madlib.refuses("preprocessor_dl", "madlib_keras_evaluate", "m", "iris_data", "other")


def test_every_probability(madlib, model):
    madlib.madlib_keras_predict("m", *INPUT)
    assert madlib.columns("out") == [
        *("id integer", "class_name text", "class_value text"),
        *("prob double precision", "rank integer"),
    ]
    np.testing.assert_allclose(probabilities(madlib), EXPECTED, atol=1e-5)
    ranked = madlib.column("SELECT class_value FROM out WHERE id = 1 ORDER BY rank")
    assert ranked == [SPECIES[index] for index in np.argsort(-EXPECTED[0])]
    assert madlib.value("SELECT DISTINCT class_name FROM out") == "class_text"


def test_each_pred_type(madlib, model):
    for pred_type, count in (
        ("response", 150),
        (2, 300),
        (0.2, (EXPECTED > 0.2).sum()),
        (None, 450),
    ):
        madlib.madlib_keras_predict("m", *INPUT, pred_type)
        assert madlib.value("SELECT count(*) FROM out") == count
        assert ("rank integer" in madlib.columns("out")) == (pred_type != "response")
        madlib.run("DROP TABLE out")
    for pred_type in ("best", 0, 1.0, -0.5):
        madlib.refuses("pred_type", "madlib_keras_predict", "m", *INPUT, pred_type)


def test_predict_refuses(madlib, model):
    predict = "madlib_keras_predict"
    madlib.refuses("packed", predict, "m", "halved", "buffer_id", "attributes", "out")
    madlib.refuses("mst_key", predict, "m", *INPUT, mst_key=1)
    madlib.refuses("nothing", predict, "m", "iris_data", "id", "nothing", "out")
    madlib.run("UPDATE iris_data SET attributes = attributes[:3]")
    madlib.refuses(r"\[3\].*\[4\]|\[4\].*\[3\]", predict, "m", *INPUT)
    madlib.run("ALTER TABLE m DROP model_arch")
    madlib.refuses("model_arch", predict, "m", *INPUT)


def test_an_omitted_mst_key_is_the_winner(madlib):
    madlib.load_model_selection_table("library", "mst", [1], [STILL, COMPILE], ["epochs=10"])
    madlib.madlib_keras_fit_multiple_model("packed", "m", "mst", 1, False)
    losses = madlib.column("SELECT training_loss_final FROM m_info ORDER BY mst_key")
    for key, loss in ((None, min(losses)), (1, losses[0]), (2, losses[1])):
        madlib.madlib_keras_evaluate("m", "packed", f"out_{key}", None, key)
        assert madlib.row(f"out_{key}")["loss"] == pytest.approx(loss, rel=1e-5)
    madlib.refuses("mst_key 7", "madlib_keras_predict", "m", *INPUT, mst_key=7)


def test_a_null_class_is_sql_null(madlib):
    madlib.run("CREATE TABLE t AS SELECT id, attributes, nullif(id % 2, 0) AS y FROM iris_data")
    madlib.training_preprocessor_dl("t", "p", "y", "attributes", num_classes=[3])
    madlib.madlib_keras_fit("p", "m", "library", 1, COMPILE, FIT, 1)
    madlib.madlib_keras_predict("m", *INPUT)
    assert madlib.column("SELECT class_value FROM out WHERE id = 1 ORDER BY 1") == ["1", None]


def test_bring_your_own_model(madlib):
    madlib.load_keras_model("library", dense(3), FLAT.tobytes())
    byom = ("library", 3, *INPUT)
    madlib.madlib_keras_predict_byom(*byom, "prob", None, [SPECIES], 2.0)
    np.testing.assert_allclose(probabilities(madlib), EXPECTED, atol=1e-5)
    assert madlib.value("SELECT DISTINCT class_name FROM out") == "dependent_var"
    madlib.run("DROP TABLE out")
    madlib.refuses("class_values", "madlib_keras_predict_byom", *byom, class_values=[["a", "b"]])
    madlib.refuses("weights", "madlib_keras_predict_byom", "library", 1, *INPUT)
    madlib.madlib_keras_predict_byom(*byom, 3)
    assert madlib.column("SELECT DISTINCT class_value FROM out ORDER BY 1") == ["0", "1", "2"]


def test_a_trained_model_s_weights_can_be_brought_too(madlib, model):
    madlib.run("SELECT madlib.load_keras_model('library', model_arch, model_weights) FROM m")
    madlib.madlib_keras_predict_byom("library", 4, *INPUT, normalizing_const=2.0)
    np.testing.assert_allclose(probabilities(madlib), EXPECTED, atol=1e-5)


def test_regression_and_soft_labels(madlib):
    madlib.run("CREATE TABLE t AS SELECT id, attributes, ARRAY[0.25, 0.5] AS y FROM iris_data")
    madlib.training_preprocessor_dl("t", "p", "y", "attributes", None, 10.0)
    madlib.load_keras_model("library", dense(2, last="linear"))
    madlib.madlib_keras_fit(
        "p", "m", "library", 3, "loss=mse, optimizer=SGD(lr=0.5)", "epochs=60", 1
    )
    madlib.madlib_keras_predict("m", *INPUT)
    np.testing.assert_allclose(probabilities(madlib).mean(0), [0.25, 0.5], atol=0.02)


def test_two_inputs_and_two_outputs(madlib):
    def node(kind, name, *sources, **config):
        inbound = [[[source, 0, 0, {}] for source in sources]] if sources else []
        return {"class_name": kind, "name": name, "config": config, "inbound_nodes": inbound}

    layers = [
        node("InputLayer", "a", batch_input_shape=[None, 4]),
        node("InputLayer", "b", batch_input_shape=[None, 1]),
        node("Concatenate", "both", "a", "b"),
        node("Dense", "y", "both", units=3, activation="softmax"),
        node("Dense", "z", "both", units=2, activation="softmax"),
    ]
    ends = {"input_layers": [["a", 0, 0], ["b", 0, 0]], "output_layers": [["y", 0, 0], ["z", 0, 0]]}
    arch = {
        "class_name": "Model",
        "keras_version": "2.2.4-tf",
        "config": {"layers": layers, **ends},
    }
    madlib.load_keras_model("library", json.dumps(arch))
    madlib.run(
        "CREATE TABLE t AS SELECT *, ARRAY[id % 2 * 9] AS hint, id % 2 AS odd FROM iris_data"
    )
    madlib.training_preprocessor_dl("t", "p", "class_text, odd", "attributes, hint")
    madlib.madlib_keras_fit("p", "m", "library", 3, COMPILE, "epochs=30", 1)
    assert madlib.row("m_summary")["num_classes"] == [3, 2]
    madlib.madlib_keras_evaluate("m", "p", "scores")
    madlib.madlib_keras_predict("m", "t", "id", "attributes, hint", "out", "response")
    right = "SELECT count(*) FROM out WHERE class_name = 'odd' AND class_value = (id % 2)::text"
    assert (madlib.value("SELECT count(*) FROM out"), madlib.value(right)) == (300, 150)
