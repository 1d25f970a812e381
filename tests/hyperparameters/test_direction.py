"""A custom metric ranks trials only in a stated direction."""

import pytest

from pg_automl.hyperparameters.config import Config
from pg_automl.hyperparameters.metrics import direction, metric_named
from tests.support.searches import plan, run, search
from tests.support.sql import call, create_base, refused, rows, value

CUSTOM = {"source": "sums", "object_table": "functions"}


@pytest.fixture
def db(db):
    create_base(db)
    source = "def miss(y_true, y_pred): return (y_true - y_pred).abs()"
    call(db, "load_custom_function", "functions", source, "miss")
    return db


def test_names():
    names = ["MIN:miss", "max:Miss", "min:custom.miss", "mae", "fp:min", "f1:min"]
    assert [(name := metric_named(text), direction(name)) for text in names] == [
        ("min:miss", 1), ("max:Miss", -1), ("min:miss", 1), ("mae", 1), ("fp:min", 1),
        ("f1:min", -1),
    ]  # fmt: skip
    assert Config(fit={"monitor": "train_min:a_b"}).settings()["monitor"] == "training_min:a_b"


@pytest.mark.parametrize("best", [min, max])
def test_the_winner_follows_the_stated_direction(db, best):
    grid = {"metrics": "mae", "optimizer_params_list": [{"lr": [1e-3, 1e-1, "log"]}]}
    winner = search(db, objective=f"{best.__name__}:miss", compile_params_grid=grid, **CUSTOM)
    trials = "SELECT score, (metrics #>> '{validation,mae}')::float8 AS mae FROM m_info"
    found = rows(db, f"{trials} WHERE kind = 'trial'")
    assert [row.score for row in found] == pytest.approx([row.mae for row in found], rel=1e-4)
    assert best(winner.score, *(row.score for row in found)) == pytest.approx(winner.score)


def test_monitor_follows_the_stated_direction(db):
    def epochs(monitor):
        fit = {"batch_size": 64, "epochs": 1, "monitor": monitor, "patience": 2}
        steady = {"optimizer_params_list": [{"lr": 0.003}]}
        search(
            db, monitor[:3] + "_m", fit_params_grid=fit, compile_params_grid=steady,
            automl_method="hyperopt", automl_params="num_configs=1, num_iterations=8",
            metrics_compute_frequency=1, **CUSTOM,
        )  # fmt: skip
        history = f"SELECT jsonb_array_length(metrics -> 'history') FROM {monitor[:3]}_m_info"
        return value(db, f"{history} WHERE kind = 'trial'")

    assert (epochs("min:miss"), epochs("max:miss")) == (8, 3)


def test_no_direction_is_guessed(db):
    for name in ("miss", "custom.miss"):
        with refused(db, "22023", "min:"):
            search(db, objective=name, **CUSTOM)
        with refused(db, "22023", "min:"):
            search(db, fit_params_grid={"monitor": name, "patience": 1}, **CUSTOM)


def test_a_plan_of_format_1_still_maximises(db):
    plan(db, objective="max:miss", **CUSTOM)
    earlier = '{"format_version": 1, "objective": "custom.miss"}'
    db.execute("UPDATE m_summary SET plan = plan || %s::jsonb", [earlier])
    run(db)
    assert value(db, "SELECT max(score) = max(score) FILTER (WHERE is_best) FROM m_info")
