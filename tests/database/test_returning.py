"""`automl_predictions`, `automl_forecasts` and `automl_anomalies` give the tables' rows."""

import pytest

from pg_automl.client import AutoML, Service
from tests.support.sql import call, create_base, fit, refused, rows, value

ODD = 'it\'s \\ "so"'


@pytest.fixture(scope="module", autouse=True)
def models(module_db):
    db = module_db
    create_base(db)
    db.execute(
        "CREATE TABLE kinds AS SELECT id, x1, x2, CASE WHEN x1 > 0.4 THEN 'z' WHEN x2 > 0 THEN"
        f" $${ODD}$$ ELSE 'aa' END AS y FROM base;"
        "CREATE VIEW pairs AS SELECT id / 10 AS tens, id % 10 AS ones, x1, x2, x1 + x2 AS a,"
        " x1 - x2 AS b FROM base;"
        "CREATE TABLE readings AS SELECT shop, timestamptz '2024-03-01 00:00:00.25+00'"
        " + step * interval '1 hour' AS at, shop + sin(step) + random() / 9 AS sold,"
        " 5 + random() AS lost FROM generate_series(1, 2) shop, generate_series(1, 150) step"
    )
    fit(db, family="linear", id_col="id")
    fit(db, "kinds", "three", family="linear", id_col="id")
    fit(db, "pairs", "two", target="a, b", family="linear", id_col="tens, ones")
    stream = {"time_col": "at", "series_col": "shop", "max_seconds": 3}
    fit(db, "readings", "ahead", target="sold, lost", task="forecast", horizon=3, **stream)
    fit(db, "readings", "normal", target=None, task="anomaly", **stream)


def same(db, ours, theirs):
    found = sorted(map(tuple, rows(db, ours)), key=repr)
    return found and found == sorted(map(tuple, rows(db, theirs)), key=repr)


def test_two_classes_give_the_second_unless_one_is_named(shared):
    shared.execute(
        "CREATE VIEW many AS SELECT id + 200 * n AS id, x1, x2 FROM base, generate_series(0, 99) n"
    )
    call(shared, "automl_predict", "m", "many", "p")
    for options, label in (("NULL", "true"), ("'{\"class\": false}'", "false")):
        assert same(
            shared,
            "SELECT id::int, label::bool, probability, prediction"
            f" FROM automl_predictions('m', 'many', {options})",
            f"SELECT id, y, (probabilities ->> '{label}')::float8, NULL FROM p",
        )


def test_more_classes_give_the_labels_own(shared):
    call(shared, "automl_predict", "three", "kinds", "p")
    ours = "SELECT id::int, label, probability FROM automl_predictions('three', 'kinds')"
    assert same(shared, ours, "SELECT id, y, confidence FROM p")
    named = call(shared, "automl_predictions", "three", "kinds", {"class": ODD})
    wanted = rows(shared, "SELECT id::text, (probabilities ->> %s)::float8 FROM p", ODD)
    assert {row.id: row.probability for row in named} == dict(wanted)


def test_one_of_several_targets_with_its_interval_and_a_key_of_two_columns(shared):
    call(shared, "automl_predict", "two", "pairs", "p", level=0.8)
    assert same(
        shared,
        "SELECT id::jsonb, label, prediction, lower, upper FROM"
        """ automl_predictions('two', 'pairs', '{"target": "b", "level": 0.8}')""",
        "SELECT jsonb_build_array(tens, ones), NULL, b, b_lower, b_upper FROM p",
    )


def test_times_cast_back_under_any_settings(shared):
    call(shared, "automl_forecast", "ahead", "readings", "f", horizon=2, level=0.5)
    call(shared, "automl_detect", "normal", "readings", "d", level=0.9)
    shared.execute("SET LOCAL TimeZone = 'Asia/Kolkata'; SET LOCAL DateStyle = 'SQL, DMY'")
    assert same(
        shared,
        "SELECT series::int, extract(epoch FROM time::timestamptz), step, target, prediction,"
        " lower, upper"
        """ FROM automl_forecasts('ahead', 'readings', '{"horizon": 2, "level": 0.5}')""",
        "SELECT shop, extract(epoch FROM at), step, v.* FROM f, LATERAL (VALUES"
        " ('sold', sold, sold_lower, sold_upper), ('lost', lost, lost_lower, lost_upper)) v",
    )
    assert same(
        shared,
        "SELECT series::int, extract(epoch FROM time::timestamptz), score, is_anomaly, cause"
        """ FROM automl_anomalies('normal', 'readings', '{"level": 0.9}')""",
        "SELECT shop, extract(epoch FROM at), score, is_anomaly, cause FROM d",
    )
    assert value(shared, "SHOW DateStyle") == "SQL, DMY"


def test_they_work_in_views_of_a_read_only_transaction(shared):
    shared.execute(
        "CREATE VIEW none AS SELECT * FROM base WHERE false;"
        "CREATE VIEW counts AS SELECT (SELECT count(*) FROM automl_predictions('m', 'base')) a,"
        " (SELECT count(*) FROM automl_predictions('m', 'none')) b,"
        " (SELECT count(*) FROM automl_forecasts('ahead', 'readings')) c,"
        " (SELECT count(*) FROM automl_anomalies('normal', 'readings')) d;"
        "SET TRANSACTION READ ONLY"
    )
    assert rows(shared, "TABLE counts") == [(200, 0, 12, 300)]


def test_the_client_gives_the_same_rows_with_and_without_the_extension(module_db, sandbox):
    for service in (None, Service(socket=sandbox.socket)):
        with AutoML(module_db.info.dsn, service) as client:
            found = [
                client.predictions("three", "kinds", label=ODD),
                client.forecasts("ahead", "readings", horizon=2),
                client.anomalies("normal", "readings", level=0.9),
            ]
        assert [list(map(tuple, each)) for each in found] == [
            call(module_db, "automl_predictions", "three", "kinds", {"class": ODD}),
            call(module_db, "automl_forecasts", "ahead", "readings", {"horizon": 2}),
            call(module_db, "automl_anomalies", "normal", "readings", {"level": 0.9}),
        ]


@pytest.mark.parametrize(
    ("function", "model", "source", "options", "sqlstate", "said"),
    [
        ("automl_predictions", "m", "base", {"if_exists": "append"}, "22023", "if_exists"),
        ("automl_predictions", "m", "base", {"class": "maybe"}, "22023", "no class 'maybe'"),
        ("automl_predictions", "m", "base", {"level": "high"}, "22P02", "high"),
        ("automl_predictions", "two", "pairs", {}, "22023", "several targets"),
        ("automl_predictions", "two", "pairs", {"target": "a", "class": 1}, "22023", "class"),
        ("automl_predictions", "ahead", "readings", {}, "42804", "automl_forecast"),
        ("automl_forecasts", "ahead", "readings", {"horizon": 9}, "22023", "3 steps"),
        ("automl_anomalies", "normal", "readings", {"id_col": "shop"}, "22023", "id_col"),
    ],
)
def test_refusals(module_db, function, model, source, options, sqlstate, said):
    with refused(module_db, sqlstate, said):
        call(module_db, function, model, source, options)
