import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pg_automl.client import AutoML
from tests.support.sql import call, evaluate, notices, rows, value
from tests.support.streams import applied, fit, refused

# Hourly, up to the evening before the clocks go forward.
METER = """
CREATE TABLE truth AS
SELECT m AS machine, timestamptz '2026-03-28 20:00' + n * interval '1 hour' AS ts,
       10 ^ m * (5 + 2 * sin(2 * pi() * n / 24 + m) + noise() / 5) AS kw,
       3 * cos(2 * pi() * n / 24) + noise() / 5 AS heat
FROM generate_series(1, 3) m, generate_series(-400, 96) n;
CREATE TABLE meter AS SELECT * FROM truth WHERE ts <= '2026-03-28 20:00'
"""


@pytest.fixture(scope="module")
def clean(shared):
    shared.execute(METER)
    forecast_fit(shared, "meter", "load", target="kw, heat", horizon=12, family="baseline, linear")
    return forecast(shared, "TABLE meter")


def forecast_fit(db, source, out="m", **arguments):
    return fit(db, source, out, **{"task": "forecast", "target": "y"} | arguments)


def forecast(db, query, model="load", **arguments):
    return applied(db, "automl_forecast", model, query, **arguments)


def test_every_series_is_continued_across_a_change_of_the_clocks(db, clean):
    truth = rows(db, """SELECT * FROM truth WHERE ts > '2026-03-28 20:00'
        AND ts <= '2026-03-29 09:00' ORDER BY 1, 2""")  # fmt: skip
    assert clean[0]._fields == (
        "machine", "ts", "step", "kw", "kw_lower", "kw_upper", "heat", "heat_lower", "heat_upper"
    )  # fmt: skip
    assert [row[:2] for row in clean] == [row[:2] for row in truth]
    assert [row.step for row in clean] == [*range(1, 13)] * 3
    assert [row.kw for row in clean] == pytest.approx([row.kw for row in truth], rel=0.2)
    assert all(row.kw_lower < row.kw < row.kw_upper for row in clean)


def test_a_backtest_beats_seasonal_naive_and_its_bands_hold(db, clean):
    options = {"since": "2026-03-28 21:00", "stride": 1}
    scores = evaluate(db, "load", "truth", options=options)
    assert scores["forecasts"] == 3 * 2 * 12 * (96 - 11)
    assert scores["mase"] < 0.9 * scores["baseline_mase"]
    assert scores["mase"] == pytest.approx(scores["held_out_mase"], rel=0.2)
    assert 0.84 < scores["coverage"] < 0.96
    assert 0.4 < evaluate(db, "load", "truth", options=options | {"level": 0.5})["coverage"] < 0.6


@settings(max_examples=4, deadline=None, derandomize=True, database=None)
@given(st.integers(-390, 80))
def test_a_backtest_scores_what_would_have_been_forecast_without_later_rows(shared, clean, hours):
    origin = f"timestamptz '2026-03-28 20:00' + {hours} * interval '1 hour'"
    since = value(shared, f"SELECT ({origin} + interval '1 hour')::text")
    with shared.transaction(force_rollback=True):
        made = forecast(shared, f"SELECT * FROM truth WHERE ts <= {origin}")
        scores = evaluate(shared, "load", "truth", options={"since": since, "stride": 1000})
    truth = {row[:2]: row.kw for row in rows(shared, "TABLE truth")}
    errors = [abs(row.kw - truth[row[:2]]) for row in made]
    assert scores["mae:kw"] == pytest.approx(sum(errors) / 36, rel=1e-5)


def test_a_new_series_is_served_and_untidiness_changes_nothing(db, clean):
    query = """SELECT machine + 10 AS machine, ts + noise() * interval '3 min' AS ts, kw, heat
        FROM (TABLE meter UNION ALL TABLE meter) twice
        UNION ALL SELECT 11, '2026-04-09', NULL, NULL ORDER BY 3"""
    found = forecast(db, query, horizon=5)
    expected = [row for row in clean if row.step <= 5]
    assert [row.ts for row in found] == [row.ts for row in expected]
    assert [row.kw for row in found] == pytest.approx([row.kw for row in expected])


def test_short_flat_and_empty_series(db, clean):
    query = """SELECT 1 AS machine, ts, 4.0 AS kw, NULL::float8 AS heat FROM meter WHERE machine = 1
        UNION ALL VALUES (2, timestamptz '2026-01-01', 50, 1), (3, '2026-01-01', NULL, NULL)"""
    with notices(db) as said:
        found = forecast(db, query)
    assert {(row.kw, row.heat) for row in found if row.machine == 1} == {(4, None)}
    assert [row.kw is not None for row in found if row.machine != 1] == [True] * 12
    assert any("no reading to continue the series '3'" in text for text in said)
    assert forecast(db, "TABLE meter LIMIT 0") == []


def test_month_ends_with_gaps_and_many_zeros(db):
    db.execute("""CREATE TABLE sales AS
        SELECT m::text AS machine, (date '2018-01-01' + n * interval '1 month')::date - 1 AS ts,
               (CASE WHEN n % 12 = 0 THEN 20 WHEN random() < 0.2 THEN 1 ELSE 0 END * m)::int AS y
        FROM generate_series(1, 8) m, generate_series(1, 70) n WHERE n > 65 OR random() > 0.05""")
    with notices(db) as said:
        forecast_fit(db, "sales", horizon=6, family="baseline, linear")
    assert any("usually 1 month apart" in text for text in said)
    found = forecast(db, "SELECT * FROM sales WHERE machine = '1'", "m")
    days = ["2023-11-30", "2023-12-31", "2024-01-31", "2024-02-29", "2024-03-31", "2024-04-30"]
    assert [row.ts for row in found] == list(map(datetime.date.fromisoformat, days))
    assert [row.y for row in found] == pytest.approx([0, 20, 0, 0, 0, 0], abs=4)
    assert min(row.y_lower for row in found) == 0


def test_hours_are_resampled_to_local_days_and_today_is_unfinished(db, clean):
    forecast_fit(db, "meter", target="kw", horizon=3, time_step="1 day", family="baseline")
    found = forecast(db, "SELECT * FROM meter WHERE machine = 1", "m", level=0.5)
    assert [row.ts.isoformat() for row in found] == [
        "2026-03-28T00:00:00+01:00",
        "2026-03-29T00:00:00+01:00",
        "2026-03-30T00:00:00+02:00",
    ]
    assert [row.kw for row in found] == pytest.approx([50] * 3, abs=4)


def test_features_known_ahead(db):
    db.execute("""
        CREATE TABLE planned AS SELECT *, 50 - 8 * price + 9 * (shelf = 'end')::int + noise() AS y
        FROM (SELECT m AS machine, n / 10.0 AS ts, 3 * random() AS price,
                     CASE WHEN random() < 0.3 THEN 'end' ELSE 'back' END AS shelf
              FROM generate_series(1, 3) m, generate_series(1, 304) n) drawn;
        CREATE VIEW sold AS SELECT * FROM planned WHERE ts <= 30;
        CREATE VIEW coming AS SELECT machine, ts, price, shelf FROM planned WHERE ts > 30;
        CREATE VIEW partly AS SELECT * FROM coming WHERE ts <> 30.3""")
    forecast_fit(db, "sold", horizon=4, features="price, shelf")
    found = forecast(db, "TABLE sold", "m", future_table="coming")
    truth = rows(db, "SELECT * FROM planned WHERE ts > 30 ORDER BY 1, 2")
    assert [row[:2] for row in found] == [row[:2] for row in truth]
    assert [row.y for row in found] == pytest.approx([row.y for row in truth], abs=4.5)
    assert forecast(db, "TABLE sold", "m", future_table="planned") == found  # its y is not read
    assert [row.feature for row in call(db, "automl_feature_importance", "m")] == ["price", "shelf"]
    with refused(db, "22023", '"price", "shelf"', "future_table"):
        forecast(db, "TABLE sold", "m")
    with refused(db, "22000", "no row for step 3 of the series '1'"):
        forecast(db, "TABLE sold", "m", future_table="partly")


def test_a_random_walk_is_forecast_by_its_last_value_and_resumes(new_database):
    with new_database() as dsn, AutoML(dsn) as automl, automl.engine.begin() as connection:
        connection.exec_driver_sql("""CREATE TABLE walk AS SELECT ts,
            sum(hashint4(ts) / 2e9) OVER (ORDER BY ts)::float8 AS y
            FROM generate_series(1, 2000) ts""")
        last = connection.exec_driver_sql("SELECT y FROM walk WHERE ts = 2000").scalar()
        connection.commit()
        automl.fit("walk", "m", task="forecast", target="y", time_col="ts", horizon=10, run=False)
        automl.run("m")
        found = automl.forecast("m", "walk")
        tried = "SELECT count(*) FROM m_info WHERE kind = 'trial'"
        with automl.engine.connect() as other:
            assert other.exec_driver_sql(tried).scalar() == 1
    assert [(row.ts, row.y) for row in found] == [(2000 + n, last) for n in range(1, 11)]
    assert found[-1].y_upper - last > 2 * (found[0].y_upper - last)


def test_a_forecast_is_published_and_a_shorter_one_is_refused_its_place(db, clean):
    call(db, "automl_publish", "load", "live")
    assert forecast(db, "TABLE meter", "live") == clean
    listed = rows(db, "SELECT task FROM automl_models WHERE model_table IN ('load', 'live')")
    assert listed == [("forecast",)] * 2
    for _ in range(2):
        call(db, "automl_forecast", "live", "meter", "kept", if_exists="append")
    assert value(db, "SELECT count(*) FROM kept") == 2 * len(clean)
    forecast_fit(db, "meter", target="kw, heat", horizon=2, family="baseline")
    with refused(db, "42804", "forecasts 2 steps, not 12"):
        call(db, "automl_publish", "m", "live")


@pytest.mark.parametrize(
    ("statement", "sqlstate", "text"),
    [
        ("automl_forecast('load', 'meter', 'o', horizon => 13)", "22023", "forecasts 12 steps"),
        ("automl_forecast('load', 'meter', 'o', level => 90)", "22023", "between 0 and 1"),
        ("automl_evaluate('load', 'meter')", "22000", "rows that the model has learnt from"),
        ("automl_predict('load', 'meter', 'o')", "42804", "Use automl_forecast"),
        ("automl_detect('load', 'meter', 'o')", "42804", "Use automl_forecast"),
        ("automl_predict_value('load', '{}')", "42804", "Use automl_forecast"),
        ("automl_drift('load', 'meter')", "42804", "Use automl_forecast"),
        ("""automl_evaluate('load', 'meter', options => '{"since": "2030-01-01"}')""",
         "22000", "since"),
        ("automl_fit('meter', 'm', task => 'forecast', target => 'kw', horizon => 2)",
         "22023", "time_col"),
    ],
)  # fmt: skip
def test_a_call_is_refused(db, clean, statement, sqlstate, text):
    with refused(db, sqlstate, text):
        db.execute(f"SELECT * FROM {statement}")
