"""Architecture tables and model-selection tables."""

import json
import re

import pytest

from tests.support.madlib import COMPILE, COMPILE_GRID, FIT, FIT_GRID, dense

GRID = """{'loss': ['mse'], 'metrics': ['mae'], 'optimizer_params_list':
    [{'optimizer': ['adam', 'SGD'], 'lr': [0.01, 0.1]}, {}]}"""


def configs(madlib, table="mst"):
    return [tuple(row.values())[1:] for row in madlib.rows(f"TABLE {table} ORDER BY mst_key")]


def test_architectures_are_numbered_and_the_last_takes_the_table_with_it(madlib):
    madlib.load_keras_model("archs", dense(3), None, "small", "one layer")
    madlib.load_model("archs", '{"family": "mlp"}', b"\0\0\0\0")
    assert madlib.columns("archs") == [
        *("model_id integer", "model_arch json", "model_weights bytea", "name text"),
        *("description text", "__internal_madlib_id__ text"),
    ]
    first = madlib.rows("TABLE archs ORDER BY model_id")[0]
    assert (first["model_arch"], first["name"]) == (json.loads(dense(3)), "small")
    madlib.delete_keras_model("archs", 1)
    madlib.load_keras_model("archs", '{"unchecked": 1}')
    assert madlib.column("SELECT model_id FROM archs ORDER BY 1") == [2, 3]
    madlib.refuses("model_id 1", "delete_model", "archs", 1)
    madlib.delete_model("archs", 2)
    madlib.delete_model("archs", 3)
    assert "archs" not in madlib.tables()


def test_a_missing_empty_or_malformed_architecture_table(madlib):
    madlib.refuses("'archs' does not exist", "delete_keras_model", "archs", 1)
    madlib.run("CREATE TABLE archs (LIKE library)")
    madlib.refuses("model_id 1", "delete_keras_model", "archs", 1)
    madlib.run("ALTER TABLE archs DROP model_arch")
    madlib.refuses("model_arch", "delete_keras_model", "archs", 1)
    madlib.refuses("model_arch", "load_keras_model", "archs", dense(3))
    madlib.refuses("model_arch", "load_keras_model", "library", None)


def test_a_grid_is_the_full_product_in_written_order(madlib):
    madlib.generate_model_configs(
        "library", "mst", [1, 2], GRID, "{'batch_size': [8], 'epochs': [1, 2]}"
    )
    optimizers = ["Adam(lr=0.01)", "Adam(lr=0.1)", "SGD(lr=0.01)", "SGD(lr=0.1)", "RMSprop()"]
    assert configs(madlib) == [
        (
            model_id,
            f"optimizer='{optimizer}',loss='mse',metrics=['mae']",
            f"batch_size=8,epochs={n}",
        )
        for optimizer in optimizers
        for n in (1, 2)
        for model_id in (1, 2)
    ]
    assert madlib.columns("mst") == [
        *("mst_key integer", "model_id integer", "compile_params text", "fit_params text")
    ]
    assert madlib.row("mst_summary") == {"model_arch_table": "library", "object_table": None}


def test_configs_are_appended_without_repeats(madlib):
    for epochs in ("[1]", "[1, 2]"):
        madlib.generate_model_configs("library", "mst", [1], GRID, f"{{'epochs': {epochs}}}", "GR")
    assert madlib.column("SELECT mst_key FROM mst ORDER BY 1") == list(range(1, 11))
    madlib.run("INSERT INTO mst (model_id, compile_params, fit_params) VALUES (1, 'a', 'b')")
    assert madlib.value("SELECT max(mst_key) FROM mst") == 11
    madlib.load_keras_model("other", dense(3))
    madlib.refuses("library", "generate_model_configs", "other", "mst", [1], GRID, "{}")


def test_zero_is_a_seed_and_whole_ranges_give_whole_numbers(madlib):
    fit_grid = "{'batch_size': [4, 64, 'log'],}"
    for table, seed in (("a", 0), ("b", 0), ("c", 1)):
        madlib.generate_model_configs(
            "library", table, [1, 2], COMPILE_GRID, fit_grid, "r", 9, seed
        )
    assert configs(madlib, "a") == configs(madlib, "b") != configs(madlib, "c")
    assert all(re.fullmatch(r"batch_size=\d+", fit) for _, _, fit in configs(madlib, "a"))


def test_random_search_never_repeats(madlib):
    madlib.generate_model_configs("library", "mst", [1], GRID, "{}", "Random", 50)
    assert len(configs(madlib)) == len(set(configs(madlib))) == 5


def test_false_stays_false_and_names_take_any_case(madlib):
    grid = (
        "{'LOSS': ['MSE'], 'optimizer_params_list': [{'optimizer': ['sgd'], 'nesterov': [False]}]}"
    )
    madlib.generate_model_configs("library", "mst", [1], grid, "")
    assert configs(madlib) == [(1, "optimizer='SGD(nesterov=False)',loss='mse'", "")]


@pytest.mark.parametrize(
    ("message", "arguments"),
    [
        ("model_id 7", ([7], GRID, FIT_GRID)),
        ("model_id_list", (None, GRID, FIT_GRID)),
        ("malformed", ([1], "{'loss': ['mse'", FIT_GRID)),
        ("malformed", ([1], "{'loss': [__import__('os')]}", FIT_GRID)),
        ("lose", ([1], "{'lose': ['mse']}", FIT_GRID)),
        ("batchsize", ([1], GRID, "{'batchsize': [1]}")),
        ("range", ([1], COMPILE_GRID, FIT_GRID, "grid")),
        ("num_configs", ([1], GRID, FIT_GRID, "grid", 3)),
        ("random_state", ([1], GRID, FIT_GRID, "grid", None, 3)),
        ("num_configs", ([1], GRID, FIT_GRID, "random")),
        ("num_configs", ([1], GRID, FIT_GRID, "random", 0)),
        ("search_type", ([1], GRID, FIT_GRID, "best")),
    ],
)
def test_generating_refuses(madlib, message, arguments):
    madlib.refuses(message, "generate_model_configs", "library", "mst", *arguments)


def test_loading_keeps_strings_verbatim_and_merges_equal_ones(madlib):
    reordered = "optimizer='Adam(lr=0.03)' ,metrics=['accuracy'],loss='categorical_crossentropy'"
    other, fits = (
        " loss=mse, optimizer=SGD(lr=.1, nesterov=True) ",
        [FIT, "epochs=1,batch_size=32", "epochs=2"],
    )
    madlib.load_model_selection_table(
        "library", "mst", [2, 1, 2], [COMPILE, reordered, other], fits
    )
    assert configs(madlib) == [
        (model_id, compile_params, fit)
        for model_id in (1, 2)
        for compile_params in (COMPILE, other)
        for fit in (FIT, "epochs=2")
    ]
    again = ("load_model_selection_table", "library")
    madlib.refuses("already exists", *again, "mst", [1], [COMPILE], [FIT])
    madlib.refuses("compile_params_list", *again, "b", [1], None, [FIT])
    madlib.refuses("epoch", *again, "b", [1], [COMPILE], ["epoch=1"])
