"""From outside, every call gives what it gives in a backend."""

import json
import subprocess

import psycopg
import pytest

from pg_automl.client import AutoML
from pg_automl.common.errors import AutomlError
from tests.support.cli import cli
from tests.support.names import HOSTILE, MODEL
from tests.support.searches import outcome
from tests.support.sql import TINY_MLP, create_base, rows, tables, value

SMALL = {"automl_params": "R=3", "model_params_grid": TINY_MLP, "random_state": 0}
MIXED = """
CREATE TABLE mixed AS
SELECT id, x1::real AS "X 1", round(x2::numeric, 3) AS x2, ARRAY[x1, x2] AS v,
       timestamptz '2024-03-01' + id * interval '7 hours' AS at, 'é' || id %% 4 AS kind,
       jsonb_build_object('n', id %% 7) AS more, ARRAY['t' || id %% 3] AS tags,
       CASE WHEN y THEN %s ELSE 'plain' END AS label
FROM base
"""
READINGS = """
CREATE TABLE readings AS SELECT id, t, sin(t * x1) AS heat FROM base, generate_series(1, 40) t
"""
COLUMNS = """
SELECT relname, attname, format_type(atttypid, atttypmod), attnotnull, attstorage, relreplident,
       obj_description(c.oid, 'pg_class')
FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid AND attnum > 0
WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace ORDER BY relname, attnum
"""


@pytest.fixture
def inside(db, dsn):
    create_base(db)
    with AutoML(dsn) as client:
        yield client


def test_the_server_is_as_restricted_as_it_is_meant_to_be(bare):
    assert value(bare, "SHOW is_superuser") == "off"
    available = {row.name for row in rows(bare, "SELECT name FROM pg_available_extensions")}
    assert not available & {"plpython3u", "pg_automl"}


def test_a_seed_gives_the_same_trials_weights_tables_and_answers(inside, outside, db, bare):
    def answers(client, database):
        database.execute(MIXED, [HOSTILE])
        fit = client.fit(
            "mixed", "m", target="label", family="linear, trees, mlp", random_state=3,
            automl_params="R=3", description=HOSTILE,
        )  # fmt: skip
        client.publish("m", MODEL)
        row = json.loads(value(database, "SELECT to_json(m)::text FROM mixed m WHERE id = 7"))
        return {
            "fit": fit._replace(seconds=0),
            "outcome": outcome(database),
            "written": client.predict_into(MODEL, "mixed", "predicted"),
            "table": rows(database, "TABLE predicted"),
            "columns": rows(database, COLUMNS),
            "predict": client.predict("m", "mixed"),
            "evaluate": client.evaluate("m", "mixed", options={"threshold": 0.4}),
            "explain": client.explain("m", row),
            "features": client.feature_importance("m", "mixed", repeats=2),
            "drift": client.drift("m", "mixed"),
            "leaders": client.leaderboard("m"),
            "importance": client.importance("m"),
            "export": client.export("m", "safetensors"),
            "schedule": client.schedule(9),
        }

    wanted, found = answers(inside, db), answers(outside, bare)
    assert len(wanted["outcome"]["trials"]) > 3 and wanted["written"] == 200
    for name in wanted:
        assert found[name] == wanted[name], name
    assert "<svg" in outside.report("m", "mixed")
    outside.drop("m")
    assert not [name for name in tables(bare) if name == "m" or name.startswith("m_")]


def test_retraining(inside, outside, db, bare):
    def answers(client, database):
        verdicts = []
        database.execute("CREATE VIEW noise AS SELECT id, x1, x2, id % 2 = 0 AS y FROM base")
        for source in ("noise", "base"):
            client.fit(source, "m", target="y", replace=True, **SMALL)
            verdicts.append(client.promote("m", "live", "base"))
            client.predict_into("live", "base", "all", if_exists="append")
            client.predict_into("live", "base", "last", if_exists="replace")
        client.rollback("live")
        listed = [(m.model_table, m.target, m.score, type(m.created)) for m in client.models()]
        written = [rows(database, f'TABLE "{name}"') for name in ("all", "last")]
        return verdicts, listed, written, outcome(database), client.predict("live", "base")

    found = answers(outside, bare)
    assert found == answers(inside, db)
    assert [verdict.promoted for verdict in found[0]] == [True, True] and len(found[1]) == 2


def test_signals_and_intervals(inside, outside, db, bare):
    def answers(client, database):
        database.execute(READINGS)
        client.fit(
            "sums", "m", target="y", id_col="id", signal_table="readings", signal_key="id",
            signal_order="t", family="intervals", automl_params="R=3, skip_last=1", random_state=0,
        )  # fmt: skip
        client.fit("sums", "n", target="y", **SMALL)
        interval = client.predict_interval("n", {"x1": 0.5, "x2": None}, 0.8)
        return outcome(database), client.predict("m", "sums", level=0.8), interval

    assert answers(outside, bare) == answers(inside, db)


def test_models_and_searches_move_both_ways(inside, outside, db, bare, dsn, bare_dsn, sandbox):
    def move(pattern, source, target):
        tools, environment = sandbox.installation.bindir, sandbox.installation.environment()
        dump = [tools / "pg_dump", "--no-owner", "--table", pattern, source]
        script = subprocess.check_output(dump, env=environment)
        restore = [tools / "psql", "--quiet", "--set", "ON_ERROR_STOP=1", target]
        subprocess.run(restore, input=script, env=environment, check=True)

    inside.fit("base", "here", target="y", **SMALL)
    inside.fit("base", "here_planned", target="y", run=False, **SMALL)
    outside.fit("base", "there", target="y", **SMALL)
    outside.fit("base", "there_planned", target="y", run=False, **SMALL)
    move("here*", dsn, bare_dsn)
    move("there*", bare_dsn, dsn)
    expected = inside.predict("here", "base")
    assert outside.predict("here", "base") == expected == inside.predict("there", "base")
    labels = rows(db, "SELECT automl_predict_label('there', b)::bool FROM base b ORDER BY id")
    assert [label for (label,) in labels] == [row.y for row in expected]
    outside.run("here_planned")
    inside.run("there_planned")
    assert outcome(bare, "here_planned") == outcome(db, "there_planned") == outcome(db, "here")


def test_many_chunks_go_by_binary_copy_in_order(inside, distant, network, db, bare):
    large = (
        "CREATE TABLE large AS SELECT id, sin(id) AS x1, cos(id * 3) AS x2, sin(id) > 0 AS y"
        " FROM generate_series(1, 100000) id"
    )
    digest = "SELECT md5(string_agg(p::text, '')) FROM predicted p"
    for client, database in ((inside, db), (distant, bare)):
        database.execute(large)
        # Planning writes each chunk to the server while the next is on its way from it.
        brief = {"family": "linear", "automl_params": "R=3, skip_last=1", "random_state": 0}
        client.fit("large", "m", target="y", run=False, **brief)
        client.run("m")
        assert client.predict_into("m", "large", "predicted") == 100_000
    assert value(bare, "SELECT count(*) FROM m_data") > 3
    assert outcome(bare) == outcome(db) and value(bare, digest) == value(db, digest)
    assert b"TO STDOUT (FORMAT binary)" in network.sent


@pytest.mark.parametrize(
    "arguments",
    [
        {"target": "why"},
        {"target": "y", "max_seconds": float("nan")},
        {"target": "y", "family": "forest"},
        {"target": "y", "validation_table": "pg_authid"},
        {"target": "y", "model_selection_table": "nowhere.mst"},
        {"target": "y", "description": "a\0b"},
    ],
    ids=lambda arguments: [*arguments][-1],
)
def test_errors_are_the_same_and_leave_nothing(inside, outside, bare, arguments):
    def error_of(client):
        with pytest.raises(AutomlError) as caught:
            client.fit("base", "m", **arguments)
        return type(caught.value), caught.value.to_json()

    assert error_of(outside) == error_of(inside)
    assert tables(bare) == {"base"}


def test_what_only_the_client_can_refuse(outside):
    for arguments, said in (
        ({"max_second": 1}, 'Did you mean "max_seconds"'),
        ({"keep_models": 1.5}, "invalid input syntax for type integer"),
        ({"background": True}, "background jobs need the pg_automl extension"),
        ({"object_table": "functions"}, "custom functions need the pg_automl extension"),
    ):
        with pytest.raises(AutomlError, match=said):
            outside.fit("base", "m", target="y", **arguments)


def test_a_database_that_is_not_utf8_and_rounds_its_floats(managed, running):
    latin = managed.new_database("ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0")
    with psycopg.connect(latin, autocommit=True) as db:
        create_base(db)
        db.execute(f"ALTER DATABASE {db.info.dbname} SET extra_float_digits = 0")
        db.execute("CREATE VIEW é AS SELECT x1 AS id, x1, x2, 'é' || y AS \"à\" FROM base")
        with AutoML(latin, running) as client:
            client.fit("é", "modèle", target="à", id_col="id", **SMALL)
            client.predict_into("modèle", "é", "prévu")
        assert value(db, "SELECT count(*) FROM prévu JOIN é USING (id)") == 200
        assert value(db, "SELECT count(*) FROM prévu JOIN é USING (id, à)") > 150


@pytest.mark.parametrize(
    ("command", "told"),
    [
        ("forecast", {"task": "forecast", "target": "heat", "horizon": 3}),
        ("detect", {"task": "anomaly"}),
        ("predict", {"target": "wear"}),
    ],
)
def test_a_stream_on_the_command_line(inside, db, bare, bare_dsn, running, command, told):
    told |= {"series_col": "id", "time_col": "at", "family": "linear", "random_state": 0}
    for database in (db, bare):
        database.execute(
            """CREATE TABLE stream AS SELECT id, date '2026-01-01' + t AS at, sin(t * id) AS heat,
                sin((t - 1) * id) AS wear FROM generate_series(1, 3) id, generate_series(1, 90) t"""
        )
    inside.fit("stream", "m", **told)
    db.execute(f"SELECT automl_{command}('m', 'stream', 'made')")
    where = "--dsn", bare_dsn, "--socket", running.socket
    cli("fit", "stream", "m", *(f"--{k.replace('_', '-')}={v}" for k, v in told.items()), *where)
    assert "rows to made" in cli(command, "m", "stream", "made", *where)
    made = "SELECT * FROM made ORDER BY 1, 2"
    assert rows(bare, made) == rows(db, made) != []
