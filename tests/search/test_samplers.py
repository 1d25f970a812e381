import math
import random
import statistics
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from pg_automl.hyperparameters.config import Config
from pg_automl.hyperparameters.space import Arm, Space
from pg_automl.search.policies.observations import Observation, observations
from pg_automl.service.fitting.axes import Axes
from pg_automl.service.fitting.importance import importance
from pg_automl.service.fitting.samplers import propose
from tests.support.policies import Search, among, between, own_x, space_of

both_samplers = pytest.mark.parametrize("sampler", ["tpe", "gp"])

SHARED = (between("x"), between("width", 4, 512, "log"), among("batch", 64, 16, 32, group="fit"))
RATE = between("lr", 1e-4, 1.0, "log", "optimizer")
MOMENTUM = between("momentum", 0.5, 0.999, "log_near_one", "optimizer")
ARMS = Space((
    Arm(1, (among("name", "Adam", group="optimizer"), RATE, *SHARED)),
    Arm(1, (among("name", "SGD", group="optimizer"), RATE, MOMENTUM, *SHARED)),
    Arm(2, (among("shape", [1, 2], None, "flat"), between("depth", 1, 3), *SHARED)),
))  # fmt: skip


def evidence(space, badness, count):
    configs = space.sample(count, seed=1)
    places = sorted(configs, key=badness)
    return [Observation(config, (places.index(config) + 0.5) / count) for config in configs]


def test_a_configuration_is_found_again_from_its_point():
    axes = Axes(ARMS)
    for config in ARMS.sample(200, seed=0):
        assert axes.config(axes.point(config)) == config
    assert axes.point(Config(1, {"x": 0.5})) is None


def test_arms_share_their_axes_but_for_an_optimizers_own():
    names = sorted(axis.dimension.name for axis in Axes(ARMS).varied.values())
    assert names == ["batch", "depth", "lr", "lr", "momentum", "shape", "width", "x"]


def test_trials_without_a_score_come_last_and_waiting_ones_have_no_place():
    def loss(job):
        return {1: 5.0, 2: math.nan, 3: -1e30, 4: math.nan}[job.key]

    search = Search("hyperopt", "num_configs=5, algorithm=rand", loss=loss, objective="accuracy")
    ranks = [seen.rank for seen in observations(search.run(rounds=4).ledger)]
    assert ranks == [0.375, 0.75, 0.125, 0.75, None]


def test_long_training_alone_does_not_lift_a_trial_above_a_pruned_one():
    search = Search("hyperband", "R=3", loss=lambda job: job.key / job.stop if job.key < 4 else 9)
    ranks = [seen.rank for seen in observations(search.run().ledger)]
    assert [trial.clock for trial in search.trials] == [4, 1, 1, 4, 4]
    assert ranks == [0.1, 0.3, 0.5, 0.8, 0.8]


@both_samplers
def test_it_finds_the_good_arm_and_the_good_end_of_a_range_near_one(sampler):
    def badness(config):
        return abs(math.log10(1 - config.flat().get("momentum", 0)) + 2.5)

    proposed = propose(ARMS, evidence(ARMS, badness, 60), sampler, 3, seed=0)
    assert [config.flat().get("optimizer") for config in proposed] == ["SGD"] * 3
    assert statistics.median(map(badness, proposed)) < 0.5


@both_samplers
def test_it_keeps_away_from_where_trials_diverge(sampler):
    def loss(job):
        return math.nan if own_x(job) > 0.3 else 1.0

    search = Search("hyperopt", f"num_configs=16, algorithm={sampler}", loss=loss, seed=1).run()
    assert sum(trial.status == "diverged" for trial in search.trials[8:]) < 4  # chance: 5.6


@both_samplers
def test_it_neither_uses_nor_moves_the_shared_generators(sampler):
    seen = evidence(space := space_of(between("x")), lambda config: config.model["x"], 6)

    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    alone = propose(space, seen, sampler, 2, seed=3)
    random.random(), np.random.random(), torch.rand(1)
    before = states(), np.random.get_state()[2], torch.get_num_threads()
    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(lambda _: propose(space, seen, sampler, 2, seed=3), range(2)))
    assert together == [alone, alone]
    assert (states(), np.random.get_state()[2], torch.get_num_threads()) == before


@pytest.mark.parametrize(
    ("badness", "decisive"),
    [
        (lambda config: abs(config.model["x"] - 0.4), "x"),
        (lambda config: config.model["width"], "width"),
        (lambda config: config.model_id == 1, "model_id"),
    ],
)
def test_importance_names_what_decides_the_score(badness, decisive):
    shares = importance(ARMS, evidence(ARMS, badness, 200), top=0.2)
    assert shares[0][0] == decisive
    assert shares[0][1] > 2 * shares[1][1]
    assert sum(share for _, share in shares) == pytest.approx(1)
    assert {"optimizer", "lr", "momentum", "shape"} < dict(shares).keys()


def test_importance_is_empty_where_the_trials_tell_nothing():
    assert importance(ARMS, evidence(ARMS, repr, 3), top=0.2) == []
    assert importance(ARMS, [Observation(c, 0.5) for c in ARMS.sample(20, 0)], top=0.2) == []
