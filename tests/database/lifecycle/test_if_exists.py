"""`if_exists`, of the calls that write an output table."""

import pytest

from tests.support.searches import meanwhile, search, until
from tests.support.sql import call, refused, rows, value


@pytest.fixture
def db(db):
    search(db)
    return db


def predict(db, if_exists, source="base", model="m", output="out"):
    return call(db, "automl_predict", model, source, output, if_exists=if_exists)[0][0]


def test_replace_keeps_grants_and_views_and_readers_do_not_wait(db, connect, login):
    assert predict(db, "replace") == 200
    expected, reader = rows(db, "SELECT id, y FROM out WHERE id <= 5 ORDER BY id"), login()
    reader.execute("SET lock_timeout = '1s'")
    db.execute(
        "CREATE VIEW few AS SELECT * FROM base WHERE id <= 5; CREATE VIEW seen AS TABLE out;"
        f"GRANT SELECT ON out TO {reader.info.user}; ALTER TABLE out ADD PRIMARY KEY (id)"
    )
    with db.transaction():
        assert predict(db, "replace", "few") == 5
        assert value(reader, "SELECT count(*) FROM out") == 200
    assert rows(reader, "TABLE out ORDER BY id") == rows(db, "TABLE seen ORDER BY id")
    assert rows(db, "SELECT id, y FROM seen ORDER BY id") == expected


def test_two_replacements_at_once_leave_one_set_of_rows(db, connect):
    predict(db, None)
    waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted AND pid = %s"
    other = connect()
    db.execute("BEGIN")
    predict(db, "replace")
    with meanwhile(other, predict, "replace") as second:
        until(lambda: value(db, waiting, other.info.backend_pid))
        db.execute("COMMIT")
        second.result()
    assert value(db, "SELECT count(*) FROM out") == 200


def test_replace_by_other_columns(db):
    search(db, "number", source="sums")
    predict(db, None, "sums", "number", "fresh")
    predict(db, None)
    db.execute("CREATE VIEW sure AS SELECT confidence FROM out")
    with refused(db, "2BP01", "view sure"):
        predict(db, "replace", "sums", "number")
    db.execute("DROP VIEW sure")
    predict(db, "replace", "sums", "number")
    assert rows(db, "TABLE out ORDER BY id") == rows(db, "TABLE fresh ORDER BY id")


def test_append_goes_by_name_and_leaves_the_users_columns(db):
    db.execute(
        "CREATE TABLE out (night int DEFAULT 7, probabilities jsonb, confidence float8, y bool,"
        " id bigint)"
    )
    assert [predict(db, "append") for _ in range(2)] == [200, 200]
    counts = "SELECT count(*), count(DISTINCT id) AS ids, min(night) FROM out"
    assert rows(db, counts) == [(400, 200, 7)]
    db.execute("ALTER TABLE out ALTER confidence TYPE int")
    with refused(db, "42804", '"confidence"', "integer"):
        predict(db, "append")
    db.execute("ALTER TABLE out DROP confidence")
    with refused(db, "42703", 'no column "confidence"'):
        predict(db, "append")
    with refused(db, "42804", "no output of pg_automl"):
        predict(db, "replace")
    db.execute("ALTER TABLE out ADD confidence float8")
    predict(db, "replace")
    assert rows(db, counts) == [(200, 200, 7)]


def test_what_is_never_overwritten(db):
    predict(db, "error")
    for if_exists in (None, "error"):
        with refused(db, "42P07"):
            predict(db, if_exists)
    with refused(db, "22023", "if_exists", '"replace"'):
        predict(db, "replce")
    for if_exists in ("replace", "append"):
        with refused(db, "22023", "is the source"):
            predict(db, if_exists, output="base")
        for table in ("m", "m_info", "m_summary", "sums"):
            with refused(db, "42804", table):
                predict(db, if_exists, output=table)
    db.execute("CREATE VIEW broken AS SELECT id, x1, x2 / (id - 150) AS x2 FROM base")
    with refused(db, "22012"):
        predict(db, "replace", "broken")
    assert value(db, "SELECT count(*) FROM out") == 200
