import math
import random

import pytest

from pg_automl.common.errors import InvalidParameter
from tests.support.policies import Search, among, own_x, space_of
from tests.support.sql import TINY_MLP, create_base, evaluate, fit, notices, rows, value


def in_any_order(seed, params="R=9, num_configs=27", **options):
    search = Search("asha", params, seed=seed, parallelism=2, **options)
    search.soonest = random.Random(seed).choice
    return search


@pytest.mark.parametrize("seed", range(8))
def test_the_best_reach_the_top_whatever_ends_first(seed):
    search = in_any_order(seed).run(forgetful=seed % 2)
    ranked = sorted(search.trials, key=own_x)
    assert len(ranked) == 27 and not any(trial.open for trial in ranked)
    assert [(t.status, t.iterations) for t in ranked[:3]] == [("completed", 9)] * 3
    assert all(trial.iterations >= 3 for trial in ranked[:9])
    assert {trial.iterations for trial in ranked} == {1, 3, 9}
    assert search.ledger.winner() is ranked[0]
    assert search.policy.size().iterations == 63 <= search.work < 27 * 9 / 2


def test_a_straggler_holds_up_no_other():
    search = in_any_order(0)
    search.soonest = lambda rounds: max(rounds, key=lambda step: step.entrants[0][0].key)
    ends = [(step.entrants[0][0].key, step.stop) for step in search.run().rounds]
    before = ends[: ends.index((1, 1))]
    assert len({key for key, _ in before}) == 26 and any(stop == 9 for _, stop in before)


def test_a_trial_is_ranked_by_its_score_on_the_rung_and_not_by_a_later_one():
    search = in_any_order(0, loss=lambda job: own_x(job) - job.stop).run()
    assert all(trial.iterations >= 3 for trial in sorted(search.trials, key=own_x)[:9])


def test_few_configurations_still_train_one_in_full():
    search = in_any_order(0, "R=27", space=space_of(among("x", 2, 1))).run()
    assert {own_x(trial): trial.iterations for trial in search.trials}[1] == 27


def test_diverged_trials_are_passed_over_and_endless_sweeps_end_if_all_diverge():
    search = in_any_order(0, loss=lambda job: math.nan if own_x(job) < 0.5 else own_x(job)).run()
    assert search.ledger.winner().iterations == 9 and own_x(search.ledger.winner()) > 0.5
    assert len(in_any_order(0, "R=3, sweeps=0", loss=lambda _: math.nan).run().trials) == 9


def test_each_sweep_has_its_own_rungs():
    search = in_any_order(1, "R=3, num_configs=6, sweeps=3, sampler=tpe").run()
    for sweep in range(3):
        own = sorted((trial for trial in search.trials if trial.sweep == sweep), key=own_x)
        assert len(own) == 6 and [trial.iterations for trial in own[:2]] == [3, 3]


def test_r_below_eta_is_refused():
    with pytest.raises(InvalidParameter, match="R must be at least eta"):
        Search("asha", "R=2")


ASHA = {"automl_method": "asha", "model_params_grid": TINY_MLP}


def test_a_search_from_sql_with_folds_a_refit_and_an_ensemble(db):
    create_base(db)
    with notices(db) as said:
        found = fit(db, automl_params="R=9, folds=2, refit=true, ensemble=3", **ASHA)
    assert (found.trials, found.failed) == (27, 0) and evaluate(db)["accuracy"] > 0.8
    trials = rows(db, "SELECT DISTINCT i, iterations, status FROM m_info WHERE kind = 'trial'")
    assert set(trials) == {(0, 1, "pruned"), (1, 3, "pruned"), (2, 9, "completed")}
    assert any("trials begun" in notice and "AUC" in notice for notice in said)


def test_it_stops_on_time_resumes_and_is_extended(db):
    create_base(db)
    fit(db, automl_params="R=27, num_configs=200", run=False, **ASHA)
    db.execute("CALL automl_run('m', max_seconds => 0)")
    assert value(db, "SELECT state FROM m_summary") == "stopped"
    assert 0 < value(db, "SELECT count(score) FROM m_info") < 200
    db.execute("CALL automl_run('m')")
    assert value(db, "SELECT count(*) FROM m_info WHERE status IN ('pruned', 'completed')") == 200
    db.execute("CALL automl_run('m', more_sweeps => 1)")
    assert value(db, "SELECT count(*) FROM m_info WHERE status IN ('pruned', 'completed')") == 400


def test_with_only_a_budget_it_follows_the_portfolio(db):
    create_base(db)
    fit(db, automl_method="asha", automl_params=None, family="linear", max_seconds=4)
    assert value(db, "SELECT count(*) FROM m_info WHERE status IN ('pending', 'running')") == 0
    assert evaluate(db)["accuracy"] > 0.8
