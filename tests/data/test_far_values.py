"""Moving a feature further out never moves what a model gets back towards the middle."""

import io

import numpy as np
import pytest
import torch

from pg_automl.common.layout import Column, Layout
from pg_automl.data.encoder import Encoder, Input, SignalInput
from pg_automl.data.features.records import RecordReader
from pg_automl.data.preprocessor import Preprocessor
from pg_automl.data.sources import SignalCopier
from pg_automl.data.values.windows import Channel
from tests.support.preparing import prepare
from tests.support.routes import ROUTES, by_onnx, onnx_session, warned
from tests.support.sql import fit, notices

DISTANCES = np.array([0, 0.4, 3, 30, 1e3, 1e6, 1e13, 1e39, 1e300, np.inf])
SPELLINGS = {
    "number": float,
    "text": lambda value: f"{value:.8e}",
    "vector": lambda value: [value, 1.0],
    "image": lambda value: np.full((2, 2, 1), value),
}
each_side = pytest.mark.parametrize("side", [-1, 1])


def assert_moves_outwards(encoded, side, slack=0.0):
    """The values were moved by `DISTANCES`, and the third is beyond all training values."""
    encoded = side * np.ravel(encoded)
    assert np.isfinite(encoded).all()
    assert (np.diff(encoded) >= -slack).all()
    assert encoded[2] > encoded[1] > encoded[0]


def encoded(encoder, values):
    layout = Layout((Column("x", "text" if isinstance(values[0], str) else "number"),))
    raw = RecordReader(encoder, layout).read([{"x": value} for value in values])
    preprocessor = Preprocessor(encoder)
    if encoder.in_field("image"):
        return preprocessor.images(raw.image).flatten(1)[:, 0].numpy()
    return preprocessor.numbers(raw.scalars, raw.vectors)[:, 0].numpy()


@each_side
@pytest.mark.parametrize("outlier", [0.5, 1e9, np.inf])
@pytest.mark.parametrize("kind", SPELLINGS)
def test_a_far_value_stays_on_its_side(kind, outlier, side):
    x, y = np.random.default_rng(0).uniform(-1, 1, (2, 200))
    spell = SPELLINGS[kind]
    found = prepare({"x": list(map(spell, [*x[1:], outlier]))}, {"y": y}, validation_split=0)
    assert ("as far out as 1e+09" in found.warnings) == (outlier == 1e9)
    assert_moves_outwards(encoded(found.encoder, list(map(spell, side * DISTANCES))), side)


@each_side
@pytest.mark.parametrize("kind", ["number", "vector"])
def test_so_it_does_in_a_model_that_has_no_edges(kind, side):
    item = Input("x", kind, (2,) if kind == "vector" else (), (0.0,), (1.0,))
    values = list(map(SPELLINGS[kind], side * DISTANCES))
    assert_moves_outwards(encoded(Encoder("regression", (item,), ()), values), side)


@each_side
def test_so_does_a_reading_of_a_stream(side):
    assert_moves_outwards(Channel(0.0, 1.0, -50.0, 50.0, 4).standardised(side * DISTANCES), side)


@each_side
def test_so_does_a_reading_of_a_signal_in_a_shard_and_in_memory(side):
    readings = side * DISTANCES[:, None]

    class Source:
        channels = ("v",)
        lengths = np.array([len(readings)])

        def blocks(self, row):
            yield readings

    signal = SignalInput(("v",), (0.0,), (1.0,), low=(-50.0,), high=(50.0,))
    file = io.BytesIO()
    SignalCopier(Source(), signal, str).copy(0, file)
    written = np.frombuffer(file.getvalue(), np.float32)
    assert_moves_outwards(written, side)
    cleaner = Preprocessor(Encoder("regression", (), (), signal)).readings
    np.testing.assert_equal(cleaner(torch.from_numpy(readings).float())[:, 0].numpy(), written)


ROW = """
SELECT id, n::float8, s::text, ARRAY[v::float8, 1] AS v, jsonb_build_object('k', k) AS j,
       CASE WHEN abs(d) > 1e6 THEN CASE WHEN d > 0 THEN 'infinity' ELSE '-infinity' END::timestamp
            WHEN d > 1e3 THEN '9999-12-31' WHEN d < -1e3 THEN '0001-01-01'
            ELSE timestamp '2024-01-01' + d::float8 * interval '1 hour' END AS d"""
MOVED = ("n", "s", "v", "k", "d")


@pytest.fixture(scope="module")
def model(module_db):
    drawn = ", ".join(f"(2 * random() - 1)::numeric AS {name}" for name in MOVED)
    module_db.execute(f"""
        SELECT setseed(0.2);
        CREATE TABLE base AS {ROW}, (n + s + v + k + d)::float8 + random() AS y
        FROM (SELECT id, {drawn} FROM generate_series(1, 200) id) drawn""")
    with notices(module_db) as said:
        fit(module_db, family="linear")
    assert not warned(said)
    return onnx_session(module_db, "m")


@each_side
def test_every_kind_moves_a_prediction_outwards_on_every_route(model, shared, side):
    """The target rises with each feature. Rows move one feature at a time."""
    distances = ", ".join(f"'{distance}'" for distance in (side * DISTANCES).tolist())
    moved = ", ".join(
        f"CASE WHEN feature = {place} THEN distance ELSE 0 END AS {name}"
        for place, name in enumerate(MOVED)
    )
    shared.execute(f"""
        CREATE TABLE far AS {ROW}
        FROM (SELECT 100 * feature + step AS id, {moved} FROM generate_series(0, 4) feature,
              unnest(ARRAY[{distances}]::numeric[]) WITH ORDINALITY moves(distance, step)) moved""")
    found = [route(shared, "m", "far") for route in ROUTES[:2]]
    inputs = {"d": "date_part('epoch', d)", "j.k": "j->>'k'"}
    found.append(by_onnx(shared, model, "far", **inputs))
    for predictions in found:
        for of_one_feature in predictions.reshape(len(MOVED), -1):
            assert_moves_outwards(of_one_feature, side, slack=1e-4)
        np.testing.assert_allclose(predictions, found[0], atol=1e-3)
    shared.execute("DELETE FROM far WHERE NOT isfinite(d)")  # Python has no infinite date
    np.testing.assert_allclose(
        ROUTES[2](shared, "m", "far"), ROUTES[0](shared, "m", "far"), atol=1e-3
    )
