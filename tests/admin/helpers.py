"""The smallest search that makes a model, and waiting."""

import time


def create_points(db):
    db.execute(
        "CREATE TABLE points AS SELECT id, sin(id) AS x, cos(3 * id) AS y,"
        " CASE WHEN sin(id) > 0 THEN 'up' ELSE 'down' END AS side FROM generate_series(1, 200) id"
    )


def fit(db, model="model", params="R=3", run=True):
    db.execute(
        "SELECT * FROM automl_fit('points', %s, target => 'side', automl_params => %s,"
        " random_state => 0, run => %s)",
        [model, params, run],
    )


def predictions(db, model="model"):
    with db.transaction(force_rollback=True):
        db.execute("SELECT automl_predict(%s, 'points', 'predicted')", [model])
        rows = db.execute("SELECT id, side, confidence FROM predicted ORDER BY id").fetchall()
    assert len(rows) == 200
    return rows


def one(db, query, *values):
    return db.execute(query, values or None).fetchone()[0]


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return found
