"""Every recipe survives pausing, hopping, promotion and stopping, and stacks with others."""

from dataclasses import replace
from unittest import mock

import pytest
import torch

from pg_automl.training.grouping import Grouper
from pg_automl.training.loop import Loop, TimeSlice
from tests.support.recipes import RECIPES, classes_rig, configured, stored


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    rig = classes_rig(tmp_path_factory.mktemp("rig"), rows=120, noise=2, shard_bytes=2500)
    assert len(rig.manifest.shards) == 4
    return rig


def one_step(rig, run, shard, **options):
    time_slice = TimeSlice((run.job,), [shard], 0, **options)
    with mock.patch("pg_automl.training.compiled.mlp._STRETCH_MULTIPLY_ADDS", 0):
        report = Loop(rig.plan, rig.dataset, time_slice, lambda: None).run()
    return report.updates[0], report.shard


def interrupted(rig, run, iterations):
    """A round in which every step is a slice of its own, and is followed by a halt's scoring,
    whose weights are kept as the service keeps them. Returns the losses that stops kept."""
    run.job, shard = replace(run.job, start=run.job.stop, stop=run.job.stop + iterations), 0
    offered = []
    while run.job.outstanding:
        update, shard = one_step(rig, run, shard)
        run.job = replace(run.job, state=update.state)
        run.history += update.evaluations
        if run.job.outstanding:
            everywhere = TimeSlice((run.job,), range(4), 0, scoring_from=0)
            scored = Loop(rig.plan, rig.dataset, everywhere, lambda: None).run().updates[0].state
            state = replace(run.state, kept=scored.kept, weights=scored.weights)
            run.job = replace(run.job, state=state)
            offered += [scored.kept.validation["loss"]] if scored.kept else []
    return offered


def outcome(run):
    scores = [replace(each, seconds=0) for each in (run.state.kept, *run.history)]
    return run.state.outcome, run.state.position, scores


@pytest.mark.parametrize("name", RECIPES)
def test_a_run_broken_at_every_step_ends_as_one_straight_through(rig, name, poison):
    if name == "restart":
        poison.add(11)  # in the second epoch
    (straight,), (broken,) = (rig.start([configured(RECIPES[name])], 3) for _ in range(2))
    offered = []
    for iterations in (1, 2):
        rig.advance([straight], iterations)
        offered += interrupted(rig, broken, iterations)
    assert outcome(broken) == outcome(straight)
    torch.testing.assert_close(stored(rig, broken), stored(rig, straight), rtol=0, atol=0)
    assert (straight.state.outcome == "stopped") == (name in ("patience", "convergence"))
    if name == "restart":
        assert straight.state.kept.clock == 3
    if name == "restore_best":
        assert min(offered) < straight.state.kept.validation["loss"]


def cohorts(rig, names):
    runs = rig.start([configured(RECIPES[name]) for name in names], 3)
    found = Grouper(rig.plan, rig.manifest, gpus=False).cohorts([run.job for run in runs])
    return [[names[job.key - 1] for job in cohort] for cohort in found]


def test_only_what_changes_the_batches_or_the_scoring_splits_a_cohort(rig):
    found = sorted(cohorts(rig, [*RECIPES, "LBFGS"]), key=len)
    alone = ["LBFGS", "LBFGS", "balanced_sampling", "cap", "float16", "freeze", "mini_epochs"]
    assert sorted(cohort[0] for cohort in found[:-2]) == alone
    assert found[-2] == ["plateau", "patience", "convergence", "restore_best", "recent", "restart"]


def test_a_member_with_recipes_trains_in_a_stack_as_it_would_alone(rig):
    for names in (names for names in cohorts(rig, list(RECIPES)) if len(names) > 1):
        configs = [configured(RECIPES[name]) for name in names]
        for key, stacked in enumerate(rig.train(configs, 3), start=1):
            (alone,) = rig.train([configs[key - 1]], 3, first_key=key)
            assert len(stacked.history) == len(alone.history)
            torch.testing.assert_close(
                rig.weights(stacked), rig.weights(alone), rtol=1e-3, atol=1e-3, msg=names[key - 1]
            )
