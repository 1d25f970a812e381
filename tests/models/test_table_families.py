"""The families for tables that are not trees, through SQL and every route of prediction."""

import json

import numpy as np
import onnxruntime
import pytest

from pg_automl.inference.onnx_export import to_onnx
from pg_automl.training.predictor import Predictor
from tests.support.sql import fit, rows, value

MODERN = {"periodic": 2, "bins": 16, "fill_bins": True, "scale_rate": 4, "init": "he", "width": 16}


@pytest.mark.parametrize(
    ("family", "keys"), [("linear", {"bins": 32}), ("gaussian_process", {}), ("mlp", MODERN)]
)
def test_a_bag_learns_a_curve_and_all_routes_agree(db, family, keys):
    db.execute(
        """SELECT setseed(0.5);
        CREATE TABLE base AS
        SELECT id, x, kind, abs(x) + (kind = 'a')::int AS y
        FROM (SELECT id, 2 * random() - 1 AS x, (ARRAY['a', 'b', 'c'])[1 + id % 3] AS kind
              FROM generate_series(1, 300) id) t"""
    )
    grids = {"model_params_grid": json.dumps(keys), "fit_params_grid": '{"epochs": 10}'}
    grids["compile_params_grid"] = '{"optimizer": "Adam(lr=0.02)"}'
    search = {"automl_params": "R=3, skip_last=1, folds=2", "id_col": "id"}
    fit(db, family=family, features="x, kind", **grids, **search)
    db.execute("SELECT automl_predict('m', 'base', 'bulk')")
    query = """SELECT x, kind, b.y, bulk.y AS bulk, automl_predict_value('m', b) AS single
               FROM base b JOIN bulk USING (id) ORDER BY id LIMIT 50"""
    x, kind, y, bulk, single = map(np.array, zip(*rows(db, query), strict=True))
    assert np.abs(bulk - y).mean() < 0.08  # the best straight line is off by 0.25
    assert single == pytest.approx(bulk, abs=1e-5)
    predictor = Predictor.load(value(db, "SELECT automl_export('m', 'safetensors')"))
    (exported,) = onnxruntime.InferenceSession(to_onnx(predictor)).run(None, {"x": x, "kind": kind})
    assert exported == pytest.approx(bulk, abs=1e-4)
