"""Accented names and values, in databases that are not UTF-8."""

import json
import secrets

import psycopg
import pytest
import sqlalchemy as sa

from pg_automl.admin import extension
from pg_automl.backend.encoding import ServerEncoding
from pg_automl.client import AutoML
from tests.support.madlib import COMPILE, FIT, Script, dense
from tests.support.searches import plan, run
from tests.support.sql import call, evaluate, notices, refused, rows, tables, value

TABLES = r"""
CREATE TYPE "qualité" AS ENUM ('médiocre', 'très "bien" \ l''été');
CREATE TABLE "pièces" AS
SELECT n AS "numéro", sin(n) AS "durée \ ""é", (ARRAY['Genève', 'Zürich'])[1 + n % 2] AS "cité",
       ARRAY[n % 2, sin(n)] AS "entrée", (enum_range(NULL::"qualité"))[1 + n % 2] AS "état"
FROM generate_series(1, 120) n;
ALTER TABLE "pièces" ADD PRIMARY KEY ("numéro");
"""
CLASSES = ["médiocre", 'très "bien" \\ l\'été']
MODEL = "modèle"


@pytest.fixture(scope="module", params=["LATIN1", "SQL_ASCII"])
def dsn(request, sandbox):
    name = f"test_{secrets.token_hex(4)}"
    with sandbox.server.connect("postgres") as admin:
        admin.execute(
            f"CREATE DATABASE {name} ENCODING {request.param} LOCALE 'C' TEMPLATE template0"
        )
        with psycopg.connect(sandbox.dsn_of(name), autocommit=True, client_encoding="UTF8") as db:
            extension.create(db)
            db.execute(TABLES)
            quick = {"optimizer_params_list": [{"lr": 0.05}]}
            plan(
                db, MODEL, source="pièces", target="état", exclude="entrée", description="à côté",
                objective="f1:médiocre", compile_params_grid=quick, fit_params_grid={"epochs": 10},
            )  # fmt: skip
            run(db, MODEL)
        yield sandbox.dsn_of(name)
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def db(connect):
    db = connect(client_encoding="UTF8")
    with db.transaction(force_rollback=True):
        yield db


def test_a_fit_and_its_predictions(db):
    assert {MODEL, "modèle_info", "modèle_summary"} < tables(db)
    summary = 'SELECT description, independent_varname, "état_class_values"::text[]'
    assert rows(db, f"{summary} FROM modèle_summary") == [
        ("à côté", ['durée \\ "é', "cité"], CLASSES)
    ]
    assert evaluate(db, MODEL, "pièces")["f1:médiocre"] == 1
    call(db, "automl_predict", MODEL, "pièces", "prévu")
    agree = "SELECT count(*) FROM prévu JOIN pièces USING (numéro, état)"
    assert value(db, f"{agree} WHERE (probabilities ->> état::text)::float8 > 0.5") == 120
    call(db, "automl_drop", MODEL)
    assert tables(db) == {"pièces", "prévu"}


def test_row_wise_prediction_and_publishing(db):
    call(db, "automl_publish", MODEL, "publié")
    assert value(db, "SELECT published_from FROM publié") == 'public."modèle"'
    right = "SELECT count(*) FROM pièces p WHERE automl_predict_label('publié', p) = état::text"
    assert value(db, right) == 120
    row = json.dumps({'durée \\ "é': 0, "cité": "Genève"}, ensure_ascii=False)
    chances = value(db, "SELECT automl_predict_proba('publié', %s::text)", row)
    assert set(chances) == set(CLASSES) and chances["médiocre"] > 0.5


def test_messages(db):
    with refused(db, "42703", '"citè"', 'mean "cité"'), db.transaction():
        plan(db, source="pièces", target="citè")
    db.execute("CREATE VIEW égal AS SELECT *, 1 AS fixé FROM pièces")
    with notices(db) as said:
        plan(db, source="égal", target="état")
    assert any("fixé" in notice for notice in said)


def test_postgresqls_own_errors_keep_their_accents(db):
    """PL/Python by itself would lose them, and then crash the server."""
    db.execute("CREATE VIEW cassé AS SELECT numéro, cité::int, état FROM pièces")
    with refused(db, "22P02", "Zürich"), db.transaction():
        plan(db, source="cassé", target="état")
    with refused(db, "42501", MODEL), db.transaction():
        db.execute("SET LOCAL ROLE automl_user; SELECT automl_predict_label('modèle', ARRAY[1])")
    assert evaluate(db, MODEL, "pièces")["accuracy"] == 1


def test_other_python_code_decodes_as_strictly_as_ever(db):
    db.execute("""
        CREATE FUNCTION decoded() RETURNS int LANGUAGE plpython3u
            AS 'return len(bytes([233]).decode())';
        CREATE VIEW decoding AS SELECT *, decoded() FROM pièces""")
    with refused(db, "38000", "UnicodeDecodeError"), db.transaction():
        plan(db, source="decoding", target="état")


@pytest.mark.parametrize(
    "name, written", [("LATIN1", r"é \u4e2d"), ("WIN1251", r"\xe9 \u4e2d"), ("SQL_ASCII", "é 中")]
)
def test_a_notice_has_only_characters_of_the_database(name, written):
    assert ServerEncoding(name).notice("é 中") == written


def test_madlibs_calls(db):
    madlib = Script(db, "public")
    madlib.train_test_split("pièces", "coupé", 0.5, grouping_cols="cité")
    madlib.training_preprocessor_dl("coupé", "emballé", "état", "entrée")
    madlib.validation_preprocessor_dl("pièces", "réservé", "état", "entrée", "emballé")
    madlib.load_keras_model("bibliothèque", dense(8, 2, inputs=2))
    for warm in (False, True):
        madlib.madlib_keras_fit(
            "emballé", "réseau", "bibliothèque", 1, COMPILE, FIT, 10,
            validation_table="réservé", warm_start=warm,
        )  # fmt: skip
    madlib.madlib_keras_evaluate("réseau", "réservé", "noté")
    assert madlib.row("noté")["metric"] == 1
    madlib.madlib_keras_predict("réseau", "pièces", "numéro", "entrée", "deviné", "response")
    right = "SELECT count(*) FROM deviné JOIN pièces USING (numéro) WHERE class_value = état::text"
    assert value(db, right) == 120


def test_the_client(dsn):
    with AutoML(dsn) as automl:
        predicted = automl.predict(MODEL, "pièces")
        assert predicted.columns[:2] == ("numéro", "état")
        assert predicted[1][1] == "médiocre" and set(predicted[1][3]) == set(CLASSES)
        assert "médiocre" in automl.report(MODEL, "pièces")
        row = {'durée \\ "é': 0, "cité": "Genève"}
        assert automl.load(MODEL).predict([row])[0]["état"] == "médiocre"


def test_the_callers_engine_keeps_its_encoding(dsn, db):
    if value(db, "SHOW server_encoding") != "LATIN1":
        pytest.skip("SQLAlchemy cannot connect in SQL_ASCII")
    engine = sa.create_engine("postgresql+psycopg://", creator=lambda: psycopg.connect(dsn))
    assert set(AutoML(engine).predict(MODEL, "pièces")[0][3]) == set(CLASSES)
    with engine.connect() as connection:
        assert connection.scalar(sa.text("SHOW client_encoding")) == "LATIN1"
    engine.dispose()


def test_bytes_of_no_known_encoding_are_refused(db):
    if value(db, "SHOW server_encoding") != "SQL_ASCII":
        pytest.skip("other databases cannot hold them")
    db.execute(r"UPDATE pièces SET cité = E'Gen\xe8ve' WHERE numéro = 2")
    with refused(db, "22021"), db.transaction():
        call(db, "automl_predict", MODEL, "pièces", "prévu")
    db.execute("CREATE VIEW cassé AS SELECT cité::int, état FROM pièces WHERE numéro = 2")
    with refused(db, "22P02", r"Gen\xe8ve"), db.transaction():
        plan(db, source="cassé", target="état")
