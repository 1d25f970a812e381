"""A class or a number for each reading."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pg_automl.client import AutoML
from tests.support.sql import call, evaluate, notices, rows, value
from tests.support.streams import applied, fit, refused

# The wear is the mean load of the last 16 readings, so no one reading says much of it.
READINGS = """
CREATE TABLE readings AS
SELECT *, avg(load) OVER (PARTITION BY machine ORDER BY ts ROWS 15 PRECEDING) + noise() / 50 AS wear
FROM (SELECT 'm' || m AS machine, timestamptz '2026-03-27' + n * interval '10 min' AS ts,
             noise() AS load, noise() AS hum, 7.0 AS flat
      FROM generate_series(1, 3) m, generate_series(1, 400) n) drawn
"""


@pytest.fixture(scope="module")
def said(shared):
    shared.execute(READINGS)
    with notices(shared) as found:
        fit(shared, "readings", "wear_model", target="wear", family="linear, trees",
            automl_params="R=3, ensemble=2")  # fmt: skip
    return "\n".join(found)


@pytest.fixture(scope="module")
def clean(shared, said):
    return predicted(shared, "TABLE readings")


def predicted(db, query, **arguments):
    return applied(db, "automl_predict", "wear_model", query, **arguments)


def wear(found, tolerance=1e-6):
    return pytest.approx([row.wear for row in found], abs=tolerance)


def test_the_step_and_the_window_are_found_and_named(said):
    assert "usually 10 minutes apart" in said
    assert "a window of 16 steps" in said
    assert "the latest 240 rows" in said
    assert "left out: flat (constant)" in said


def test_each_reading_is_predicted_from_its_history(db, clean):
    truth = rows(db, "SELECT machine, ts, wear FROM readings ORDER BY 1, 2")
    assert clean[0]._fields == ("machine", "ts", "wear")
    assert [row[:2] for row in clean] == [row[:2] for row in truth]
    assert [row.wear for row in clean] == pytest.approx([row.wear for row in truth], abs=0.15)


@settings(max_examples=8, deadline=None, derandomize=True, database=None)
@given(st.integers(1, 399), st.sampled_from(["NULL", "1e30", "-load", "'NaN'"]), st.booleans())
def test_no_later_reading_changes_a_prediction(shared, clean, count, changed, thinned):
    cut = f"timestamptz '2026-03-27' + {count} * interval '10 min'"
    query = f"""SELECT machine, ts, load, hum FROM readings WHERE ts <= {cut} UNION ALL
        SELECT machine, ts - interval '599 s', {changed}, hum * 9 FROM readings
        WHERE ts > {cut} AND (hum > 0 OR NOT {thinned})"""
    last = value(shared, f"SELECT {cut}")
    with shared.transaction(force_rollback=True):
        after = [row for row in predicted(shared, query) if row.ts <= last]
    assert [row.wear for row in after] == wear([row for row in clean if row.ts <= last])


def test_held_out_readings_change_nothing_that_is_learnt(db, said):
    db.execute("""CREATE TABLE altered AS SELECT machine, ts, hum, flat, wear,
        CASE WHEN ts > timestamptz '2026-03-27' + interval '3200 min' THEN 50 ELSE load END AS load
        FROM readings""")
    found = []
    for source in ("readings", "altered"):
        fit(db, source, f"{source}_m", target="wear", features="load, hum", validation_split=0.2,
            model_params_grid={"bins": 0}, automl_params="refit=false")  # fmt: skip
        found.append(applied(db, "automl_predict", f"{source}_m", "TABLE readings"))
    assert found[0] == found[1]


def test_order_jitter_and_partitions_change_nothing(db, clean):
    db.execute("""
        CREATE TABLE parted (LIKE readings) PARTITION BY HASH (machine);
        CREATE TABLE even PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE odd PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 1);
        INSERT INTO parted SELECT machine, ts + random() * interval '4 min', load, hum
            FROM readings ORDER BY random();
        CREATE VIEW seen AS SELECT hum, ts, load, machine FROM parted""")
    assert call(db, "automl_predict", "wear_model", "seen", "out")[0][0] == 1200
    found = [row.wear for row in rows(db, "TABLE out ORDER BY 1, 2")]
    assert found == wear(clean, 0.005)  # the time of day is a feature too


def test_a_long_gap_starts_the_history_afresh(db, clean):
    late = "ts > '2026-03-28'"
    moved = f"SELECT machine, ts + interval '7 days' AS ts, load, hum FROM readings WHERE {late}"
    alone = predicted(db, moved)
    both = predicted(
        db, f"SELECT machine, ts, load, hum FROM readings WHERE NOT {late} UNION ALL {moved}"
    )
    assert [row.wear for row in both if row.ts.month == 4] == wear(alone)


def test_untidy_readings_each_get_a_row(db, clean):
    query = """SELECT row_number() OVER () AS id, * FROM (VALUES
        ('new', timestamptz '2026-05-01 00:00', 1.0, 0.0), ('new', '2026-05-01 00:10', NULL, NULL),
        ('new', '2026-05-01 00:10', 1.0, 0.0), ('new', NULL, 1.0, 0.0),
        (NULL, '2026-05-01 00:00', 1.0, 0.0)) given(machine, ts, load, hum)"""
    with notices(db) as found:
        result = {row.id: row.wear for row in predicted(db, query, id_col="id")}
    assert sorted(result) == [1, 2, 3, 4, 5]
    assert result[1] == pytest.approx(result[5])
    assert result[1] == pytest.approx(result[4], abs=0.02)
    assert result[2] == pytest.approx(result[3])
    assert '"ts" is NULL in 1 row' in found[0]
    assert '"ts" repeats within a series in 1 row' in found[1]
    assert predicted(db, "TABLE readings LIMIT 0") == []


def test_since_scores_later_rows_with_the_earlier_as_history(db, clean):
    truth = rows(db, "SELECT * FROM readings ORDER BY machine, ts")
    since = truth[390].ts
    errors = [abs(a.wear - b.wear) for a, b in zip(truth, clean, strict=True) if a.ts >= since]
    scores = evaluate(db, "wear_model", "readings", options={"since": since.isoformat()})
    assert scores["mae"] == pytest.approx(sum(errors) / len(errors), rel=1e-3)


def test_explanations_and_importance_are_by_channel(db, clean):
    recent = rows(db, "SELECT * FROM readings WHERE machine = 'm1' ORDER BY ts LIMIT 40")
    row = {
        "load": [r.load for r in recent],
        "hum": [r.hum for r in recent],
        "ts": str(recent[-1].ts),
    }
    shares = call(db, "automl_explain", "wear_model", json.dumps(row))
    assert {share.feature for share in shares} <= {"load", "hum", "ts", None}
    assert sum(share.contribution for share in shares) == pytest.approx(clean[39].wear, abs=1e-4)
    for source in ((), ("readings",)):
        assert call(db, "automl_feature_importance", "wear_model", *source)[0].feature == "load"
    with refused(db, "42804", "an array of its recent readings"):
        db.execute("SELECT automl_predict_value('wear_model', r) FROM readings r")


def test_a_quiet_stretch_does_not_keep_the_window_short(db):
    """From 600 on the target is constant, so there the latest reading does as well as any."""
    db.execute("""CREATE TABLE room AS
        SELECT 1 AS machine, ts, power, CASE WHEN ts > 600 THEN 0 ELSE
               avg(power) OVER (ORDER BY ts ROWS 15 PRECEDING) END AS warmth
        FROM (SELECT ts, (ts <= 600)::int * (1 + noise()) AS power
              FROM generate_series(1, 1200) ts) drawn""")
    with notices(db) as found:
        fit(db, "room", "m", target="warmth", automl_params="R=3")
    (said,) = [text.partition("a window of ")[2] for text in found if "did best" in text]
    assert int(said.split()[0]) >= 16


def test_machines_that_run_until_they_fail_are_held_out_whole(db):
    db.execute("""CREATE TABLE lives AS
        SELECT m % 2 AS site, m AS machine, n AS ts, n::float8 / life + noise() / 9 AS heat,
               CASE WHEN n % 2 = 0 THEN life - n < 15 END AS failing
        FROM generate_series(1, 12) m, LATERAL (SELECT 40 + 7 * m) l(life),
             generate_series(1, life) n""")
    with notices(db) as found:
        fit(db, "lives", "m", target="failing", series_col="site, machine", window_size=8)
    assert any("whole series are held out" in text for text in found)
    assert evaluate(db, "m", "lives")["accuracy"] > 0.9
    result = applied(db, "automl_predict", "m", "TABLE lives")
    assert result[0]._fields[:4] == ("site", "machine", "ts", "failing")
    assert len(result) == value(db, "SELECT count(*) FROM lives")


def test_time_col_alone_holds_out_the_latest_rows_of_a_table(db):
    db.execute("""CREATE TABLE orders AS SELECT date '2026-01-01' + n AS ts, x,
        CASE WHEN n > 160 THEN -x ELSE x END AS y
        FROM (SELECT n, noise() AS x FROM generate_series(1, 200) n) drawn""")
    winner = fit(db, "orders", "m", target="y", features="x", series_col=None, objective="r2")
    assert winner.score < -1
    assert value(db, """SELECT automl_predict_value('m', '{"x": 1}')""") > 0.3


def test_a_planned_search_resumes_and_the_client_predicts(new_database):
    with new_database() as dsn, AutoML(dsn) as automl, automl.engine.begin() as connection:
        connection.exec_driver_sql(READINGS.replace("noise()", "random()"))
        connection.commit()
        roles = {"target": "wear", "series_col": ["machine"], "time_col": "ts", "family": "linear"}
        direct = automl.fit("readings", "direct", random_state=0, time_step="20 min", **roles)
        automl.fit("readings", "planned", random_state=0, time_step="20 min", run=False, **roles)
        automl.run("planned")
        assert direct.trials
        result = automl.predict("planned", "readings")
        assert list(result) == list(automl.predict("direct", "readings"))
        assert [row[:2] for row in result] == sorted(row[:2] for row in result)


@pytest.mark.parametrize(
    ("arguments", "sqlstate", "text"),
    [
        ({"time_col": None}, "22023", "series_col needs time_col"),
        ({"time_col": "machine", "series_col": None}, "42804", "a date, a timestamp or a number"),
        ({"series_col": "ts"}, "22023", "different columns"),
        ({"series_col": "hum"}, "22000", "no series has readings at two values"),
        ({"time_step": "-1 hour"}, "22023", "above zero"),
        ({"time_step": "1 month 2 days"}, "22023", "mixes months"),
        ({"window_size": 10**6}, "54000", "window_size"),
        ({"horizon": 3}, "22023", "go together"),
        ({"family": "signal_net, trees"}, "22023", "beside a family that reads whole windows"),
        ({"family": "cnn"}, "22023", "cannot do this task"),
        ({"automl_params": "folds=30"}, "22000", "too few rows or times"),
    ],
)
def test_a_fit_is_refused(db, said, arguments, sqlstate, text):
    with refused(db, sqlstate, text):
        fit(db, "readings", "m", target="wear", **arguments)


def test_since_writes_the_newest_rows_as_the_whole_table_gives_them(db, said):
    query = "SELECT machine, ts, load, hum, flat FROM readings"
    whole = applied(db, "automl_predict", "wear_model", query)
    since = whole[-5].ts
    newest = applied(db, "automl_predict", "wear_model", query, since=str(since))
    expected = [row for row in whole if row.ts >= since]
    assert len(newest) == 15 and [row[:2] for row in newest] == [row[:2] for row in expected]
    # A member's float32 products round differently in a batch of another size.
    assert [row.wear for row in newest] == pytest.approx([row.wear for row in expected], abs=1e-6)
    for late in (f"{whole[-1].ts:%F %R}:01", "2030-01-01"):
        assert applied(db, "automl_predict", "wear_model", query, since=late) == []
