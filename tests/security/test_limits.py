"""Past a limit comes a quick refusal, under a cap on memory and time."""

import re
from pathlib import Path

from pg_automl.common import limits
from tests.support.searches import search
from tests.support.sql import TINY_MLP, notices, refused

OPTIMIZERS = "optimizer_params_list"
BEFORE_READING = [
    ("R is", {"automl_params": "R=2000000000"}),
    ("number of trials", {"automl_params": "R=100000, eta=2"}),
    ("number of trials", {"automl_params": "R=81, replicas=100, folds=100"}),
    ("number of trials", {"automl_method": "hyperopt", "automl_params": "num_configs=2000000000"}),
    ("length of automl_params", {"automl_params": "R=3," * 1_000_000}),
    ("length of fit_params_grid", {"fit_params_grid": " " * 10_000_000 + "{}"}),
    ("nesting of model_params_grid", {"model_params_grid": "[" * 99_000}),
    ("nesting of automl_params", {"automl_params": "a=b(" * 20_000}),
    ("choices for batch_size", {"fit_params_grid": {"batch_size": [*range(1, 5000)]}}),
    ("number of optimizers", {"compile_params_grid": {OPTIMIZERS: [{}] * 20_000}}),
    (
        "values in the grids",
        {
            "compile_params_grid": {OPTIMIZERS: [{}] * 1000},
            "fit_params_grid": {"batch_size": [*range(1, 1000)], "epochs": [*range(1, 1000)]},
        },
    ),
]
BEFORE_TRAINING = [
    ("number of weights", {"model_params_grid": TINY_MLP | {"width": [1, 10**9, "log"]}}),
    (
        "number of weights",
        {"model_params_grid": TINY_MLP | {"width": 10**6}, "automl_params": "R=3, replicas=50"},
    ),
    ("number of networks", {"automl_params": "R=3, replicas=100, ensemble=100"}),
    (
        "number of layers",
        {
            "model_params_grid": TINY_MLP | {"depth": 30},
            "automl_params": "R=3, replicas=100, ensemble=10",
        },
    ),
    ("number of classes", {"source": "classes", "task": "classification"}),
]


def test_arguments_past_a_limit_are_refused_before_a_row_is_read(user, cheaply):
    user.execute("CREATE VIEW unreadable AS SELECT x1, y, 1 / (id - id) AS x2 FROM base")
    for text, arguments in BEFORE_READING:
        with cheaply(), refused(user, "54000", text, "the limit is"):
            search(user, source="unreadable", **arguments)
    with cheaply(), refused(user, "54000", "R is"):
        user.execute("SELECT hyperband_schedule(2147483647, 2)")


def test_models_past_a_limit_are_refused_before_training(user, cheaply):
    user.execute(
        "CREATE VIEW classes AS SELECT n % 7 AS x, n / 2 AS y FROM generate_series(1, 30000) n"
    )
    for text, arguments in BEFORE_TRAINING:
        with cheaply(), notices(user) as said, refused(user, "54000", text, "the limit is"):
            search(user, **arguments)
        assert not any("NOTICE: round" in notice for notice in said)


def test_an_iteration_too_long_to_list_fails_its_trials(user, cheaply):
    grid = {"batch_size": 1, "epochs": 100_000, "mini_epochs": 100}
    with cheaply(), refused(user, "38000", "mini_epochs", "the limit is"):
        search(user, fit_params_grid=grid)


def test_a_vast_space_is_not_listed(user, cheaply):
    grid = {"batch_size": [1, 2**31 - 1, "linear"], "epochs": [1, 100_000, "linear"]}
    with cheaply():
        assert search(user, fit_params_grid=grid, run=False).trials == 5


def test_a_range_with_too_few_values_ends(user, cheaply):
    def within(high):
        return {OPTIMIZERS: [{"optimizer": "SGD", "lr": [0.1, high, "linear"]}]}

    with cheaply():
        assert search(user, compile_params_grid=within(0.1000001), run=False).trials == 5
        with refused(user, "55000", "too narrow"):
            search(user, "n", compile_params_grid=within(0.10000000000000002), run=False)


def test_every_limit_is_documented():
    page = (Path(__file__).parents[2] / "docs/operations.md").read_text()
    listed = set(re.findall(r"^\|[^|]+\| ([\d,]+(?: [MG]iB)?) \|", page, re.MULTILINE))
    for name, limit in vars(limits).items():
        if name.startswith("MAX_"):
            assert listed & {f"{limit:,}", f"{limit >> 20} MiB", f"{limit >> 30} GiB"}, name
