import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.sql import notices
from tests.support.streams import applied, fit, refused

# Each machine has its own level. The power follows the speed.
PLANT = """
CREATE TABLE plant AS
SELECT machine, ts, speed, 2 * speed + noise() / 4 AS power, 20 * machine + noise() AS heat
FROM (SELECT m AS machine, n AS ts, 3 * sin(n / 8.0) + noise() / 4 AS speed
      FROM generate_series(1, 2) m, generate_series(1, 2500) n) drawn;
CREATE VIEW good AS SELECT * FROM plant WHERE ts <= 1500;
CREATE VIEW later AS SELECT * FROM plant WHERE ts > 1500
"""


@pytest.fixture(scope="module")
def clean(shared):
    shared.execute(PLANT)
    fit(shared, "good", "normal", task="anomaly")
    return detect(shared, "TABLE later")


def detect(db, query, model="normal", **arguments):
    return applied(db, "automl_detect", model, query, **arguments)


def altered(condition, **changes):
    columns = (
        f"CASE WHEN {condition} THEN {changes.get(name, name)} ELSE {name} END AS {name}"
        for name in ("speed", "power", "heat")
    )
    return f"SELECT machine, ts, {', '.join(columns)} FROM later"


def alarming(found):
    return sum(row.is_anomaly for row in found) / len(found)


def test_about_the_stated_share_of_normal_readings_pass(db, clean):
    assert clean[0]._fields == ("machine", "ts", "score", "is_anomaly", "cause")
    assert alarming(clean) < 0.03
    assert all(row.is_anomaly == (row.score > 1) for row in clean)
    assert 0.05 < alarming(detect(db, "TABLE later", level=0.9)) < 0.17


@pytest.mark.parametrize(
    ("changes", "causes"),
    [
        ({"heat": "heat + 20"}, {"heat"}),  # which is normal for the other machine
        ({"heat": "20"}, {"heat"}),  # a stuck sensor
        ({"power": "power + 3"}, {"power", "speed"}),  # each within its range
        ({"heat": "1e300"}, {"heat"}),
    ],
)
def test_a_fault_alarms_and_names_its_cause(db, clean, changes, causes):
    found = detect(db, altered("machine = 1 AND ts BETWEEN 2000 AND 2100", **changes))
    during = [row for row in found if row.machine == 1 and 2016 <= row.ts <= 2100]
    assert alarming(during) > 0.9
    assert {row.cause for row in during if row.is_anomaly} <= causes
    assert alarming([row for row in found if row.ts > 2120]) < 0.03


def test_a_null_channel_is_no_alarm(db, clean):
    assert alarming(detect(db, altered("ts > 1700", power="NULL"))) < 0.03


@settings(max_examples=4, deadline=None, derandomize=True, database=None)
@given(st.integers(1501, 2499), st.sampled_from(["NULL", "1e30", "-heat"]))
def test_no_later_reading_changes_a_score(shared, clean, last, changed):
    with shared.transaction(force_rollback=True):
        found = detect(shared, altered(f"ts > {last}", heat=changed))
    before, after = ([row.score for row in each if row.ts <= last] for each in (clean, found))
    assert after == pytest.approx(before, rel=1e-6)


def test_a_new_series_is_set_against_all_the_others(db, clean):
    with notices(db) as said:
        found = detect(
            db, "SELECT 9 AS machine, ts, speed, power, 500 AS heat FROM later WHERE machine = 1"
        )
    assert "too little of the series '9'" in said[0]
    assert alarming(found) == 1


def test_plain_rows_in_two_clusters(db):
    db.execute("""CREATE TABLE parts AS SELECT id, 'x' AS note, 1 AS version,
        10 * (id % 2) + noise() / 2 AS width, 10 * (id % 2) + noise() / 2 AS depth, noise() AS mass
        FROM generate_series(1, 1500) id""")
    with notices(db) as said:
        fit(db, "parts", "m", task="anomaly", series_col=None, time_col=None,
            family="linear, trees", automl_params="R=3")  # fmt: skip
    assert "left out: note (type text)" in said[0]
    query = """SELECT * FROM (VALUES (1, 1, 10, 10, 0), (2, 1, 10, 0, 0), (3, 1, 0, 0, 8),
        (4, 2, 0, 0, 0), (5, 1, 10, NULL, 0)) given(id, version, width, depth, mass)"""
    found = detect(db, query, "m")
    assert found[0]._fields == ("id", "score", "is_anomaly", "cause")
    assert [row.is_anomaly for row in found] == [False, True, True, True, False]
    assert [row.cause for row in found[2:4]] == ["mass", "version"]
    with notices(db) as said:
        detect(db, query, "m", level=0.9999)
    assert any("beyond the 300 held-out scores" in text for text in said)


def test_calls_that_are_refused(db, clean):
    with refused(db, "22023", "takes no target"):
        fit(db, "good", "m", task="anomaly", target="heat")
    with refused(db, "42804", "Use automl_detect"):
        db.execute("SELECT automl_evaluate('normal', 'later')")
    with refused(db, "42703", '"heat"'):
        detect(db, "SELECT machine, ts, speed, power FROM later")
