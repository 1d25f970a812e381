import psycopg
import pytest

from pg_automl.admin import extension
from pg_automl.client import AutoML
from tests.support.names import HOSTILE, MODEL

BASE = """
CREATE TABLE base AS
SELECT id, x1 AS "X 1", x2, x1 - x2 AS gap, ARRAY[x1, x2] AS v,
       CASE WHEN x1 + x2 > 0 THEN %s ELSE 'plain' END AS label
FROM (SELECT id, random() * 4 - 2 AS x1, random() * 4 - 2 AS x2 FROM generate_series(1, 200) id) t
"""


@pytest.fixture(scope="package")
def searched_dsn(new_database):
    """Two searches with awkward names, where the extension is in a schema off the search path."""
    with new_database(with_extension=False) as dsn:
        with psycopg.connect(dsn, autocommit=True) as db:
            extension.create(db, "ML :tools")
            db.execute("SELECT setseed(0)")
            db.execute(BASE, [HOSTILE])
        with AutoML(dsn) as automl:
            common = {"features": ["X 1", "x2"], "random_state": 1}
            automl.fit(
                "base", MODEL, target="label", objective="accuracy", description=HOSTILE,
                automl_params={"R": 9}, **common,
            )  # fmt: skip
            grid = {"optimizer_params_list": [{"optimizer": "SGD", "lr": [0.05, 1e12]}]}
            automl.fit(
                "base", "gaps", target="gap, v", compile_params_grid=grid, automl_method="hyperopt",
                automl_params="num_configs=6, num_iterations=3, algorithm=rand", **common,
            )  # fmt: skip
        yield dsn


@pytest.fixture
def automl(searched_dsn):
    with AutoML(searched_dsn) as client:
        yield client


@pytest.fixture
def searched(searched_dsn):
    with psycopg.connect(searched_dsn, autocommit=True) as db:
        yield db
