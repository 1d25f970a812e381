"""`automl_fit(..., replace => true)`."""

import pytest

from tests.support.searches import LONG_ROUND, meanwhile, outcome, plan, run, search, state, until
from tests.support.sql import evaluate, refused, rows, tables, value

WEIGHTS = "SELECT md5(model_weights) FROM m WHERE is_best"


def test_it_leaves_what_a_first_fit_would_and_keeps_grants_and_views(db, login):
    search(db, replace=True)
    reader, before = login(), tables(db)
    db.execute(
        "CREATE VIEW board AS SELECT * FROM m_info; CREATE VIEW about AS SELECT * FROM m_summary;"
        f"GRANT SELECT ON m, board TO {reader.info.user}"
    )
    first = evaluate(reader)
    search(db, random_state=1, replace=True)
    assert tables(db) == before
    search(db, "fresh", random_state=1)
    assert outcome(db) == outcome(db, "fresh")
    assert evaluate(reader) == evaluate(db, "fresh") != first
    assert value(reader, "SELECT count(*) FROM board") == len(outcome(db)["trials"])
    named = "SELECT model, model_info, model_selection_table, random_state FROM about"
    assert rows(db, named) == [("m", "m_info", "m_mst", "1")]
    db.execute("DROP VIEW board, about; SELECT automl_drop('m'), automl_drop('fresh')")
    assert tables(db) == {"base"}


def test_readers_have_the_earlier_model_until_the_commit(db, connect):
    search(db)
    reader, old_snapshot = connect(options="-c lock_timeout=1s"), connect()
    earlier = evaluate(reader), outcome(reader)
    old_snapshot.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    with db.transaction():
        search(db, random_state=1, replace=True)
        assert (evaluate(reader), outcome(reader)) == earlier
        assert value(reader, "SELECT count(*) FROM automl_models") == 1
    assert evaluate(reader) != earlier[0]
    assert (evaluate(old_snapshot), outcome(old_snapshot)) == earlier


def test_a_fit_that_fails_or_is_cancelled_leaves_the_earlier_one(db, connect):
    search(db)
    earlier, before = outcome(db), tables(db)
    with refused(db, "42703"):
        search(db, target="nothing", replace=True)
    with meanwhile(connect(), search, replace=True, **LONG_ROUND):
        until(lambda: state(db) == "running")
        with refused(db, "55006", "another connection"):
            search(db, replace=True)
    assert (outcome(db), tables(db)) == (earlier, before)


def test_another_target_and_other_tables(db):
    plan(db, model_selection_table="choices")
    db.execute("CREATE VIEW rungs AS SELECT * FROM m_schedule")
    db.execute("CREATE VIEW other AS SELECT x1, x2, y::text AS z FROM base")
    hyperopt = {"automl_method": "hyperopt", "automl_params": "num_configs=2, num_iterations=1"}
    search(db, source="other", target="z", replace=True, **hyperopt)
    suffixes = ("info", "summary", "mst", "mst_summary", "schedule")
    assert tables(db) == {"base", "m", *(f"m_{s}" for s in suffixes)}
    assert rows(db, "TABLE rungs") == []
    summary = value(db, "SELECT to_jsonb(s) FROM m_summary s")
    assert (summary["z_class_values"], "y_class_values" in summary) == (["false", "true"], False)
    db.execute("DROP VIEW rungs; SELECT automl_drop('m')")
    assert tables(db) == {"base"}


def test_a_view_that_would_break_is_named_before_the_training(db):
    search(db)
    db.execute("CREATE VIEW classes AS SELECT y_class_values FROM m_summary")
    db.execute("CREATE VIEW spelt AS SELECT x1, x2, y::text FROM base")
    with refused(db, "42804", "y_class_values", "view classes"):
        search(db, source="spelt", replace=True, **LONG_ROUND)
    db.execute("DROP VIEW classes")
    search(db, source="spelt", replace=True)
    assert value(db, "SELECT y_class_values FROM m_summary") == ["false", "true"]


def test_a_durable_search_replaces_when_it_ends(db):
    search(db)
    earlier = value(db, WEIGHTS)
    for seed in (2, 1):  # the second plan takes the place of the first
        plan(db, random_state=seed, replace=True)
    assert (state(db), value(db, WEIGHTS)) == ("planned", earlier)
    run(db)
    assert not [name for name in tables(db) if "__" in name]
    run(db, more_sweeps=1)
    search(db, "fresh", random_state=1, automl_params="R=3, sweeps=2")
    assert outcome(db) == outcome(db, "fresh")

    plan(db, replace=True)
    search(db, replace=True)
    assert (state(db), value(db, WEIGHTS)) == (None, earlier)
    assert not [name for name in tables(db) if "__" in name or name.endswith("_data")]
    plan(db, replace=True)
    db.execute("SELECT automl_drop('m'), automl_drop('fresh')")
    assert tables(db) == {"base"}


def test_it_refuses_what_no_fit_made(db):
    search(db)
    db.execute("SELECT automl_publish('m', 'live'); CREATE TABLE m_data AS SELECT 1")
    for table in ("base", "live", "sums"):
        with refused(db, "42804", "not made by automl_fit"):
            search(db, table, replace=True)
    with refused(db, "42P07", "m_data"):
        plan(db, replace=True)
    with refused(db, "42622", "Shorten", "by 1."):
        search(db, "n" * 47, replace=True)
    with refused(db, "42P07"):
        search(db, replace=False)


def test_only_the_owner_replaces_and_the_tables_stay_the_owners(db, login):
    a, b = login("automl_user"), login("automl_user")
    search(a)
    earlier = value(db, WEIGHTS)
    a.execute(f"GRANT ALL ON m, m_info, m_summary TO {b.info.user}")
    with refused(db, "42501", "only the owner"):
        search(b, replace=True)

    plan(b, "m__new", random_state=1)
    b.execute("""UPDATE m__new_summary SET bookkeeping = bookkeeping || '{"replaces": true}'""")
    with refused(db, "55000", "not a durable search"):
        run(a)
    with refused(db, "42501", "may not replace"):
        run(db, "m__new")
    assert value(db, WEIGHTS) == earlier
    b.execute("SELECT automl_drop('m__new')")

    plan(db, replace=True)
    run(db)
    owners = "SELECT DISTINCT tableowner FROM pg_tables WHERE tablename ~ '^m(_|$)'"
    assert rows(db, owners) == [(a.info.user,)]


@pytest.mark.parametrize("name", ['"My %s Model"', "pg_temp.m"])
def test_any_name(db, name):
    search(db, name)
    first = evaluate(db, name)
    search(db, name, random_state=1, replace=True)
    assert evaluate(db, name) != first
