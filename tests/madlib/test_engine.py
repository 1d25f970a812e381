"""Where packed tables, starting weights and custom functions meet the rest of pg_automl."""

import json

import numpy as np
import pytest
import safetensors.numpy

from tests.support.madlib import COMPILE, FIT, Script, dense, load_iris_rows, weights_of

FLAT = np.linspace(-0.3, 0.3, 15, dtype="<f4")
STILL = "loss='categorical_crossentropy', optimizer='SGD(lr=0)', metrics=['accuracy']"


def test_a_model_of_packed_rows_serves_ordinary_ones(madlib):
    madlib.training_preprocessor_dl("iris_data", "p", "class_text", "attributes", None, 8.0)
    madlib.madlib_keras_fit("p", "m", "library", 1, COMPILE, FIT, 3)
    scores = {r["metric"]: r["value"] for r in madlib.automl_evaluate("m", "iris_data")}
    assert scores["loss"] == pytest.approx(madlib.row("m_summary")["training_loss_final"], 1e-5)
    madlib.automl_predict("m", "iris_data", "ours", "id")
    madlib.madlib_keras_predict("m", "iris_data", "id", "attributes", "theirs", "response")
    gap = "SELECT max(abs(confidence - prob)) FROM ours JOIN theirs USING (id)"
    assert madlib.value(gap) < 1e-6
    row_wise = """SELECT bool_and(madlib.automl_predict_label('m', attributes) = class_value)
        FROM iris_data JOIN theirs USING (id)"""
    assert madlib.value(row_wise)
    madlib.automl_drop("m")
    assert not {"m", "m_summary"} & madlib.tables()


def test_images_in_buffers_larger_than_a_chunk(madlib):
    madlib.run(
        """CREATE TABLE t AS SELECT i AS id, i % 2 AS y, array_fill((i % 2 * 200 + i % 7)::real,
           ARRAY[32, 32, 3]) AS x FROM generate_series(1, 700) i"""
    )
    madlib.training_preprocessor_dl("t", "p", "y", "x", None, 255.0)
    layers = [
        ("Conv2D", {"filters": 4, "kernel_size": 3, "strides": 4}),
        ("GlobalAveragePooling2D", {}),
        ("Dense", {"units": 2, "activation": "softmax"}),
    ]
    config = [{"class_name": kind, "config": options} for kind, options in layers]
    madlib.load_keras_model("library", json.dumps({"class_name": "Sequential", "config": config}))
    madlib.madlib_keras_fit("p", "m", "library", 3, COMPILE, FIT, 2)
    assert madlib.row("m_summary")["training_metrics_final"] == 1
    madlib.madlib_keras_predict("m", "t", "id", "x", "out", 0.5)
    assert madlib.value("SELECT count(*) FROM out WHERE class_value = (id % 2)::text") == 700


def test_a_safetensors_file_gives_starting_weights(madlib):
    tensors = {"graph.layers.0.kernel": FLAT[:12].reshape(4, 3), "graph.layers.0.bias": FLAT[12:]}
    for arch in (dense(3), dense(8, 3)):
        madlib.load_model("library", arch, safetensors.numpy.save(tensors))
    madlib.fit_model("packed", "m", "library", 3, STILL, FIT, 1)
    assert np.array_equal(weights_of(madlib.row("m")["model_weights"]), FLAT)
    madlib.refuses("another architecture", "fit_model", "packed", "b", "library", 4, None, None, 1)


def test_a_warm_start_keeps_its_held_out_rows_and_its_classes(madlib):
    arguments = ("iris_data", "m", None, None)
    madlib.fit_model(*arguments, COMPILE, FIT, 2, target="class_text")
    first = madlib.row("m_summary")["validation_loss_final"]
    again = (*arguments, STILL, FIT, 1)
    madlib.fit_model(*again, target="class_text", warm_start=True)
    assert madlib.row("m_summary")["validation_loss_final"] == pytest.approx(first)
    madlib.run("UPDATE iris_data SET class_text = 'wild' WHERE class_text = 'setosa'")
    madlib.refuses("classes", "fit_model", *again, target="class_text", warm_start=True)


def test_the_winner_of_a_search_can_be_trained_for_longer(madlib):
    madlib.automl_fit("iris_data", "m", target="class_text", automl_params="R=3")
    madlib.fit_multiple_models("iris_data", "longer", "m_mst", 4, target="class_text")
    winner = madlib.value("SELECT model_arch FROM m WHERE is_best")
    assert madlib.row("longer")["model_arch"] == winner


def test_keras_s_step_counts(madlib):
    def loss(fit_params):
        madlib.run("SELECT setseed(0); DROP TABLE IF EXISTS m, m_summary")
        madlib.fit_model("packed", "m", "library", 1, COMPILE, f"{fit_params}, shuffle=False", 1)
        return madlib.row("m_summary")["training_loss_final"]

    assert loss("epochs=3, initial_epoch=2") == loss("steps_per_epoch=5") == loss("epochs=1")
    assert loss("steps_per_epoch=4") != loss("epochs=1")


def test_several_columns_need_our_name_for_several_models(madlib):
    madlib.run("CREATE TABLE t AS SELECT *, ARRAY[id] AS more FROM iris_data")
    madlib.training_preprocessor_dl("t", "p", "class_text", "attributes, more")
    madlib.load_model("library", '{"family": "mlp"}')
    madlib.load_model_selection_table("library", "mst", [3], [COMPILE], [FIT])
    message = "Multiple dependent and independent variables not supported"
    madlib.refuses(message, "madlib_keras_fit_multiple_model", "p", "m", "mst", 1, False)
    madlib.fit_multiple_models("p", "m", "mst", 1)
    assert madlib.row("m_summary")["independent_varname"] == ["attributes", "more"]


def test_a_durable_search_keeps_starting_weights_and_reads_functions_afresh(db):
    script = Script(db, "public")
    load_iris_rows(db)
    script.training_preprocessor_dl("iris_data", "p", "class_text", "attributes")
    script.load_model("library", dense(3, frozen=1), FLAT.tobytes())
    script.load_custom_function("functions", "def f(y, p): return 1", "constant")
    script.automl_fit(
        "p", "m", "library", None, [1], "{'metrics': ['constant']}",
        object_table="functions", run=False,
    )  # fmt: skip
    script.run("DROP TABLE library, p; UPDATE functions SET object = object || '0'")
    script.run("CALL automl_run('m')")
    assert np.array_equal(weights_of(script.row("m")["model_weights"]), FLAT)
    assert script.row("m_info")["training_metrics_final"] == 10


def test_public_may_call_only_the_decoders(db):
    names = "proname ~ 'madlib|_dl$|_model|custom_f|top_k|split|gpu_conf|convert_bytea'"
    open_to_all = Script(db).column(
        f"SELECT proname FROM pg_proc WHERE pronamespace = 'public'::regnamespace AND {names}"
        " AND proname !~ '^_' AND has_function_privilege('public', oid, 'EXECUTE') ORDER BY 1"
    )
    assert open_to_all == ["convert_bytea_to_real_array", "convert_bytea_to_smallint_array"]
