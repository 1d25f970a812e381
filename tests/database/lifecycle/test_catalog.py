"""`automl_models`."""

import pytest

from tests.support.searches import (
    ENDLESS,
    interrupt_after,
    meanwhile,
    plan,
    progress,
    run,
    search,
    until,
)
from tests.support.sql import rows, value


def listed(db):
    return {row.model_table: row for row in rows(db, "TABLE automl_models")}


def test_it_lists_fits_plans_and_serving_tables(db):
    assert listed(db) == {}
    db.execute("SET TimeZone = 'Asia/Tokyo'; CREATE SCHEMA lab")
    winner = search(db, objective="accuracy")
    db.execute("SET TimeZone = 'UTC'")
    plan(db, 'lab."Next"', source="sums")
    for _ in range(2):
        db.execute("SELECT automl_publish('m', 'live')")
    models = listed(db)
    assert list(models) == ['lab."Next"', "live", "m"]
    m, live, planned = models["m"], models["live"], models['lab."Next"']
    facts = ("postgres", "base", "classification", "y", "mlp", "accuracy", winner.score)
    assert (m[1:8], m.state, m.published_from) == (facts, "finished", None)
    assert (live[1:8], live.state, live.published_from) == (facts, "published", "public.m")
    assert planned[2:9] == ("sums", "regression", "y", "mlp", "loss", None, "planned")
    assert m.bytes == live.bytes == value(db, "SELECT length(model_weights) FROM live")
    assert 0 < m.seconds <= winner.seconds
    assert m.created <= planned.created <= live.created <= value(db, "SELECT now()")

    db.execute("SELECT automl_drop('m'); ALTER TABLE live RENAME TO renamed")
    assert list(listed(db)) == ['lab."Next"', "renamed"]


def test_it_tells_a_complete_model_from_an_interrupted_one(db, connect):
    search(db, "timed", max_seconds=0.5, **ENDLESS)
    with meanwhile(connect(), search, "halted", max_seconds=600, **ENDLESS) as fitting:
        until(lambda: getattr(progress(db, "halted"), "best_score", None))
        db.execute("SELECT automl_stop('halted')")
        fitting.result()
    plan(db, "paused", **ENDLESS)
    run(db, "paused", max_seconds=0)
    plan(db, "broken", **ENDLESS)
    interrupt_after(db, "broken", diagonal=1)
    states = {name: row.state for name, row in listed(db).items()}
    assert states == {
        "timed": "finished",
        "halted": "stopped",
        "paused": "stopped",
        "broken": "interrupted",
    }


def test_a_role_sees_what_it_may_read(db, login):
    search(db)
    guest = login()
    assert listed(guest) == {}
    db.execute(f"GRANT SELECT ON m TO {guest.info.user}")
    assert listed(guest)["m"][2:9] == (None, "classification", "y", "mlp", None, None, None)
    db.execute(f"GRANT SELECT ON m_summary, m_info TO {guest.info.user}")
    assert listed(guest) == listed(db)


@pytest.mark.parametrize(
    "change",
    [
        "ALTER TABLE m_summary ENABLE ROW LEVEL SECURITY;"
        "CREATE POLICY p ON m_summary USING (own())",
        "CREATE INDEX ON m_summary (state) WHERE own()",
        "DROP TABLE m_info; CREATE VIEW m_info AS SELECT 1::float8 AS score WHERE own()",
        "CREATE TYPE t AS ENUM (); ALTER TABLE m_summary ALTER source_table TYPE t[] USING '{}';"
        "CREATE FUNCTION j(t[]) RETURNS json RETURN to_json(own());"
        "CREATE CAST (t[] AS json) WITH FUNCTION j",
        "UPDATE m SET model_weights = 'damaged'; UPDATE m_summary SET plan = '7', bookkeeping ="
        """ '{"created": "2020-01-01T00:00+23:00", "progress": {"seconds": 1e999}}'""",
    ],
    ids=["policy", "index", "view", "cast", "damage"],
)
def test_another_roles_tables_neither_break_the_list_nor_run_their_code(db, login, change):
    a, b = login("automl_user"), login()
    search(a)
    a.execute(
        "CREATE FUNCTION own() RETURNS bool IMMUTABLE LANGUAGE plpgsql AS $$BEGIN"
        f" ASSERT current_user = '{a.info.user}'; RETURN true; END$$;"
        f"{change}; GRANT SELECT ON m, m_info, m_summary TO PUBLIC"
    )
    assert listed(b)["m"].owner == listed(db)["m"].owner == a.info.user
