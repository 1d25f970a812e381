"""madlib_keras_fit and madlib_keras_fit_multiple_model."""

import numpy as np
import pytest

import pg_automl
from tests.support.madlib import COMPILE, FIT, SPECIES, dense, names, weights_of

SCORES = """metrics_type loss_type training_metrics_final training_loss_final training_metrics
    training_loss validation_metrics_final validation_loss_final
    validation_metrics validation_loss"""
FLAT = np.linspace(-0.3, 0.3, 67, dtype="<f4")  # for dense(8, 3)
STILL = "loss='categorical_crossentropy', optimizer='SGD(lr=0)'"


def fit(madlib, compile_params=COMPILE, fit_params=FIT, iterations=1, model_id=1, out="m", **named):
    madlib.madlib_keras_fit(
        "packed", out, "library", model_id, compile_params, fit_params, iterations, **named
    )
    return madlib.row(f"{out}_summary")


def test_a_fit_writes_two_tables_with_madlib_s_columns(madlib):
    before = madlib.tables()
    summary = fit(madlib, COMPILE, "batch_size=16, epochs=3", 8, validation_table="held",
                  metrics_compute_frequency=3, name="n")  # fmt: skip
    assert madlib.tables() - before == {"m", "m_summary"}
    assert madlib.columns("m") == ["model_weights bytea", "model_arch json"]
    expected = names(f"""source_table model dependent_varname independent_varname model_arch_table
        model_id compile_params fit_params num_iterations validation_table object_table
        metrics_compute_frequency name description model_type model_size start_training_time
        end_training_time metrics_elapsed_time madlib_version num_classes dependent_vartype
        normalizing_const {SCORES} metrics_iters class_text_class_values""")
    assert list(summary)[: len(expected)] == expected
    known = {
        "compile_params": COMPILE,
        "model_type": "madlib_keras",
        "model_size": pytest.approx(67 * 4 / 1024),
        "madlib_version": pg_automl.__version__,
        "num_classes": [3],
        "metrics_type": ["accuracy"],
        "loss_type": "categorical_crossentropy",
        "metrics_iters": [3, 6, 8],
        "class_text_class_values": SPECIES,
        "independent_varname": ["attributes"],
    }
    assert {key: summary[key] for key in known} == known
    assert len(summary["validation_loss"]) == len(summary["metrics_elapsed_time"]) == 3
    assert summary["training_loss_final"] == summary["training_loss"][-1]
    assert summary["validation_metrics_final"] > 0.6


def test_defaults_score_at_the_end_only_and_no_metric_is_null(madlib):
    summary = fit(madlib, "loss=mse, optimizer=adam,", None, 2)
    assert (summary["metrics_compute_frequency"], summary["metrics_iters"]) == (2, [2])
    nulls = names("metrics_type training_metrics training_metrics_final validation_loss")
    assert [summary[key] for key in nulls] == [None] * 4


@pytest.mark.parametrize(
    ("compile_params", "fit_params"),
    [
        ("optimizer=SGD(lr=.1, decay=1e-6, nesterov=True), loss=mse, metrics=[mae]", "verbose=0"),
        ("optimizer='Adam(epsilon=None)', loss='MSE', metrics=['acc'], loss_weights=[2]", ""),
        ("optimizer='Adagrad()',loss=mse,metrics=[], sample_weight_mode=None", "shuffle='batch'"),
        ("optimizer='rmsprop', loss='sparse_categorical_crossentropy'", "class_weight={0: 2.0}"),
        (f"{STILL}, metrics=['top_k_categorical_accuracy', 'mae']", "steps_per_epoch=2"),
        (f"{STILL}, weighted_metrics=['accuracy']", "epochs=3, initial_epoch=1"),
        ("optimizer='Nadam', loss='kullback_leibler_divergence', metrics=['mape']", None),
    ],
)  # fmt: skip
def test_keras_parameters(madlib, compile_params, fit_params):
    assert fit(madlib, compile_params, fit_params)["training_loss_final"] > 0


@pytest.mark.parametrize(
    ("message", "compile_params", "fit_params"),
    [
        ("loss", "optimizer='adam'", FIT),
        ("optimizer", "loss='mse'", FIT),
        ("optimizer 'Adan'", "loss='mse', optimizer='Adan'", FIT),
        ("malformed", "loss='mse', optimizer=SGD(lr=0.1", FIT),
        ("lr", "loss='mse', optimizer=SGD(lr=rate)", FIT),
        ("malformed", COMPILE, "epochs=1+1"),
        ("metrics", f"{STILL}, metrics={{'y': 'mae'}}", FIT),
        ("sample_weight_mode", f"{STILL}, sample_weight_mode=[None]", FIT),
        ("target_tensors", f"{STILL}, target_tensors=None", FIT),
        ("sample_weight", COMPILE, "sample_weight=[1]"),
        ("validation_split", COMPILE, "validation_split=0.1"),
        ("EarlyStopping", COMPILE, "callbacks=[EarlyStopping()]"),
        ("my_loss", "loss='my_loss', optimizer='adam'", FIT),
    ],
)
def test_parameters_that_are_refused(madlib, message, compile_params, fit_params):
    madlib.refuses(
        message, "madlib_keras_fit", "packed", "m", "library", 1, compile_params, fit_params, 1
    )


def test_tables_and_models_that_are_refused(madlib):
    def refuses(message, source="packed", out="m", model_id=1, iterations=1, **named):
        arguments = (source, out, "library", model_id, COMPILE, FIT, iterations)
        madlib.refuses(message, "madlib_keras_fit", *arguments, **named)

    refuses("NULL/empty input table name", source=None)
    refuses("NULL/empty output table name", out=None)
    refuses("'t' does not exist", source="t")
    refuses("training_preprocessor_dl", source="iris_data")
    refuses("already exists", out="held")
    refuses("model_id 9", model_id=9)
    refuses("num_iterations", iterations=0)
    refuses("metrics_compute_frequency", metrics_compute_frequency=0)
    refuses("'m' does not exist", warm_start=True)
    madlib.load_keras_model("library", dense(3, inputs=5))
    refuses(r"\[5\].*\[4\]", model_id=3)
    madlib.load_keras_model("library", dense(8, 3), FLAT[1:].tobytes())
    refuses("66 values.*67", model_id=4)
    madlib.run("UPDATE held SET attributes_shape = '{7, 4}'")
    refuses("attributes", validation_table="held")
    madlib.run("ALTER TABLE packed DROP attributes_shape")
    refuses("attributes_shape")


def test_gpus_that_are_absent(madlib):
    madlib.gpu_configuration("gpus", "NVIDIA")
    assert madlib.columns("gpus") == ["hostname text", "gpu_descr text"]
    madlib.refuses("source", "gpu_configuration", "other", "amd")
    if not madlib.rows("TABLE gpus"):
        madlib.refuses(
            "GPU", "madlib_keras_fit", "packed", "m", "library", 1, COMPILE, FIT, 1, True
        )


def test_transfer_learning_from_each_kind_of_weights(madlib):
    madlib.load_keras_model("library", dense(8, 3, frozen=1), FLAT.tobytes())
    fit(madlib, model_id=3)
    trained = weights_of(madlib.row("m")["model_weights"])
    assert np.array_equal(trained[:40], FLAT[:40]) and not np.array_equal(trained, FLAT)
    madlib.load_keras_model("library", dense(8, 3, frozen=2), madlib.row("m")["model_weights"])
    frozen = fit(madlib, model_id=4, out="frozen")
    assert np.array_equal(weights_of(madlib.row("frozen")["model_weights"]), trained)
    assert frozen["training_loss_final"] == pytest.approx(
        madlib.row("m_summary")["training_loss_final"]
    )


def test_a_warm_start_carries_on_and_replaces_the_tables(madlib):
    first = fit(madlib, iterations=3)
    again = fit(madlib, STILL, warm_start=True)
    assert again["metrics_iters"] == [1]
    assert again["training_loss_final"] == pytest.approx(first["training_loss_final"])


def test_a_warm_start_refuses_another_architecture_s_weights(madlib):
    fit(madlib)
    kept = madlib.row("m")
    madlib.load_keras_model("library", dense(8, 3).replace("relu", "tanh"))
    for model_id in (2, 3):
        arguments = ("packed", "m", "library", model_id, COMPILE, FIT, 1)
        madlib.refuses("another architecture", "madlib_keras_fit", *arguments, warm_start=True)
    assert madlib.row("m") == kept


def test_several_models_and_their_warm_start(madlib):
    madlib.load_model_selection_table("library", "mst", [1, 2], [COMPILE], [FIT, "epochs=2"])
    before = madlib.tables()
    madlib.madlib_keras_fit_multiple_model("packed", "m", "mst", 3, False, "held", 2)
    assert madlib.tables() - before == {"m", "m_info", "m_summary"}
    assert madlib.columns("m")[:3] == ["mst_key integer", "model_weights bytea", "model_arch json"]
    first = madlib.rows("TABLE m_info ORDER BY mst_key")
    expected = names(f"""mst_key model_id compile_params fit_params model_type model_size
        metrics_elapsed_time {SCORES}""")
    assert list(first[0])[: len(expected)] == expected
    assert [(row["model_id"], row["compile_params"]) for row in first] == [
        (model_id, COMPILE) for model_id in (1, 1, 2, 2)
    ]
    summary = madlib.row("m_summary")
    expected = names("""source_table validation_table model model_info dependent_varname
        independent_varname model_arch_table model_selection_table object_table num_iterations
        metrics_compute_frequency warm_start name description start_training_time end_training_time
        madlib_version num_classes class_text_class_values dependent_vartype normalizing_const
        metrics_iters""")
    assert list(summary)[: len(expected)] == expected
    assert summary["metrics_iters"] == [2, 3]

    madlib.run("UPDATE mst SET compile_params = %s", [STILL])
    madlib.run("UPDATE mst SET mst_key = 9 WHERE mst_key = 2")
    madlib.fit_multiple_models("packed", "m", "mst", 1, False, warm_start=True)
    losses = {row["mst_key"]: row["training_loss_final"] for row in madlib.rows("TABLE m_info")}
    assert losses.pop(9) != pytest.approx(first[1]["training_loss_final"])
    assert losses == {k: pytest.approx(first[k - 1]["training_loss_final"]) for k in (1, 3, 4)}


def test_a_diverged_model_is_marked_and_the_rest_finish(madlib):
    madlib.load_keras_model("library", dense(3, last="linear"))
    rates = [f"loss='mse', optimizer='SGD(lr={rate})'" for rate in (1e12, 0.001)]
    madlib.load_model_selection_table("library", "mst", [3], rates, [FIT])
    madlib.madlib_keras_fit_multiple_model("packed", "m", "mst", 2, False)
    assert madlib.column("SELECT status FROM m_info ORDER BY mst_key") == ["diverged", "completed"]


def test_our_own_families_and_ordinary_rows(madlib):
    madlib.load_model("library", '{"family": "mlp"}')
    madlib.fit_model("iris_data", "rows", "library", 3, COMPILE, FIT, 10, target="class_text")
    assert madlib.row("rows_summary")["model_type"] == "mlp"
    assert madlib.row("rows_summary")["validation_metrics_final"] > 0.7
    assert madlib.automl_predict("rows", "iris_data", "predicted") == [{"automl_predict": 150}]
    assert fit(madlib, iterations=2, model_id=3)["model_type"] == "mlp"
    madlib.fit_model("iris_data", "keras", "library", 1, COMPILE, FIT, 1, target="class_text")
