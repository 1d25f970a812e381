"""What MADlib's own scripts rely on, beyond each call's main purpose."""

import psycopg
import pytest

import pg_automl
from tests.support.madlib import COMPILE, COMPILE_GRID, FIT, FIT_GRID, SPECIES

GRID = ("library", "g", [1], "{'loss': ['mse']}", "{'epochs': [1, 2]}")
ONE_HOT = """CREATE VIEW hot AS SELECT attributes, ARRAY[(class_text = 'setosa')::int,
    (class_text = 'versicolor')::int, (class_text = 'virginica')::int] AS y FROM iris_data"""


@pytest.mark.parametrize("dropped", ["g_summary", "g"])
def test_configs_rebuild_whichever_table_was_dropped(madlib, dropped):
    madlib.generate_model_configs(*GRID)
    madlib.run(f"DROP TABLE {dropped}")
    madlib.generate_model_configs(*GRID)
    assert madlib.row("g_summary") == {"model_arch_table": "library", "object_table": None}
    assert madlib.column("SELECT mst_key FROM g ORDER BY 1") == [1, 2]


def test_one_hot_validation_rows_stand_for_the_training_classes(madlib):
    madlib.run(ONE_HOT)
    madlib.validation_preprocessor_dl("hot", "as_validation", "y", "attributes", "packed")
    madlib.training_preprocessor_dl("hot", "as_training", "y", "attributes")
    assert madlib.row("as_validation_summary")["y_class_values"] == SPECIES
    for held in ("as_validation", "as_training"):
        model = f"m_{held}"
        madlib.madlib_keras_fit("packed", model, "library", 1, COMPILE, FIT, 2, False, held)
        madlib.madlib_keras_evaluate(model, held, f"{model}_scores")
        summary, scores = madlib.row(f"{model}_summary"), madlib.row(f"{model}_scores")
        # They are the training rows again.
        expected = [summary["training_loss_final"], summary["training_metrics_final"]]
        found = [summary["validation_loss_final"], summary["validation_metrics_final"]]
        assert found == pytest.approx(expected, rel=1e-4)
        assert [scores["loss"], scores["metric"]] == pytest.approx(expected, rel=1e-4)


def test_other_arrays_do_not_stand_for_classes(madlib):
    madlib.run("CREATE VIEW t AS SELECT *, ARRAY[1, 0] AS two, ARRAY[1, 1, 0] AS y FROM iris_data")
    pack = "validation_preprocessor_dl"
    madlib.refuses(r"\[2\].*3 classes", pack, "t", "v", "two", "attributes", "packed")
    madlib.validation_preprocessor_dl("t", "v", "y", "attributes", "packed")
    fit = ("packed", "m", "library", 1, COMPILE, FIT, 1, False, "v")
    madlib.refuses("not one-hot", "madlib_keras_fit", *fit)


def test_a_search_records_its_arguments_as_they_were_given(madlib):
    madlib.run("CREATE SCHEMA lab")
    madlib.madlib_keras_automl(
        "packed", "Lab.Multi", "library", "Lab.Best", [1], COMPILE_GRID, FIT_GRID
    )
    expected = {
        "model": "Lab.Multi",
        "model_info": "Lab.Multi_info",
        "model_selection_table": "Lab.Best",
        "random_state": None,
        "automl_params": "R=6, eta=3, skip_last=0",
    }
    assert madlib.row("lab.multi_summary").items() >= expected.items()


def test_fits_record_their_output_as_it_was_typed(madlib):
    madlib.run("CREATE SCHEMA lab")
    madlib.madlib_keras_fit("packed", "Lab.One", "library", 1, COMPILE, FIT, 1)
    assert madlib.row("lab.one_summary")["model"] == "Lab.One"
    madlib.load_model_selection_table("library", "mst", [1], [COMPILE], [FIT])
    madlib.madlib_keras_fit_multiple_model("packed", 'Lab."Multi"', "mst", 1)
    summary = madlib.row('lab."Multi_summary"')
    assert (summary["model"], summary["model_info"]) == ('Lab."Multi"', 'Lab."Multi_info"')


def test_version_exists_and_never_takes_the_place_of_postgresql_s(madlib):
    own = madlib.value("SELECT madlib.version()")
    assert own.startswith("MADlib version: 2.1.0") and own.endswith(pg_automl.__version__)
    for path in ("madlib", "pg_catalog, madlib", "madlib, pg_catalog"):
        madlib.run(f"SET LOCAL search_path = {path}")
        assert madlib.value("SELECT version()").startswith("PostgreSQL")


def test_the_public_schema_gets_no_version(db):
    with pytest.raises(psycopg.errors.UndefinedFunction):
        db.execute("SELECT public.version()")


@pytest.mark.parametrize(
    ("columns", "target"),
    [
        ("i AS buffer_id, ''::bytea AS photo, ARRAY[i] AS photo_shape, i % 2 = 0 AS y", "y"),
        ("i % 7 AS chunk, i % 2 = 0 AS header, i % 5 AS content", "header"),
    ],
    ids=["packed", "snapshot"],
)
def test_a_table_that_only_looks_like_ours_is_ordinary(madlib, columns, target):
    madlib.run(f"CREATE TABLE t AS SELECT {columns} FROM generate_series(1, 60) i")
    madlib.fit_model("t", "m", None, None, None, None, 1, target=target, family="mlp")
    assert madlib.row("m_summary")[f"{target}_class_values"] == [False, True]
