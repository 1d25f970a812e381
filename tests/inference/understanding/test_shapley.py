"""`automl_explain`."""

import datetime
import itertools

import numpy as np
import pytest
import torch

from pg_automl.client import AutoML
from pg_automl.data.features.records import RawInputs
from pg_automl.inference.understanding import shapley
from pg_automl.inference.understanding.background import Background
from pg_automl.inference.understanding.features import FeatureMap
from tests.support.routes import SIGNAL_NET, bulk, load, quick_fit, records
from tests.support.sql import call, fit, refused, rows, value

ROW = {"a": 0.95, "b": 0.5, "noise": 0.5, "kind": "x"}


def explained(db, model, source="future", id_=1, options="{}"):
    query = f"SELECT e.* FROM {source} f, automl_explain('{model}', f, %s::jsonb) e WHERE id = %s"
    return rows(db, query, options, id_)


def total(found):
    return pytest.approx(sum(row.contribution for row in found), abs=1e-8)


def test_a_number_is_explained_by_the_columns_that_made_it(known):
    found = call(known, "automl_explain", "amounts", ROW)
    assert [row[:2] for row in found[:2]] == [("a", "0.95"), ("kind", "x")]
    assert len(found) == 5 and found[-1][:2] == (None, None)
    shares = {row.feature: row.contribution for row in found}
    truth = {"a": 1.35, "kind": 2 / 3, "b": 0, "noise": 0, None: 2 + 1 / 3}
    assert shares == pytest.approx(truth, abs=0.12)
    assert call(known, "automl_predict_value", "amounts", ROW)[0][0] == total(found)
    assert found == call(known, "automl_explain", "amounts", ROW)


@pytest.mark.parametrize("id_", range(1, 6))
def test_a_class_is_explained_by_its_probability(known, id_):
    query = """SELECT automl_predict_label('grades', f), automl_predict_proba('grades', f)
        FROM future f WHERE id = %s"""
    ((label, chances),) = rows(known, query, id_)
    found = explained(known, "grades", id_=id_)
    assert found[-1].value == label and chances[label] == total(found)
    assert chances["mid"] == total(explained(known, "grades", id_=id_, options='{"class": "mid"}'))
    sizes = [abs(row.contribution) for row in found[:-1]]
    assert sizes == sorted(sizes, reverse=True)


def test_five_columns_get_the_values_of_the_definition(known, monkeypatch):
    known.execute("CREATE TEMP VIEW five AS SELECT *, a * b * noise + error AS y FROM past")
    features = "a, b, noise, error, kind"
    fit(known, "five", "pg_temp.fives", features=features, family="trees")
    predictor, row = load(known, "fives"), records(known, "five")[0]
    background = Background(predictor.encoder, predictor.model.profile.typical, 32).rows
    own, names = predictor.encode([row]), features.split(", ")

    def worth(subset):
        scalars, codes = background.scalars.clone(), background.categories.clone()
        numbers = [at for at in subset if at < 4]
        scalars[:, numbers] = own.scalars[:, numbers]
        codes = own.categories.expand(32, -1) if 4 in subset else codes
        return predictor(RawInputs(scalars, codes, *background[2:4])).mean().item()

    subsets = (frozenset(s) for size in range(6) for s in itertools.combinations(range(5), size))
    worths, exact = {subset: worth(subset) for subset in subsets}, np.zeros(5)
    for order in itertools.permutations(range(5)):
        for place, feature in enumerate(order):
            before = frozenset(order[:place])
            exact[feature] += (worths[before | {feature}] - worths[before]) / 120
    with torch.no_grad():
        prediction = predictor(own).item()
        features = FeatureMap(predictor.encoder)
        game = shapley.Game(lambda x: predictor(x)[:, 0], features, own, background, prediction)
        assert game.solve()[0].tolist() == pytest.approx(exact, abs=1e-6)
        monkeypatch.setattr(shapley, "EXACT_FEATURES", 0)
        sampled, baseline = game.solve()
    assert sampled.tolist() == pytest.approx(exact, abs=0.02)
    assert sampled.sum().item() + baseline == pytest.approx(prediction)
    found = explained(known, "fives", "five", options='{"background_rows": 32}')
    shares = {one.feature: one.contribution for one in found}
    assert [shares[name] for name in names] == pytest.approx(exact, abs=0.02)


@pytest.mark.parametrize(
    "rare, arguments",
    [
        ("id % 100 = 0", {}),
        ("CASE WHEN id % 100 = 0 THEN 'gold' ELSE kind END", {}),
        ("CASE WHEN id % 100 = 0 THEN 50 + noise ELSE noise END", {"validation_split": 0}),
        ("CASE WHEN id % 100 > 0 THEN noise END", {"validation_table": "rarely"}),
    ],
    ids=["flag", "category", "tail", "null"],
)
def test_a_rare_value_counts_in_the_baseline_at_any_size(known, rare, arguments):
    known.execute(
        f"""CREATE TEMP VIEW rarely AS SELECT id, a, {rare} AS cause,
        90 + 20 * a + 1000 * (id % 100 = 0)::int AS y FROM future"""
    )
    grid = {"family": "linear", "automl_params": "R=3"}
    fit(known, "rarely", "pg_temp.rare", **grid, **arguments)
    mean = bulk(known, "rare", "rarely").mean()
    for size in (1, 8, 16, 128):
        options = f'{{"background_rows": {size}}}'
        usual, unusual = (
            {
                row.feature: row.contribution
                for row in explained(known, "rare", "rarely", n, options)
            }
            for n in (1, 100)
        )
        assert usual[None] == unusual[None] == pytest.approx(mean, rel=0.01)
        a = value(known, "SELECT a FROM rarely WHERE id = 1")
        assert usual["a"] == pytest.approx(20 * (a - 0.5), abs=2)
        assert unusual["cause"] > 700


def test_many_columns_of_many_types(known, known_dsn):
    known.execute(
        """CREATE TABLE mixed AS SELECT id, a AS "it's <a>", nullif(b > 0.5, id % 9 = 0) AS flag,
            nullif(round(b::numeric, 1), 0.5) AS tenths, kind, noise, error,
            date '2020-01-01' + id AS day, ARRAY[noise, b, error] AS v,
            jsonb_build_object('k', kind, 'n', b) AS doc, ARRAY[kind, grade] AS tags,
            concat_ws(' ', 'the', grade, 'part', id, 'is of the kind', kind) AS words,
            amount AS y FROM past"""
    )
    quick_fit(known, "mixed", "mixes")
    row = records(known, "mixed")[8]
    found = explained(known, "mixes", "mixed", 9)
    assert {one.feature for one in found} == {*row, None} - {"id", "y"}
    assert value(
        known, "SELECT automl_predict_value('mixes', m) FROM mixed m WHERE id = 9"
    ) == total(found)
    assert {one.feature: one.value for one in found}["day"] == str(datetime.date(2020, 1, 10))
    for function in ("automl_feature_importance", "automl_drift"):
        listed = call(known, function, "mixes", "mixed")
        assert sorted(one.feature for one in listed) == sorted({*row} - {"id", "y"})
    with AutoML(known_dsn) as automl:
        theirs = automl.explain("mixes", row)
    assert [one.contribution for one in theirs] == [one.contribution for one in found]


def test_a_signal_is_explained_by_channel(known):
    known.execute(
        """CREATE TEMP TABLE parts AS SELECT id, a AS y, noise FROM past WHERE id <= 150;
        CREATE TEMP TABLE traces AS SELECT id AS part, t, a * sin(t) + a AS heat, b + cos(t) AS hum
        FROM past, generate_series(1, 30 + id % 7) t WHERE id <= 150"""
    )
    signal = {"signal_table": "traces", "signal_key": "part", "signal_order": "t"}
    one = "num_configs=1, num_iterations=6"
    quick_fit(known, "parts", "pg_temp.traced", **signal, **SIGNAL_NET, automl_params=one)
    steps = np.arange(1, 31)
    row = {"noise": 0.5, "heat": (np.sin(steps) + 1).tolist(), "hum": np.cos(steps).tolist()}
    found = call(known, "automl_explain", "traced", row)
    assert found[0].feature == "heat" and {r.feature for r in found[1:]} == {"hum", "noise", None}
    assert call(known, "automl_predict_value", "traced", row)[0][0] == total(found)
    assert found[-1].contribution == pytest.approx(bulk(known, "traced", "parts").mean(), abs=0.05)
    for source in (None, "parts"):
        assert call(known, "automl_feature_importance", "traced", source)[0].feature == "heat"
    known.execute("CREATE TEMP VIEW loud AS SELECT part, t, heat, 3 * hum AS hum FROM traces")
    drift = call(known, "automl_drift", "traced", "parts", {"signal_table": "loud"})
    assert [row.feature for row in drift if row.drifted] == ["hum"]


def test_an_image_is_one_feature(known):
    known.execute(
        """CREATE TEMP TABLE pictures AS SELECT id, a > 0.5 AS y,
        array_fill(a, ARRAY[8, 8]) AS pixels FROM past WHERE id <= 100"""
    )
    quick_fit(known, "pictures", "pg_temp.seen", family="cnn", model_params_grid=None)
    found = explained(known, "seen", "pictures")
    assert [row.feature for row in found] == ["pixels", None] and len(found[0].value) == 203
    chances = value(known, "SELECT automl_predict_proba('seen', p) FROM pictures p WHERE id = 1")
    assert max(chances.values()) == total(found)
    assert call(known, "automl_feature_importance", "seen")[0].feature == "pixels"
    assert call(known, "automl_drift", "seen", "pictures")[0][:3] == ("pixels", 0, False)


def test_bad_requests(known):
    with refused(known, "42703", 'no "kind"'):
        call(known, "automl_explain", "amounts", {"a": 1, "b": 1, "noise": 1})
    with refused(known, "22023", "no class 'top'"):
        call(known, "automl_explain", "grades", ROW, {"class": "top"})
    with refused(known, "22023", "does not suit"):
        call(known, "automl_explain", "amounts", ROW, {"class": "top"})
    with refused(known, "42704", "mst_key 999"):
        call(known, "automl_explain", "amounts", ROW, {"mst_key": 999})
    assert rows(known, "SELECT * FROM automl_explain('amounts', NULL::past)") == []
