"""The portfolio comes first, and a search without an end stops once it gains nothing."""

from pg_automl.hyperparameters.config import Config
from tests.support.policies import Search, own_x

PORTFOLIO = ((Config(model={"x": 5}),), (Config(model={"x": 4}), Config(model={"x": -1})))


def test_the_portfolio_is_trained_in_full_before_the_brackets():
    search = Search("hyperband", "R=3", portfolio=PORTFOLIO).run(forgetful=True)
    assert [[trial.key for trial, _ in step.entrants] for step in search.rounds[:2]] == [
        [1],
        [2, 3],
    ]
    assert [(t.status, t.iterations, t.s) for t in search.trials[:3]] == [
        ("completed", 9, None)
    ] * 3
    assert [step.index for step in search.rounds] == [0, 1, 2, 3]
    assert search.policy.size() == (len(search.rounds), search.work) == (4, 27 + 12)
    assert search.ledger.winner().key == 3


def test_patience_counts_sweeps_without_a_gain():
    def loss(job):  # the third sweep, of keys 11 to 15, is the last to do better
        return 100 - min(job.key, 11) + 1e-6 * own_x(job)

    search = Search("hyperband", "R=3, sweeps=0, patience=2", loss=loss).run(rounds=100)
    assert max(trial.sweep for trial in search.trials) == 4
