"""signal_net on a stream, and folds that follow the time."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pg_automl.common.layout import Column
from pg_automl.data.kinds.window import WindowColumn, WindowSignals
from tests.support.sql import call, evaluate, notices, rows, value
from tests.support.streams import applied, fit, refused

# The two tones have one mean and one spread, and differ a little in pitch.
TONES = """
CREATE TABLE tones AS
SELECT machine, ts, high, 1000 + sin(ts * (1.4 + high::int / 4.0)) + noise() / 10 AS hum,
       noise() AS load, 7.0 AS flat
FROM generate_series(1, 3) machine, generate_series(1, 600) ts,
     LATERAL (SELECT (ts / 100 + machine) % 2 = 0 AS high) pitch
"""
QUICK = {"automl_method": "hyperopt", "automl_params": "num_configs=1, num_iterations=4"}


@pytest.fixture(scope="module")
def clean(shared):
    shared.execute(TONES)
    fit(shared, "tones", "pitch", target="high", family="signal_net", window_size=16,
        model_params_grid={"preset": "pooled"}, exclude="ts", **QUICK)  # fmt: skip
    return predicted(shared, "TABLE tones")


def predicted(db, query):
    found = applied(db, "automl_predict", "pitch", query)
    return {(row.machine, row.ts): row.probabilities["true"] for row in found}


def test_it_reads_the_shape_of_a_window(db, clean):
    assert len(clean) == 1800 and evaluate(db, "pitch", "tones")["accuracy"] > 0.85
    assert call(db, "automl_feature_importance", "pitch", "tones")[0].feature == "hum"


@settings(max_examples=4, deadline=None, derandomize=True, database=None)
@given(st.integers(1, 599), st.sampled_from(["NULL", "1e30", "-hum"]))
def test_no_later_reading_changes_a_prediction(shared, clean, cut, changed):
    query = f"SELECT machine, ts, CASE WHEN ts > {cut} THEN {changed} ELSE hum END AS hum, load"
    with shared.transaction(force_rollback=True):
        after = predicted(shared, f"{query} FROM tones ORDER BY random()")
    earlier = [key for key in clean if key[1] <= cut]
    assert [after[key] for key in earlier] == pytest.approx([clean[k] for k in earlier], abs=1e-4)


@pytest.mark.parametrize("last", [1, 5, 105])
def test_one_row_with_nulls_agrees_with_the_table(db, clean, last):
    holed = "SELECT machine, ts, CASE WHEN ts % 4 > 1 THEN hum END AS hum, load FROM tones"
    recent = (
        "SELECT array_agg(hum ORDER BY ts) AS hum, array_agg(load ORDER BY ts) AS load,"
        f" max(ts) AS ts FROM ({holed}) h WHERE machine = 2 AND ts <= {last}"
    )
    alone = value(db, f"SELECT automl_predict_proba('pitch', r) FROM ({recent}) r")
    assert alone["true"] == pytest.approx(predicted(db, holed)[2, last], abs=1e-4)
    explained = rows(db, f"SELECT e.* FROM ({recent}) r, automl_explain('pitch', r) e")
    assert {"hum", "load"} <= {row.feature for row in explained}


def test_a_shard_holds_each_reading_once(tmp_path):
    stops = np.arange(1, 1001)
    spans = np.column_stack([np.maximum(stops - 100, 0), stops])
    column = WindowColumn(Column("x", "number"), tmp_path / "x", None, spans)
    column.disk.append(values := np.sin(stops).astype(np.float32))
    wanted = np.r_[950, 0:300, 900]
    with (tmp_path / "shard").open("wb") as file:
        starts, means, _ = WindowSignals([column]).write(wanted, file)
    held = np.fromfile(tmp_path / "shard", np.float32)
    assert len(held) == 300 + 150
    for (first, stop), at, mean in zip(spans[wanted], starts, means, strict=True):
        assert (held[at : at + stop - first] == values[first:stop]).all()
        assert mean[0] == pytest.approx(values[first:stop].mean(), abs=1e-5)


def test_each_fold_learns_only_from_earlier_rows(db):
    """The sign turns after the first stretch, so a run that saw a later one would know."""
    db.execute("""CREATE TABLE turning AS SELECT ts, x, x * sign(ts - 200.5) AS y
        FROM (SELECT ts, ts % 4 - 1.5 AS x FROM generate_series(1, 400) ts) drawn""")
    with notices(db) as said:
        fit(db, "turning", "m", target="y", series_col=None, features="x",
            model_params_grid={"bins": 0}, automl_params="R=3, folds=3")  # fmt: skip
    assert "3 stretches of time in turn" in str(said)
    ledger = value(db, "SELECT ledger::text FROM m_info WHERE kind = 'trial'")
    first, second, third = (
        r["state"]["kept"]["validation"]["loss"] for r in json.loads(ledger)["runs"]
    )
    assert first > 1.5 * second > 2 * third
    assert value(db, "SELECT kind FROM m_info WHERE is_best") == "refit"


def test_a_class_that_comes_late_leaves_one_hold_out(db):
    db.execute("""CREATE TABLE late AS SELECT ts, x, CASE WHEN x < 0 THEN 'a' WHEN ts < 350 THEN 'b'
        ELSE 'c' END AS y FROM (SELECT ts, noise() AS x FROM generate_series(1, 600) ts) drawn""")
    with notices(db) as said:
        fit(db, "late", "m", target="y", series_col=None, features="x")
    assert "held out: the latest 120 rows" in str(said)


def test_a_reading_may_have_a_signal_of_its_own(db):
    db.execute("""CREATE TABLE bursts AS SELECT 1 AS machine, ts, y, noise() AS load,
        ARRAY(SELECT y + sin(t) FROM generate_series(1, 20 + ts % 5) t) AS burst
        FROM (SELECT ts, noise() AS y FROM generate_series(1, 200) ts) drawn""")
    given = {"target": "y", "window_size": 4, "model_params_grid": {"preset": "bank"}, **QUICK}
    fit(db, "bursts", "m", **given, family=None)
    assert evaluate(db, source="bursts")["r2"] > 0.9
    with refused(db, "22023", "A model takes one"):
        fit(db, "bursts", "both", **given, family="signal_net")
