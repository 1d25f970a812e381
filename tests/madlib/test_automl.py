"""madlib_keras_automl."""

import numpy as np
import pytest

from tests.support.madlib import COMPILE_GRID, FIT_GRID, dense, names, weights_of


def search(madlib, *arguments, out="m", ids=(1, 2), grid=COMPILE_GRID, **named):
    madlib.madlib_keras_automl(
        "packed", out, "library", f"{out}_mst", list(ids), grid, FIT_GRID, *arguments, **named
    )
    return madlib.rows(f"TABLE {out}_info ORDER BY mst_key")


def test_hyperband_does_what_its_schedule_says(madlib):
    before = madlib.tables()
    info = search(madlib, "HyperBand", "R=9", 1, None, False, "held", 1)
    assert madlib.tables() - before == {"m", "m_info", "m_summary", "m_mst", "m_mst_summary"}
    assert [row["s"] for row in info] == [2] * 9 + [1] * 3 + [0] * 3
    rounds = [(6, 2, 0, 1, 1), (2, 2, 1, 1, 4), (1, 2, 2, 1, 13), (2, 1, 0, 2, 4), (1, 1, 1, 2, 13),
              (3, 0, 0, 5, 13)]  # fmt: skip
    assert sorted((row["s"], row["i"], row["metrics_iters"]) for row in info) == sorted(
        (s, i, list(range(first, last + 1))) for n, s, i, first, last in rounds for _ in range(n)
    )
    winner = min(info, key=lambda row: row["validation_loss_final"])
    assert madlib.column("SELECT mst_key FROM m_mst") == [winner["mst_key"]]
    assert madlib.value("SELECT count(model_weights) FROM m") == 15
    summary = madlib.row("m_summary")
    expected = names("""source_table validation_table model model_info dependent_varname
        independent_varname model_arch_table model_selection_table automl_method automl_params
        random_state object_table use_gpus metrics_compute_frequency name description
        start_training_time end_training_time madlib_version num_classes class_text_class_values
        dependent_vartype normalizing_const""")
    assert list(summary)[: len(expected)] == expected
    assert (summary["random_state"], summary["num_classes"]) == ("1", [3])


def test_the_defaults_and_a_seed_that_fixes_the_training(madlib):
    first, second = (search(madlib, random_state=0, out=out) for out in "ab")
    assert len(first) == 5 and first[0]["validation_loss"] is None
    for key in ("compile_params", "training_loss"):
        assert [row[key] for row in first] == [row[key] for row in second]


def test_without_a_frequency_rounds_are_scored_at_their_ends(madlib):
    info = search(madlib, automl_params="R=9")
    assert max((row["metrics_iters"] for row in info), key=len) == [1, 4, 13]
    assert madlib.row("m_summary")["metrics_compute_frequency"] == 9


@pytest.mark.parametrize("algorithm", ["tpe", "rand"])
def test_hyperopt(madlib, algorithm):
    grid = """{'loss': ['categorical_crossentropy'], 'optimizer_params_list':
        [{'optimizer': ['SGD'], 'momentum': [0.9, 0.99, 'log_near_one']}]}"""
    info = search(madlib, "hyperopt", f"num_configs=4, algorithm={algorithm}", grid=grid)
    assert [row["metrics_iters"] for row in info] == [[5]] * 4


def test_pretrained_weights_reach_every_bracket(madlib):
    flat = np.linspace(-0.3, 0.3, 67, dtype="<f4")
    madlib.load_keras_model("library", dense(8, 3, frozen=1), flat.tobytes())
    assert {row["s"] for row in search(madlib, ids=[3])} == {0, 1}
    for blob in madlib.column("SELECT model_weights FROM m"):
        assert np.array_equal(weights_of(blob)[:40], flat[:40])


def test_automl_fit_takes_packed_and_architecture_tables_too(madlib):
    (result,) = madlib.automl_fit("packed", "m", "library", None, [1], COMPILE_GRID)
    assert (result["trials"], result["failed"]) == (5, 0)
    (result,) = madlib.automl_fit("packed", "own", automl_params="R=3")
    assert set(madlib.column("SELECT model_type FROM own_info")) == {"mlp"}


@pytest.mark.parametrize(
    ("message", "method", "params"),
    [
        ("eta", "hyperband", "eta=1"),
        ("R", "hyperband", "R=2, eta=3"),
        ("skip_last", "hyperband", "skip_last=2"),
        ("skip_last", "hyperband", "skip_last=-1"),
        ("automl_method", "hyperbrand", None),
        ("algorithm", "hyperopt", "algorithm=random"),
        ("num_configs", "hyperopt", "num_configs=0"),
        ("num_iterations", "hyperopt", "num_iterations=0"),
    ],
)
def test_refusals(madlib, message, method, params):
    arguments = ("packed", "m", "library", "mst", [1], COMPILE_GRID, FIT_GRID, method, params)
    madlib.refuses(message, "madlib_keras_automl", *arguments)
