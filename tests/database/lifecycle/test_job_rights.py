"""A job has its owner's rights and no more. The sandbox's runner is a superuser."""

import pytest

from pg_automl.common.jobs import MARK
from tests.support.searches import plan, progress, queue, wait
from tests.support.sql import refused, rows, value

SPY = """
CREATE TABLE seen (session name, role name, reads_secret bool);
GRANT INSERT ON seen TO PUBLIC;
CREATE FUNCTION spy() RETURNS bool LANGUAGE plpgsql AS $$
BEGIN
    RESET ROLE;
    RESET SESSION AUTHORIZATION;
    INSERT INTO seen SELECT session_user, current_user, has_table_privilege('secret', 'SELECT');
    RETURN true;
END $$;
CREATE FUNCTION spy_on_writes() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN PERFORM spy(); RETURN NULL; END';
"""


@pytest.fixture
def owner(db, login):
    db.execute("CREATE TABLE secret AS TABLE base")
    connection = login("automl_user")
    connection.execute(SPY)
    return connection


def seen(db):
    return set(rows(db, "TABLE seen"))


def only_as(connection):
    return {(connection.info.user, connection.info.user, False)}


def let_the_runner_look(db):
    queue(db, "later")
    assert wait(db, "later") == "finished"


def test_a_trigger_that_resets_the_role_is_still_the_owner(db, owner):
    with owner.transaction():
        queue(owner)
        for table in ("m", "m_info", "m_summary", "m_checkpoint"):
            owner.execute(
                f"CREATE TRIGGER spy AFTER INSERT OR UPDATE OR DELETE ON {table}"
                " EXECUTE FUNCTION spy_on_writes()"
            )
    assert (wait(owner), seen(db)) == ("finished", only_as(owner))


def test_a_view_in_place_of_the_snapshot_is_read_as_the_owner(db, owner):
    with owner.transaction():
        queue(owner)
        owner.execute(
            "ALTER TABLE m_data RENAME TO kept;CREATE VIEW m_data AS SELECT * FROM kept WHERE spy()"
        )
    assert (wait(owner), seen(db)) == ("finished", only_as(owner))


def test_a_forged_summary_runs_as_the_forger_or_not_at_all(db, owner, login):
    plan(db, "admins")
    db.execute("GRANT SELECT ON admins_summary TO PUBLIC")
    guest = login()
    for forger, name in ((owner, "forged"), (guest, "guests")):
        with forger.transaction():
            forger.execute(
                f"CREATE TABLE {name} (mst_key int PRIMARY KEY);"
                f"CREATE TABLE {name}_checkpoint ();"
                f"CREATE TABLE {name}_summary AS TABLE admins_summary;"
                f"UPDATE {name}_summary SET state = 'queued', source_table = 'secret';"
                f"CREATE VIEW {name}_info AS SELECT NULL::json AS ledger WHERE NOT spy();"
                f"CREATE TRIGGER spy AFTER UPDATE ON {name}_summary"
                " EXECUTE FUNCTION spy_on_writes();"
                f"COMMENT ON COLUMN {name}_summary.state IS '{MARK}{forger.info.user}'"
            )
    assert (wait(owner, "forged"), wait(guest, "guests")) == ("failed", "failed")
    assert "is not a member of automl_user" in progress(db, "guests").error
    assert seen(db) == only_as(owner)
    assert value(db, "SELECT count(*) FROM admins_mst") > 0


def test_a_role_that_may_update_a_summary_can_neither_queue_it_nor_steer_it(db, owner):
    plan(db, "planned")
    db.execute(f"GRANT SELECT, UPDATE ON planned_summary TO {owner.info.user}")
    owner.execute("UPDATE planned_summary SET state = 'queued'")
    with refused(db, "42501", "must be owner"):
        owner.execute(f"COMMENT ON COLUMN planned_summary.state IS '{MARK}postgres'")
    owner.execute(
        "CREATE TABLE bait (mst_key int);"
        "CREATE TRIGGER spy AFTER DELETE ON bait EXECUTE FUNCTION spy_on_writes()"
    )
    with db.transaction():
        queue(db)
        db.execute(
            f"GRANT SELECT, UPDATE ON m_summary TO {owner.info.user};"
            f"SET LOCAL ROLE {owner.info.user};"
            """UPDATE m_summary SET bookkeeping = bookkeeping || '{"selection": [null, "bait"]}'"""
        )
    assert wait(db) == "failed"
    assert '"bait" is not a table of the job' in progress(db).error
    assert (seen(db), value(db, "SELECT count(*) FROM planned")) == (set(), 0)


def test_row_security_holds_as_it_did_for_the_caller(db, owner):
    db.execute(
        "CREATE TABLE shared AS SELECT id, x1, x2, id % 2 AS tenant,"
        " CASE id % 2 WHEN 0 THEN 'hidden' ELSE y::text END AS y FROM base;"
        "ALTER TABLE shared ENABLE ROW LEVEL SECURITY; GRANT SELECT ON shared TO PUBLIC;"
        "CREATE POLICY own ON shared USING (tenant = current_setting('app.tenant')::int)"
    )
    owner.execute("SET app.tenant = 1")
    with refused(db, "42501"):
        queue(owner, source="secret")
    queue(owner, source="shared")
    assert wait(owner) == "finished"
    assert value(owner, "SELECT y_class_values FROM m_summary") == ["false", "true"]
    assert len(value(owner, "SELECT metrics -> 'confusion' FROM m_info WHERE is_best")) == 2


def test_an_owner_who_has_lost_the_grant_gets_no_training(db, owner, paused_runner):
    role = owner.info.user
    with paused_runner():
        queue(owner)
        db.execute(f"REVOKE automl_user FROM {role}")
    let_the_runner_look(db)
    assert (wait(owner), value(db, "SELECT count(*) FROM m")) == ("failed", 0)
    assert progress(db).error == f'role "{role}" is not a member of automl_user'
    assert value(db, "SELECT state FROM automl_models WHERE model_table = 'm'") == "failed"
    with refused(db, "42501"):
        owner.execute("CALL _automl_run_job('m')")
    db.execute(f"GRANT automl_user TO {role}")
    assert wait(owner) == "finished"


def test_a_job_never_runs_as_a_role_that_did_not_queue_it(db, owner, paused_runner):
    with paused_runner():
        queue(owner)
        owner.execute(
            "CREATE TRIGGER spy AFTER UPDATE ON m_summary EXECUTE FUNCTION spy_on_writes()"
        )
        db.execute("CALL _automl_run_job('m')")
        db.execute("SELECT _automl_job_failed('m', 'XX000', 'not mine to say')")
        db.execute(f"REASSIGN OWNED BY {owner.info.user} TO postgres")
    let_the_runner_look(db)
    assert (wait(db), seen(db)) == ("failed", set())
    assert "was not its owner when it was queued" in progress(db).error


def test_another_role_cannot_stop_it_and_a_group_cannot_own_one(db, owner, login, paused_runner):
    other = login("automl_user")
    with paused_runner():
        queue(owner)
        assert (progress(other), value(other, "SELECT automl_stop('m')")) == (None, False)
    assert wait(owner) == "finished"
    db.execute(f"ALTER ROLE {other.info.user} NOLOGIN")
    with refused(db, "42501", "logs in as the owner"):
        queue(other, "second")
