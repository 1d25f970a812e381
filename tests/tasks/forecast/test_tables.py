"""Tables as people keep them, through SQL."""

import datetime

import pytest

from tests.support.sql import call, evaluate, notices, rows, value
from tests.support.streams import applied, fit, refused

CHEAP = {"task": "forecast", "target": "y", "family": "baseline", "automl_params": "R=3"}


def forecast(db, query, model="m", **arguments):
    return applied(db, "automl_forecast", model, query, **arguments)


def test_a_table_of_sales_is_asked_about_and_then_adds_up(db):
    db.execute("""CREATE TABLE sales AS SELECT machine, date '2025-01-01' + n AS ts, 1 AS y
        FROM generate_series(1, 60) machine, generate_series(0, 199) n WHERE random() < 0.12""")
    with refused(db, "22000", "could mean zero", "missing_steps => 'zero'"):
        fit(db, "sales", "m", horizon=14, **CHEAP)
    fit(db, "sales", "m", horizon=14, missing_steps="Zero", holidays="US", **CHEAP)
    found = forecast(db, "TABLE sales")
    assert {row.ts for row in found if row.step == 1} == {datetime.date(2025, 7, 20)}
    assert sum(row.y for row in found) == pytest.approx(60 * 14 * 0.12, rel=0.25)

    past = forecast(db, "TABLE sales", since="2025-06-22")
    assert len(past) == 60 * 28
    assert sum(row.y_actual for row in past) == value(
        db, "SELECT sum(y) FROM sales WHERE ts >= '2025-06-22'"
    )
    scores = call(
        db, "automl_evaluate", "m", "sales", options={"since": "2025-06-22", "by": "machine"}
    )
    errors = [abs(row.y - row.y_actual) for row in past if row.machine == 7]
    assert {row[:2]: row[2] for row in scores}["mae", "7"] == pytest.approx(sum(errors) / 28)

    db.execute("""CREATE TABLE range AS SELECT machine, date '2025-07-19' + n AS ts
        FROM generate_series(2, 61) machine, generate_series(1, 14) n""")
    with notices(db) as said:
        found = forecast(db, "TABLE sales", future_table="range")
    assert {row.machine for row in found} == set(range(2, 62))
    assert sum(row.y for row in found if row.machine == 61) == pytest.approx(14 * 0.12, rel=0.5)
    assert any("left out: the series '1'" in text for text in said)


@pytest.mark.parametrize(
    ("time", "time_step"),
    [
        ("to_char(date '2018-01-01' + n * interval '1 month', 'YYYYMM')::int", "1 month"),
        ("to_char(date '2023-12-22' + n, 'YYYYMMDD')::numeric(8)", None),
        ("1700000000123456789 + n * 1000000000::int8", None),
        ("(1700000000123456789 + n)::numeric(19)", None),
        ("1700000000123457 + n * 1000::float8", None),
    ],
)
def test_numbered_times_are_continued_and_backtested_exactly(db, time, time_step):
    db.execute(f"""CREATE TABLE whole AS SELECT n, {time} AS ts, 9 + noise() AS y
        FROM generate_series(0, 73) n; CREATE VIEW past AS SELECT * FROM whole WHERE n < 70""")
    fit(db, "past", "m", series_col=None, horizon=4, time_step=time_step, **CHEAP)
    coming = [row.ts for row in rows(db, "SELECT ts FROM whole WHERE n >= 70 ORDER BY n")]
    assert [row.ts for row in forecast(db, "TABLE past")] == coming
    assert evaluate(db, "m", "whole")["forecasts"] == 4
    since = {"since": int(coming[1]), "horizon": 1}
    assert evaluate(db, "m", "whole", options=since)["forecasts"] == 3


def test_models_are_compared_on_the_same_later_steps_and_only_if_alike(db):
    db.execute("""CREATE TABLE whole AS SELECT n, date '2023-01-02' + n AS ts,
        100 + 20 * noise() AS y FROM generate_series(0, 399) n;
        CREATE VIEW early AS SELECT * FROM whole WHERE n < 300;
        CREATE VIEW later AS SELECT * FROM whole WHERE n < 350""")
    one = CHEAP | {"series_col": None}
    fit(db, "early", "short", horizon=2, **one)
    fit(db, "later", "long", horizon=9, **one)
    fit(db, "early", "weekly", horizon=2, time_step="7 days", **one)
    call(db, "automl_publish", "short", "live")
    with refused(db, "42804", "steps of 7 days, and the published one steps of 1 day"):
        call(db, "automl_promote", "weekly", "live", "whole")
    (contest,) = call(db, "automl_promote", "long", "live", "whole", metric="mae")
    terms = {"since": value(db, "SELECT ts::text FROM whole WHERE n = 350"), "horizon": 2}
    scores = [evaluate(db, model, "whole", options=terms) for model in ("long", "short")]
    assert [each["forecasts"] for each in scores] == [50, 50]
    assert [contest.candidate, contest.incumbent] == [each["mae"] for each in scores]


@pytest.mark.parametrize(
    ("arguments", "sqlstate", "text"),
    [
        ({"missing_steps": "none"}, "22023", "missing_steps"),
        ({"holidays": "Narnia"}, "22023", "no country or region"),
        ({"horizon": 10_001}, "54000", "10,000"),
        ({"task": "regression", "horizon": None, "holidays": "US"}, "22023", "is for task"),
    ],
)
def test_an_argument_is_refused(db, arguments, sqlstate, text):
    db.execute("""CREATE TABLE sales AS SELECT 1 AS machine, date '2025-01-01' + n AS ts, n AS y
        FROM generate_series(0, 49) n""")
    with refused(db, sqlstate, text):
        fit(db, "sales", "m", **CHEAP | {"horizon": 2} | arguments)
