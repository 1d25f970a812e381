"""How a round's jobs become cohorts, and what a lack of memory does to them."""

from dataclasses import replace

import numpy as np
import pytest

from pg_automl.service.cluster.workload import Workload
from pg_automl.service.fitting.rounds import Training
from pg_automl.service.store import Store
from tests.support.training import Rig, config


@pytest.fixture
def start(tmp_path):
    x = np.random.default_rng(0).normal(size=(2000, 8))
    rig = Rig(tmp_path, {"x": x}, {"y": x[:, 0]})

    def start_round(configs, **plan):
        plan = replace(rig.plan, **plan)
        training = Training(plan, Workload(Store(tmp_path), rig.manifest, plan, False, []))
        jobs = [replace(run.job, stop=1) for run in rig.start(configs, max_iterations=1)]
        return training, training.start(jobs, 0.0)

    return start_round


def sizes(work):
    return sorted(len(cohort.jobs) for cohort in work)


def test_members_may_differ_in_rates_but_not_in_shape(start):
    alike = [config(lr=0.1), config("SGD", momentum=0.9), config(model={"dropout": 0.5})]
    others = [config(model={"width": 8}), config(fit={"batch_size": 8})]
    assert sizes(start(alike + others)[1]) == [1, 1, 3]


def test_cohorts_are_cut_for_the_segments_and_for_memory(start):
    configs = [config(lr=0.01 * rate) for rate in range(1, 13)]
    assert sizes(start(configs, parallelism=1)[1]) == [12]
    assert sizes(start(configs, parallelism=3)[1]) == [4, 4, 4]
    assert sizes(start(configs, cohort_bytes=1)[1]) == [1] * 12


def test_networks_too_large_to_gain_from_stacking_are_spread_thinly(start):
    large = {"model": {"width": 512}, "fit": {"batch_size": 128, "epochs": 30}}
    configs = [config(lr=0.01 * rate, **large) for rate in range(1, 6)]
    assert sizes(start(configs, parallelism=1, cohort_bytes=1 << 30)[1]) == [5]
    assert sizes(start(configs, parallelism=2, cohort_bytes=1 << 30)[1]) == [1] * 5


def test_out_of_memory_halves_a_cohort_and_fails_only_a_lone_trial(start):
    training, (whole,) = start([config(lr=0.01 * rate) for rate in range(1, 4)])
    lone, pair = whole.failed("OutOfMemoryError")
    assert sizes([lone, pair]) == [1, 2]
    assert training.workload.news == []
    assert lone.failed("OutOfMemoryError") == []
    (update,) = training.workload.news
    assert (update.key, update.state.outcome) == (1, "failed")
    assert update.state.error == "OutOfMemoryError"
