"""The recipes through SQL: in a search, and in `fit_model`."""

import json

import pytest

from tests.support.sql import (
    TINY_MLP,
    call,
    create_base,
    evaluate,
    fit,
    refused,
    rows,
    tables,
    value,
)

DENSE = [
    {"class_name": "Dense", "config": {"name": "body", "units": 4, "batch_input_shape": [None, 2]}},
    {"class_name": "Dense", "config": {"name": "top", "units": 2, "activation": "softmax"}},
]


@pytest.fixture(autouse=True)
def base(db):
    create_base(db)


def fit_model(db, fit_params, iterations=3, source="base", optimizer="Adam(lr=0.05)", **arguments):
    arguments = {"target": "y", "model_params_grid": TINY_MLP} | arguments
    compiled = f"optimizer={optimizer}"
    call(db, "fit_model", source, "m", None, None, compiled, fit_params, iterations, **arguments)
    return rows(db, "SELECT * FROM m_summary")[0]


def test_recipes_are_searched_and_survive_promotion(db):
    compiled = {
        "optimizer_params_list": [
            {"optimizer": ["NAdam", "Muon"], "lr": 0.03},
            {"optimizer": "LBFGS"},
        ],
        "l2": [1e-5, 1e-3, "log"],
        "ema_decay": [0, 0.5],
        "clip_norm": [None, 1],
    }
    fitted = {
        "class_weight": [None, {"true": 2}, "balanced"],
        "patience": [None, 2],
        "monitor": ["loss", "f1:true"],
        "restore_best": [False, True],
    }
    grids = {"compile_params_grid": compiled, "fit_params_grid": fitted}
    winner = fit(db, automl_params="R=9", model_params_grid=TINY_MLP, **grids)
    assert winner.failed == 0
    assert evaluate(db)["accuracy"] > 0.95
    trials = rows(db, "SELECT params, metrics FROM m_info")
    assert {json.dumps(t.params["class_weight"]) for t in trials} == {
        "null",
        '{"true": 2.0}',
        '"balanced"',
    }
    assert {t.params["optimizer"] for t in trials} == {"NAdam", "Muon", "LBFGS"}
    for params, metrics in trials:
        assert ("batch_size" in params) == (params["optimizer"] != "LBFGS")
        assert metrics["training"]["l2_penalty"] > 0


def test_a_search_refuses_bad_recipes_before_training(db):
    for source, grid, sqlstate, *texts in [
        ("base", {"monitor": "val_acuracy"}, "22023", 'Did you mean "accuracy"'),
        ("base", {"monitor": "f1:ture"}, "22023", 'Did you mean "true"'),
        ("base", {"class_weight": {"ture": 2}}, "22023", "no such class", 'Did you mean "true"'),
        ("base", {"class_weight": "balance"}, "22023", 'Did you mean "balanced"'),
        ("base", {"freeze": "hiden"}, "22023", 'Did you mean "hidden"'),
        ("sums", {"monitor": "auc"}, "22023", "does not apply to regression"),
        ("sums", {"class_weight": "balanced"}, "22023", "is for a classification"),
        ("sums", {"balanced_sampling": [False, True]}, "22023", "is for a classification"),
        ("base", {"stages": [{}]}, "0A000", "stages is for fit_model only"),
        ("base", {"keep_checkpoints": 2}, "0A000", "keep_checkpoints is for fit_model only"),
    ]:
        with refused(db, sqlstate, *texts):
            fit(db, source, fit_params_grid=grid)


def test_an_early_stop_ends_the_listed_scores_and_stores_the_best(db):
    summary = fit_model(db, "patience=2, min_delta=10, restore_best=True, mini_epochs=2", 50)
    history = summary.metrics["history"]
    assert [check["epoch"] for check in history] == [0.4, 1, 1.4]
    assert summary.metrics_iters == [2]
    assert summary.validation_loss_final == min(check["validation"]["loss"] for check in history)


def test_the_last_checkpoints_are_models_with_their_scores(db):
    fit_model(db, "keep_checkpoints=2", 4, validation_table="base")
    kept = rows(db, "SELECT mst_key, iteration, metrics FROM m_recent ORDER BY 1")
    assert [row.iteration for row in kept] == [3, 4]
    for row in kept:
        loss = evaluate(db, "m_recent", mst_key=row.mst_key)["loss"]
        assert loss == pytest.approx(row.metrics["validation"]["loss"], rel=1e-5)
    fit_model(db, "", 1, validation_table="base", warm_start=True)
    assert tables(db) == {"base", "m", "m_summary"}


def test_stages_are_recorded_and_the_last_accepted_is_stored(db):
    db.execute("CREATE VIEW kinked AS SELECT id, x1, x2, abs(x1) AS y FROM base")
    stages = [
        {"name": "line"},
        {"name": "deepen", "grow": "layer", "min_gain": 0.2},
        {"freeze": "all", "unfreeze": "output", "optimizer": "LBFGS", "iterations": 2},
    ]
    options = {
        "validation_table": "kinked",
        "model_params_grid": {"depth": 0, "activation": "silu"},
    }
    summary = fit_model(db, f"stages={stages}", 60, "kinked", **options)
    found = rows(db, "SELECT * FROM m_stages ORDER BY attempt")
    assert [(row.stage, row.name, row.parent, row.outcome) for row in found] == [
        (1, "line", None, "accepted"),
        (2, "deepen", 1, "accepted"),
        (2, "deepen", 2, "rolled back"),
        (3, None, 2, "accepted"),
    ]
    assert (found[3].loss_before, found[3].frozen) == (found[1].loss, ["all", "!output"])
    assert value(db, "SELECT model_arch -> 'extra_layers' FROM m") == 1
    assert summary.validation_loss_final == found[3].loss
    assert (
        len(summary.metrics_iters) == 3 and sorted(summary.metrics_iters) == summary.metrics_iters
    )
    assert evaluate(db, source="kinked")["loss"] == pytest.approx(found[3].loss, rel=1e-4)
    call(db, "automl_drop", "m")
    assert tables(db) == {"base"}


def test_a_keras_model_is_frozen_by_its_layers_names(db):
    call(db, "load_model", "library", {"class_name": "Sequential", "config": DENSE})

    def train(fit_params):
        compiled = "optimizer=Adam(lr=0.05), loss=categorical_crossentropy"
        call(db, "fit_model", "base", "m", "library", 1, compiled, fit_params, 2, target="y")

    with refused(db, "22023", 'Did you mean "body"'):
        train("stages=[{}, {'freeze': 'bdy'}]")
    train("stages=[{}, {'freeze': ['body', 'top']}]")
    assert value(db, "SELECT loss = loss_before FROM m_stages WHERE stage = 2")


def test_fit_model_refuses_bad_stages_before_training(db):
    for stages, *texts in [
        ("[{}, {'grow': 'layers'}]", "cannot grow by 'layers'", 'Did you mean "layer"'),
        ("[{}, {'unfreeze': 'extra'}]", "no part 'extra'"),
        ("[{}, {'monitor': 'f1:maybe'}]", "no class or target 'maybe'"),
    ]:
        with refused(db, "22023", *texts):
            fit_model(db, f"stages={stages}")
    db.execute("CREATE TABLE m_stages ()")
    with refused(db, "42P07", "m_stages"):
        fit_model(db, "stages=[{}]")
