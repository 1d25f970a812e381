"""One model's predictions for one table, by each route. The target is `y`, and the id is `id`."""

import warnings

import numpy as np
import onnxruntime
from psycopg.rows import dict_row

from pg_automl.inference.onnx_export import to_onnx
from pg_automl.training.predictor import Predictor
from tests.support.sql import TINY_MLP, call, fit, rows, value

QUICK = {
    "family": "mlp",
    "model_params_grid": TINY_MLP,
    "automl_method": "hyperopt",
    "automl_params": "num_configs=1, num_iterations=1",
}
SIGNAL_NET = {"family": "signal_net", "model_params_grid": {"preset": "pooled"}}


def quick_fit(db, source, out, **arguments):
    """One tiny network. It need not be good to show that its inputs have changed."""
    return fit(db, source, out, **QUICK | arguments)


def load(db, model):
    return Predictor.load(value(db, f"SELECT model_weights FROM {model} WHERE is_best"))


def column(db, query):
    return np.array([row[0] for row in rows(db, query)], float)


def bulk(db, model, source):
    call(db, "automl_predict", model, source, "by_bulk")
    found = column(db, "SELECT y FROM by_bulk ORDER BY id")
    db.execute("DROP TABLE by_bulk")
    return found


def row_wise(db, model, source):
    return column(db, f"SELECT automl_predict_value('{model}', t) FROM {source} t ORDER BY id")


def records(db, source):
    return db.cursor(row_factory=dict_row).execute(f"TABLE {source} ORDER BY id").fetchall()


def client(db, model, source):
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return np.array([row["y"] for row in load(db, model).predict(records(db, source))])


ROUTES = (bulk, row_wise, client)


def onnx_session(db, model):
    return onnxruntime.InferenceSession(to_onnx(load(db, model)))


def by_onnx(db, session, source, **expressions):
    """An input is its column, unless `expressions` has SQL for it."""
    feed = {}
    for given in session.get_inputs():
        expression = expressions.get(given.name, given.name)
        if given.type == "tensor(string)":
            query = f"SELECT coalesce({expression}::text, '') FROM {source} ORDER BY id"
            feed[given.name] = np.array([row[0] for row in rows(db, query)])
            continue
        cast = "float8[]" if given.shape[1:] else "float8"
        values = column(db, f"SELECT ({expression})::{cast} FROM {source} ORDER BY id")
        with np.errstate(over="ignore"):
            feed[given.name] = values.astype("f8" if "double" in given.type else "f4")
    return session.run(["y"], feed)[0]


def warned(said):
    return [notice for notice in said if notice.startswith("WARNING")]
