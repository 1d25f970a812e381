"""A model whose bytes have changed is never used."""

import json
import struct

import pytest
import safetensors.torch
import torch

from pg_automl.common.errors import Corrupt
from pg_automl.models import blobs
from pg_automl.training.predictor import Predictor
from tests.support.madlib import COMPILE, FIT, Script, dense, load_iris_rows
from tests.support.searches import interrupt_after, plan, run
from tests.support.sql import create_base, refused, value

TREE = {"note": {"checksum": "00000000"}, "weights": [torch.arange(3.0), torch.ones(2).long()]}


def overwritten(column):
    """Sets its last 64 bytes, which are numbers."""
    return f"{column} = overlay({column} PLACING repeat('A', 64)::bytea FROM length({column}) - 63)"


@pytest.mark.parametrize("more", [{}, {"half": torch.ones(2).bfloat16()}])
def test_a_blob_is_plain_safetensors_and_always_the_same(more):
    (blob,) = {blobs.pack(TREE | more) for _ in range(20)}
    assert safetensors.torch.load(blob)["weights.0"].tolist() == [0, 1, 2]
    assert blobs.pack(blobs.unpack("model", blob)) == blob


def test_every_bit_counts():
    blob = blobs.pack(TREE)
    flipped = [
        blob[:place] + bytes([blob[place] ^ bits]) + blob[place + 1 :]
        for place in range(len(blob))
        for bits in (1, 3, 32, 128)
    ]
    for damaged in [*flipped, blob + b"\0", *(blob[:size] for size in range(len(blob)))]:
        with pytest.raises(Corrupt):
            blobs.unpack("model", damaged)


def test_only_format_1_may_lack_a_checksum():
    def bare(version):
        skeleton = json.dumps({"format_version": version, "w": {"$tensor": "w"}})
        return safetensors.torch.save({"w": torch.ones(1)}, {"pg_automl": skeleton})

    assert blobs.unpack("model", bare(1))["w"] == 1
    with pytest.raises(Corrupt, match="damaged"):
        blobs.unpack("model", bare(2))


@pytest.mark.parametrize("part", ["tensors", "header"])
def test_every_route_refuses(zoo, part):
    blob = value(zoo, "SELECT model_weights FROM gaps WHERE is_best")
    start = 8 + struct.unpack_from("<Q", blob)[0]
    half = (start + len(blob)) // 2
    damaged = {
        "tensors": blob[:half].ljust(len(blob), b"\0"),
        "header": blob.replace(b'\\"gap\\"', b'\\"gbp\\"'),
    }[part]
    zoo.execute("SELECT automl_predict_value('gaps', ARRAY[1, 2]), automl_publish('gaps', 'live')")
    zoo.execute("UPDATE gaps SET model_weights = %s", [damaged])
    for use in (
        "automl_predict('gaps', 'base', 'predicted')",
        "automl_evaluate('gaps', 'base')",
        """automl_predict_value('gaps', ARRAY[1, 2], options => '{"on_unavailable": "null"}')""",
        "automl_export('gaps', 'onnx')",
        "automl_export('gaps', 'safetensors')",
        "automl_publish('gaps', 'live')",
        "automl_publish('gaps', 'new')",
    ):
        with refused(zoo, "XX001", "checksum"), zoo.transaction():
            zoo.execute(f"SELECT {use}")
    with pytest.raises(Corrupt):
        Predictor.load(damaged)


def test_madlibs_routes_refuse(db):
    load_iris_rows(db)
    madlib = Script(db, "public")
    madlib.training_preprocessor_dl("iris_data", "packed", "class_text", "attributes")
    madlib.load_keras_model("library", dense(8, 3))
    madlib.madlib_keras_fit("packed", "keras", "library", 1, COMPILE, FIT, 1)
    blob = value(db, "SELECT model_weights FROM keras")
    for damaged in (
        blob[:-64] + bytes(64),
        blob[:-64],
        blob[:200],
        blob[:40] + bytes(64) + blob[104:],
    ):
        db.execute("UPDATE keras SET model_weights = %s", [damaged])
        db.execute("UPDATE library SET model_weights = %s", [damaged])
        for function, *arguments in [
            ("madlib_keras_predict", "keras", "iris_data", "id", "attributes", "out"),
            ("madlib_keras_predict_byom", "library", 1, "iris_data", "id", "attributes", "out"),
            ("madlib_keras_evaluate", "keras", "packed", "out"),
            ("madlib_keras_fit", "packed", "out", "library", 1, COMPILE, FIT, 1),
        ]:
            with refused(db, "XX001"):
                getattr(madlib, function)(*arguments)
        with refused(db, "XX001"):
            madlib.madlib_keras_fit(
                "packed", "keras", "library", 1, COMPILE, FIT, 1, warm_start=True
            )


@pytest.mark.parametrize("table", ["m_checkpoint", "m_data"])
def test_a_search_does_not_resume_from_damage(db, table):
    create_base(db)
    plan(db, automl_params="R=9")
    interrupt_after(db, "m", diagonal=1)
    db.execute(f"UPDATE {table} SET {overwritten('content')}")
    with refused(db, "XX001", "damaged"):
        run(db)
