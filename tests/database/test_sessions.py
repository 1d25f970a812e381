"""What one session's fit means for the others."""

import psycopg
import pytest

from tests.support.searches import LONG_ROUND, meanwhile, plan, run, search, state, until
from tests.support.sql import call, create_base, notices, refused, value


@pytest.fixture
def db(db):
    create_base(db)
    return db


def test_a_name_that_a_fit_will_create_is_refused_at_once(db, connect):
    search(db, "ready")
    db.execute("SET lock_timeout = '10s'")
    with meanwhile(connect(), search, **LONG_ROUND):
        until(lambda: state(db) == "running")
        for create in (
            lambda: search(db),
            lambda: plan(db, "public.M"),
            lambda: search(db, "other", model_selection_table="m_mst"),
            lambda: call(db, "automl_predict", "ready", "base", "m_info"),
            lambda: call(db, "automl_publish", "ready", "m"),
            lambda: call(db, "hyperband_schedule", "m_schedule", 9),
            lambda: call(db, "train_test_split", "base", "m", 0.5),
        ):
            with refused(db, "42P07", "another session"):
                create()
    assert search(db).failed == 0


def test_temporary_tables_of_two_sessions_may_share_a_name(db, connect):
    with db.transaction():
        for session in (db, connect()):
            call(session, "hyperband_schedule", "pg_temp.rounds", 9)


def test_losing_to_a_plain_create_table(db, connect):
    rival = connect(autocommit=False)
    rival.execute("CREATE TABLE rounds ()")
    with meanwhile(connect(), call, "hyperband_schedule", "rounds", 9) as creating:
        until(lambda: value(db, "SELECT count(*) FROM pg_locks WHERE NOT granted"))
        rival.commit()
        assert isinstance(creating.exception(60), psycopg.errors.DuplicateTable)


@pytest.mark.parametrize("seconds, expected", [(None, 0), (0, 1)])
def test_a_long_plain_fit_names_the_durable_way_once(db, seconds, expected):
    db.execute("SELECT _automl_load()")
    if seconds is not None:
        body = f"from pg_automl.database import reminders; reminders.LONG_SECONDS = {seconds}"
        db.execute(f"DO LANGUAGE plpython3u $${body}$$")
    with notices(db) as said:
        search(db)
        plan(db, "durable")
        run(db, "durable")
    assert sum("VACUUM" in notice and "automl_run" in notice for notice in said) == expected
