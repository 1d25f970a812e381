"""`automl_drift`."""

import numpy as np
import pytest

from pg_automl.client import AutoML
from pg_automl.common.layout import Layout
from pg_automl.data.encoder import Encoder, Input
from pg_automl.data.shards import record_type
from pg_automl.serving.understanding.summaries import drift, summarise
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


def test_few_rows_prove_nothing_and_none_are_refused(known):
    known.execute("CREATE TEMP VIEW few AS TABLE future LIMIT 3")
    assert not any(row.drifted for row in call(known, "automl_drift", "amounts", "few"))
    known.execute("CREATE TEMP VIEW none_ AS TABLE future LIMIT 0")
    with refused(known, "22000", "no rows"):
        call(known, "automl_drift", "amounts", "none_")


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
