import math
from collections import Counter
from dataclasses import replace

import pytest

from pg_automl.search.schedule import hyperband_schedule
from tests.support.policies import Search, among, own_x, space_of

both_samplers = pytest.mark.parametrize("sampler", ["random", "tpe"])


def x(trial):
    return trial.config.model["x"]


@both_samplers
def test_the_fifteen_rows_of_the_contract(sampler):
    search = Search("hyperband", f"R=9, sampler={sampler}").run()
    assert [trial.s for trial in search.trials] == [2] * 9 + [1] * 3 + [0] * 3
    found = Counter(
        (t.s, t.i, tuple(e.clock for e in t.runs[0].history), t.status) for t in search.trials
    )
    assert found == {
        (2, 0, (1,), "pruned"): 6,
        (2, 1, (1, 4), "pruned"): 2,
        (2, 2, (1, 4, 13), "completed"): 1,
        (1, 0, (4,), "pruned"): 2,
        (1, 1, (4, 13), "completed"): 1,
        (0, 0, (13,), "completed"): 3,
    }


@pytest.mark.parametrize(
    ("r", "eta", "skip_last", "more"),
    [(6, 3, 0, ""), (81, 3, 0, ""), (27, 3, 1, ""), (27, 3, 3, ""), (10, 2, 0, ""),
     (9, 3, 0, ", sweeps=3"), (9, 3, 1, ", sweeps=2, sampler=tpe")],
)  # fmt: skip
def test_planned_work_is_work_done(r, eta, skip_last, more):
    search = Search("hyperband", f"R={r}, eta={eta}, skip_last={skip_last}{more}").run()
    assert search.policy.size() == (len(search.rounds), search.work)
    done = Counter(
        (trial.s, i, step.stop - step.start) for step in search.rounds for trial, i in step.entrants
    )
    sweeps = search.ledger.plan.search["sweeps"]
    schedule = hyperband_schedule(r, eta, skip_last)
    assert done == {(s, i, r_i): sweeps * n_i for s, i, n_i, r_i in schedule}


@pytest.mark.parametrize("objective", ["loss", "accuracy"])
def test_each_bracket_promotes_its_best(objective):
    search = Search("hyperband", "R=27", objective=objective).run()
    for s in range(4):
        rounds = [t.i for t in sorted(search.trials, key=x) if t.s == s]
        assert rounds == sorted(rounds, reverse=True)
    assert search.ledger.winner() is min(search.trials, key=x)


def test_ties_go_to_the_lower_key():
    search = Search("hyperband", "R=9", loss=lambda job: 1.0).run()
    assert [t.key for t in search.trials if t.status == "completed"] == [1, 10, 13, 14, 15]


def test_a_pruned_trial_can_win_but_is_never_promoted_again():
    search = Search("hyperband", "R=9", loss=lambda job: own_x(job) + job.stop).run()
    assert (search.ledger.winner().status, search.ledger.winner().clock) == ("pruned", 1)
    assert search.work == search.policy.size().iterations


@both_samplers
def test_a_trial_that_diverges_gives_up_its_place(sampler):
    search = Search(
        "hyperband", f"R=9, sampler={sampler}", loss=lambda job: math.nan if job.key < 8 else 1.0
    ).run()
    assert [t.key for t, i in search.rounds[1].entrants if i == 1] == [8, 9]
    assert search.ledger.winner().key == 8


@both_samplers
def test_a_small_space_ends_an_endless_search(sampler):
    space = space_of(among("x", *range(11)))
    search = Search("hyperband", f"R=9, sweeps=0, sampler={sampler}", space=space).run()
    assert sorted(map(x, search.trials)) == list(range(11))
    assert (x(search.ledger.winner()), search.ledger.winner().clock) == (0, 13)


def test_sweeps_0_goes_on_until_stopped_unless_all_fail():
    search = Search("hyperband", "R=3, sweeps=0").run(rounds=20)
    assert max(trial.sweep for trial in search.trials) == 9
    assert search.policy.size() == (None, None)
    hopeless = Search("hyperband", "R=3, sweeps=0", loss=lambda job: math.nan).run(rounds=20)
    assert len(hopeless.trials) == 5


@both_samplers
def test_resuming_and_extending_change_nothing(sampler):
    straight = Search("hyperband", f"R=9, sweeps=2, sampler={sampler}").run()
    resumed = Search("hyperband", f"R=9, sampler={sampler}").run(forgetful=True)
    resumed.ledger.plan = replace(resumed.ledger.plan, search=straight.ledger.plan.search)
    assert resumed.run(forgetful=True).trials == straight.trials


def test_tpe_learns_within_a_sweep():
    def later_brackets(sampler):
        search = Search("hyperband", f"R=27, sampler={sampler}").run()
        return sorted(x(trial) for trial in search.trials if trial.s < 3)

    assert later_brackets("tpe")[9] < later_brackets("random")[9] / 2
