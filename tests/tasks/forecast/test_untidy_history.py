"""A bad value, a past shock, a short past or a flat one leaves a forecast about as it should be."""

import numpy as np
import pytest

from tests.support.sql import rows
from tests.support.streams import applied, fit

MONTHS = """
CREATE TABLE {} AS
SELECT machine, (date '2019-01-01' + n * interval '1 month')::date AS ts, n,
       10 ^ (machine % 3) * (100 + 30 * sin(2 * pi() * n / 12 + machine) + 80 * (n % 12 = 11)::int
                             + 2 * noise()) AS y
FROM generate_series(1, 9) machine, generate_series(0, 71) n
"""


def fitted(db, query, **arguments):
    """Fit on a query's rows, and return their forecast."""
    db.execute(f"DROP TABLE IF EXISTS past; CREATE TABLE past AS {query}")
    told = {"task": "forecast", "target": "y", "horizon": 12, "family": "baseline, linear"}
    fit(db, "past", "m", replace=True, **told | arguments)
    future = {"future_table": "truth"} if "features" in arguments else {}
    return applied(db, "automl_forecast", "m", "TABLE past", **future)


def error_and_width(db, found):
    """Return the mean error and the mean width of the bands, as shares of the truth."""
    truth = {row[:2]: row.y for row in rows(db, "TABLE truth")}
    shares = [(abs(row.y - truth[row[:2]]), row.y_upper - row.y_lower) for row in found]
    return (np.array(shares) / [[truth[row[:2]]] for row in found]).mean(0)


@pytest.mark.parametrize(
    "value",
    [
        "CASE n WHEN 55 THEN 300 * y ELSE y END",
        "CASE n WHEN 59 THEN -y ELSE y END",
        "CASE WHEN n BETWEEN 50 AND 53 THEN 0 ELSE y END",
    ],
    ids=["a spike", "a bad last value", "a closure"],
)
def test_a_shock_last_year_spoils_neither_the_forecast_nor_its_band(db, value):
    db.execute(MONTHS.format("truth"))
    found = fitted(db, f"SELECT machine, ts, {value} AS y FROM truth WHERE n < 60")
    error, width = error_and_width(db, found)
    assert error < 0.03 and width < 0.14  # the noise alone gives 0.016 and 0.066


def test_two_years_show_a_season_whatever_young_series_are_beside_them(db):
    db.execute(MONTHS.format("truth"))
    found = fitted(db, "SELECT * FROM truth WHERE n < 24 AND (machine < 4 OR n > 21)")
    error, _ = error_and_width(db, [row for row in found if row.machine < 4])
    assert error < 0.04
    young = [row for row in found if row.machine >= 4]
    assert max((row.y_upper - row.y_lower) / row.y for row in young) < 10


def test_an_event_counts_after_a_window_that_never_had_one(db):
    db.execute("""CREATE TABLE truth AS
        SELECT machine, ts, event, event::int * (100 + 5 * noise()) AS y
        FROM generate_series(1, 20) machine, generate_series(0, 420) ts,
             LATERAL (SELECT (ts + 7 * machine) % 100 = 0 AS event) events""")
    found = fitted(db, "SELECT * FROM truth WHERE ts < 397", features="event", window_size=40)
    events = {row[:2] for row in rows(db, "SELECT * FROM truth WHERE event")}
    on_events = [row.y for row in found if row[:2] in events]
    assert on_events and on_events == pytest.approx([100] * len(on_events), abs=15)
    assert max(row.y for row in found if row[:2] not in events) < 5
