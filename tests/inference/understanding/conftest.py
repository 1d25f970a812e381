"""Models of data whose truth is known. `a` counts most, `b` and `kind` a little, `noise` never."""

import psycopg
import pytest

from tests.support.sql import fit

DRAW = """
CREATE TABLE {name} AS
SELECT *, 3 * a + b + (kind = 'x')::int + error * (0.1 + a) AS amount,
       a + 0.5 * error > 1.05 AS rare,
       CASE WHEN a + 0.3 * error > 1 THEN 'high' WHEN b > 0.8 THEN 'mid' ELSE 'low' END AS grade
FROM (SELECT id, random() AS a, random() AS b, random() AS noise,
             (ARRAY['x', 'y', 'z'])[1 + floor(3 * random())] AS kind,
             random() + random() + random() - 1.5 AS error
      FROM generate_series(1, {rows}) id) drawn
"""
SMALL = {
    "features": "a, b, noise, kind",
    "family": "linear, trees",
    "automl_params": "R=3, folds=3, ensemble=3",
}


@pytest.fixture(scope="package")
def known_dsn(new_database):
    with new_database() as dsn, psycopg.connect(dsn, autocommit=True) as db:
        db.execute("SELECT setseed(0.25)")
        db.execute(DRAW.format(name="past", rows=1200))
        db.execute(DRAW.format(name="future", rows=2000))
        fit(db, "past", "amounts", target="amount", **SMALL)
        fit(db, "past", "alarms", target="rare", objective="f1:true", **SMALL)
        fit(db, "past", "grades", target="grade", objective="balanced_accuracy", **SMALL)
        yield dsn


@pytest.fixture
def known(known_dsn):
    with psycopg.connect(known_dsn, autocommit=True) as db:
        yield db
