"""`automl_drift`."""

from itertools import product

import numpy as np
import pytest

from pg_automl.client import AutoML
from pg_automl.common.layout import Column, Layout
from pg_automl.data.encoder import Encoder, Input
from pg_automl.data.kinds.text import Text
from pg_automl.data.shards import record_type
from pg_automl.inference.understanding.summaries import drift, summarise
from tests.support.preparing import prepare
from tests.support.routes import quick_fit
from tests.support.sql import call, refused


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
            "new or rare category, in 25%",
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
        (found,) = drift(known.encoder, Layout(), stored, [new], 0.001, 0.05)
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
    found = drift(encoder, Layout(), summarise(encoder, records[::2]), [records[1::2]], 0.001, 0)
    assert len(found) == 200 and sum(row.drifted for row in found) <= 2
