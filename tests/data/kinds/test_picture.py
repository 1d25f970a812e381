"""PNG and JPEG files in a bytea column, on every route."""

import hashlib

import numpy as np
import psycopg
import pytest

from pg_automl.common.errors import BadData
from tests.support import routes
from tests.support.pictures import bar, create_bars, saved
from tests.support.sql import call, evaluate, fit, notices, refused, value

CNN = {
    "features": "photo",
    "family": "cnn",
    "model_params_grid": {"width": 8, "shift": 0, "rotate": 0, "zoom": 0, "flip": False},
    "automl_method": "hyperopt",
    "automl_params": "num_configs=1, num_iterations=4",
}
BROKEN = saved(bar(0.5))[:-30]


@pytest.fixture(scope="module")
def trained(new_database):
    with new_database() as dsn, psycopg.connect(dsn, autocommit=True) as db:
        create_bars(db)
        create_bars(db, "unseen", 30, seed=1)
        db.execute("UPDATE bars SET photo = NULL WHERE id = 7")
        fit(db, "bars", validation_table="unseen", **CNN)
        yield db


@pytest.fixture
def db(trained):
    with trained.transaction(force_rollback=True):
        yield trained


def test_it_learns_from_mixed_sizes_modes_and_orientations(db):
    assert evaluate(db, source="unseen")["r2"] > 0.8
    height, width, channels = routes.load(db, "m").encoder.inputs[0].shape
    assert 16 < height < 24 < width < 36 and channels == 3


@pytest.mark.parametrize("output", ["hex", "escape"])
def test_every_route_agrees(db, output):
    db.execute(f"SET LOCAL bytea_output = {output}")
    db.execute("UPDATE unseen SET photo = CASE id WHEN 1 THEN ''::bytea END WHERE id < 2")
    expected, *others = (route(db, "m", "unseen") for route in routes.ROUTES)
    assert expected[0] == expected[1]
    for found in others:
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_onnx_takes_the_pixels(db):
    feed = routes.load(db, "m").onnx_inputs(routes.records(db, "unseen"))
    (found,) = routes.onnx_session(db, "m").run(["y"], feed)
    np.testing.assert_allclose(found, routes.bulk(db, "m", "unseen"), atol=1e-4)


def test_a_resumed_search_of_reordered_rows_gives_the_same_model(trained):
    db = trained
    db.execute("CREATE TABLE shuffled AS TABLE bars ORDER BY x")
    fit(db, "shuffled", "later", validation_table="unseen", run=False, **CNN)
    db.execute("DROP TABLE shuffled")
    db.execute("CALL automl_run('later')")
    np.testing.assert_equal(routes.bulk(db, "later", "unseen"), routes.bulk(db, "m", "unseen"))


@pytest.mark.parametrize(
    ("file", "problem"),
    [(BROKEN, "is a broken image"), (saved(bar(0.5), "GIF"), "is not a PNG or JPEG image")],
    ids=["cut short", "GIF"],
)
def test_a_bad_file_is_named_on_every_route(db, file, problem):
    db.execute("UPDATE unseen SET photo = %s WHERE id = 11", [file])
    for attempt in (
        lambda: fit(db, "unseen", "other", **CNN),
        lambda: fit(db, "bars", "other", validation_table="unseen", **CNN),
        lambda: routes.bulk(db, "m", "unseen"),
        lambda: evaluate(db, source="unseen"),
    ):
        with refused(db, "22000", f'"photo" of the row with id = 11 {problem}'), db.transaction():
            attempt()
    clue = hashlib.md5(file).hexdigest() if file is BROKEN else "It starts with b'GIF8"
    with refused(db, "22000", f'"photo" {problem}', clue), db.transaction():
        routes.row_wise(db, "m", "unseen")
    with pytest.raises(BadData, match=problem) as caught:
        routes.client(db, "m", "unseen")
    assert clue in caught.value.detail


def test_a_huge_picture_is_named(db):
    db.execute("UPDATE unseen SET photo = %s WHERE id = 3", [saved(bar(0.5, 70_000, 1))])
    with refused(db, "54000", "the row with id = 3 has 70,000 by 1 pixels"), db.transaction():
        routes.bulk(db, "m", "unseen")


def test_a_row_without_a_target_is_never_decoded(db):
    db.execute("UPDATE unseen SET photo = %s, y = NULL WHERE id = 11", [BROKEN])
    assert np.isfinite(routes.quick_fit(db, "unseen", "other").score)


def test_columns_that_cannot_be_used_are_left_out(db):
    db.execute("CREATE VIEW more AS SELECT *, photo AS thumb, sha256(photo) AS hash FROM unseen")
    with notices(db) as said:
        routes.quick_fit(db, "more", "first")
        fit(db, "more", "second", family="trees", automl_params="R=3")
    assert "NOTICE: left out: hash (no PNG or JPEG)" in said
    assert "NOTICE: left out: thumb (an image; a model takes one image or one signal)" in said
    assert "NOTICE: features: photo (picture), x, side" in said
    assert value(db, "SELECT independent_varname FROM second_summary") == ["x", "side"]
    with refused(db, "22000", '"hash" is mostly not PNG or JPEG'), db.transaction():
        routes.quick_fit(db, "more", "third", features="hash")


def test_grey_pictures_have_one_channel_though_stored_in_colour(db):
    for id in range(30):
        grey = bar(id / 30).convert("L").convert("RGB")
        db.execute("UPDATE unseen SET photo = %s WHERE id = %s", [saved(grey, "JPEG"), id])
    routes.quick_fit(db, "unseen", "grey", features="photo")
    assert routes.load(db, "grey").encoder.inputs[0].shape == (16, 24, 1)


def test_copies_of_a_picture_stay_on_one_side(db):
    db.execute(
        "CREATE VIEW twice AS SELECT id + n AS id, photo, y FROM unseen, unnest(ARRAY[0, 99]) n"
    )
    with notices(db) as said:
        routes.quick_fit(db, "twice", "other")
    assert any("cop" in notice for notice in said), said


def test_a_model_of_another_size_may_succeed_a_published_one(db):
    db.execute("UPDATE unseen SET photo = %s WHERE id > 5", [saved(bar(0.5, 9, 9))])
    routes.quick_fit(db, "unseen", "small", features="photo")
    for model in ("m", "small"):
        call(db, "automl_publish", model, "live")
    assert value(db, "SELECT published_from FROM live") == "public.small"
