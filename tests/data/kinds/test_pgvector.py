"""The real pgvector, on a server from conda-forge: Debian 12 does not package it."""

import numpy as np
import psycopg
import pytest

from pg_automl.admin import provision
from tests.support.routes import ROUTES, bulk, by_onnx, onnx_session
from tests.support.sandboxes import temporary_sandbox
from tests.support.sql import call, evaluate, fit, notices, refused, value

TABLE = """
CREATE SCHEMA extensions;
CREATE EXTENSION vector SCHEMA extensions;
SELECT setseed(0.1);
CREATE TABLE base AS
SELECT id, CASE WHEN id > 1 THEN a::extensions.vector(40) END AS v,
       ARRAY[b, random()]::extensions.halfvec AS h, '{1:1}/9'::extensions.sparsevec AS s,
       CASE WHEN id > 1 THEN a[1] - a[40] ELSE 0 END + b AS y
FROM (SELECT id, random() AS b, ARRAY(SELECT random() + 0 * id FROM generate_series(1, 40)) AS a
      FROM generate_series(1, 300) id) drawn
"""


@pytest.fixture(scope="module")
def db():
    if not provision.conda_program():
        pytest.skip("pgvector is fetched with conda")
    pg_config = provision.from_conda(extensions=["pgvector"]).pg_config
    with (
        temporary_sandbox(pg_config, segments=1) as sandbox,
        psycopg.connect(sandbox.dsn, autocommit=True) as db,
    ):
        db.execute(TABLE)
        with notices(db) as said:
            fit(db, family="linear")
        assert "NOTICE: left out: s (type extensions.sparsevec)" in said
        yield db


def test_every_route_reads_vector_and_halfvec(db):
    assert evaluate(db)["r2"] > 0.99
    found = [route(db, "m", "base") for route in ROUTES]
    filled = "coalesce(v::real[], array_fill('NaN'::real, ARRAY[40]))"
    found.append(by_onnx(db, onnx_session(db, "m"), "base", v=filled, h="h::real[]"))
    np.testing.assert_allclose(found[1:], [found[0]] * 3, atol=1e-4)


def test_a_vector_is_the_array_that_it_casts_to(db):
    db.execute("CREATE VIEW arrays AS SELECT id, v::real[], h::real[], y FROM base")
    fit(db, "arrays", "of_arrays", family="linear")
    for model, source in (("of_arrays", "arrays"), ("of_arrays", "base"), ("m", "arrays")):
        np.testing.assert_array_equal(bulk(db, model, source), bulk(db, "m", "base"))


def test_a_bare_vector_is_the_input_of_a_model_of_one(db):
    fit(db, out="of_v", features="v", family="linear")
    bare = value(db, "SELECT automl_predict_value('of_v', v) FROM base WHERE id = 2")
    assert bare == pytest.approx(bulk(db, "of_v", "base")[1], abs=1e-5)


def test_another_dimension_is_refused_by_row(db):
    db.execute("CREATE VIEW short AS SELECT 7 AS id, h AS v, h FROM base LIMIT 1")
    with refused(db, "22000", "id = 7", "has shape [2]", "takes [40]"):
        call(db, "automl_predict", "m", "short", "p")
