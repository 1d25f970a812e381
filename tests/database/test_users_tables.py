"""No call changes a table that pg_automl did not write, and a fit remembers the table it read."""

import random

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from pg_automl.client import AutoML
from tests.support.routes import SIGNAL_NET, quick_fit
from tests.support.sql import call, fit, refused, rows, value

TABLES = """
SELECT setseed(0.3);
CREATE TABLE parts (id int, x float8) PARTITION BY RANGE (id);
CREATE TABLE early PARTITION OF parts FOR VALUES FROM (1) TO (60);
CREATE TABLE late PARTITION OF parts DEFAULT;
INSERT INTO parts SELECT n, random() FROM generate_series(1, 120) n;
CREATE TABLE labels (id int, y float8);
CREATE TABLE more_labels () INHERITS (labels);
INSERT INTO more_labels SELECT id, x + random() FROM parts;
CREATE MATERIALIZED VIEW kept AS TABLE labels;
CREATE VIEW joined AS SELECT * FROM parts JOIN kept USING (id);
CREATE TABLE fresh AS TABLE joined;
CREATE TABLE wanted AS SELECT id, y FROM fresh;
CREATE FUNCTION is_wanted(n int) RETURNS bool RETURN n IN (SELECT id FROM wanted);
CREATE VIEW chosen AS SELECT * FROM fresh WHERE is_wanted(id);
CREATE TABLE checked AS TABLE fresh;
CREATE TABLE notes AS SELECT id, 'mine' AS note FROM parts;
CREATE TABLE wide AS SELECT id, y, x, id AS step, y AS y_lower, y AS y_upper FROM fresh;
CREATE TABLE readings (id int, k serial, y float8);
INSERT INTO readings (id, y) SELECT id, random() FROM parts, generate_series(1, 16)
"""
USERS = ["parts", "early", "late", "labels", "more_labels", "fresh", "wanted", "checked", "notes"]
USERS += ["wide", "readings"]


@pytest.fixture
def db(db):
    db.execute(TABLES)
    quick_fit(db, "joined", "m", validation_table="checked")
    return db


def contents(db, names):
    query = "SELECT array_agg(to_jsonb(t) ORDER BY t::text) FROM {} t"
    return {name: value(db, query.format(name)) for name in names}


def test_no_call_changes_a_table_of_the_users(db):
    signal = {"signal_table": "readings", "signal_key": "id", "signal_order": "k"}
    fit(db, "joined", "ahead", task="forecast", horizon=2, time_col="id", family="baseline")
    fit(db, "joined", "odd", task="anomaly", target=None, family="linear")
    quick_fit(db, "joined", "wave", **signal | SIGNAL_NET)
    embedding = {"family": "seq_autoencoder", "model_params_grid": None, "target": None}
    quick_fit(db, "joined", "codes", features="", **signal | embedding)
    db.execute("SELECT automl_publish('m', 'live'); CREATE VIEW served AS TABLE live")
    before = contents(db, USERS)
    applied = [("predict", "m"), ("predict", "live"), ("predict", "served"), ("predict", "wave")]
    applied += [("embed", "codes"), ("forecast", "ahead"), ("detect", "odd")]
    calls = [
        f"automl_{name}('{model}', 'chosen', '{{}}', if_exists => 'replace')"
        for name, model in applied
    ]
    calls += [
        "automl_fit('fresh', '{}', target => 'y', replace => true)",
        "automl_fit('fresh', '{}', target => 'y', replace => true, run => false)",
        "automl_fit('fresh', 'm', target => 'y', replace => true, model_selection_table => '{}')",
        "automl_publish('m', '{}', force => true)",
        "automl_promote('m', '{}', 'fresh')",
        "automl_rollback('{}')",
        "automl_drop('{}')",
        "train_test_split('fresh', '{}', 0.5)",
        "madlib_keras_predict('m', 'fresh', 'id', 'x', '{}')",
        "load_model('{}', '[]')",
        "delete_model('{}', 1)",
        "hyperband_schedule('{}', 3)",
        "gpu_configuration('{}')",
    ]
    attempts = [text.format(table) for text in calls for table in USERS]
    # It has the columns of a regression's output, and only `wave` reads it.
    attempts = [text for text in attempts if "'readings'" not in text or "predict" not in text]
    attempts.append(calls[3].format("readings"))
    random.Random(0).shuffle(attempts)
    for attempt in attempts:
        with pytest.raises(psycopg.Error) as caught:
            db.execute(f"SELECT {attempt}")
        assert caught.value.sqlstate in ("22023", "42804", "42P07"), attempt
    assert contents(db, USERS) == before


def test_what_may_be_replaced(db):
    db.execute("""
        CREATE TABLE empty (anything text);
        CREATE TABLE alike AS SELECT y, id, y AS y_lower, y AS y_upper FROM fresh;
        CREATE TABLE split (id int, y float8) PARTITION BY HASH (id);
        CREATE TABLE whole PARTITION OF split FOR VALUES WITH (MODULUS 1, REMAINDER 0);
        INSERT INTO split VALUES (1, 1)""")
    call(db, "automl_predict", "m", "fresh", "ours")
    for table in ("empty", "alike", "split"):
        call(db, "automl_predict", "m", "fresh", table, if_exists="replace")
        query = "SELECT id, y FROM {} ORDER BY id"
        assert rows(db, query.format(table)) == rows(db, query.format("ours"))
    with refused(db, "42804", '"notes" is no output of pg_automl', "id, y"):
        call(db, "automl_predict", "m", "fresh", "notes", if_exists="replace")
    quick_fit(db, "fresh", "planned", run=False)
    with refused(db, "42804", "holds a model or its search"):  # though it is empty
        call(db, "automl_predict", "m", "fresh", "planned_checkpoint", if_exists="replace")


@pytest.mark.parametrize(
    "other",
    [
        "CREATE TABLE other (id int REFERENCES ours ON DELETE CASCADE)",
        "CREATE TABLE other () INHERITS (ours)",
    ],
)
def test_replacing_our_table_reaches_no_other(db, other):
    call(db, "automl_predict", "m", "fresh", "ours")
    db.execute(f"ALTER TABLE ours ADD PRIMARY KEY (id); {other}; INSERT INTO other VALUES (1)")
    with refused(db, "42804", "would change other too"):
        call(db, "automl_predict", "m", "fresh", "ours", if_exists="replace")


def test_appending_serves_a_view_of_the_rows_not_yet_scored(db):
    db.execute("""
        CREATE TABLE scores AS SELECT id, y FROM fresh WHERE id <= 100;
        CREATE VIEW waiting AS SELECT * FROM fresh WHERE id NOT IN (SELECT id FROM scores)""")
    assert call(db, "automl_predict", "m", "waiting", "scores", if_exists="append") == [(20,)]
    for table in ("fresh", "labels"):
        with refused(db, "22023", table):
            call(db, "automl_predict", "m", "waiting", table, if_exists="append")


def test_a_table_that_took_the_name_of_one_of_a_fits_is_left_alone(db):
    with refused(db, "22023", 'the source reads "m_info"'):
        quick_fit(db, "m_info", "m", target="score", features="iterations", replace=True)
    db.execute("DROP TABLE m_info; CREATE TABLE m_info AS TABLE notes")
    with refused(db, "42P07", "m_info"):
        quick_fit(db, "fresh", "m", replace=True)
    db.execute("SELECT automl_drop('m')")
    assert value(db, "SELECT count(*) FROM m_info") == 120


def test_another_search_path_finds_the_tables_that_the_fit_read(db, dsn):
    db.execute("CREATE SCHEMA lab; CREATE SCHEMA other")
    signal = {"signal_table": "readings", "signal_key": "id", "signal_order": "k"}
    quick_fit(db, "fresh", "lab.wave", **signal | SIGNAL_NET)
    assert value(db, "SELECT source_table FROM lab.wave_summary") == "public.fresh"
    call(db, "automl_predict", "lab.wave", "fresh", "expected")
    db.execute("""
        CREATE TABLE other.readings AS SELECT id, k, -y AS y FROM readings;
        CREATE TABLE other.checked (); CREATE TABLE other.joined (); CREATE TABLE other.labels ();
        SET search_path = other, public""")
    call(db, "automl_predict", "lab.wave", "fresh", "found")
    assert rows(db, "TABLE found ORDER BY id") == rows(db, "TABLE expected ORDER BY id")
    with refused(db, "22023", 'trained on "labels"'):
        call(db, "automl_predict", "m", "fresh", "public.labels", if_exists="replace")
    with AutoML(make_conninfo(dsn, options="-csearch_path=other")) as automl:
        assert "Not available" not in automl.report("public.m")
