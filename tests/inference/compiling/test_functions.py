"""Compiled functions as objects of a database: using, replacing, dumping and distilling."""

import json
import subprocess

import numpy as np
import psycopg
import pytest
from sklearn.metrics import log_loss

from pg_automl.client import AutoML, Service
from pg_automl.models import blobs
from tests.support.cli import cli
from tests.support.managed import managed_server
from tests.support.sql import call, create_base, evaluate, fit, notices, refused, rows, value

REPLACE = {"replace": True}
ONE = {"automl_method": "hyperopt", "automl_params": "num_configs=1, num_iterations=2"}
WAVES = """
CREATE TABLE drawn AS SELECT id, a, b, kind, y, y > 0 AS up, width_bucket(y, '{-0.5, 0.5}') AS tier
FROM (SELECT id, 4 * random() a, 4 * random() b, 'k' || id % 4 kind
      FROM generate_series(1, 3000) id) r,
LATERAL (SELECT sin(a + b) * (1 + id % 4) / 2 + random() - 0.5 AS y) noisy;
CREATE VIEW waves AS SELECT * FROM drawn WHERE id <= 1000;
CREATE VIEW later AS SELECT * FROM drawn WHERE id > 1000
"""


@pytest.fixture(scope="module", autouse=True)
def models(module_db):
    db = module_db
    create_base(db)
    db.execute(WAVES)
    fit(db, family="linear", **ONE)
    fit(db, "sums", "other", family="linear", features="x2", **ONE)
    common = {"features": "a, b, kind", "family": "mlp", "model_params_grid": {"width": 64}}
    common |= {"automl_method": "hyperopt", "automl_params": "num_configs=2, num_iterations=20"}
    fit(db, "waves", "wave", **common)
    fit(db, "waves", "tiers", target="tier", task="classification", **common)


@pytest.fixture
def risk(shared):
    call(shared, "automl_compile", "m", "risk", "base")
    return shared


def run(sandbox, program, *arguments, **options):
    installation = sandbox.installation
    command = [installation.bindir / program, *arguments]
    done = subprocess.run(command, env=installation.environment(), capture_output=True, **options)
    assert not done.returncode, done.stderr
    return done.stdout


def test_a_generated_column_an_index_a_trigger_and_a_parallel_plan(risk):
    risk.execute("""
        ALTER TABLE base ADD stored float8 GENERATED ALWAYS AS (risk(x1, x2)) STORED;
        ALTER TABLE base ADD set float8;
        CREATE INDEX by_risk ON base (risk(x1, x2));
        CREATE FUNCTION set_risk() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN NEW.set := risk(NEW); RETURN NEW; END';
        CREATE TRIGGER set_risk BEFORE INSERT ON base FOR EACH ROW EXECUTE FUNCTION set_risk();
        INSERT INTO base (id, x1, x2) VALUES (0, 0.1, NULL);
        SET LOCAL enable_seqscan = off
    """)
    wanted = value(
        risk, """SELECT automl_predict_proba('m', '{"x1": 0.1, "x2": null}') -> 'true'"""
    )
    query = "SELECT stored, set FROM base WHERE risk(x1, x2) = risk(x2 => NULL, x1 => 0.1)"
    assert rows(risk, query) == [pytest.approx((wanted, wanted), abs=1e-5)]
    assert "by_risk" in str(rows(risk, f"EXPLAIN {query}"))
    risk.execute("""
        RESET enable_seqscan; ALTER TABLE base SET (parallel_workers = 2);
        SET LOCAL parallel_setup_cost = 0; SET LOCAL parallel_leader_participation = off
    """)
    query = "SELECT count(*) FROM base b WHERE risk(b) = stored"
    assert "Workers Launched" in str(rows(risk, f"EXPLAIN ANALYZE {query}"))
    assert value(risk, query) == 201


@pytest.mark.parametrize(
    ("statement", "named"),
    [
        ("CREATE INDEX i ON base (risk(base))", "index i"),
        ("CREATE INDEX i ON base (id) WHERE risk(x1, x2) > 0.5", "index i"),
        ("ALTER TABLE base ADD r float8 GENERATED ALWAYS AS (risk(x1, 0)) STORED", "column r"),
        ("ALTER TABLE base ADD CONSTRAINT c CHECK (risk(x1, x2) >= 0)", "constraint c"),
        ("CREATE TABLE p (x float8) PARTITION BY RANGE (risk(x, x))", "table p"),
        (
            "CREATE FUNCTION f(x float8) RETURNS float8 IMMUTABLE RETURN risk(x, 1);"
            "CREATE INDEX i ON base (f(x1))",
            "index i",
        ),
    ],
)
def test_stored_values_keep_it_from_being_replaced(risk, statement, named):
    risk.execute(statement)
    with refused(risk, "55006", named, "drop those"), risk.transaction():
        call(risk, "automl_compile", "other", "risk", "base", REPLACE)


def test_replacing_keeps_views_and_grants_and_says_where_it_came_from(risk):
    risk.execute("""
        CREATE VIEW v AS SELECT id, risk(b) FROM base b;
        CREATE TABLE t (r float8 DEFAULT risk(NULL::base));
        REVOKE ALL ON FUNCTION risk(float8, float8) FROM PUBLIC;
        GRANT EXECUTE ON FUNCTION risk(float8, float8) TO pg_monitor
    """)
    with refused(risk, "42723", "replace"), risk.transaction():
        call(risk, "automl_compile", "other", "risk", "base")
    for _ in range(2):  # first with other arguments, and then with the same
        call(risk, "automl_compile", "other", "risk", "base", REPLACE)
    gap = "max(abs(risk - automl_predict_value('other', b)))"
    assert value(risk, f"SELECT {gap} FROM v JOIN base b USING (id)") < 1e-5
    query = (
        "SELECT oid::regprocedure::text, obj_description(oid) FROM pg_proc WHERE proname = 'risk'"
    )
    comments = dict(rows(risk, query))
    assert comments.keys() == {"risk(base)", "risk(double precision)"}
    today = value(risk, "SELECT (now() AT TIME ZONE 'UTC')::date::text")
    assert all(f"exactly from public.other at {today}" in text for text in comments.values())
    may = "SELECT has_function_privilege(%s, 'risk(float8)', 'EXECUTE')"
    assert [value(risk, may, role) for role in ("pg_monitor", "public")] == [True, False]


def test_the_table_can_still_be_migrated_and_the_functions_renamed(risk):
    query = "SELECT {}(b) FROM base b ORDER BY id"
    before = rows(risk, query.format("risk"))
    risk.execute("""
        ALTER TABLE base ADD region int DEFAULT 1;
        ALTER TABLE base ALTER region TYPE text;
        ALTER FUNCTION risk(float8, float8) RENAME TO earlier;
        ALTER FUNCTION risk(base) RENAME TO earlier
    """)
    call(risk, "automl_compile", "other", "risk", "base")
    assert rows(risk, query.format("earlier")) == before != rows(risk, query.format("risk"))


def test_a_function_of_the_users_is_never_replaced(shared):
    shared.execute("CREATE FUNCTION mine(float8, float8) RETURNS float8 RETURN 1")
    with refused(shared, "42723", "not made by"), shared.transaction():
        call(shared, "automl_compile", "m", "mine", "base", REPLACE)


def test_a_name_of_postgresqls_own_is_refused(shared):
    with refused(shared, "42723", '"power"'), shared.transaction():
        call(shared, "automl_compile", "m", "power", "base")


def test_names_stay_text_and_many_features_come_as_a_row(shared):
    odd = '"$automl$\'; ""x""\n\\ $automl_$ %s"'
    more = ", ".join(f"sin(id * {n}) AS c{n}" for n in range(100))
    shared.execute(f"CREATE TABLE {odd} AS SELECT id, x1 AS {odd}, x2 AS x1, {more}, y FROM sums")
    shared.execute(f"CREATE VIEW few AS SELECT {odd}, x1, x1 AS raise, y FROM {odd}")
    for number, source in enumerate((odd, "few")):
        fit(shared, source, f"m{number}", family="linear", **ONE)
        name = f'{odd[:-1]}{number}"'
        call(shared, "automl_compile", f"m{number}", name, source)
        gap = f"max(abs({name}(t) - automl_predict_value('m{number}', t)))"
        assert value(shared, f"SELECT {gap} FROM {source} t") < 1e-4


def test_a_forged_model_puts_no_code_into_it(shared):
    code = "'); END; $automl$; CREATE TABLE owned (); --\\"
    fit(shared, "waves", "forged", target="kind", features="a, up", family="linear", **ONE)
    tree = blobs.unpack("model", value(shared, "SELECT model_weights FROM forged WHERE is_best"))
    card = tree["card"]
    card["encoder"]["targets"][0] |= {"labels": [f"{code}{n}" for n in range(4)], "name": code}
    card["encoder"]["targets"][0]["type"] = code
    for column in card["layout"]["features"]:
        column |= {"type": code, "base": code}

    def compile_forged():
        shared.execute("UPDATE forged SET model_weights = %s", [blobs.pack(tree)])
        call(shared, "automl_compile", "forged", "f", "waves")

    compile_forged()
    assert value(shared, "SELECT f(1, true)").startswith(code)
    assert value(shared, "SELECT to_regclass('owned')") is None
    shared.execute("DROP FUNCTION f(waves), f(float8, bool)")
    card["encoder"]["inputs"][0]["center"] = [code]
    with refused(shared, "XX001"), shared.transaction():
        compile_forged()


def test_an_ordinary_role_needs_no_extension_to_compile_restore_or_export(
    module_db, sandbox, tmp_path
):
    def risks(db):
        return [row[0] for row in rows(db, "SELECT risk(b) FROM base b ORDER BY id")]

    own = sandbox.dsn_of(module_db.info.dbname)
    dump = run(sandbox, "pg_dump", own, "-O", "-t", "base", "-t", "m")
    script = tmp_path / "risk.sql"
    options = json.dumps({"function_name": "risk"})
    cli("export", "m", "-o", script, "--options", options, "--dsn", own)
    psql = ("psql", "-X", "-v", "ON_ERROR_STOP=1")
    with managed_server(sandbox) as server:
        first, restored, exported, empty = (server.new_database() for _ in range(4))
        run(sandbox, *psql, first, input=dump)
        said = cli("compile", "m", "risk", "base", "--dsn", first, "--socket", sandbox.socket)
        assert "log_loss" in said
        with AutoML(first, Service(socket=sandbox.socket)) as client:
            assert client.compile("m", "risk", "base", replace=True).exact
        with psycopg.connect(first, autocommit=True) as db:
            db.execute("ALTER TABLE base ADD r float8 GENERATED ALWAYS AS (risk(x1, x2)) STORED")
            db.execute("CREATE INDEX ON base (risk(base))")
            wanted = risks(db)
        run(sandbox, *psql, restored, input=run(sandbox, "pg_dump", first))
        run(sandbox, *psql, exported, input=dump)
        run(sandbox, *psql, exported, "-f", script)
        for dsn in (restored, exported):
            with psycopg.connect(dsn) as db:
                assert risks(db) == wanted
        run(sandbox, *psql, empty, "-f", script, "-c", "SELECT risk(1, 2)")
    bulk = call(module_db, "automl_predictions", "m", "base")
    np.testing.assert_allclose(wanted, [row.probability for row in bulk], atol=1e-5)


def test_a_distilled_number_is_as_good_as_estimated(shared):
    shared.execute("CREATE VIEW unlabelled AS SELECT a, b, kind FROM waves")
    with notices(shared) as said:
        (result,) = call(shared, "automl_compile", "wave", "f", "unlabelled", {"max_terms": 1500})
    assert not result.exact and result.metric == "rmse" and "estimated" in said[-1]
    assert result.model < result.compiled < 1.03 * result.model
    ours = value(shared, "SELECT sqrt(avg((f(a, b, kind) - y) ^ 2)) FROM later")
    share = ours / evaluate(shared, "wave", "later")["rmse"]
    assert share == pytest.approx(result.compiled / result.model, abs=0.015)
    for row in ("NULL, 2, 'k1'", "2, 2, 'new'", "2, 2, ' K3'"):
        named = f"(SELECT * FROM (VALUES ({row})) v(a, b, kind)) t"
        theirs = value(shared, f"SELECT automl_predict_value('wave', t) FROM {named}")
        assert value(shared, f"SELECT f({row})") == pytest.approx(theirs, abs=0.15)


def test_a_test_table_gives_the_scores_that_the_functions_really_have(shared):
    options = {"test_table": "later", "max_terms": 600, "max_loss": 1}
    theirs = evaluate(shared, "tiers", "later")
    (label,) = call(shared, "automl_compile", "tiers", "tier_of", "waves", options)
    ours = value(shared, "SELECT avg((tier_of(a, b, kind) = tier::text)::int)::float8 FROM later")
    assert label[1:4] == ("accuracy", pytest.approx(theirs["accuracy"]), pytest.approx(ours))
    assert ours > theirs["accuracy"] - 0.02
    (one,) = call(shared, "automl_compile", "tiers", "top", "waves", options | {"class": 2})
    chances = "SELECT tier = 2, top(a, b, kind), (automl_predict_proba('tiers', l) ->> '2')::float8"
    actual, compiled, model = zip(*rows(shared, f"{chances} FROM later l"), strict=True)
    added = log_loss(actual, compiled) - log_loss(actual, model)
    assert one.compiled - one.model == pytest.approx(added, abs=1e-4)


def test_a_distilled_function_keeps_a_monotone_promise(shared):
    arguments = {"target": "up", "features": "a, b, kind", "family": "trees", "monotone": {"a": -1}}
    fit(shared, "waves", "falling", **arguments | ONE)
    options = {"class": False, "max_terms": 200, "max_loss": 1}
    (result,) = call(shared, "automl_compile", "falling", "down", "waves", options)
    step = "down(a + 0.2, b, kind) - down(a, b, kind)"
    ((least, most),) = rows(shared, f"SELECT min({step}), max({step}) FROM later")
    assert not result.exact and least >= 0 and most > 0.1


def test_it_fails_where_it_would_lose_too_much(shared):
    options = {"max_terms": 100, "max_loss": 0.001}
    with refused(shared, "54000", "max_loss allows 0.1%", "rmse"), shared.transaction():
        call(shared, "automl_compile", "wave", "f", "waves", options)
    assert value(shared, "SELECT to_regproc('f')") is None


@pytest.mark.parametrize(
    ("model", "source", "options", "sqlstate", "said"),
    [
        ("m", "base", {"class": "maybe"}, "22023", "no class 'maybe'"),
        ("m", "base", {"max_los": 1}, "22023", "max_loss"),
        ("wave", "waves", {"class": 1}, "22023", "does not suit"),
        ("m", "waves", {}, "42703", '"x1"'),
        ("m", "(SELECT x1::text, x2 FROM base)", {}, "42804", '"x1" is text'),
        ("wave", "(TABLE waves LIMIT 9)", {}, "22000", "the source has 9"),
    ],
)
def test_bad_arguments(shared, model, source, options, sqlstate, said):
    shared.execute(f"CREATE VIEW given AS SELECT * FROM {source} s")
    with refused(shared, sqlstate, said), shared.transaction():
        call(shared, "automl_compile", model, "f", "given", options)


@pytest.mark.parametrize(
    ("columns", "arguments", "said"),
    [
        (
            "'it was rather ' || y || ' and I said so on day ' || id AS note",
            {"features": "note"},
            '"note" is free text',
        ),
        ("array_fill(x1, '{8, 8}') AS scan", {"family": "cnn"}, '"scan" is an image'),
        (
            "ARRAY(SELECT sin(t * x1) FROM generate_series(1, 40) t) AS beat",
            {"family": "intervals"},
            '"beat" is a signal',
        ),
        ("id % 2 AS unit, x1", {"time_col": "id", "series_col": "unit"}, "stream"),
        ("x1, x2", {"task": "anomaly", "target": None, "exclude": "y", "family": None}, "anomaly"),
    ],
)
def test_what_cannot_be_compiled_is_named(shared, columns, arguments, said):
    shared.execute(f"CREATE VIEW given AS SELECT id, y, {columns} FROM base")
    fit(shared, "given", "n", **{"family": "linear", "max_seconds": 1} | arguments)
    with refused(shared, "0A000", said), shared.transaction():
        call(shared, "automl_compile", "n", "f", "given")
