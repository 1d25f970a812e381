import pytest

from pg_automl.common.errors import InvalidParameter, LimitExceeded
from pg_automl.search.policies.hyperopt import Hyperopt
from tests.support.policies import Search, among, space_of


def configs(search):
    return [trial.config for trial in search.trials]


def test_defaults_are_madlibs():
    search = Hyperopt.resolve({})
    assert (search["num_configs"], search["num_iterations"], search["algorithm"]) == (20, 5, "tpe")


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ({"algorithm": "random"}, InvalidParameter, "algorithm"),
        ({"num_configs": 0}, InvalidParameter, "num_configs must be at least 1"),
        ({"num_iterations": 0}, InvalidParameter, "num_iterations must be at least 1"),
        ({"num_configs": 1001, "algorithm": "gp"}, LimitExceeded, "num_configs for gp"),
        ({"R": 9}, InvalidParameter, "automl_params key"),
        ({"num_configs": 10_000, "folds": 3}, LimitExceeded, "30,000"),
    ],
)
def test_bad_parameters(given, error, message):
    with pytest.raises(error, match=message):
        Hyperopt.resolve(given)


@pytest.mark.parametrize("algorithm", ["rand", "tpe"])
@pytest.mark.parametrize(("parallelism", "batches"), [(1, [1] * 14), (3, [3, 3, 3, 3, 2])])
def test_planned_work_is_done_in_batches(algorithm, parallelism, batches):
    search = Search(
        "hyperopt", f"num_configs=14, algorithm={algorithm}", parallelism=parallelism
    ).run()
    assert [len(step.entrants) for step in search.rounds] == batches
    assert search.policy.size() == (len(batches), search.work) == (len(batches), 14 * 5)
    assert {(t.status, t.created, t.clock) for t in search.trials} == {("completed", 0, 5)}
    assert search.ledger.winner() is min(search.trials, key=lambda t: t.config.model["x"])


@pytest.mark.parametrize("parallelism", [1, 2, 64])
def test_the_warm_up_ends_well_inside_the_search(parallelism):
    learnt = configs(Search("hyperopt", parallelism=parallelism).run())
    drawn = configs(Search("hyperopt", "algorithm=rand", parallelism=parallelism).run())
    assert learnt[:5] == drawn[:5]
    assert not any(config in drawn for config in learnt[6:])


def test_random_configurations_do_not_depend_on_the_segments():
    one, many = (Search("hyperopt", "algorithm=rand", parallelism=n).run() for n in (1, 7))
    assert configs(one) == configs(many)


@pytest.mark.parametrize("algorithm", ["rand", "tpe", "gp"])
def test_a_small_space_is_searched_once(algorithm):
    space = space_of(among("x", 3, 1, 2), among("y", "a", "b"))
    search = Search("hyperopt", f"algorithm={algorithm}", space=space, parallelism=2).run()
    assert len({config.identity() for config in configs(search)}) == len(search.trials) == 6
    assert search.policy.size().iterations == search.work


@pytest.mark.parametrize("algorithm", ["tpe", "gp"])
def test_a_resumed_search_proposes_the_same_trials(algorithm):
    params = f"num_configs=6, algorithm={algorithm}"
    straight = Search("hyperopt", params, parallelism=2).run()
    assert configs(Search("hyperopt", params, parallelism=2).run(forgetful=True)) == configs(
        straight
    )
    assert configs(Search("hyperopt", params, parallelism=2, seed=1).run()) != configs(straight)
