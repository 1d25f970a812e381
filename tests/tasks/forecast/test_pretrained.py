"""Chronos-2, the real network, as a member of a forecast's search."""

import numpy as np
import psycopg
import pytest

from pg_automl.models.forecasters.chronos import load_chronos
from tests.support.sandboxes import temporary_sandbox
from tests.support.series import seasonal
from tests.support.sql import call, refused, rows, value
from tests.support.streams import applied, fit

CHRONOS = "amazon/chronos-2"
VALUES = np.array([seasonal(54, level=100.0 * level, seed=level) for level in (1, 2)])
ROLES = {"task": "forecast", "target": "y", "horizon": 6, "family": "baseline"}


def load(db):
    """Load all but the last six steps."""
    db.execute("CREATE TABLE past (machine int, ts int, y float8)")
    for (machine, ts), y in np.ndenumerate(VALUES[:, :48]):
        db.execute("INSERT INTO past VALUES (%s, %s, %s)", [machine, ts, y])


def test_a_feature_known_ahead_reaches_it():
    offers = (np.random.default_rng(0).random(70) < 0.3).astype(float)
    values = seasonal(70, trend=0) + 100 * offers
    found = load_chronos(CHRONOS).predict(values[None, :64], offers[None, None], 6, median=False)
    assert offers[64:].any() and found[0] == pytest.approx(values[64:], abs=25)


def test_it_joins_the_search_and_its_stored_model_forecasts_as_it_does(db):
    with (
        temporary_sandbox(segments=1, allow_pretrained=[CHRONOS]) as sandbox,
        psycopg.connect(sandbox.dsn, autocommit=True) as own,
    ):
        load(own)
        fit(own, "past", "m", pretrained=CHRONOS, **ROLES)
        scores = dict(rows(own, "SELECT params->>'method', score FROM m_info WHERE kind = 'trial'"))
        assert scores["chronos"] < scores["last"] / 2 and scores["chronos"] != scores["linear_map"]
        key = value(own, "SELECT min(mst_key) FROM m_info WHERE params->>'method' = 'chronos'")
        call(own, "automl_publish", "m", "alone", mst_key=key)
        found = applied(own, "automl_forecast", "alone", "TABLE past")
        blob = value(own, "SELECT model_weights FROM alone")
    expected = load_chronos(CHRONOS).predict(VALUES[:, :48], np.empty((2, 0, 54)), 6, median=False)
    assert [row.y for row in found] == pytest.approx(expected.ravel(), rel=1e-4)
    assert expected == pytest.approx(VALUES[:, 48:], rel=0.1)

    # The usual service allows no network, whatever a stored model names.
    load(db)
    db.execute(
        "CREATE TABLE copied AS SELECT %s::bytea AS model_weights, '{}'::json AS model_arch", [blob]
    )
    with refused(db, "42501", "not allowed"), db.transaction():
        call(db, "automl_forecast", "copied", "past", "o")
    with refused(db, "42501", "not allowed"), db.transaction():
        fit(db, "past", "m", pretrained=CHRONOS, **ROLES)
