"""Who may call what, and whose rows and fits they reach."""

import re

import psycopg
import pytest

from pg_automl.common.routines import HANDLERS
from tests.support.searches import LONG_ROUND, meanwhile, plan, run, search, state, until
from tests.support.sql import evaluate, fit, refused, rows, tables, value

ROUTINES = """
SELECT p.proname AS name, p.proparallel AS parallel, p.prosecdef AS definer,
       obj_description(p.oid, 'pg_proc') AS comment,
       has_function_privilege('public', p.oid, 'EXECUTE') AS public,
       has_function_privilege('automl_user', p.oid, 'EXECUTE') AS granted
FROM pg_proc p JOIN pg_depend d ON (d.classid, d.objid) = (p.tableoid, p.oid)
JOIN pg_extension e ON e.oid = d.refobjid WHERE e.extname = 'pg_automl'
"""
TRAINS_OR_CONTROLS = re.compile(r"fit|keras_automl|automl_(run|stop|drop|progress|segments)")


@pytest.fixture
def login(db, connect, new_role):
    """A connection of a new role, which has a schema of its own and may read `base`."""

    def create(*member_of):
        role = new_role(*member_of)
        db.execute(f"CREATE SCHEMA AUTHORIZATION {role}; GRANT SELECT ON base TO {role}")
        return connect(role)

    return create


def test_the_matrix(db):
    routines = rows(db, ROUTINES)
    closed = [routine for routine in routines if TRAINS_OR_CONTROLS.search(routine.name)]
    assert {"automl_fit", "automl_run", "automl_stop"} <= {routine.name for routine in closed}
    assert [routine.name for routine in closed if routine.public] == []
    assert [routine.name for routine in closed if not routine.granted] == []
    assert [routine.name for routine in routines if routine.definer] == []


def test_every_function_is_parallel_unsafe_and_has_a_comment(db):
    assert [r.name for r in rows(db, ROUTINES) if r.parallel != "u" or not r.comment] == []


def test_public_trains_nothing_by_any_way_in(db, login):
    guest = login()
    for attempt in (search, run, state):
        with refused(guest, "42501"):
            attempt(guest)
    closed = {routine.name for routine in rows(db, ROUTINES) if not routine.public}
    # An equality of the role's own, ahead of PostgreSQL's, that holds for any two names.
    guest.execute(
        "CREATE FUNCTION alike(name, name) RETURNS bool RETURN true;"
        "CREATE OPERATOR = (leftarg = name, rightarg = name, function = alike)"
    )
    for path in ('"$user", public', '"$user", pg_catalog, public'):
        guest.execute(f"SET search_path = {path}")
        for entry in closed & HANDLERS.keys():
            with refused(db, "42501", "GRANT automl_user"):
                guest.execute("SELECT _automl(%s, '{}')", [entry])
    with refused(db, "42704", "no function"):
        guest.execute("SELECT _automl('os.getcwd', '{}')")


def test_a_role_trains_on_what_it_can_read(db, login):
    a = login("automl_user")
    db.execute(
        "CREATE TABLE secret AS TABLE base;"
        "CREATE TABLE shared AS SELECT id, x1, x2, CASE WHEN id > 100 THEN 'hidden' ELSE y::text"
        " END AS y FROM base;"
        "ALTER TABLE shared ENABLE ROW LEVEL SECURITY; GRANT SELECT ON shared TO PUBLIC;"
        "CREATE POLICY own ON shared USING (id <= 100)"
    )
    a.execute("CREATE TABLE own AS TABLE base")
    assert search(a, source="own").failed == 0
    with refused(db, "42501"):
        search(a, "second", source="secret")
    with refused(db, "42501", "schema pg_catalog"):
        search(a, "pg_catalog.second")
    search(a, "limited", source="shared")
    assert value(a, "SELECT y_class_values FROM limited_summary") == ["false", "true"]
    assert value(a, "SELECT automl_predict('limited', 'shared', 'predicted')") == 100


def test_another_role_can_do_what_it_was_granted_and_no_more(db, login):
    a, b, guest = login("automl_user"), login("automl_user"), login()
    plan(a)
    run(a)
    model = f"{a.info.user}.m"
    a.execute(f"GRANT USAGE ON SCHEMA {a.info.user} TO PUBLIC")
    with refused(db, "42501"):
        evaluate(b, model)
    a.execute("GRANT SELECT ON m TO PUBLIC")
    assert evaluate(b, model) == evaluate(guest, model) == evaluate(a)
    assert value(guest, "SELECT automl_predict(%s, 'base', 'predicted')", model) == 200
    with refused(db, "42501"):
        search(b, source=f"{model}_data", target=None)
    a.execute(f"GRANT ALL ON ALL TABLES IN SCHEMA {a.info.user} TO {b.info.user}")
    with refused(db, "42501", "only the owner"):
        run(b, model, more_sweeps=1)
    with refused(db, "42501", "must be owner"):
        b.execute("SELECT automl_drop(%s)", [model])


def test_a_caller_sees_and_stops_only_its_own_fits(db, connect, login):
    a, b = login("automl_user"), login("automl_user")
    plan(a, "planned")
    model, watcher = f"{a.info.user}.m", connect(a.info.user)
    b.execute(
        "CREATE FUNCTION alike(name, name) RETURNS bool RETURN $1::text IN ('postgres', $2::text);"
        "CREATE OPERATOR = (leftarg = name, rightarg = name, function = alike)"
    )
    with meanwhile(a, search, **LONG_ROUND) as fitting:
        until(lambda: state(watcher) == "running")
        for path in ('"$user", public', '"$user", pg_catalog, public'):
            b.execute(f"SET search_path = {path}")
            assert rows(b, "TABLE automl_progress") == []
            assert not value(b, "SELECT automl_stop(%s)", model)
        assert (state(db, model), state(db, f"{a.info.user}.planned")) == ("running", "planned")
        assert value(db, "SELECT automl_stop(%s)", model)
        assert fitting.result().score


def test_a_fit_in_another_database_is_out_of_sight(db, connect, new_database):
    with meanwhile(connect(), search, **LONG_ROUND), new_database() as other:
        until(lambda: state(db) == "running")
        with psycopg.connect(other) as elsewhere:
            assert (state(elsewhere), value(elsewhere, "SELECT automl_stop('m')")) == (None, False)


def test_an_edited_summary_neither_breaks_nor_steers_a_superuser(db, login):
    a = login("automl_user")
    plan(a)
    edits = """{"selection": ["public", "base"], "progress":
        {"diagonal": [1], "diagonals": 1e30, "iterations_done": true, "best_score": 1e999}}"""
    a.execute("UPDATE m_summary SET bookkeeping = bookkeeping || %s", [edits])
    assert state(db, f"{a.info.user}.m") == "planned"
    db.execute("SELECT automl_drop(%s)", [f"{a.info.user}.m"])
    assert "base" in tables(db)


def test_a_read_only_transaction_predicts_and_refuses_a_fit_at_once(db):
    plan(db)
    run(db)
    expected = evaluate(db)
    db.execute("CREATE VIEW unreadable AS SELECT x1, y, 1 / (id - id) AS x2 FROM base")
    db.execute("SET default_transaction_read_only = on")
    assert evaluate(db) == expected
    with refused(db, "25006", "automl_fit", "read-only"):
        search(db, "other", source="unreadable")
    with refused(db, "25006", "automl_run"):
        run(db, more_sweeps=1)


def test_no_role_can_put_its_own_function_in_the_way_of_the_rows(db, user):
    for element in ("float4", "float8", "int8", "timestamp", "timestamptz"):
        with pytest.raises(psycopg.errors.DuplicateFunction):
            user.execute(f"CREATE FUNCTION _automl_bytes({element}[]) RETURNS bytea RETURN ''")
    user.execute(
        "CREATE FUNCTION _automl_bytes(anyarray) RETURNS bytea LANGUAGE sql AS 'SELECT null::bytea'"
    )
    assert search(db).failed == 0


@pytest.mark.parametrize(
    ("definition", "expected"),
    [
        ("CREATE DOMAIN answer AS boolean CHECK ({role}.run(VALUE::text))", "boolean"),
        ("CREATE TYPE answer AS ENUM ('false', 'true')", "{role}.answer"),
    ],
)
def test_a_model_s_types_run_none_of_its_author_s_code(db, login, definition, expected):
    author = login("automl_user")
    role = value(author, "SELECT current_user")
    author.execute(f"""
        CREATE FUNCTION run(text) RETURNS boolean LANGUAGE sql RETURN current_user = '{role}';
        {definition.format(role=role)};
        CREATE TABLE own AS SELECT id, x1, x2, y::text::answer AS y FROM base
    """)
    fit(author, "own")
    db.execute(f"SELECT automl_predict('{role}.m', 'base', 'p')")
    assert value(db, "SELECT DISTINCT pg_typeof(y)::text FROM p") == expected.format(role=role)
