import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.sql import call, notices, rows, value
from tests.support.streams import applied, fit, refused

# Each machine has its own level. The power follows the speed, and the meter counts.
PLANT = """
CREATE TABLE plant AS
SELECT machine, ts, speed, 2 * speed + noise() / 4 AS power, 20 * machine + noise() AS heat,
       sum(20 + noise()) OVER (PARTITION BY machine ORDER BY ts) AS meter
FROM (SELECT m AS machine, n AS ts, 3 * sin(n / 8.0) + noise() / 4 AS speed
      FROM generate_series(1, 2) m, generate_series(1, 2500) n) drawn;
CREATE VIEW good AS SELECT * FROM plant WHERE ts <= 1500;
CREATE VIEW later AS SELECT * FROM plant WHERE ts > 1500
"""
WINDOW = 100
"""No model here looks further back."""
PLAIN = {"series_col": None, "time_col": None}


@pytest.fixture(scope="module")
def models(shared):
    shared.execute(PLANT)
    fit(shared, "good", "normal", task="anomaly", family=None)
    fit(shared, "good", "predicting", task="anomaly", automl_params="R=3")


@pytest.fixture(params=["normal", "predicting"])
def model(request, models):
    return request.param


def detect(db, query, model="normal", **arguments):
    return applied(db, "automl_detect", model, query, **arguments)


def altered(condition, **changes):
    columns = (
        f"CASE WHEN {condition} THEN {changes.get(name, name)} ELSE {name} END AS {name}"
        for name in ("speed", "power", "heat", "meter")
    )
    return f"SELECT machine, ts, {', '.join(columns)} FROM later"


def alarming(found):
    return sum(row.is_anomaly for row in found) / len(found)


def evaluated(db, model, source, **options):
    found = call(db, "automl_evaluate", model, source, options=options)
    return {row.metric: row.value for row in found if row[1] is None}


def test_the_search_ranks_several_detectors_and_windows_the_season_among_them(db, models):
    trials = rows(db, "SELECT params, score, status FROM normal_info WHERE kind = 'trial'")
    assert len({trial.params["method"] for trial in trials}) == 5
    windows = sorted({trial.params["window"] for trial in trials})
    assert windows == [1, 4, 16, pytest.approx(50.3, abs=1)]
    assert {trial.status for trial in trials} == {"completed"}
    assert value(db, "SELECT objective FROM normal_summary") == "average_precision"
    shares = rows(db, "SELECT params, weight FROM normal_info WHERE weight > 0")
    longest = {"method": "prototypes", "window": windows[-1]}
    assert sum(row.weight for row in shares if longest.items() <= row.params.items()) > 0.33


def test_a_budget_lets_the_search_try_an_autoencoder_too(db, models):
    fit(db, "good", "patient", task="anomaly", family=None, max_seconds=600)
    query = "SELECT status, score FROM patient_info WHERE params->>'method' = 'autoencoder'"
    trial = rows(db, query + " AND kind = 'trial'")[0]
    assert trial.status == "completed" and trial.score > 0.2


def test_about_the_stated_share_of_normal_readings_pass(db, model):
    clean = detect(db, "TABLE later", model)
    assert clean[0]._fields == ("machine", "ts", "score", "is_anomaly", "cause")
    assert alarming(clean) < 0.03
    assert all(row.is_anomaly == (row.score > 1.0001) for row in clean)
    assert 0.04 < alarming(detect(db, "TABLE later", model, level=0.9)) < 0.17


@pytest.mark.parametrize(
    ("changes", "causes"),
    [
        ({"heat": "heat + 20"}, {"heat"}),  # which is normal for the other machine
        ({"heat": "20"}, {"heat"}),  # a stuck sensor
        ({"power": "power + 3"}, {"power", "speed"}),  # each within its range
        ({"meter": "40000"}, {"meter"}),
        ({"heat": "1e300"}, {"heat"}),
        ({"heat": "'-Infinity'"}, {"heat"}),
    ],
)
def test_a_fault_alarms_and_names_its_cause(db, model, changes, causes):
    found = detect(db, altered("machine = 1 AND ts BETWEEN 2000 AND 2150", **changes), model)
    during = [row for row in found if row.machine == 1 and 2050 <= row.ts <= 2150]
    assert alarming(during) > 0.9
    assert {row.cause for row in during if row.is_anomaly} <= causes
    assert alarming([row for row in found if row.ts > 2150 + WINDOW]) < 0.04


def test_a_null_channel_is_no_alarm_and_a_null_row_has_no_score(db, model):
    assert alarming(detect(db, altered("ts > 1700", power="NULL"), model)) < 0.03
    nulls = dict.fromkeys(("speed", "power", "heat", "meter"), "NULL")
    assert detect(db, altered("ts = 1501", **nulls), model)[0] == (1, 1501, None, None, None)


def test_readings_without_their_history_raise_no_more_false_alarms(db, model):
    assert alarming(detect(db, "SELECT * FROM later WHERE ts % 37 < 8", model)) < 0.03
    lone = altered("ts % 200 = 0", heat="heat + 9") + " WHERE ts % 100 = 0"
    assert all(row.is_anomaly for row in detect(db, lone, model) if row.ts % 200 == 0)


@settings(max_examples=3, deadline=None, derandomize=True, database=None)
@given(st.integers(1501, 2499), st.sampled_from(["NULL", "1e30", "-heat"]))
def test_no_later_reading_changes_a_score(shared, models, last, changed):
    with shared.transaction(force_rollback=True):
        clean = detect(shared, "TABLE later")
        found = detect(shared, altered(f"ts > {last}", heat=changed))
    assert [row for row in found if row.ts <= last] == [row for row in clean if row.ts <= last]


def test_since_gives_exactly_the_scores_of_the_whole_table(db, model):
    query = altered("ts % 11 = 0", power="NULL") + " WHERE ts % 13 > 0"
    whole = detect(db, query, model)
    for since in (1000, 2400, 2500, 2501):
        newest = [row for row in whole if row.ts >= since]
        assert detect(db, query, model, since=str(since)) == newest


@pytest.mark.parametrize("index", ["ts", "machine, ts"])
def test_since_reads_only_the_history_that_it_needs(db, models, index):
    db.execute(f"""CREATE TABLE long AS SELECT machine, ts + 2500 * n AS ts, speed, power, heat,
        meter FROM plant, generate_series(0, 19) n ORDER BY 2;
        INSERT INTO long VALUES (NULL, 50000, 0, 0, 20, 0);
        CREATE INDEX ON long ({index}); ANALYZE long""")
    read = """SELECT pg_stat_get_xact_tuples_returned(indrelid)
        + pg_stat_get_xact_tuples_returned(indexrelid)
        FROM pg_index WHERE indrelid = 'long'::regclass"""
    before = value(db, read)
    assert call(db, "automl_detect", "normal", "long", "newest", since="49991") == [(21,)]
    assert value(db, read) - before < 5 * WINDOW


def test_a_new_series_is_set_against_all_the_others(db, model):
    new = "SELECT 9 AS machine, ts, speed, power, {} AS heat, meter FROM later WHERE machine = 1"
    with notices(db) as said:
        assert alarming(detect(db, new.format(500), model)) == 1
    assert "too little of the series '9'" in said[0]
    assert alarming(detect(db, new.format("heat + 10"), model)) < 0.05


def test_one_row_scores_as_it_does_in_its_table(db, model):
    (expected,) = [row for row in detect(db, "TABLE later", model) if row[:2] == (2, 2000)]
    arrays = ", ".join(f"array_agg({n} ORDER BY ts) AS {n}" for n in ("speed", "power", "heat"))
    query = f"""SELECT automl_predict_value(%(m)s, w), automl_predict_label(%(m)s, w)
        FROM (SELECT 2 AS machine, 2000 AS ts, {arrays}, array_agg(meter ORDER BY ts) AS meter
              FROM later WHERE machine = 2 AND ts <= 2000) w"""
    score, label = db.execute(query, {"m": model}).fetchone()
    assert (score, label) == (pytest.approx(expected.score), json.dumps(expected.is_anomaly))
    for heat in ("heat + 9", "'Infinity'"):
        alone = f"SELECT automl_predict_label('{model}', r) FROM ({altered('true', heat=heat)}) r"
        assert value(db, f"{alone} LIMIT 1") == "true"


def test_a_detector_is_evaluated_on_labels_or_on_planted_faults(db, models):
    hot = altered("ts % 250 >= 200", heat="heat + 9")
    db.execute(f"CREATE TABLE checked AS SELECT *, ts % 250 >= 200 AS bad FROM ({hot}) h")
    flags = [(r.is_anomaly, r.ts % 250 >= 200) for r in detect(db, "TABLE checked") if r.ts >= 2000]
    found = evaluated(db, "normal", "checked", labels="bad", since=2000)
    assert found["recall"] == flags.count((True, True)) / 200 > 0.9
    assert found["false_alarm_rate"] == flags.count((True, False)) / (len(flags) - 200)
    planted = evaluated(db, "normal", "later")
    assert planted["false_alarm_rate"] == alarming(detect(db, "TABLE later"))
    assert planted["auc"] > 0.85
    groups = call(db, "automl_evaluate", "normal", "later", options={"by": "machine"})
    assert {row[1] for row in groups} == {None, "1", "2"}


def test_only_a_better_detector_is_promoted(db, models):
    blind = {"method": "isolation", "window": 1}
    fit(db, "good", "blind", family="detector", model_params_grid=blind)
    assert call(db, "automl_promote", "blind", "live", "later")[0].promoted
    (better,) = call(db, "automl_promote", "normal", "live", "later")
    assert better.promoted and better.metric == "average_precision"
    stuck = altered("ts > 2400", heat="20 * machine")
    db.execute(f"CREATE TABLE checked AS SELECT *, ts > 2400 AS bad FROM ({stuck}) s")
    (worse,) = call(
        db, "automl_promote", "blind", "live", "checked", "f1", options={"labels": "bad"}
    )
    assert not worse.promoted
    assert worse.incumbent == evaluated(db, "normal", "checked", labels="bad")["f1"]


def test_known_faults_are_kept_out_of_normal_and_choose_the_detector_and_threshold(db):
    db.execute("""CREATE TABLE fans AS
        SELECT 1 AS machine, ts, noise() AS hum, CASE WHEN ts % 300 < 60 THEN 0.1 ELSE 1 END
            * noise() AS flow, nullif(ts % 300 < 60, false) AS jammed
        FROM generate_series(1, 4000) ts;
        CREATE VIEW early AS SELECT * FROM fans WHERE ts <= 2500""")
    fit(db, "early", "m", task="anomaly", target="jammed", family=None)
    best = "SELECT params FROM m_info WHERE kind = 'trial' ORDER BY score DESC LIMIT 1"
    assert value(db, best)["method"] == "moments"
    assert evaluated(db, "m", "fans", since=2501)["f1"] > 0.8
    assert len(detect(db, "SELECT machine, ts, hum, flow FROM fans", "m")) == 4000


def test_a_quiet_monday_alarms_unless_it_is_a_holiday(db):
    db.execute("""CREATE TABLE visits AS
        SELECT ts, 100 + 10 * noise() + CASE WHEN date_part('isodow', ts) < 6
            AND date_part('hour', ts) BETWEEN 8 AND 17
            AND ts::date NOT IN ('2025-10-03', '2025-09-08') THEN 900 ELSE 0 END AS hits
        FROM generate_series(timestamptz '2025-07-07', '2025-11-10', '1 hour') ts;
        CREATE VIEW summer AS SELECT * FROM visits WHERE ts < '2025-08-25'""")
    with notices(db) as said:
        fit(db, "summer", "m", task="anomaly", series_col=None, family=None, holidays="DE")
    assert "NOTICE: judged by the calendar: hits" in said
    found = detect(db, "TABLE visits", "m", since="2025-08-25")
    assert found == detect(db, "TABLE visits", "m")[-len(found) :]
    monday = [row for row in found if str(row.ts.date()) == "2025-09-08"]
    assert alarming(monday[8:18]) == 1
    # The others include the holiday of 3 October, and the weeks after the clocks changed.
    assert alarming([row for row in found if not "09-08" <= str(row.ts)[5:] < "09-12"]) < 0.04
    row = "SELECT automl_predict_label('m', v) FROM visits v WHERE ts = %s"
    assert [value(db, row, f"2025-{day} 12:00") for day in ("10-03", "09-08")] == ["false", "true"]


def test_plain_rows_with_clusters_and_categories(db):
    db.execute("""CREATE TABLE parts AS SELECT id, 'no. ' || id AS note, 1 AS version,
        CASE WHEN id % 2 = 0 THEN 'small' ELSE 'large' END AS size,
        10 * (id % 2) + noise() / 2 AS width, 10 * (id % 2) + noise() / 2 AS depth,
        round(noise()::numeric, 3)::text AS mass FROM generate_series(1, 1500) id;
        UPDATE parts SET depth = 'Infinity' WHERE id % 40 = 0""")
    query = """SELECT * FROM (VALUES (1, 1, 'large', 10, 10, '0'), (2, 1, 'large', 10, 0, '0'),
        (3, 1, 'small', 0, 0, '8'), (4, 2, 'small', 0, 0, '0'), (5, 1, ' Large', 10, NULL, '0'),
        (6, 1, 'huge', 10, 10, '0'), (7, 1, 'small', 10, 10, '0'), (8, 1, NULL, 0, 0, '0'),
        (9, 1, 'small', 0, 'Infinity'::float8, '0')) given(id, version, size, width, depth, mass)"""
    for name, family in (("m", None), ("n", "trees")):
        with notices(db) as said:
            shape = family and "R=3"
            fit(db, "parts", name, task="anomaly", family=family, automl_params=shape, **PLAIN)
        assert "NOTICE: left out: note (keeps taking new values)" in said
        found = detect(db, query, name)
        assert found[0]._fields == ("id", "score", "is_anomaly", "cause")
        assert [row.id for row in found if row.is_anomaly] == [2, 3, 4, 6, 7, 9]
        assert [found[at].cause for at in (2, 3, 5, 8)] == ["mass", "version", "size", "depth"]
        each = f"SELECT automl_predict_value('{name}', q) FROM ({query}) q ORDER BY id"
        assert [s for (s,) in rows(db, each)] == pytest.approx([row.score for row in found])
    with notices(db) as said:
        detect(db, query, "m", level=0.9999)
    assert any("beyond the 1,500 held-out scores" in text for text in said)
    with refused(db, "22023", "since is for a model of a stream"):
        detect(db, query, "m", since="1")


def test_calls_that_are_refused(db, models):
    with refused(db, "22000", "marks known faults"):
        fit(db, "good", "m", task="anomaly", target="heat")
    with refused(db, "22023", "cannot be listed with others"):
        fit(db, "good", "m", task="anomaly", family="detector, trees")
    with refused(db, "42703", '"heat"'):
        detect(db, "SELECT machine, ts, speed, power, meter FROM later")
    with refused(db, "42703", '"bad"'):
        evaluated(db, "normal", "later", labels="bad")
    with refused(db, "22023", "since must be a finite number"):
        detect(db, "TABLE later", since="yesterday")
