"""A Hyperband search, as its tables record it."""

import collections
import json

import pytest

from pg_automl.search.schedule import hyperband_schedule
from tests.support.sql import TINY_MLP, call, evaluate, fit, notices, refused, rows, tables, value


def sgd(*rates):
    """Arguments for a space with one configuration for each rate."""
    optimizers = [{"optimizer": "SGD", "lr": list(rates)}]
    return {
        "model_params_grid": TINY_MLP,
        "compile_params_grid": {"optimizer_params_list": optimizers},
        "fit_params_grid": {"batch_size": 16},
    }


def test_both_forms_of_the_schedule(db):
    assert call(db, "hyperband_schedule", 243) == hyperband_schedule(243)
    assert call(db, "hyperband_schedule", 9, None, None) == hyperband_schedule(9)
    call(db, "hyperband_schedule", "plan", 16, 2, 1)
    assert rows(db, "TABLE plan") == hyperband_schedule(16, 2, 1)
    with refused(db, "42P07", "already exists"):
        call(db, "hyperband_schedule", "plan", 9)
    with refused(db, "22023", "81::int"):
        call(db, "hyperband_schedule", "81", 3)


def test_r_of_nine_gives_fifteen_trials_as_scheduled(base):
    with notices(base) as said:
        winner = fit(base, automl_params="R=9, eta=3", metrics_compute_frequency=1)
    info = rows(base, "SELECT * FROM m_info ORDER BY mst_key")
    assert [(t.mst_key, t.s) for t in info] == list(enumerate([2] * 9 + [1] * 3 + [0] * 3, 1))
    spans = collections.Counter((t.s, t.i, t.metrics_iters[0], t.iterations) for t in info)
    assert spans == {
        (2, 0, 1, 1): 6, (2, 1, 1, 4): 2, (2, 2, 1, 13): 1,
        (1, 0, 2, 3): 2, (1, 1, 2, 12): 1, (0, 0, 5, 9): 3,
    }  # fmt: skip
    for trial in info:
        first = trial.metrics_iters[0]
        assert trial.metrics_iters == list(range(first, first + trial.iterations))
        assert trial.score == trial.validation_loss_final == trial.validation_loss[-1]
        assert len(trial.training_metrics) == len(trial.metrics_elapsed_time) == trial.iterations
        assert trial.status == ("completed" if trial.i == trial.s else "pruned")
    assert value(base, "SELECT sum(n_i * r_i) FROM m_schedule") == sum(t.iterations for t in info)

    by_first_loss = sorted(info[:9], key=lambda trial: trial.validation_loss[0])
    assert [trial.i > 0 for trial in by_first_loss] == [True] * 3 + [False] * 6
    best = min(info, key=lambda trial: trial.score)
    assert winner[:5] == (best.mst_key, "loss", best.score, 15, 0)
    for table in ("m WHERE is_best", "m_info WHERE is_best", "m_mst"):
        assert rows(base, f"SELECT mst_key FROM {table}") == [(best.mst_key,)]
    kept = {trial.mst_key for trial in sorted(info, key=lambda trial: trial.score)[:10]}
    assert {row.mst_key for row in rows(base, "SELECT mst_key FROM m")} == kept
    assert sum("NOTICE: round" in notice for notice in said) == 3


def test_the_summary_and_the_tables_of_a_fit(base):
    base.execute("CREATE TABLE m_data ()")  # the user's own
    fit(base, automl_params="r=9", name="n", model_selection_table="chosen", keep_models=2)
    (summary,) = rows(base, "TABLE m_summary")
    assert summary[:6] == ("base", None, "m", "m_info", ["y"], ["x1", "x2"])
    assert (summary.state, summary.random_state, summary.name) == ("finished", "0", "n")
    assert (summary.y_class_values, summary.num_classes) == ([False, True], [2])
    assert (summary.metrics_compute_frequency, summary.placement) == (9, "replicated")
    assert (
        summary.segments
        == len(summary.devices)
        == value(base, "SELECT count(*) FROM automl_segments")
    )
    assert summary.start_training_time < summary.end_training_time
    assert value(base, "SELECT metrics_iters FROM m_info WHERE i = 2") == [1, 4, 13]
    assert value(base, "SELECT count(*) FROM m") == 2
    made = {"m", "m_info", "m_summary", "m_schedule", "chosen", "chosen_summary"}
    assert tables(base) == made | {"base", "m_data"}
    call(base, "automl_drop", "m")
    assert tables(base) == {"base", "m_data"}


def test_a_rollback_undoes_a_fit_that_saw_uncommitted_rows(base):
    with base.transaction(force_rollback=True):
        base.execute("CREATE TEMP TABLE fresh AS TABLE base")
        fit(base, "fresh")
        assert "m_info" in tables(base)
    assert tables(base) == {"base"}


def test_the_seed_fixes_everything_whatever_the_physical_order(base):
    base.execute("CREATE VIEW reversed AS SELECT * FROM base ORDER BY id DESC")
    fit(base, "base", "a")
    fit(base, "reversed", "b")
    fit(base, "base", "c", random_state=None)
    fit(base, "base", "d", random_state=int(value(base, "SELECT random_state FROM c_summary")))
    found = {t: rows(base, f"SELECT params, score FROM {t}_info ORDER BY mst_key") for t in "abcd"}
    assert found["a"] == found["b"] != found["c"] == found["d"]


def test_the_score_is_that_of_the_stored_weights(base):
    base.execute("CREATE VIEW most AS SELECT * FROM base WHERE id > 50")
    base.execute("CREATE VIEW rest AS SELECT * FROM base WHERE id <= 50")
    fit(base, "most", validation_table="rest", objective="F1:true")
    for trial in rows(base, "SELECT * FROM m_info"):
        found = evaluate(base, "m", "rest", mst_key=trial.mst_key, options={"threshold": 0.5})
        assert found["f1:true"] == pytest.approx(trial.score)
        assert evaluate(base, "m", "rest", mst_key=trial.mst_key)["f1:true"] >= found["f1:true"]
        assert found["loss"] == pytest.approx(trial.validation_loss_final, rel=1e-5)
    assert value(base, "SELECT max(score) = max(score) FILTER (WHERE is_best) FROM m_info")


@pytest.mark.parametrize("objective", ["loss", "r2"])
def test_a_diverged_trial_is_marked_and_never_wins(base, objective):
    winner = fit(base, "sums", objective=objective, **sgd(0.01, 1e12))
    sound, wild = rows(base, "SELECT * FROM m_info ORDER BY (params -> 'lr')::float8")
    assert (wild.status, wild.score, wild.is_best) == ("diverged", None, False)
    assert "NaN or infinite" in wild.error
    assert (winner.mst_key, winner.trials, winner.failed) == (sound.mst_key, 2, 1)
    assert rows(base, "SELECT mst_key FROM m") == [(sound.mst_key,)]


def test_with_no_finite_trial_the_call_fails_and_says_why(base):
    with refused(base, "38000", "no trial succeeded", "diverged", "lower learning rate"):
        fit(base, "sums", **sgd(1e12))


@pytest.mark.parametrize("count", [1, 9])
def test_a_small_space_is_searched_without_repeats_to_the_last_round(db, base, count):
    db.execute("DELETE FROM base WHERE id > 20")
    fit(db, automl_params="R=81", **sgd(*(0.01 * (n + 1) for n in range(count))))
    info = rows(db, "SELECT * FROM m_info")
    assert len({json.dumps(trial.params) for trial in info}) == len(info) == count
    assert max(trial.iterations for trial in info) == 1 + 3 + 9 + 27 + 81


def test_trials_with_different_losses_are_ranked_on_one_measure(base):
    winner = fit(base, "sums", compile_params_grid="{'loss': ['mse', 'mae', 'huber']}")
    assert winner.objective == "mse"
    assert value(base, "SELECT count(DISTINCT loss_type) FROM m_info") > 1


def test_eta_alone_keeps_the_familys_r(base):
    fit(base, automl_params="eta=8", run=False)
    assert value(base, "SELECT max(r_i) FROM m_schedule") == 27


def test_the_defaults_learn(base):
    fit(base, automl_params=None)
    assert evaluate(base)["accuracy"] > 0.95
