"""`automl_drift`."""

import re
from itertools import product

import numpy as np
import pytest

from pg_automl.client import AutoML
from pg_automl.common.layout import Column, Layout
from pg_automl.data.encoder import Encoder, Input
from pg_automl.data.kinds.text import Text
from pg_automl.data.shards import record_type
from pg_automl.inference.understanding.drift import Drift, Scan
from pg_automl.inference.understanding.summaries import summarise
from tests.support.preparing import prepare
from tests.support.routes import quick_fit
from tests.support.sql import call, refused


def drift(encoder, stored, records, least_distance):
    found = Drift(encoder, stored)
    found.add(records)
    return found.by_feature(Layout(), 0.001, least_distance)


def test_like_rows_have_not_drifted(known, known_dsn):
    assert {row[1:3] for row in call(known, "automl_drift", "amounts", "past")} == {(0, False)}
    with AutoML(known_dsn) as automl:
        found = automl.drift("amounts", "future")
    assert len(found) == 4 and not any(row.drifted or row.distance > 0.06 for row in found)


@pytest.mark.parametrize(
    "column, change, distance, detail",
    [
        ("a", "a + 0.2", 0.2, "above"),
        ("a", "CASE WHEN id % 5 > 0 THEN a END", 0.2, "NULL in 20% of rows, against 0% in"),
        ("b", "0.5 + (b - 0.5) / 2", 0.25, "of rows"),
        (
            "kind",
            "CASE WHEN id % 4 = 0 THEN 'w' ELSE kind END",
            0.25,
            "NULL or a new category in 25%",
        ),
        ("kind", "replace(kind, 'y', 'x')", 0.33, "of rows"),
    ],
)
def test_a_change_is_found_and_named(known, column, change, distance, detail):
    others = ", ".join({"a", "b", "noise", "kind"} - {column})
    known.execute(f"CREATE TEMP VIEW changed AS SELECT {others}, {change} AS {column} FROM future")
    first, *rest = call(known, "automl_drift", "amounts", "changed")
    assert first[:3] == (column, pytest.approx(distance, abs=0.05), True)
    assert detail in first.detail and not any(row.drifted for row in rest)
    assert not call(known, "automl_drift", "amounts", "changed", {"min_distance": 0.5})[0].drifted


def test_a_change_is_told_in_the_terms_of_its_column(known):
    for name, later in (("before", 0), ("after", 1)):
        known.execute(
            f"""CREATE TEMP TABLE {name} AS SELECT id, amount AS y,
            (date '2020-01-01' + id % 100 + 400 * {later})::text AS day,
            ARRAY[kind, CASE WHEN id % 2 > {later} THEN 'beta' ELSE 'old' END] AS tags,
            jsonb_build_object('paid', id % 2 > {later}) AS extra,
            'a note about the order ' || id || repeat('!', 200 * {later}) AS note
            FROM past WHERE id <= 200"""
        )
    quick_fit(known, "before", "pg_temp.told")
    details = {row.feature: row.detail for row in call(known, "automl_drift", "told", "after")}
    assert details["day"].startswith("after 2020-04-0")
    assert details["tags"].startswith('its tag "beta" is absent in 100% of rows, against 50%')
    assert details["note"].startswith("its length is above 2")
    assert details["extra"].startswith('extra.paid is "false" in 100%')


def test_few_rows_prove_nothing_and_none_are_refused(known):
    known.execute("CREATE TEMP VIEW few AS TABLE future LIMIT 3")
    assert not any(row.drifted for row in call(known, "automl_drift", "amounts", "few"))
    known.execute("CREATE TEMP VIEW none_ AS TABLE future LIMIT 0")
    with refused(known, "22000", "no rows"):
        call(known, "automl_drift", "amounts", "none_")


def test_new_texts_have_drifted_only_if_their_words_have():
    random, words = (
        np.random.default_rng(0),
        [f"{a}{b}{c}" for a, b, c in product("bdfgklm", repeat=3)],
    )
    y = np.arange(400) % 2 + 0.5

    def texts(verdicts):
        return [" ".join([*random.choice(words, 20), verdicts[int(n)]]) for n in y]

    known = prepare({"t": texts(["poor", "nice"])}, {"y": y}, folds=5)
    kind, stored = (
        Text(*known.encoder.inputs, Column("t", "text")),
        summarise(known.encoder, known.records),
    )
    for verdicts, drifted in ((["poor", "nice"], False), (["poor", "poor"], True)):
        new = known.records.copy()
        new["vectors"] = kind.encode(texts(verdicts))
        (found,) = drift(known.encoder, stored, new, 0.05)
        assert found.drifted == drifted, found


@pytest.mark.parametrize("count", [60, 3000])
def test_random_halves_are_rarely_flagged(count):
    random, each = np.random.default_rng(count), 40
    names = tuple(map(str, range(100)))
    numbers = [Input(f"n{at}", "number", center=(0,), scale=(1,)) for at in range(3 * each)]
    codes = [Input(f"c{at}", "category", categories=names) for at in range(2 * each)]
    encoder = Encoder("regression", (*numbers, *codes), ())
    records, size = np.zeros(count, record_type(encoder)), (count, each)
    gappy = np.where(random.random(size) < 0.3, np.nan, random.lognormal(size=size))
    records["scalars"] = np.hstack([random.normal(size=size), random.poisson(0.3, size), gappy])
    records["codes"] = np.hstack([random.integers(0, 4, size), random.integers(1, 101, size)])
    found = drift(encoder, summarise(encoder, records[::2]), records[1::2], 0)
    assert len(found) == 200 and sum(row.drifted for row in found) <= 2


def coded(encoder, codes):
    records = np.zeros(len(codes), record_type(encoder))
    records["codes"][:, 0] = codes
    return records


@pytest.mark.parametrize("categories", [20, 1000, 5000])
def test_new_categories_are_not_taken_for_rare_ones(categories):
    """With 5,000, many were seen once or never, so a fresh sample has new ones by right."""
    random = np.random.default_rng(0)
    seen, codes, counts = np.unique(
        random.integers(categories, size=6000), return_inverse=True, return_counts=True
    )
    names = tuple(map(str, seen))
    item = Input("depot", "category", categories=names, missing=(counts == 1).sum() / 6000)
    encoder = Encoder("regression", (item,), ())
    stored = summarise(encoder, coded(encoder, codes + 1))
    drawn = random.integers(categories, size=1000)
    fresh = np.where(np.isin(drawn, seen), np.searchsorted(seen, drawn) + 1, 0)
    half = np.arange(1000) % 2 == 0
    unnamed = min(set(range(1, len(seen) + 2)) - set(stored[0].codes), default=1) % len(seen) or 1
    for new, detail in [
        (codes + 1, None),
        (fresh, None),
        (np.where(half, 0, fresh), "NULL or a new category in"),
        (np.where(half, unnamed, fresh), f'"{names[unnamed - 1]}" in 5'),
    ]:
        (found,) = drift(encoder, stored, coded(encoder, new), 0.05)
        assert found.drifted == bool(detail) and (detail or "") in found.detail, found


@pytest.mark.parametrize("sampled", [3000, 500])
def test_a_scan_of_the_training_rows_never_warns_in_any_order(sampled):
    random = np.random.default_rng(0)
    number = Input("x", "number", center=(0,), scale=(1,))
    category = Input("kind", "category", categories=("a", "b"), missing=0.1)
    encoder = Encoder("regression", (number, category), ())
    records = coded(encoder, random.choice(3, 3000, p=[0.1, 0.6, 0.3]))
    values = random.standard_cauchy(3000)
    records["scalars"][:, 0] = np.where(random.random(3000) < 0.2, np.nan, values)
    stored = summarise(encoder, records[:sampled])

    def warnings(rows):
        scan = Scan(encoder, stored, len(records))
        each = ({name: row[None][name] for name in encoder.fields} for row in rows)
        return [notice.text for row in each for notice in scan.warnings_after(row)]

    for key in (records["scalars"][:, 0], records["codes"][:, 0], np.abs(values)):
        order = np.argsort(key)
        assert warnings(records[order]) == warnings(records[order[::-1]]) == []
    records["codes"] = 0
    (warning,) = warnings(records)
    assert re.search(r'"kind" is NULL or an unknown category in 100% \(was \d+%\)$', warning)
