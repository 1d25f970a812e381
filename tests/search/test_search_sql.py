"""The search methods through SQL, with real training."""

import pytest
from psycopg.rows import dict_row

COMPILE = """{'optimizer_params_list': [
    {'optimizer': 'Adam', 'lr': [1e-4, 1e-1, 'log']},
    {'optimizer': 'SGD', 'lr': [1e-3, 1, 'log'], 'momentum': [0.5, 0.99, 'log_near_one']}]}"""
MODEL = "{'depth': 1, 'width': 8, 'activation': 'relu', 'dropout': 0, 'norm': 'none'}"


@pytest.fixture
def db(db):
    db.execute(
        "CREATE TABLE points AS SELECT id, sin(id) AS a, cos(3 * id) AS b,"
        " sin(id) + cos(3 * id) > 0 AS above FROM generate_series(1, 200) id"
    )
    db.row_factory = dict_row
    return db


def fit(db, method, params, name="m", compile_grid=COMPILE, **more):
    arguments = {
        "target": "above", "automl_method": method, "automl_params": params, "random_state": 0,
        "compile_params_grid": compile_grid, "model_params_grid": MODEL, **more,
    }  # fmt: skip
    named = ", ".join(f"{key} => %({key})s" for key in arguments)
    return db.execute(
        f"SELECT * FROM automl_fit('points', '{name}', {named})", arguments
    ).fetchone()


def info(db, name="m", columns="*"):
    return db.execute(f"SELECT {columns} FROM {name}_info ORDER BY mst_key").fetchall()


@pytest.mark.parametrize("algorithm", ["rand", "tpe", "gp"])
def test_hyperopt(db, algorithm):
    params = f"num_configs=6, num_iterations=3, algorithm={algorithm}"
    result = fit(db, "HyperOpt", params, metrics_compute_frequency=2)
    rows = info(db)
    assert len({row["compile_params"] for row in rows}) == result["trials"] == 6
    for row in rows:
        assert (row["status"], row["metrics_iters"], row["s"]) == ("completed", [2, 3], None)
    assert result["score"] == min(row["score"] for row in rows)
    assert db.execute("SELECT to_regclass('m_schedule') AS t").fetchone()["t"] is None
