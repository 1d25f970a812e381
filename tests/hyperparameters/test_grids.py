import statistics

import pytest

from pg_automl.common.errors import InvalidParameter
from pg_automl.hyperparameters.config import Config
from pg_automl.hyperparameters.grids import Grids, arms, parse_grid
from pg_automl.hyperparameters.space import Space


def space(compile_grid="{}", fit_grid="{}", default=None):
    given = Grids({}, parse_grid("compile", compile_grid), parse_grid("fit", fit_grid))
    return Space(tuple(arms(given, default or Grids())))


def test_json_and_python_literals_mean_the_same():
    as_json = '{"batch_size": [8, 16], "shuffle": [true, false], "epochs": null}'
    as_python = "{'Batch_Size': (8, 16), 'shuffle': [True, False], 'epochs': None,}"
    assert space(fit_grid=as_json) == space(fit_grid=as_python)
    assert space(fit_grid=as_json).distinct(100) == 4


@pytest.mark.parametrize(
    ("scale", "low", "high", "median"),
    [("linear", 0.1, 0.9, 0.5), ("log", 1e-4, 1, 1e-2), ("log_near_one", 0.9, 0.999, 0.99)],
)
def test_a_range_is_drawn_on_its_scale(scale, low, high, median):
    entry = {"optimizer": "SGD", "momentum": [low, high, scale]}
    configs = space(str({"optimizer_params_list": [entry]})).sample(2000, seed=0)
    drawn = [config.flat()["momentum"] for config in configs]
    assert low <= min(drawn) < max(drawn) <= high
    assert statistics.fmean(value < median for value in drawn) == pytest.approx(0.5, abs=0.04)


def test_a_whole_number_range_gives_every_whole_number_once():
    configs = space(fit_grid="{'batch_size': [1, 300, 'log']}").sample(400, seed=0)
    assert sorted(config.fit["batch_size"] for config in configs) == list(range(1, 301))
    assert {type(config.fit["batch_size"]) for config in configs} == {int}


def test_the_seed_fixes_the_draw():
    found = space("{'label_smoothing': [0, 0.5, 'linear']}")
    assert found.sample(5, seed=0) == found.sample(5, seed=0) != found.sample(5, seed=1)


def test_what_is_left_out_comes_from_the_default():
    rates = {"optimizer_params_list": [{"optimizer": "AdamW", "lr": 0.5}]}
    default = Grids({}, rates, {"batch_size": 4, "epochs": 2})
    adam, sgd = (
        next(arm.configs())
        for arm in space("{'optimizer': ['adam', 'sgd']}", "{'epochs': 3}", default).arms
    )
    assert adam.flat() == {"optimizer": "Adam", "lr": 0.5, "epochs": 3, "batch_size": 4}
    assert sgd.compile_params() == "optimizer='SGD()'"


def test_a_list_is_one_choice_where_the_value_is_a_list():
    assert space("{'metrics': ['accuracy', 'auc'], 'loss_weights': [1, 2]}").distinct(9) == 1
    assert space("{'loss_weights': [[1, 2], [2, 1]]}").distinct(9) == 2


@pytest.mark.parametrize(
    ("compile_grid", "fit_grid", "said"),
    [
        ("{'loss': 'mse'", "{}", "character 15"),
        ("[1]", "{}", "must be a dict"),
        ("{'lr': 0.1}", "{}", "belongs to the optimizer"),
        ("{'optimizer': 'Adma'}", "{}", 'Did you mean "Adam"'),
        ("{'optimizer_params_list': [{'optimizer': 'SGD', 'momentun': 1}]}", "{}", '"momentum"'),
        ("{}", "{'batchsize': 4}", 'Did you mean "batch_size"'),
        ("{}", "{'batch_size': []}", "no choices"),
        ("{}", "{'batch_size': 1.5}", "whole number"),
        ("{}", "{'batch_size': [8, 4, 'log']}", "must rise"),
        ("{}", "{'batch_size': [4, 8, 'lg']}", 'Did you mean "log"'),
        ("{'label_smoothing': [0, 0.1, 'log']}", "{}", "start above 0"),
    ],
)
def test_a_bad_grid_is_explained(compile_grid, fit_grid, said):
    with pytest.raises(InvalidParameter) as caught:
        space(compile_grid, fit_grid)
    assert said in f"{caught.value} {caught.value.hint}"


def test_a_key_that_two_grids_share_keeps_both_values():
    optimizer = {"name": "SGD", "momentum": 0.9}
    config = Config(None, {"momentum": 0.1, "epochs": 7}, {"optimizer": optimizer}, {"epochs": 2})
    assert config.flat() == {
        "model.momentum": 0.1, "model.epochs": 7, "optimizer": "SGD", "momentum": 0.9, "epochs": 2,
    }  # fmt: skip
