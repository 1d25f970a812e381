"""Cycles, trend and gaps."""

import numpy as np
import pytest

from tests.support.preparing import prepare
from tests.support.routes import ROUTES, bulk, by_onnx, column, load, onnx_session, records
from tests.support.sql import evaluate, fit, notices

EVENTS = """
SELECT setseed(0.3);
CREATE TABLE events AS
SELECT *, 4 * (extract(hour FROM at) BETWEEN 9 AND 11)::int
          + 2 * (extract(isodow FROM at) > 5)::int
          + extract(epoch FROM done - at)::float8 / 86400 AS y
FROM (SELECT id, at, at + random() * interval '3 days' AS done
      FROM (SELECT id, timestamptz '2021-01-01' + random() * interval '1400 days' AS at
            FROM generate_series(1, 1500) id) started) ended;
CREATE VIEW past AS SELECT * FROM events WHERE at < '2024-01-01';
CREATE VIEW future AS SELECT * FROM events WHERE at >= '2024-01-01'
"""
TREES = {"family": "trees", "automl_params": "R=3, folds=1, ensemble=1"}
EPOCHS = {name: f"date_part('epoch', {name})" for name in ("at", "done")}


@pytest.fixture(scope="module")
def events(module_db):
    """A model of local working hours, weekends and a delay."""
    module_db.execute("SET TimeZone = 'America/New_York'")
    module_db.execute(EVENTS)
    fit(module_db, "past", **TREES)


def test_trees_carry_hours_weekdays_and_gaps_into_a_later_year(events, shared):
    assert evaluate(shared, source="future")["r2"] > 0.98


def test_a_network_does_too(events, shared):
    fit(shared, "past", "net", family="mlp", automl_params="R=9, folds=1, ensemble=1")
    assert evaluate(shared, "net", "future")["r2"] > 0.8


def test_every_route_reads_an_instant_in_the_zone_of_the_fit(events, shared):
    shared.execute("UPDATE events SET at = NULL WHERE id % 50 = 0")
    shared.execute("UPDATE events SET done = 'infinity' WHERE id % 70 = 0")
    shared.execute("CREATE VIEW finite AS SELECT * FROM future WHERE isfinite(done) AND id < 700")
    expected = bulk(shared, "m", "events"), bulk(shared, "m", "finite")
    shared.execute("SET LOCAL TimeZone = 'Asia/Kathmandu'")
    found = by_onnx(shared, onnx_session(shared, "m"), "events", **EPOCHS)
    np.testing.assert_allclose(found, expected[0], atol=1e-4)
    for route in ROUTES:
        np.testing.assert_allclose(route(shared, "m", "finite"), expected[1], atol=1e-4)


def test_python_reads_a_naive_time_in_the_zone_of_the_fit(events, shared):
    model, rows = load(shared, "m"), records(shared, "past")[:50]
    naive = [row | {name: row[name].replace(tzinfo=None) for name in EPOCHS} for row in rows]
    assert model.predict(naive) == model.predict(rows)


@pytest.mark.parametrize("zone", ["Australia/Lord_Howe", "Africa/Casablanca", "UTC+3:30"])
def test_the_stored_zone_is_the_server_s(events, shared, zone):
    shared.execute(f"SET LOCAL TimeZone = '{zone}'")
    fit(shared, "future", "zoned", family="linear", features="at")
    stored = load(shared, "zoned").encoder.inputs[0].zone
    times = "FROM generate_series(0, 4e9, 200003) s"
    offsets = column(shared, f"SELECT date_part('timezone', to_timestamp(s)) {times}")
    assert list(map(stored.offset_at, column(shared, f"SELECT s {times}"))) == offsets.tolist()


@pytest.mark.parametrize(
    ("course", "seasonal"),
    [("cos(2 * pi() * (day - 40) / 365.25)", True), ("least(day, 315) / 100.0", False)],
)
def test_under_a_year_of_rows_is_a_season_only_if_it_rises_and_falls(shared, course, seasonal):
    shared.execute(f"""
        SELECT setseed(0.1);
        CREATE TABLE days AS
        SELECT id, date '2022-07-01' + day AS d, {course} + random() / 5 AS y
        FROM generate_series(0, 1799) id, LATERAL (SELECT id / 3 AS day) days;
        CREATE VIEW early AS SELECT * FROM days WHERE id < 3 * 320;
        CREATE VIEW late AS SELECT * FROM days WHERE id > 3 * 370""")
    with notices(shared) as said:
        fit(shared, "early", "dated", **TREES)
    assert any("taken for a season" in notice for notice in said) == seasonal
    assert evaluate(shared, "dated", "late")["rmse"] < 0.15


@pytest.mark.parametrize(
    ("season", "cycles"), [(0, ("week", "month")), (2, ("week", "month", "year"))]
)
def test_under_two_years_a_trend_alone_gives_no_season(season, cycles):
    days = np.arange(450)
    y = days / 125 + season * np.sin(days / 58) + np.random.default_rng(0).normal(0, 0.1, 450)
    dates = (np.datetime64("2023-01-01") + days).astype(str)
    (item,) = prepare({"d": dates}, {"y": y}).encoder.inputs
    assert (item.cycles, item.trend) == (cycles, True)


def test_the_day_of_the_month_shows_a_pay_day(shared):
    shared.execute("""
        CREATE TABLE spending AS
        SELECT id, d, (extract(day FROM d) >= 25)::int + random() / 10 AS y
        FROM generate_series(0, 299) id, LATERAL (SELECT date '2023-01-01' + id AS d) days;
        CREATE VIEW paid AS SELECT * FROM spending WHERE id < 170;
        CREATE VIEW unpaid AS SELECT * FROM spending WHERE id >= 170""")
    fit(shared, "paid", "monthly", **TREES)
    assert evaluate(shared, "monthly", "unpaid")["r2"] > 0.8


def test_a_time_of_day_is_a_cycle_and_an_interval_is_not(shared):
    shared.execute("""
        CREATE VIEW clock AS SELECT id, time '0:00' + id * interval '7 minutes' AS t,
            id % 7 * interval '9 hours' AS i, cos(id * 7 * pi() / 720) AS y
        FROM generate_series(1, 200) id""")
    fit(shared, "clock", "timed", family="linear", model_params_grid={"bins": 0})
    assert [item.cycles for item in load(shared, "timed").encoder.inputs] == [("day",), ()]
    assert evaluate(shared, "timed", "clock")["r2"] > 0.999
