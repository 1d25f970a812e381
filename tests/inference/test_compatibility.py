"""Publishing keeps a serving table usable by its readers."""

import pytest

from pg_automl.common.layout import Column
from pg_automl.common.signature import Feature, Signature
from pg_automl.tasks.compatibility import Contract, breaches
from tests.support.searches import search
from tests.support.sql import call, refused, value


def model(inputs, outputs="y", classes=""):
    """`inputs` is like "a b:category v:vector:3"."""
    parts = [[*text.split(":"), "number", 1] for text in inputs.split()]
    features = tuple(
        Feature(Column(p[0], "number"), p[1], int(p[2]) if len(p) == 5 else 1) for p in parts
    )
    task = "classification" if classes else "regression"
    signature = Signature(task, features, tuple((classes or outputs).split()))
    return Contract(signature, tuple(outputs.split()))


@pytest.mark.parametrize(
    "old, new, said",
    [
        (model("a b"), model("a b:boolean"), None),
        (model("a b c:category"), model("b a"), None),
        (model("a", "y z"), model("a", "z y w"), None),
        (model("a", classes="p q"), model("a", classes="r q p"), None),
        (model("a"), model("a", classes="p q"), "for classification"),
        (model("a b"), model("a c"), 'also needs "c"'),
        (model("a b"), model("b a"), 'array as "b", "a"'),
        (model("a b"), model("a"), 'array as "a"'),
        (model("c:category s:signal t:signal"), model("t:signal s:signal"), "array as"),
        (model("a:category"), model("a"), '"a" as a number, not a category'),
        (model("v:vector:3"), model("v:vector:4"), "of 4 values"),
        (model("a"), model("a", "z"), 'predicts "z", not "y"'),
        (model("a"), model("a", "y z"), "have to choose"),
        (model("a", classes="p q"), model("a", classes="p r"), 'not predict "q"'),
    ],
)
def test_what_readers_rely_on(old, new, said):
    found = " ".join(breaches(old, new))
    assert said in found if said else not found


def test_a_model_that_would_break_readers_needs_force(db, pair):
    def published():
        return value(db, "SELECT published_from FROM live")

    search(db, "other", target="gap", features="x1, label")
    db.execute(
        "CREATE TABLE cut AS SELECT substr(model_weights, 1, 9000) AS model_weights, model_arch"
        " FROM gaps WHERE is_best"
    )
    for source, sqlstate, said in [
        ("sums", "42804", "for classification"),
        ("other", "42804", 'needs "label"'),
        ("cut", "XX001", "damaged"),
    ]:
        call(db, "automl_publish", "gaps", "live", force=True)
        with refused(db, sqlstate, said):
            call(db, "automl_publish", source, "live")
        assert published() == "public.gaps"
        call(db, "automl_publish", source, "live", force=True)
        assert published() == f"public.{source}"
    call(db, "automl_publish", "sums", "live")  # anything is better than a damaged model
    assert value(db, "SELECT automl_predict_label('live', ARRAY[2, 2])") == "true"
