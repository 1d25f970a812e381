"""Replicas, folds, refits and ensembles."""

import math
from dataclasses import replace

import pytest

from pg_automl.hyperparameters.space import Arm, Space
from tests.support.policies import Search, among, own_x, space_of

both_methods = pytest.mark.parametrize(
    ("method", "size"), [("hyperband", "R=9"), ("hyperopt", "num_configs=6")]
)


@both_methods
def test_runs_go_together_and_are_ranked_on_their_mean(method, size):
    def loss(job):  # the first run alone would rank them backwards
        return -own_x(job) if job.run == 0 else own_x(job)

    search = Search(method, f"{size}, replicas=2, folds=3", loss=loss).run()
    assert search.work == 6 * search.policy.size().iterations
    for trial in search.trials:
        assert [run.split for run in trial.runs] == [0, 1, 2, 0, 1, 2]
        assert {run.state.position.clock for run in trial.runs} == {trial.clock}
        assert search.ledger.score(trial) == pytest.approx(trial.config.model["x"] * 4 / 6)
    winner = search.ledger.winner()
    assert winner is min(search.trials, key=lambda trial: trial.config.model["x"])
    assert (winner.status, len(search.ledger.members(winner))) == ("completed", 6)


def test_one_bad_run_ruins_its_trial():
    def loss(job):
        return math.nan if (job.key, job.run, job.stop) == (1, 1, 4) else job.key

    search = Search("hyperband", "R=9, replicas=3", loss=loss).run()
    first = search.trials[0]
    assert (first.status, search.ledger.score(first)) == ("diverged", None)
    assert (search.ledger.winner().key, search.ledger.winner().clock) == (2, 13)


@both_methods
def test_a_refit_trains_on_all_rows_as_long_as_its_parent_did(method, size):
    search = Search(method, f"{size}, folds=3, replicas=2, refit=true").run()
    (parent,), refit = search.ledger.leaders(1), search.ledger.winner()
    assert (refit.kind, refit.parents, refit.config) == ("refit", (parent.key,), parent.config)
    assert [run.split for run in refit.runs] == [None, None]
    assert refit.clock - refit.created == parent.clock - parent.created
    assert search.ledger.score(refit) == search.ledger.score(parent)


@both_methods
@pytest.mark.parametrize("refit", [False, True])
def test_an_ensemble_is_made_of_the_leaders(method, size, refit):
    params = f"{size}, ensemble=3, refit={refit}"
    ledger = Search(method, params, keep_models=1).run(forgetful=True).ledger
    winner = ledger.winner()
    assert ledger.origins(winner) == [trial.key for trial in ledger.leaders(3)]
    assert [owner.kind for owner, _ in ledger.members(winner)] == [
        "refit" if refit else "trial"
    ] * 3
    assert {run.state.weights for _, run in ledger.members(winner)} <= ledger.needed_blobs()
    assert ledger.kept() == [winner]


def test_a_leader_stands_in_for_its_diverged_refit():
    def loss(job):
        return math.nan if job.key == 7 else job.key

    ledger = Search("hyperband", "R=3, ensemble=2, refit=true", loss=loss).run().ledger
    assert [owner.key for owner, _ in ledger.members(ledger.winner())] == [1, 8]


@pytest.mark.parametrize(
    ("losses", "members"),
    [((1, 1.5, 2, 2.5), [1, 1.5, 2]), ((1, 3, 4), [1]), ((-3, -2, 1), [-3, -2])],
)
def test_ensemble_within_leaves_out_the_much_worse(losses, members):
    params = "algorithm=rand, ensemble=4, ensemble_within=2"
    ledger = Search("hyperopt", params, space=space_of(among("x", *losses))).run().ledger
    assert [owner.config.model["x"] for owner, _ in ledger.members(ledger.winner())] == members


def test_an_ensemble_that_is_worse_than_the_best_trial_does_not_win():
    ledger = Search("hyperband", "R=3, ensemble=3, refit=true", gain=-0.1).run().ledger
    (refit,) = ledger.of_kind("refit")
    assert ledger.winner() is refit
    assert ledger.origins(refit) == [ledger.leaders(1)[0].key]


def test_only_the_trials_with_a_weight_are_refitted():
    search = Search("hyperband", "R=3, ensemble=3, refit=true", weights=(0.25, 0, 0.75))
    ledger = search.run(forgetful=True).ledger
    first, _, third = (trial.key for trial in ledger.leaders(3))
    shares = [(part.kind, part.parents, share) for part, share in ledger.parts(ledger.winner())]
    assert shares == [("refit", (third,), 0.75), ("refit", (first,), 0.25)]
    assert len(ledger.of_kind("refit")) == 2


def test_each_family_s_best_is_a_finalist():
    arms = [
        Arm(None, (among("x", 1, 2, 3),), family="a"),
        Arm(None, (among("x", 8, 9),), family="b"),
    ]
    ledger = Search("hyperopt", "algorithm=rand, ensemble=3", space=Space(tuple(arms))).run().ledger
    assert [trial.config.model["x"] for trial in ledger.finalists()] == [1, 2, 8]


def test_a_refit_that_was_cut_short_leaves_its_trial_in_the_ensemble():
    search = Search("hyperband", "R=3, ensemble=2, refit=true")
    while len(search.ledger.of_kind("refit")) < 2:
        search.take(search.next_step())
    search.ledger.abandon()
    assert [
        part for part, _ in search.ledger.parts(search.ledger.winner())
    ] == search.ledger.leaders(2)


def test_an_extended_search_concludes_again():
    search = Search("hyperband", "R=3, ensemble=2, refit=true", loss=lambda job: -job.key).run()
    plan = search.ledger.plan
    search.ledger.plan = replace(plan, search=plan.search | {"sweeps": 2})
    ledger = search.run().ledger
    assert ledger.origins(ledger.winner()) == [13, 12]
    assert not any(trial.open for trial in ledger.trials.values())
