"""Exported models give what SQL gives."""

import json
import sys
import time

import numpy as np
import onnxruntime
import psutil
import psycopg
import pytest
import safetensors.torch
from psycopg.rows import dict_row

from pg_automl.common.errors import NotSupported
from pg_automl.inference import exporter
from pg_automl.inference.onnx_export import to_onnx
from pg_automl.training.predictor import Predictor
from tests.support import madlib
from tests.support import zoo as models

CLOSE = {"atol": 1e-4, "rtol": 0}
_EPOCHS = ("day", "stamp", "instant", "clock", "zoned", "span")


def predictor(db, model):
    return Predictor.load(
        db.execute("SELECT automl_export(%s, 'safetensors')", [model]).fetchone()[0]
    )


def runtime(db, model):
    """Traced here, which spares the start of a process."""
    return onnxruntime.InferenceSession(to_onnx(predictor(db, model)))


def run(session, feed):
    return dict(zip((o.name for o in session.get_outputs()), session.run(None, feed), strict=True))


def column(db, table, expression):
    return [value for (value,) in db.execute(f"SELECT {expression} FROM {table} ORDER BY id")]


def feed_of(db, session, table):
    feed = {}
    for given in session.get_inputs():
        name, shape = f'"{given.name}"', given.shape[1:]
        if given.type == "tensor(string)":
            feed[given.name] = np.array(column(db, table, f"coalesce(left({name}::text, 256), '')"))
        elif shape:
            rows = [row or np.full(shape, np.nan) for row in column(db, table, name)]
            feed[given.name] = np.array(rows, np.float32)
        else:
            cast = {"price": "::numeric", "flag": "::int"}.get(given.name, "")
            number = f"date_part('epoch', {name})" if given.name in _EPOCHS else name + cast
            feed[given.name] = np.array(column(db, table, f"{number}::float8"), np.float64)
    return feed


def signals_of(db):
    signals = [np.array(signal, np.float32) for signal in column(db, "waves", "signal")]
    padded = np.full((len(signals), max(map(len, signals)), 2), 12345, np.float32)
    for row, signal in zip(padded, signals, strict=True):
        row[: len(signal)] = signal
    return {"signal": padded, "lengths": np.array([len(signal) for signal in signals])}


def unlike_training(db, model, source):
    """Predict again, with a first signal of one reading and a second of 2,001."""
    db.execute(f"""
        DELETE FROM readings WHERE sample <= 2 AND (sample, t) <> (1, 2);
        INSERT INTO readings SELECT 2, t, sin(t), 100 + cos(t) FROM generate_series(1, 2001) t;
        UPDATE waves SET (a, b, signal) = (
            SELECT array_agg(a ORDER BY t), array_agg(b ORDER BY t),
                   array_agg(ARRAY[a, b] ORDER BY t)
            FROM readings WHERE sample = id);
        DROP TABLE {model}_bulk;
        SELECT automl_predict('{model}', '{source}', '{model}_bulk')
    """)


def probabilities(db, session, model):
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    return [[row[name] for name in classes] for row in column(db, f"{model}_bulk", "probabilities")]


def test_an_ensemble_on_every_column_type_through_sql(zoo):
    assert zoo.execute("SELECT kind FROM bands_info WHERE is_best").fetchone() == ("ensemble",)
    session = onnxruntime.InferenceSession(
        zoo.execute("SELECT automl_export('bands')").fetchone()[0]
    )
    feed, expected = feed_of(zoo, session, "mixed"), probabilities(zoo, session, "bands")
    found = run(session, feed)
    np.testing.assert_allclose(found["probabilities"], expected, **CLOSE)
    assert found["label"].tolist() == column(zoo, "bands_bulk", "band")
    first = run(session, {name: values[:1] for name, values in feed.items()})
    np.testing.assert_allclose(first["probabilities"], expected[:1], **CLOSE)


def test_several_targets_in_their_own_units(zoo):
    session = runtime(zoo, "amounts")
    found = run(session, feed_of(zoo, session, "mixed"))
    assert list(found) == ["y", "Z", "pair"]
    for name, values in found.items():
        np.testing.assert_allclose(values, column(zoo, "amounts_bulk", f'"{name}"'), **CLOSE)


def test_images(zoo):
    session = runtime(zoo, "sides")
    found = run(session, feed_of(zoo, session, "pictures"))["probabilities"]
    np.testing.assert_allclose(found, probabilities(zoo, session, "sides"), **CLOSE)


def test_signals_of_any_length_with_gaps(zoo):
    unlike_training(zoo, "from_readings", "samples")
    session = runtime(zoo, "from_readings")
    feed = signals_of(zoo) | {"setting": np.array(column(zoo, "waves", "setting"))}
    expected = probabilities(zoo, session, "from_readings")
    np.testing.assert_allclose(run(session, feed)["probabilities"], expected, **CLOSE)
    alone = {name: values[:1] for name, values in feed.items()}
    alone["signal"] = alone["signal"][:, : feed["lengths"][0]]
    np.testing.assert_allclose(run(session, alone)["probabilities"], expected[:1], **CLOSE)


def test_the_bank_form(zoo):
    unlike_training(zoo, "from_arrays", "waves")
    found = run(runtime(zoo, "from_arrays"), signals_of(zoo))["setting"]
    np.testing.assert_allclose(found, column(zoo, "from_arrays_bulk", "setting"), **CLOSE)


def test_an_embedding_takes_windows(zoo):
    found = run(runtime(zoo, "coder"), {"signal": signals_of(zoo)["signal"][:, :16]})
    assert list(found) == ["embedding", "reconstruction_error", "cluster_probabilities"]
    for name, values in found.items():
        expected = column(zoo, "coder_bulk WHERE window_start = 0", name)
        np.testing.assert_allclose(values, expected, **CLOSE)


def test_a_column_may_have_the_name_of_an_output(zoo):
    zoo.execute("CREATE VIEW named AS SELECT id, x1 AS label, x2 AS linear, label AS y FROM base")
    models.fit(zoo, "clash", "named", {"target": "y"})
    session = runtime(zoo, "clash")
    found = run(session, feed_of(zoo, session, "named"))
    assert found["label_"].tolist() == column(zoo, "named t", "automl_predict_label('clash', t)")


def test_the_classic_form_says_why_it_cannot_be_exported(zoo):
    grid = '{"preset": "classic", "ff_width": 8}'
    models.fit(zoo, "old", "waves", {"target": "pace", "features": "a", "model_params_grid": grid})
    with pytest.raises(psycopg.errors.FeatureNotSupported, match="classic form"):
        zoo.execute("SELECT automl_export('old')")


def test_a_cancelled_export_leaves_no_process(zoo, sandbox):
    zoo.execute("SET statement_timeout = '700ms'")
    with pytest.raises(psycopg.errors.QueryCanceled):
        zoo.execute("SELECT automl_export('bands')")

    def exporting():
        children = psutil.process_iter(["ppid", "cmdline"])
        mine = (p.info["cmdline"] for p in children if p.info["ppid"] == sandbox.service_pid)
        return any(exporter.__name__ in (command or ()) for command in mine)

    deadline = time.monotonic() + 2
    while exporting():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_without_onnx_the_error_names_the_extra(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(NotSupported) as caught:
        exporter.export(tmp_path / "model", lambda: None)
    assert ".[onnx]" in caught.value.hint


def test_safetensors_is_a_plain_file_of_weights(zoo):
    content = zoo.execute("SELECT automl_export('gaps', 'SafeTensors')").fetchone()[0]
    assert "members.0.output.weight" in safetensors.torch.load(content)
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="onnx, safetensors"):
        zoo.execute("SELECT automl_export('gaps', 'pickle')")


def test_a_predictor_takes_python_values(zoo):
    model = predictor(zoo, "bands")
    zoo.execute("""
        ALTER TABLE mixed ALTER price TYPE numeric, ALTER code TYPE text;
        UPDATE mixed SET stamp = NULL WHERE NOT isfinite(stamp)""")
    query = 'SELECT *, "Big Real"::float8 AS "Big Real" FROM mixed ORDER BY id'
    records = zoo.cursor(row_factory=dict_row).execute(query).fetchall()
    for record in records:
        record["stamp"] = record["stamp"] or "infinity"  # which a Python datetime cannot hold
    found = model.predict(records)
    assert [row["band"] for row in found] == column(zoo, "bands_bulk", "band")
    for row, expected in zip(found, column(zoo, "bands_bulk", "probabilities"), strict=True):
        assert row["probabilities"] == pytest.approx(expected, abs=1e-5)


def test_a_keras_model_of_packed_data(zoo):
    zoo.execute("CREATE VIEW arrays AS SELECT id, ARRAY[x1, x2]::real[] AS x, label FROM base")
    script = madlib.Script(zoo, "public")
    script.training_preprocessor_dl("arrays", "packed", "label", "x", 64, 2.0)
    script.load_keras_model("library", madlib.dense(4, 2, inputs=2))
    script.madlib_keras_fit("packed", "keras", "library", 1, madlib.COMPILE, madlib.FIT, 1)
    script.automl_predict("keras", "arrays", "keras_bulk")
    session = runtime(zoo, "keras")
    found = run(session, feed_of(zoo, session, "arrays"))["probabilities"]
    np.testing.assert_allclose(found, probabilities(zoo, session, "keras"), **CLOSE)
    row_wise = column(zoo, "arrays", "automl_predict_proba('keras', x)")
    np.testing.assert_allclose([sorted(p.values()) for p in row_wise], np.sort(found), **CLOSE)
