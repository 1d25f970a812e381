"""Custom losses and metrics, and the TensorBoard callback: what only a superuser may set up."""

import pickle

import pytest

from tests.support.madlib import COMPILE, FIT
from tests.support.sandboxes import open_folder

SQUARED = "def squared(y_true, y_pred):\n    return ((y_true - y_pred) ** 2).mean(-1)"
CUSTOM = "loss='squared', optimizer='SGD(lr=0.1)', metrics=['mse']"
TRAIN = ("madlib_keras_fit", "packed", "m", "library", 1)


def fit(madlib, compile_params=CUSTOM, object_table="functions"):
    madlib.madlib_keras_fit(
        *TRAIN[1:], compile_params, FIT, 3, None, None, 1, object_table=object_table
    )
    return madlib.row("m_summary")


@pytest.fixture
def as_user(madlib):
    def switch():
        madlib.run("GRANT ALL ON SCHEMA public, madlib TO automl_user")
        madlib.run("GRANT SELECT ON ALL TABLES IN SCHEMA public TO automl_user")
        madlib.run("SET LOCAL ROLE automl_user")

    return switch


def test_the_function_table(madlib):
    madlib.load_custom_function("functions", SQUARED, "squared", "mean squared error")
    madlib.load_custom_function("madlib.functions", SQUARED.encode(), "again")
    madlib.load_top_k_accuracy_function("functions", 2)
    assert madlib.columns("madlib.functions") == [
        *("id integer", "name text", "description text", "object bytea")
    ]
    listed = "SELECT name FROM madlib.functions ORDER BY id"
    assert madlib.column(listed) == ["squared", "again", "top_2_accuracy"]
    load, delete = "load_custom_function", "delete_custom_function"
    madlib.refuses("already", load, "functions", SQUARED, "squared")
    madlib.refuses("name", load, "functions", SQUARED, None)
    madlib.refuses("object", load, "functions", None, "f")
    madlib.refuses("UTF-8", load, "functions", b"\xff\xfe", "f")
    madlib.refuses("pickle", load, "functions", pickle.dumps(len), "f")
    madlib.refuses("line 1", load, "functions", "def f(:", "f")
    madlib.refuses("defines no function", load, "functions", "x = 1", "f")
    madlib.refuses("schema", load, "public.functions", SQUARED, "f")
    madlib.refuses("k must", "load_top_k_accuracy_function", "functions", 0)
    madlib.refuses("9", delete, "functions", 9)
    madlib.delete_custom_function("functions", 2)
    madlib.delete_custom_function("functions", "squared")
    madlib.delete_custom_function("functions", "top_2_accuracy")
    madlib.refuses("does not exist", delete, "functions", 1)
    madlib.run("CREATE TABLE madlib.functions (id int)")
    madlib.refuses("name", load, "functions", SQUARED, "f")
    madlib.refuses("name", delete, "functions", 1)


def test_a_custom_loss_trains_and_is_read_afresh_for_each_call(madlib):
    madlib.load_custom_function("functions", SQUARED, "squared")
    summary = fit(madlib)
    assert (summary["loss_type"], summary["object_table"]) == ("squared", "madlib.functions")
    assert summary["training_loss"] == pytest.approx(summary["training_metrics"], rel=1e-5)
    assert summary["training_loss"][-1] < summary["training_loss"][0]
    assert b"y_pred" not in madlib.row("m")["model_weights"] + str(summary).encode()
    madlib.run("UPDATE madlib.functions SET object = object || ' * 10'")
    madlib.madlib_keras_evaluate("m", "packed", "out")
    assert madlib.row("out")["loss"] == pytest.approx(10 * summary["training_loss_final"], rel=1e-5)
    assert madlib.automl_evaluate("m", "iris_data")[0]["value"] == pytest.approx(
        madlib.row("out")["loss"]
    )
    madlib.run("DROP TABLE madlib.functions")
    madlib.refuses("does not exist", "madlib_keras_evaluate", "m", "packed", "again")
    madlib.madlib_keras_predict("m", "iris_data", "id", "attributes", "predicted")


def test_top_k_accuracy_in_a_search_by_an_ordinary_user(madlib, as_user):
    for k in (1, 3):
        madlib.load_top_k_accuracy_function("functions", k)
    as_user()
    grid = "{'loss': ['mse'], 'metrics': ['top_1_accuracy', 'top_3_accuracy']}"
    madlib.generate_model_configs("library", "mst", [1], grid, "{}", object_table="functions")
    madlib.madlib_keras_fit_multiple_model("packed", "m", "mst", 1, False)
    first, third = madlib.column("SELECT training_metrics_final FROM m_info ORDER BY mst_key")
    assert first < third == 1
    madlib.refuses("superuser|permission denied", "load_custom_function", "functions", SQUARED, "f")
    madlib.refuses("superuser|permission denied", "delete_custom_function", "functions", 1)


def test_a_name_that_the_table_lacks_and_a_function_that_raises(madlib):
    madlib.load_custom_function("functions", "def f(a, b):\n    raise ValueError('no')", "broken")
    madlib.refuses("squared", *TRAIN, CUSTOM, FIT, 1, object_table="functions")
    broken = CUSTOM.replace("squared", "broken")
    madlib.refuses("broken.*ValueError", *TRAIN, broken, FIT, 1, object_table="functions")


@pytest.mark.parametrize(
    "opening",
    [
        "GRANT INSERT ON madlib.functions TO automl_user",
        "GRANT UPDATE (object) ON madlib.functions TO PUBLIC",
        "GRANT TRIGGER ON madlib.functions TO automl_user",
        "ALTER TABLE madlib.functions OWNER TO automl_user",
        "ALTER TABLE madlib.functions RENAME TO f; CREATE VIEW madlib.functions AS TABLE madlib.f",
    ],
)
def test_code_runs_only_from_a_table_that_no_one_else_can_write(madlib, opening):
    madlib.load_custom_function("functions", SQUARED, "squared")
    madlib.run(opening)
    error = madlib.refuses("superuser", *TRAIN, CUSTOM, FIT, 1, object_table="functions")
    assert error.sqlstate == "42501"


def test_tensorboard_is_for_superusers(madlib, as_user):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    with open_folder() as folder:
        folder.chmod(0o777)
        callback = f"""callbacks="[TensorBoard(log_dir='{folder}/my logs')]\""""
        madlib.madlib_keras_fit(*TRAIN[1:], COMPILE, callback, 2, False, "held", 1)
        log = EventAccumulator(str(folder / "my logs" / "1" / "validation")).Reload()
        losses = [event.value for event in log.Scalars("epoch_loss")]
        assert losses == pytest.approx(madlib.row("m_summary")["validation_loss"])
        madlib.load_model_selection_table("library", "mst", [1], [COMPILE], [callback])
        madlib.run("GRANT UPDATE ON mst TO automl_user")
        madlib.refuses("only superusers can write", "fit_multiple_models", "packed", "b", "mst", 1)
        as_user()
        madlib.refuses(
            "superuser", "madlib_keras_fit", "packed", "b", "library", 1, COMPILE, callback, 1
        )
