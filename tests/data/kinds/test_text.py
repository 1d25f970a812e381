"""Free text: which columns are, what is learnt from them, and that no target leaks."""

import dataclasses
import uuid
from unittest import mock

import numpy as np
import pytest
import torch

from pg_automl.common.errors import Corrupt
from pg_automl.common.layout import Column
from pg_automl.data.dataset import Dataset, ShardCache
from pg_automl.data.kinds.text import Text
from tests.support.preparing import prepare
from tests.support.routes import ROUTES, bulk, load, onnx_session, records
from tests.support.sql import call, evaluate, fit, notices, refused

ROWS = 400
LANGUAGES = {
    "English": ("the parcel box came today and was left at my door", "good", "awful", " "),
    "Russian": ("посылка пришла сегодня и лежит у моей двери", "хорошо", "ужасно", " "),
    "Hindi": ("पार्सल आज आया और मेरे दरवाज़े पर रखा है", "अच्छा", "खराब", " "),
    "Chinese": ("包裹 今天 到了 放在 我的 门口 快递 盒子", "很好", "糟糕", ""),
    "Thai": ("พัสดุ มาถึง วันนี้ และ วางไว้ ที่ ประตู", "ดีมาก", "แย่", ""),
}
REVIEWS = """
SELECT setseed(0.2);
CREATE TABLE base AS
SELECT id, x, 2 * good::int + x AS y,
       CASE WHEN id % 40 > 0 THEN format('Order %s %s was %s', id, repeat('well, ', id % 3 * 100),
                                         (ARRAY['awful', 'lovely 😀'])[good::int + 1]) END AS review
FROM (SELECT id, random() AS x, random() < 0.5 AND id % 40 > 0 AS good
      FROM generate_series(1, 400) id) drawn
"""


def noise(random, rows=ROWS, words=12):
    return [" ".join(map("".join, random.choice(list("abcdefg"), (words, 3)))) for _ in range(rows)]


def correlation(prepared, rows=slice(None)):
    """Of the text's score with the target, as a model gets them."""
    found = prepared.records[rows]
    scores = found["vectors"][:, 1]
    return np.corrcoef(scores, found["targets"][:, 0])[0, 1] if scores.any() else 0


@pytest.mark.parametrize("language", LANGUAGES)
def test_any_language(language):
    words, good, bad, space = LANGUAGES[language]
    random, y = np.random.default_rng(0), np.arange(ROWS) % 2 + 0.5
    texts = [
        space.join(random.permutation([*random.choice(words.split(), 6), good if n > 1 else bad]))
        for n in y
    ]
    prepared = prepare({"t": texts}, {"y": y})
    assert "features: t (text)" in prepared.notices
    assert correlation(prepared, prepared.records["fold"] == 0) > 0.9


@pytest.mark.parametrize(
    "spelt",
    [
        lambda n: str(uuid.UUID(int=n * 7**40)),
        lambda n: f"AB-{n} X{n % 7} {n % 13}C",
        lambda n: f"user{n}@example.com",
        lambda n: f"https://example.com/a/long/path?id={n}",
        lambda n: f"{n} North Main Street, Springfield, IL",
        lambda n: f"Alte Berliner Straße {n}, 10115 Berlin",
        lambda n: f"北京市朝阳区建国路{n}号",
        lambda n: f"+44 20 7946 {n:04}",
    ],
)
def test_ids_codes_and_addresses_are_left_out(spelt):
    numbers = np.arange(100.0)
    prepared = prepare({"t": list(map(spelt, range(100))), "x": numbers}, {"y": numbers})
    assert "left out: t (differs in most rows)" in prepared.notices


def test_texts_that_differ_only_after_a_long_preamble():
    texts = ["Dear customer, thank you. " * 20 + own for own in noise(np.random.default_rng(0))]
    prepared = prepare({"t": texts}, {"y": [text.count("b") + 0.5 for text in texts]})
    assert correlation(prepared) > 0.5


@pytest.mark.parametrize(
    ("repeated", "new", "kind"), [(10, 0, "category"), (150, 0, "category"), (50, 200, "text")]
)
def test_sentences_that_repeat_are_categories_unless_many_are_new(repeated, new, kind):
    random = np.random.default_rng(0)
    texts = noise(random, repeated) * 20 + noise(random, new)
    x, y = random.random((2, len(texts)))
    prepared = prepare({"t": texts, "x": x}, {"y": y})
    assert prepared.encoder.inputs[0].kind == kind


@pytest.mark.parametrize("folds", [1, 5])
def test_text_that_says_nothing_scores_as_chance(folds):
    for seed in range(4):
        random = np.random.default_rng(seed)
        prepared = prepare({"t": noise(random)}, {"y": random.normal(size=ROWS)}, folds=folds)
        assert abs(correlation(prepared)) < 0.2


def test_nothing_that_a_fold_s_run_sees_comes_from_that_fold_s_targets(tmp_path):
    random = np.random.default_rng(0)
    features = {"x": random.random(ROWS), "v": random.random((ROWS, 2)), "t": noise(random)}
    y = np.array([text.count("a") for text in features["t"]]) + random.normal(size=ROWS)

    def scores_seen(name):
        folder = tmp_path / name
        folder.mkdir()
        prepared = prepare(features, {"y": y}, folds=5, folder=folder)
        dataset = Dataset(prepared.manifest, folder, torch.device("cpu"), ShardCache(0))
        views = [dataset.for_fold(split).shard(0) for split in (0, 1, None)]
        numbers = [next(view.batches(np.arange(ROWS), ROWS)).numbers for view in views]
        held = prepared.records["fold"] == 0
        assert torch.equal(numbers[0][held], numbers[2][held])
        (column,) = dataset.score_columns
        return held, [each[:, column] for each in numbers]

    held, before = scores_seen("before")
    y[held] = random.permutation(y[held])
    _, after = scores_seen("after")
    assert np.corrcoef(before[0], after[0])[0, 1] > 1 - 1e-6
    assert np.corrcoef(before[1], after[1])[0, 1] < 0.99


@pytest.mark.parametrize("folds", [1, 3])
def test_a_text_is_scored_only_from_earlier_rows_and_the_model_learns_its_latest_words(folds):
    random = np.random.default_rng(0)
    time = np.arange(ROWS) * 1.0
    new = (time >= 340) & (time % 2 == 0)
    texts = [text + " recalled" * bool(n) for text, n in zip(noise(random), new, strict=True)]
    y = random.normal(size=ROWS) / 10 + new
    with mock.patch("pg_automl.data.words.bag._MOST_ROWS", 300):  # the rest are scored alike
        prepared = prepare({"t": texts}, {"y": y}, time=time, folds=folds)
    scores = prepared.records["vectors"][:, 1]
    assert abs(scores[new].mean() - scores[~new].mean()) < 0.03
    stored = Text(prepared.encoder.inputs[0], Column("t", "text"))
    with_word, without = stored.encode(["abc def recalled", "abc def"])[:, 1]
    assert with_word > without + 0.3


@pytest.mark.parametrize("folds", [1, 5])
def test_a_row_s_numbers_owe_nothing_to_the_targets_of_its_fold(folds):
    random = np.random.default_rng(0)
    texts = noise(random)
    y = np.array([text.count("a") for text in texts]) + random.normal(size=ROWS)
    before = prepare({"t": texts}, {"y": y}, folds=folds)
    held = before.records["fold"] == 0
    y[held] = random.permutation(y[held])
    after = prepare({"t": texts}, {"y": y}, folds=folds)
    assert correlation(before, held) > 0.5 > 0.25 > abs(correlation(after, held))
    # The training rows' scores are no better than new rows' will be.
    assert correlation(before, ~held) < correlation(before, held) + 0.1


@pytest.mark.parametrize("folds", [1, 5])
def test_a_group_s_own_words_do_not_give_its_target_away(folds):
    random, group = np.random.default_rng(0), np.arange(ROWS) // 8
    signatures = noise(random, ROWS // 8)
    texts = [f"{signatures[n]} {own}" for n, own in zip(group, noise(random, words=2), strict=True)]
    y = random.normal(size=ROWS // 8)[group]
    prepared = prepare({"t": texts}, {"y": y}, group=list(map(str, group)), folds=folds)
    assert abs(correlation(prepared)) < 0.2


def test_each_of_several_classes_has_a_score():
    random, names = np.random.default_rng(0), ["billing", "login", "outage", "refund"]
    y = random.choice(names, ROWS).tolist()
    texts = [f"{text} {name}" for text, name in zip(noise(random, words=4), y, strict=True)]
    records = prepare({"t": texts}, {"y": y}).records
    best = records["vectors"][:, 1:5].argmax(1)
    assert len(set(zip(best, records["targets"][:, 0], strict=True))) == 4


def test_a_skewed_target_that_the_text_explains_is_not_inflated():
    """The factor from a median to a mean comes from a quick model, which must read the text."""
    random = np.random.default_rng(0)
    luxury = random.random(ROWS) < 0.2
    texts = [text + " gold" * bool(n) for text, n in zip(noise(random), luxury, strict=True)]
    y = np.exp(3 * luxury + random.normal(size=ROWS) / 10)
    (target,) = prepare({"t": texts}, {"y": y}, objective="likelihood").encoder.targets
    assert target.log.correction < 1.03


def test_damaged_terms_are_refused():
    random = np.random.default_rng(0)
    (item,) = prepare({"t": noise(random, 60)}, {"y": random.normal(size=60)}).encoder.inputs
    for change in ({"terms": "/////w=="}, {"scores": ""}, {"width": 10**9}, {"topics": 7}):
        damaged = dataclasses.replace(item, state={"bag": item.state["bag"] | change})
        with pytest.raises(Corrupt):
            Text(damaged, Column("t", "text")).encode(["abc"])


@pytest.fixture(scope="module")
def expected(module_db):
    module_db.execute(REVIEWS)
    fit(module_db, family="linear, trees, mlp", automl_params="R=3, folds=2")
    return bulk(module_db, "m", "base")


def test_every_route_reads_a_long_text_to_its_end(expected, shared):
    assert evaluate(shared)["r2"] > 0.95
    for route in ROUTES[1:]:
        np.testing.assert_allclose(route(shared, "m", "base"), expected, atol=1e-4)
    rows = records(shared, "base")
    feed = {"x": np.array([row["x"] for row in rows]), **load(shared, "m").onnx_inputs(rows)}
    np.testing.assert_allclose(onnx_session(shared, "m").run(["y"], feed)[0], expected, atol=1e-4)


def test_a_column_of_nulls_draws_a_warning(expected, shared):
    shared.execute("CREATE VIEW nulls AS SELECT id, x, NULL::text AS review FROM base")
    nulls = bulk(shared, "m", "nulls")
    with notices(shared) as said:
        for route in ROUTES:
            np.testing.assert_allclose(route(shared, "m", "nulls"), nulls, atol=1e-4)
    assert sum('"review" is NULL in 100%' in notice for notice in said) == 2


@pytest.mark.parametrize("how", [{}, {"features": "x, review"}, {"exclude": "x"}])
def test_the_column_must_be_there(expected, shared, how):
    fit(shared, out="needy", family="linear", **how)
    shared.execute("CREATE VIEW absent AS SELECT id, x FROM base")
    with refused(shared, "42703", '"review"'), shared.transaction():
        call(shared, "automl_predict", "needy", "absent", "p")


def test_a_resumed_search_finds_the_same_encoding(expected, db):
    db.execute(REVIEWS)
    fit(db, family="linear, trees, mlp", automl_params="R=3, folds=2", run=False)
    db.execute("CALL automl_run('m')")
    np.testing.assert_array_equal(bulk(db, "m", "base"), expected)
