"""A forest gives the same answer by every route."""

import numpy as np
import onnxruntime
import psycopg
import pytest
import torch

from pg_automl.inference.onnx_export import to_onnx
from pg_automl.models import blobs
from pg_automl.training.predictor import Predictor
from tests.support import zoo
from tests.support.sql import evaluate, fit, refused, rows, value

SOURCES = {"boosted": "shops", "quantiles": "waves"}
FEATURES = {"boosted": "x1, x2, shop", "quantiles": "signal, setting, colour"}


@pytest.fixture(scope="module")
def fitted(new_database):
    with new_database() as dsn, psycopg.connect(dsn, autocommit=True) as db:
        db.execute(zoo.TABLES)
        db.execute("""
            CREATE TABLE shops AS
            SELECT id, nullif(id % 9, 0) * 0 + x1 AS x1, x2, 's' || id % 7 AS shop,
                   CASE WHEN id % 7 < 2 THEN 'a' WHEN x2 > 0 THEN 'b' ELSE 'c' END AS y
            FROM base;
            ALTER TABLE waves ADD y text, ADD colour text;
            UPDATE waves SET y = pace, colour = 'c' || id % 3
        """)
        for (model, source), family in zip(SOURCES.items(), ("trees", "intervals"), strict=True):
            search = "R=3, folds=2, ensemble=1, skip_last=1"
            fit(db, source, model, family=family, features=FEATURES[model], automl_params=search)
            db.execute("SELECT automl_predict(%s, %s, %s)", [model, source, f"{model}_bulk"])
        yield db


def bulk(db, model):
    found = rows(db, f"SELECT probabilities FROM {model}_bulk ORDER BY id")
    return np.array([[p for _, p in sorted(row.probabilities.items())] for row in found])


def blob(db, model):
    return value(db, "SELECT automl_export(%s, 'safetensors')", model)


@pytest.mark.parametrize("model", SOURCES)
def test_a_fit_learns(fitted, model):
    assert evaluate(fitted, model, SOURCES[model])["accuracy"] > 0.95


@pytest.mark.parametrize("model", SOURCES)
def test_a_published_model_predicts_row_by_row(fitted, model):
    fitted.execute("SELECT automl_publish(%s, %s)", [model, f"{model}_live"])
    query = f"SELECT automl_predict_proba(%s, t) AS answer FROM {SOURCES[model]} t ORDER BY id"
    found = [row.answer for row in rows(fitted, query, f"{model}_live")]
    found = [[p for _, p in sorted(chances.items())] for chances in found]
    np.testing.assert_allclose(found, bulk(fitted, model), atol=1e-6, rtol=0)


@pytest.mark.parametrize("model", SOURCES)
def test_the_torch_module_and_onnx_agree_with_sql(fitted, model):
    predictor, expected = Predictor.load(blob(fitted, model)), bulk(fitted, model)
    records = rows(fitted, f"SELECT {FEATURES[model]} FROM {SOURCES[model]} ORDER BY id")
    inputs = predictor.encode(record._asdict() for record in records)
    np.testing.assert_allclose(predictor(inputs), expected, atol=1e-6, rtol=0)

    session, feed = onnxruntime.InferenceSession(to_onnx(predictor)), {}
    for given in session.get_inputs():
        if given.name in ("signal", "lengths"):
            feed[given.name] = getattr(inputs, given.name).numpy()
        else:
            kind = str if given.type == "tensor(string)" else float
            feed[given.name] = np.array([getattr(row, given.name) for row in records], kind)
    np.testing.assert_allclose(session.run(None, feed)[0], expected, atol=1e-4, rtol=0)
    first = session.run(None, {name: values[:1] for name, values in feed.items()})[0]
    np.testing.assert_allclose(first, expected[:1], atol=1e-4, rtol=0)


def test_a_stored_forest_with_a_cycle_is_refused(fitted):
    tree = blobs.unpack("model", blob(fitted, "boosted"))
    children = tree["members"][0]["lefts"]
    children[1:3] = torch.tensor(0)
    fitted.execute("CREATE TABLE broken AS SELECT * FROM boosted WHERE is_best")
    fitted.execute("UPDATE broken SET model_weights = %s", [blobs.pack(tree)])
    with refused(fitted, "XX001", "this forest is damaged"):
        fitted.execute("SELECT automl_predict('broken', 'shops', 'nothing')")


def test_a_loss_that_trees_lack_is_named(fitted):
    with refused(fitted, "22023", "family trees cannot minimise the loss", "hinge"):
        fit(fitted, "shops", family="trees", compile_params_grid={"loss": "hinge"})
