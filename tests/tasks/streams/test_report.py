"""The report of a model of a stream."""

import re

import pytest

from pg_automl.client import AutoML
from tests.support.sql import value

# `wear` needs the last eight readings, and `hum` of the first machine sticks at the end.
MILL = """
CREATE TABLE mill AS
SELECT *, avg(load) OVER (PARTITION BY "<b>unit" ORDER BY ts ROWS 7 PRECEDING) AS wear
FROM (SELECT '<b>' || m AS "<b>unit", timestamptz '2026-01-01' + n * interval '1 hour' AS ts,
             noise() AS load, 3 * sin(2 * pi() * n / 24) + noise() / 5 AS hum
      FROM generate_series(1, 5) m, generate_series(1, 500) n) drawn;
CREATE VIEW stuck AS
SELECT "<b>unit", ts, load,
       CASE WHEN "<b>unit" = '<b>1' AND ts > '2026-01-21' THEN 30 ELSE hum END AS hum
FROM mill
"""
CHEAP = {"family": "linear", "random_state": 0}
STREAM = {"series_col": '"<b>unit"', "time_col": "ts"} | CHEAP


@pytest.fixture(scope="module")
def automl(shared):
    shared.execute(MILL)
    with AutoML(shared.info.dsn) as client:
        yield client


def part(page, name):
    return re.search(f'<section id="{name}">(.*?)</section>', page, re.DOTALL)[1]


def test_a_reading_is_reported_with_its_history(automl, shared):
    automl.fit("mill", "wear_model", target="wear", **STREAM)
    page = automl.report("wear_model")
    assert part(page, "series").count('<polyline class="winner"') == 4 and "<b>" not in page
    assert "Nothing was left out" in page
    automl.predict_into("wear_model", "mill", "worn")
    largest = value(shared, """SELECT max(abs(m.wear - w.wear)) FROM mill m
        JOIN worn w USING ("<b>unit", ts)""")  # fmt: skip
    worst = re.findall('<td class="number">(.*?)<', part(page, "worst"))[2]
    assert abs(float(worst)) <= largest * 1.001


def test_rows_without_a_time_are_among_what_was_left_out(automl, shared):
    shared.execute("""CREATE VIEW undated AS SELECT "<b>unit", load, wear,
        nullif(ts, '2026-01-05') AS ts FROM mill""")  # fmt: skip
    with pytest.warns(UserWarning, match="which are skipped"):
        automl.fit("undated", "dated_model", target="wear", **STREAM)
    assert "is NULL in 5 rows, which are skipped" in part(automl.report("dated_model"), "left-out")


def test_a_detector_says_that_it_learnt_from_a_sample(automl, shared):
    shared.execute("""CREATE TABLE many AS SELECT noise() AS load, noise() AS hum
        FROM generate_series(1, 45500)""")  # fmt: skip
    automl.fit("many", "sampled", task="anomaly", **CHEAP)
    assert "a sample: 45,000 of the 45,500 rows" in part(automl.report("sampled"), "left-out")


def test_a_forecast_is_drawn_with_its_band_and_its_worst_series_are_listed(automl, shared):
    shared.execute("""CREATE VIEW early AS SELECT * FROM mill WHERE ts < '2026-01-19';
        CREATE VIEW shaken AS SELECT "<b>unit", ts,
            hum + CASE WHEN "<b>unit" = '<b>4' THEN 3 * load ELSE 0 END AS hum FROM mill""")
    automl.fit("early", "hum_model", task="forecast", target="hum", horizon=12, **STREAM)
    page = automl.report("hum_model", "shaken")
    assert "Forecasts hum in" in page and "seasonal naive" in part(page, "quality")
    bands = re.findall('<polygon class="promoted" points="(.*?)"', part(page, "series"))
    assert [len(band.split()) for band in bands] == [2 * 12] * 4
    assert re.findall("<tr><td>(.*?)</td>", part(page, "worst"))[0] == "&lt;b&gt;4"
    assert "has learnt from" not in page and "constant guess" not in page
    page = automl.report("hum_model", "early")
    assert "no forecast to score" in part(page, "quality")
    assert "has learnt from them" in part(page, "series")


def test_alarms_are_drawn_on_the_channel_that_caused_them(automl):
    automl.fit("mill", "normal", task="anomaly", features="load, hum", **STREAM)
    first = part(automl.report("normal", "stuck"), "series").split('role="img"')[1]
    assert "hum of &lt;b&gt;1" in first and first.count(", for hum<") >= 20


def test_a_detector_of_plain_rows_lists_the_strangest(automl):
    automl.fit("mill", "plain", task="anomaly", features="load, hum", **CHEAP)
    assert part(automl.report("plain", "stuck"), "series").count("<td>hum</td>") == 8
