"""Replacing a model, rights, and a service that comes and goes."""

import time

import psycopg
import pytest

from pg_automl.inference.model_cache import ModelCache
from tests.support.sandboxes import paused, temporary_sandbox


def value(db, model="live", more=""):
    query = f"SELECT automl_predict_value(%s, ARRAY[1, 2]{more})"
    return db.execute(query, [model]).fetchone()[0]


@pytest.fixture
def answers(db, pair):
    """What models 1 and 2 of `gaps` answer. Model 1 is published as `live`."""
    found = {key: value(db, "gaps", f", mst_key => {key}") for key in (1, 2)}
    assert found[1] != found[2]
    db.execute("SELECT automl_publish('gaps', 'live', 1)")
    return found


BEST = "SELECT model_weights, model_arch FROM gaps WHERE mst_key = 2"


@pytest.mark.parametrize(
    "change",
    [
        "SELECT automl_publish('gaps', 'live', 2)",
        f"UPDATE live SET (model_weights, model_arch) = ({BEST})",
        f"DROP TABLE live; CREATE TABLE live AS {BEST}",
        f"TRUNCATE live; INSERT INTO live (model_weights, model_arch, is_best) SELECT *, true FROM ({BEST}) b",  # noqa: E501
        f"ALTER TABLE live RENAME TO old; CREATE VIEW live AS {BEST}",
        f"CREATE SCHEMA AUTHORIZATION CURRENT_USER; CREATE TABLE live AS {BEST}",
    ],
    ids=["publish", "update", "recreate", "truncate", "rename", "shadow"],
)
def test_no_connection_serves_a_replaced_model(db, connect, answers, change):
    readers = [db, *(connect() for _ in range(4))]
    assert [value(reader) for reader in readers] == [answers[1]] * 5
    db.execute(change)
    assert [value(reader) for reader in readers] == [answers[2]] * 5


def test_a_view_as_the_model_follows_its_table(db, answers):
    db.execute("CREATE VIEW current AS SELECT * FROM live")
    assert value(db, "current") == answers[1]
    db.execute("SELECT automl_publish('gaps', 'live', 2)")
    assert value(db, "current") == answers[2]


def test_readers_neither_wait_for_a_publication_nor_see_it_early(db, connect, answers):
    reader = connect(options="-c lock_timeout=1s")
    with db.transaction(force_rollback=True):
        for key in (2, 1, 2):
            db.execute("SELECT automl_publish('gaps', 'live', %s)", [key])
            assert (value(db), value(reader)) == (answers[key], answers[1])
    assert value(db) == answers[1]


def test_one_query_sees_one_model(db, connect, answers):
    reader = connect(options="-c lock_timeout=1s")
    with reader.transaction(), reader.cursor("rows") as cursor:
        cursor.execute("SELECT automl_predict_value('live', ARRAY[1, 2]) FROM base")
        first = cursor.fetchone()
        db.execute("SET lock_timeout = '1s'; SELECT automl_publish('gaps', 'live', 2)")
        assert value(reader) == answers[2]
        assert {first, *cursor.fetchall()} == {(answers[1],)}


def test_publishing_overwrites_no_other_table(db, answers):
    for table in ("sums", "base"):
        with pytest.raises(psycopg.errors.DatatypeMismatch, match="not made by automl_publish"):
            db.execute("SELECT automl_publish('gaps', %s)", [table])
    with pytest.raises(psycopg.errors.UndefinedObject):
        db.execute("SELECT automl_publish('gaps', 'live', 99)")
    published = db.execute("SELECT mst_key, published_from FROM live").fetchall()
    assert published == [(1, "public.gaps")]


@pytest.mark.parametrize("columns", ["", "(model_weights, is_best)"], ids=["table", "columns"])
def test_select_on_the_model_is_enough_and_is_checked_each_time(
    db, connect, new_role, answers, columns
):
    role = new_role()
    reader = connect(role, options="-c default_transaction_read_only=on")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        value(reader)
    db.execute(f"GRANT SELECT {columns} ON live TO {role}")
    assert value(reader) == answers[1]
    db.execute("SELECT automl_publish('gaps', 'live', 2)")
    assert value(reader) == answers[2]
    db.execute(f"REVOKE SELECT ON live FROM {role}; GRANT SELECT (is_best) ON live TO {role}")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        value(reader)


def test_row_security_hides_a_model_that_the_connection_has_used(db, new_role, answers):
    role = new_role()
    db.execute(f"GRANT SELECT ON live TO {role}; ALTER TABLE live ENABLE ROW LEVEL SECURITY")
    assert value(db) == answers[1]
    db.execute(f"SET ROLE {role}")
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState):
        value(db)


def test_it_survives_a_cancel_an_outage_and_a_restart(zoo):
    blob = zoo.execute("SELECT model_weights FROM gaps WHERE is_best").fetchone()
    lenient = """, options => '{"on_unavailable": "null"}'"""
    with temporary_sandbox(segments=1) as box, psycopg.connect(box.dsn, autocommit=True) as db:
        db.execute("CREATE TABLE live (model_weights bytea, model_arch json)")
        db.execute("INSERT INTO live VALUES (%s)", blob)
        expected = value(db)
        with psycopg.connect(box.dsn, autocommit=True) as idle:
            assert value(idle) == expected

            db.execute("SET statement_timeout = '300ms'")
            with paused(box.service_pid):
                started = time.monotonic()
                with pytest.raises(psycopg.errors.QueryCanceled):
                    db.execute(f"SELECT automl_predict_value('live', ARRAY[-2, -9]{lenient})")
                assert time.monotonic() - started < 2
            db.execute("RESET statement_timeout")
            assert value(db) == expected  # and not the late answer to the cancelled row

            box.service.stop()
            with pytest.raises(psycopg.errors.ConnectionFailure, match="not running"):
                value(db)
            assert value(db, more=lenient) is None
            box.up(segments=1)
            assert value(db) == value(idle) == expected


def test_the_cache_drops_the_longest_unused(zoo):
    blobs = [blob for (blob,) in zoo.execute("SELECT model_weights FROM gaps ORDER BY mst_key")]
    size = sum(map(len, blobs[:3]))
    for cache in (ModelCache(most_models=2), ModelCache(most_bytes=size - 1)):
        (first, model), (second, _) = cache.put(blobs[0]), cache.put(blobs[1])
        assert cache.put(blobs[0])[1] is model
        third, _ = cache.put(blobs[2])
        assert [bool(cache.get(key)) for key in (first, second, third)] == [True, False, True]
