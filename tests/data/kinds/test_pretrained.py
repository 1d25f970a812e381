"""`pretrained`, with real networks, on a service that allows them."""

import itertools
import shutil
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import psycopg
import pytest

from pg_automl.admin import service
from pg_automl.client import AutoML
from tests.support import routes
from tests.support.backbones import DINO, MINILM, tiny_dino
from tests.support.pictures import bar, create_bars, saved
from tests.support.sandboxes import temporary_sandbox
from tests.support.sql import call, evaluate, fit, notices, refused, rows, value

HEADS = {
    "family": "linear",
    "model_params_grid": {"penalty": [1.0, 3.0]},
    "automl_method": "hyperopt",
    "automl_params": "num_configs=2, num_iterations=1",
}
# The two tables share no word of praise or blame, so only meaning carries over.
WORDS = {
    "known": ("excellent wonderful great lovely", "awful terrible bad horrible"),
    "unseen": ("superb fantastic", "dreadful lousy"),
}
DISHES = ["soup", "bread", "coffee", "salad", "cake", "pasta", "tea", "rice", "fish", "pie"]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return tiny_dino(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="module")
def allowing(tiny):
    with temporary_sandbox(segments=2, allow_pretrained=[DINO, MINILM, tiny]) as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def db(allowing):
    """`m` predicts the sum of what a photo, a review and a number say."""
    with psycopg.connect(allowing.dsn, autocommit=True) as db:
        for seed, (name, (good, bad)) in enumerate(WORDS.items()):
            reviews = list(itertools.product(f"{good} {bad}".split(), DISHES))
            create_bars(db, name, len(reviews), seed)
            db.execute(f"ALTER TABLE {name} DROP side, ADD review text")
            for id, (word, dish) in enumerate(reviews):
                update = f"UPDATE {name} SET review = %s, y = y + 0.5 * %s WHERE id = %s"
                db.execute(update, [f"I thought the {dish} was {word}", int(word in good), id])
        fit(db, "known", pretrained=f"{DINO}, {MINILM}", **HEADS)
        db.execute("CREATE TABLE few AS SELECT * FROM unseen WHERE id < 6")
        db.execute(
            "UPDATE few SET photo = NULL WHERE id = 1; UPDATE few SET review = '' WHERE id = 2"
        )
        yield db


def test_heads_learn_from_an_image_and_a_text(db):
    assert evaluate(db, source="unseen")["r2"] > 0.7  # either alone explains about half


def test_every_route_agrees(db):
    expected, *others = (route(db, "m", "few") for route in routes.ROUTES)
    for found in others:
        np.testing.assert_allclose(found, expected, atol=1e-5)
    feed = routes.load(db, "m").onnx_inputs(routes.records(db, "few"))
    feed["x"] = routes.column(db, "SELECT x FROM few ORDER BY id")
    np.testing.assert_allclose(
        routes.onnx_session(db, "m").run(["y"], feed)[0], expected, atol=1e-4
    )


def test_it_is_explained_by_the_columns_and_not_by_their_features(db):
    found = rows(db, "SELECT e.* FROM few, automl_explain('m', few) e WHERE id = 0")
    shown = {one.feature: one.value for one in found}
    assert (shown["photo"], shown["review"]) == ("(an image)", "I thought the soup was superb")
    assert {one.feature: one.contribution for one in found}["review"] > 0.05
    (predicted,) = rows(db, "SELECT i.* FROM few, automl_predict_interval('m', few) i WHERE id = 0")
    assert sum(one.contribution for one in found) == pytest.approx(predicted.prediction)
    assert predicted.lower < predicted.prediction < predicted.upper
    for source in (None, "unseen"):
        assert call(db, "automl_feature_importance", "m", source)[-1].feature == "x"
    upside_down = saved(bar(0.5).rotate(180))
    db.execute("CREATE TABLE turned AS SELECT id, %s AS photo, x, review FROM known", [upside_down])
    assert [one.feature for one in call(db, "automl_drift", "m", "turned") if one.drifted] == [
        "photo"
    ]


def test_the_frozen_weights_are_stored_once_and_serve_every_trial(db):
    winner, other = rows(db, "SELECT mst_key, length(model_weights) FROM m ORDER BY is_best DESC")
    assert other.length < 1e6 and 80e6 < winner.length < 100e6
    call(db, "automl_publish", "m", "second", other.mst_key)
    query = "SELECT automl_predict_value('m', few, mst_key => %s) FROM few ORDER BY id"
    expected = [row[0] for row in rows(db, query, other.mst_key)]
    np.testing.assert_allclose(routes.bulk(db, "second", "few"), expected, atol=1e-5)
    db.execute("CREATE TABLE orphan AS SELECT * FROM m WHERE NOT is_best")
    with refused(db, "55000", "in the winner's row"):
        call(db, "automl_predict", "orphan", "few", "out", mst_key=other.mst_key)


def test_a_table_predicts_on_a_service_that_allows_nothing(db, connect, tiny):
    fit(db, "known", "small", pretrained=tiny, features="photo, x", **HEADS)
    elsewhere = connect()
    elsewhere.execute("CREATE TABLE small (model_weights bytea, model_arch json, is_best bool)")
    blob = value(db, "SELECT model_weights FROM small WHERE is_best")
    elsewhere.execute("INSERT INTO small VALUES (%s, NULL, true)", [blob])
    create_bars(elsewhere, "unseen", 40, seed=1)
    away = shutil.move(tiny, f"{tiny}-away")
    try:
        found = routes.bulk(elsewhere, "small", "unseen")
    finally:
        shutil.move(away, tiny)
    np.testing.assert_allclose(found, routes.bulk(db, "small", "unseen"), atol=1e-6)
    with refused(elsewhere, "42501", "is not allowed", "--allow-pretrained"):
        fit(elsewhere, "unseen", pretrained=DINO)


def test_an_array_is_an_image_too_and_a_number_joins_it(db, tiny):
    db.execute(
        "CREATE TABLE grids AS SELECT id, x, id % 16 / 16.0 + x AS y, ARRAY(SELECT"
        " array_fill((line < id % 16)::int, ARRAY[16]) FROM generate_series(0, 15) line) AS grid"
        " FROM known"
    )
    with notices(db) as said:
        fit(db, "grids", "of_grids", pretrained=tiny, **HEADS)
    assert f"NOTICE: features: x, grid ({tiny})" in said
    assert evaluate(db, "of_grids", "grids")["r2"] > 0.9
    expected, *others = (route(db, "of_grids", "grids") for route in routes.ROUTES)
    for found in others:
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_short_budget_takes_a_sample_that_resuming_keeps(db, tiny):
    given = {"pretrained": tiny, "features": "photo", "max_seconds": 1e-4, "run": False}
    with notices(db) as said:
        fit(db, "known", "hurried", **HEADS | given)
    assert any("skipped 30 of the 80 rows" in text for text in routes.warned(said))
    tiny_dino(Path(tiny), seed=1)
    with refused(db, "55000", "have changed since this search was planned"):
        db.execute("CALL automl_run('hurried')")
    tiny_dino(Path(tiny))
    db.execute("CALL automl_run('hurried', max_seconds => 60)")
    assert routes.load(db, "hurried").encoder.rows == 40


def test_a_default_search_that_is_resumed_published_and_loaded(db, allowing, tiny):
    given = {"pretrained": tiny, "features": "photo, x", "automl_params": None, "run": False}
    fit(db, "known", "long", validation_split=0.3, **given)
    db.execute("CALL automl_run('long', max_seconds => 0.01)")
    call(db, "automl_publish", "long", "live")
    db.execute("CALL automl_run('long', max_seconds => 3)")
    whole = "position('pretrained.0.weights' IN encode(model_weights, 'escape')) > 0"
    kept = rows(db, f"SELECT mst_key, is_best, {whole} AS whole FROM long ORDER BY is_best")
    assert len(kept) > 1 and all(row.whole == row.is_best for row in kept)
    call(db, "automl_publish", "long", "live")
    expected = routes.bulk(db, "long", "few")
    np.testing.assert_allclose(routes.row_wise(db, "live", "few"), expected, atol=1e-5)
    with AutoML(allowing.dsn) as automl:
        module, key = automl.load("long", kept[0].mst_key), kept[0].mst_key
        theirs = [row.y for row in automl.predict("long", "few", mst_key=key)]
        assert "How much worse RMSE gets" in automl.report("long")
    found = module(module.encode(routes.records(db, "few")))
    np.testing.assert_allclose(found[:, 0], theirs, atol=1e-5)


def test_with_time_to_spare_it_is_fine_tuned_and_resuming_keeps_those_weights(db):
    """The label turns on the order of three words, of which MiniLM's features say little."""
    db.execute("CREATE TABLE orders (id serial PRIMARY KEY, note text, y boolean)")
    random = np.random.default_rng(0)
    for at in range(200):
        words = list(random.permutation(DISHES)[:6])
        words.insert(random.integers(7), "no sugar with" if at % 2 else "sugar with no")
        db.execute("INSERT INTO orders VALUES (DEFAULT, %s, %s)", [" ".join(words), at % 2 == 1])
    given = HEADS | {"pretrained": MINILM, "random_state": 0}
    frozen = fit(db, "orders", "frozen", **given)
    with notices(db) as said:
        fit(db, "orders", "tuned", max_seconds=600, run=False, **given)
    assert any(f"fine-tuned {MINILM}" in text for text in said)
    db.execute("CALL automl_run('tuned')")
    assert value(db, "SELECT score FROM tuned_info WHERE is_best") < 0.8 * frozen.score
    right = "SELECT avg((automl_predict_label('tuned', o)::boolean = y)::int)::float8 FROM orders o"
    assert value(db, right) == pytest.approx(evaluate(db, "tuned", "orders")["accuracy"])
    assert value(db, right) > 0.9


def test_fine_tuning_sees_no_held_out_row_and_is_dropped_where_it_does_not_help(db):
    db.execute("SELECT setseed(0)")
    db.execute(
        "CREATE TABLE noise AS SELECT id, 'the guest in seat ' || id || ' has paid for it' AS note,"
        " random() < 0.5 AS y FROM generate_series(1, 110) id"
    )
    with notices(db) as said:
        found = fit(db, "noise", "guess", pretrained=MINILM, max_seconds=600, **HEADS)
    assert any("fine-tuning did not help" in text for text in said) and found.score > 0.6


def test_a_cancel_stops_the_computing(db, allowing):
    db.execute(
        "CREATE TABLE many AS SELECT id, %s AS photo, id AS y FROM generate_series(1, 5000) id",
        [saved(bar(0.5, 300, 200))],
    )
    threading.Timer(3, db.cancel).start()
    with refused(db, "57014"):
        fit(db, "many", "cancelled", pretrained=DINO)
    process = psutil.Process(service.status(allowing.socket).pid)
    deadline = time.monotonic() + 60  # all the rows would take many minutes
    while process.cpu_percent(0.5) > 20:
        assert time.monotonic() < deadline


def test_mistakes_are_named(db, tiny):
    db.execute("CREATE TABLE spoilt AS TABLE known")
    db.execute("UPDATE spoilt SET photo = substr(photo, 1, 60) WHERE id = 9")
    for sqlstate, text, given in [
        ("22000", '"photo" of the row with id = 9 is a broken image', {"pretrained": tiny}),
        ("22023", "reads images, and no feature", {"pretrained": tiny, "exclude": "photo"}),
        ("22023", "reads free text, and no feature", {"pretrained": MINILM, "features": "x"}),
        ("22023", "one network for images", {"pretrained": f"{tiny}, {DINO}"}),
        ("22023", "family cnn reads pixels", {"pretrained": tiny, "family": "cnn"}),
    ]:
        with refused(db, sqlstate, text):
            fit(db, "spoilt", "wrong", **given)
