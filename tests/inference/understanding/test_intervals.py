"""`automl_predict_interval`, and `level` in `automl_predict`."""

import numpy as np
import pytest

from pg_automl.client import AutoML
from pg_automl.common.errors import InvalidParameter
from pg_automl.inference.understanding.intervals import Intervals
from tests.support.routes import quick_fit
from tests.support.sql import call, fit, refused, rows, value

ROW = {"a": 0.5, "b": 0.5, "noise": 0.5, "kind": "x"}


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_intervals_cover_their_level_of_new_rows(known, level):
    call(known, "automl_predict", "amounts", "future", "pg_temp.ranges", level=level)
    query = """SELECT avg((f.amount BETWEEN amount_lower AND amount_upper)::int)::float8
        FROM ranges JOIN future f USING (id)"""
    assert value(known, query) == pytest.approx(level, abs=0.04)
    bulk = rows(known, "SELECT amount, amount_lower, amount_upper FROM ranges ORDER BY id LIMIT 20")
    query = """SELECT i.* FROM future f, automl_predict_interval('amounts', f, %s) i
        WHERE id <= 20 ORDER BY id"""
    np.testing.assert_allclose(rows(known, query, level), bulk, atol=1e-4)


def test_an_interval_is_wider_where_the_errors_are(known_dsn):
    with AutoML(known_dsn) as automl:
        calm, wild = (automl.predict_interval("amounts", ROW | {"a": a}) for a in (0.05, 0.95))
        assert calm == automl.predict_interval("amounts", ROW | {"a": 0.05}, 0.9)
    assert calm.lower < calm.prediction < calm.upper
    assert wild.upper - wild.lower > 1.5 * (calm.upper - calm.lower)


def test_several_targets_and_an_array(known):
    known.execute("CREATE TEMP VIEW many AS SELECT id, a, b, amount, ARRAY[a, -b] AS v FROM past")
    quick_fit(known, "many", "pg_temp.several", target="amount, v")
    call(known, "automl_predict", "several", "many", "pg_temp.ranges", level=0.8)
    first = rows(known, "TABLE ranges ORDER BY id LIMIT 1")[0]
    assert first._fields[3:] == ("amount_lower", "amount_upper", "v_lower", "v_upper")
    query = """SELECT i.* FROM many m,
        automl_predict_interval('several', m, 0.8, '{"target": "v[2]"}') i WHERE id = 1"""
    expected = first.v[1], first.v_lower[1], first.v_upper[1]
    assert rows(known, query)[0] == pytest.approx(expected, abs=1e-5)


def test_what_cannot_have_an_interval(known):
    for level in (0, 1, 90, "NaN"):
        with refused(known, "22023", "between 0 and 1"):
            call(known, "automl_predict_interval", "amounts", ROW, level)
        with refused(known, "22023", "between 0 and 1"):
            call(known, "automl_predict", "amounts", "future", "never", level=level)
    with refused(known, "22023", "needs 9,999 held-out rows", "1,200 rows"):
        call(known, "automl_predict_interval", "amounts", ROW, 0.9999)
    with refused(known, "42804", "classification"):
        call(known, "automl_predict_interval", "alarms", ROW)
    with refused(known, "42804", "classification"):
        call(known, "automl_predict", "alarms", "future", "never", level=0.9)
    quick_fit(known, "past", "pg_temp.unheld", target="amount", features="a", validation_split=0)
    with refused(known, "55000", "held out"):
        call(known, "automl_predict_interval", "unheld", ROW)
    assert rows(known, "SELECT * FROM automl_predict_interval('amounts', NULL::past)") == []


def test_the_margin_is_the_conformal_rank_of_the_errors():
    actual = np.append(np.arange(1.0, 20), np.nan)[:, None]
    intervals = Intervals.learn(np.zeros((20, 1)), actual)
    margins = [intervals.margins(np.zeros((1, 1)), level).item() for level in (0.5, 0.9, 0.95)]
    assert margins[0] == pytest.approx(10, abs=0.5)
    assert 18 <= margins[1] < 20 and 19 <= margins[2] < 25  # smoothed, to hide each row's own
    with pytest.raises(InvalidParameter, match="19 rows"):
        intervals.margins(np.zeros((1, 1)), 0.96)


def test_every_route_widens_by_features_and_by_date(known):
    """The spread depends on `kind`, which the prediction ignores; and the level rises by day."""
    known.execute(
        """CREATE TEMP VIEW days AS SELECT id, kind, a, date '2020-01-01' + id / 12 AS day,
            a + id / 500.0 + error * CASE kind WHEN 'x' THEN 2 ELSE 0.2 END AS y FROM future;
        CREATE TEMP VIEW early AS SELECT * FROM days WHERE id <= 1600 AND id % 4 > 0"""
    )
    fit(known, "early", "pg_temp.dated", family="trees", automl_params="R=3, folds=5")
    call(known, "automl_predict", "dated", "days", "pg_temp.ranges", level=0.9)
    query = """SELECT avg((d.y BETWEEN y_lower AND y_upper)::int)::float8 AS held,
        avg(y_upper - y_lower) AS width FROM ranges JOIN days d USING (id)
        WHERE id % 4 = 0 OR id > 1600
        GROUP BY id > 1600, kind = 'x' ORDER BY id > 1600, kind = 'x'"""
    calm, wild, *later = rows(known, query)
    assert min(one.held for one in (calm, wild, *later)) > 0.83, (calm, wild, later)
    assert wild.width > 4 * calm.width and later[0].width > 1.5 * calm.width
    query = "SELECT y, y_lower, y_upper FROM ranges WHERE id % 97 = 0 ORDER BY id"
    single = """SELECT i.* FROM days d, automl_predict_interval('dated', d) i
        WHERE id % 97 = 0 ORDER BY id"""
    np.testing.assert_allclose(rows(known, single), rows(known, query), atol=1e-4)
