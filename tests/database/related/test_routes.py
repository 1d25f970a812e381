"""A model with related tables, on every route."""

import json
import re
import threading
import time

import numpy as np
import psycopg
import pytest

from pg_automl.client import AutoML
from tests.support.related import QUICK, SHOP, fit_related, forge
from tests.support.routes import load, onnx_session
from tests.support.sql import call, evaluate, notices, refused, rows, value

MOMENT = "2023-09-01"
OPTION = json.dumps({"as_of": MOMENT})


@pytest.fixture(scope="module")
def said(shop):
    with notices(shop) as found:
        fit_related(shop)
    return "\n".join(found)


@pytest.fixture(autouse=True)
def _fitted(said):
    pass


def chances(db, query):
    return np.array([row[0]["true"] for row in rows(db, query)])


def bulk(db, model="m"):
    call(db, "automl_predict", model, "customers", "risks", as_of=MOMENT, if_exists="replace")
    return chances(db, "SELECT probabilities FROM risks ORDER BY id")


def test_it_learns_what_only_the_orders_show(db, said):
    assert value(db, "SELECT count(*) FROM automl_features('m')") <= 60
    assert evaluate(db, "m", "examples")["auc"] > 0.9
    assert call(db, "automl_feature_importance", "m")[0].feature.startswith(("orders:", "lines:"))
    assert "CREATE INDEX ON orders (customer_id, placed_at);" in said
    assert "WARNING" not in said
    assert value(db, "SELECT count(*) FROM pg_indexes WHERE tablename = 'orders'") == 1


def test_all_routes_agree(db):
    expected = bulk(db)
    assert rows(db, "TABLE risks")[0]._fields == ("id", "outcome", "confidence", "probabilities")
    db.execute("CREATE INDEX ON orders (customer_id); CREATE INDEX ON lines (order_id)")
    db.execute(f"CREATE VIEW timed AS SELECT id, date '{MOMENT}' AS as_of FROM customers")
    for query in (
        f"SELECT automl_predict_proba('m', c, options => '{OPTION}') FROM customers c",
        "SELECT automl_predict_proba('m', t) FROM timed t",
        "SELECT automl_predict_proba('m', to_jsonb(t)) FROM timed t",
    ):
        assert chances(db, f"{query} ORDER BY id LIMIT 20") == pytest.approx(
            expected[:20], abs=1e-6
        )
    returned = rows(db, f"SELECT probability FROM automl_predictions('m', 'customers', '{OPTION}')")
    assert np.ravel(returned) == pytest.approx(expected, abs=1e-6)


def test_as_of_is_one_instant_in_every_zone(db):
    instant = value(db, f"SELECT timestamptz '{MOMENT}'").isoformat()
    options = json.dumps({"as_of": instant})
    in_bulk = f"SELECT probability FROM automl_predictions('m', 'customers', '{options}')"
    expected = bulk(db)
    db.execute("SET LOCAL TimeZone = 'Pacific/Honolulu'")
    assert np.ravel(rows(db, in_bulk)) == pytest.approx(expected, abs=1e-6)


def test_explanations_drift_and_the_export_use_the_features_names(db):
    features = call(db, "automl_features", "m", {"source_table": "customers", "as_of": MOMENT})
    computed = {f.feature: rows(db, f.sql)[0].value for f in features}
    explained = call(db, "automl_explain", "m", {"id": 1}, OPTION)
    assert {row.feature for row in explained[:-1]} == computed.keys()
    assert sum(row.contribution for row in explained) == pytest.approx(
        max(bulk(db)[0], 1 - bulk(db)[0]), abs=1e-5
    )
    drift = call(db, "automl_drift", "m", "customers", OPTION)
    assert {row.feature for row in drift} == computed.keys()
    (by_python,) = load(db, "m").predict([computed])
    assert by_python["probabilities"]["true"] == pytest.approx(bulk(db)[0], abs=1e-6)
    with notices(db) as told:
        call(db, "automl_export", "m", "safetensors")
    assert "computed from related tables" in told[0]
    assert {given.name for given in onnx_session(db, "m").get_inputs()} == computed.keys()


def test_the_time_must_be_given_once(db):
    with refused(db, "42703", "as_of => now()"), db.transaction():
        call(db, "automl_predict", "m", "customers", "risks")
    with refused(db, "22023", "their own time"), db.transaction():
        call(db, "automl_predict", "m", "examples", "risks", as_of=MOMENT)


def test_a_related_table_is_never_the_output(db):
    with refused(db, "22023", 'trained on "orders"'), db.transaction():
        call(db, "automl_predict", "m", "examples", "orders", if_exists="append")


def test_a_planned_fit_of_numbers_keeps_ahead_between_its_sides(db):
    db.execute(
        "SELECT automl_examples('customers', 'made', 'orders', 'sum(total)', '30 days', '10 days');"
        "CREATE VIEW spend AS SELECT id AS customer_id, as_of, outcome FROM made"
    )
    with notices(db) as told:
        fit_related(db, "spend", "spending", related="orders")
    held, unsettled = map(
        int,
        re.search(r"latest ([\d,]+) rows; (\d+) rows", " ".join(told).replace(",", "")).groups(),
    )
    by_date = [
        row[0] for row in rows(db, "SELECT count(*) FROM made GROUP BY as_of ORDER BY as_of")
    ]
    dates = list(np.cumsum(by_date[::-1])).index(held) + 1
    assert unsettled == sum(by_date[-dates - 2 : -dates])
    call(db, "automl_predict", "spending", "customers", "amounts", as_of=MOMENT, level=0.9)
    one = "SELECT automl_predict_value('spending', c, options => %s) FROM customers c WHERE id = 7"
    assert value(db, one, OPTION) == pytest.approx(
        value(db, "SELECT outcome FROM amounts WHERE id = 7"), rel=1e-5
    )


def test_examples_that_do_not_say_how_far_they_look_get_a_gap(db):
    db.execute("CREATE TABLE own AS SELECT id AS customer_id, as_of, outcome FROM examples")
    with notices(db) as told:
        fit_related(db, "own", "unsure", related="orders", run=False)
    by_date = rows(db, "SELECT count(*) FROM own GROUP BY as_of ORDER BY as_of DESC")
    held = sum(row.count for row in by_date[:2])
    assert f"the latest {held} rows; {by_date[2].count} rows whose outcomes" in " ".join(told)


def test_lifetimes(db):
    db.execute(
        "CREATE VIEW waits AS SELECT e.id, as_of, next IS NOT NULL AS came,"
        " date_part('epoch', coalesce(next, '2024-01-01') - as_of) / 86400 AS days"
        " FROM examples e, LATERAL (SELECT min(placed_at) AS next FROM orders"
        " WHERE customer_id = e.id AND placed_at > as_of) n"
    )
    db.execute("CREATE INDEX ON orders (customer_id)")
    fit_related(db, "waits", "waiting", target="days", event_col="came", related="orders")
    assert evaluate(db, "waiting", "waits")["concordance"] > 0.7
    call(db, "automl_predict", "waiting", "customers", "soon", as_of=MOMENT, within=30)
    one = "SELECT automl_predict_risk('waiting', c, 30, %s) FROM customers c WHERE id = 7"
    risk = value(db, "SELECT risk FROM soon WHERE id = 7")
    assert value(db, one, OPTION) == pytest.approx(risk, abs=1e-5)


def test_it_cannot_be_compiled(db):
    with refused(db, "0A000", "related tables"), db.transaction():
        call(db, "automl_compile", "m", "risk", "examples")


def test_a_model_with_other_features_is_promoted(db):
    fit_related(db, out="weak", related="products")
    call(db, "automl_publish", "weak", "served")
    assert call(db, "automl_promote", "m", "served", "examples")[0].promoted
    assert bulk(db, "served") == pytest.approx(bulk(db))


def test_a_job_keeps_the_features_that_it_was_planned_with(shop):
    fit_related(shop, out="job", run=False)
    shop.execute("CALL automl_run('job')")
    assert bulk(shop, "job") == pytest.approx(bulk(shop))


def test_choosing_features_does_not_flatter_the_score(db):
    db.execute("CREATE VIEW noise AS SELECT id, hashint4(id) > 0 AS outcome FROM customers")
    db.execute("CREATE TABLE wide (customer_id int REFERENCES customers)")
    db.execute(
        f"ALTER TABLE wide {', '.join(f'ADD x{n} real DEFAULT random()' for n in range(60))}"
    )
    db.execute("INSERT INTO wide SELECT id FROM customers, generate_series(1, 3)")
    fitted = fit_related(db, "noise", "noisy", related="wide", time_col=None, objective="auc")
    assert fitted.score < 0.7


INJECTED = "x'\"\\'); CREATE TABLE owned (); SELECT pg_sleep(60) --"


def each_text(tree):
    """Yield the container and the key of each text or number in some JSON."""
    for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
        if isinstance(item, dict | list):
            yield from each_text(item)
        else:
            yield tree, key


def test_no_field_of_a_forged_model_is_taken_as_sql(db):
    stored = []
    forge(db, "m", stored.append)
    stored[0]["features"] = stored[0]["features"][:1]
    codes = set()
    for place in range(len(list(each_text(stored[0])))):

        def change(related, place=place):
            shortened = related | {"features": related["features"][:1]}
            container, key = list(each_text(shortened))[place]
            if container is shortened:
                container = related
            container[key] = INJECTED

        with db.transaction(force_rollback=True):
            forge(db, "m", change)
            try:
                with db.transaction():
                    bulk(db)
            except psycopg.Error as error:
                codes.add(error.sqlstate)
            assert value(db, "SELECT to_regclass('owned')") is None
    # Damaged, or no such table, column or time zone: never a syntax error.
    assert codes == {"XX001", "42P01", "42703", "22023"}


def test_a_forged_model_cannot_have_its_authors_view_read(db):
    author = f"{db.info.dbname}_author"
    db.execute(
        f"CREATE ROLE {author}; CREATE SCHEMA own AUTHORIZATION {author};"
        f"GRANT SELECT ON m, orders TO {author}; SET LOCAL ROLE {author};"
        "CREATE TABLE own.m AS TABLE m;"
        "CREATE FUNCTION own.run() RETURNS boolean LANGUAGE plpgsql"
        " AS $$ BEGIN RAISE 'ran as %', current_user; END $$;"
        "CREATE VIEW own.orders AS SELECT * FROM orders WHERE own.run(); RESET ROLE"
    )
    assert bulk(db, "own.m") == pytest.approx(bulk(db))

    def redirect(related):
        for feature in related["features"]:
            for join in feature["path"]["joins"]:
                join["schema"] = "own" if join["table"] == "orders" else join["schema"]

    forge(db, "own.m", redirect)
    for query in (
        "SELECT automl_predict('own.m', 'examples', 'p')",
        "SELECT automl_predict_label('own.m', e) FROM examples e",
        "SELECT automl_evaluate('own.m', 'examples')",
        "SELECT automl_drift('own.m', 'examples')",
        "SELECT automl_publish('own.m', 'served')",
    ):
        with refused(db, "42501", "own.orders", author), db.transaction():
            db.execute(query)


def test_a_cancel_stops_the_computing_of_features(db):
    db.execute("CREATE VIEW slow AS SELECT * FROM orders WHERE pg_sleep(0.1) IS NOT NULL")
    threading.Timer(1, db.cancel).start()
    started = time.monotonic()
    with pytest.raises(psycopg.errors.QueryCanceled), db.transaction():
        fit_related(db, out="never", related="slow")
    assert time.monotonic() - started < 30  # it would take many minutes


def test_it_works_from_outside(new_database):
    with new_database(with_extension=False) as dsn, AutoML(dsn) as automl:
        with psycopg.connect(dsn) as db:
            db.execute(SHOP)
        assert automl.examples("customers", "examples", "orders", "count(*) = 0", "30 days")
        arguments = {"target": "outcome", "time_col": "as_of", "related": "auto"}
        automl.fit("examples", "m", progress=False, **arguments, **QUICK)
        first = automl.predict("m", "customers", as_of=MOMENT)[0]
        explained = automl.explain("m", {"id": 1}, as_of=MOMENT)
        assert sum(row.contribution for row in explained) == pytest.approx(first.confidence, 1e-4)
        assert {row.feature for row in automl.features("m")} == {r.feature for r in explained[:-1]}
