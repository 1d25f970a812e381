"""Freezing, growth, and the policy that strings stages together."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from pg_automl.common.errors import InvalidParameter
from pg_automl.hyperparameters.space import Arm, Space
from pg_automl.search.ledger import Ledger
from pg_automl.search.policies.stages import Stages
from pg_automl.search.policies.steps import AddTrial, Close
from pg_automl.service.fitting import staging
from pg_automl.training.loop import Loop, TimeSlice
from tests.support.recipes import LINEAR, SMALL, StockLoop, classes_rig, in_order, stored
from tests.support.training import Rig, config


def carry_on(rig, parent, child, iterations=1):
    (run,) = rig.start([child], iterations, first_key=2)
    run.job = replace(run.job, initial=parent.state.weights)
    return rig.advance([run], iterations)[0]


def test_a_frozen_part_stays_and_the_rest_trains_as_in_torch(tmp_path):
    rig = classes_rig(tmp_path)
    (ours,) = rig.train([in_order("AdamW", lr=0.05, fit={"freeze": ["all", "!output"]})], 2)
    stock = StockLoop(rig)
    stock.train([torch.optim.AdamW(stock.net[2].parameters(), 0.05)], 2)
    stock.assert_matches(ours)


def test_a_frozen_batch_norm_keeps_its_statistics(tmp_path):
    rig, model = classes_rig(tmp_path), SMALL | {"norm": "batch"}
    (parent,) = rig.train([config(model=model)], 1)
    child = carry_on(rig, parent, config(model=model, fit={"freeze": "norms"}), 2)
    before, after = rig.weights(parent), rig.weights(child)
    changed = {name.partition(".")[0] for name in before if not before[name].equal(after[name])}
    assert changed == {"hidden", "output"}


def signals_rig(folder):
    random = np.random.default_rng(0)
    signals = [random.normal(size=(length, 2)) for length in random.integers(20, 60, 30)]
    return Rig(folder, {"s": signals}, {"y": random.normal(size=30)}, family="signal_net")


@pytest.mark.parametrize(
    ("make", "model", "grown"),
    [
        (classes_rig, LINEAR, {"extra_layers": 1}),
        (
            classes_rig,
            {"activation": "tanh", "norm": "layer", "extra_layers": 1},
            {"extra_layers": 2},
        ),
        (signals_rig, {"conv_width": 4, "conv_kernel_size": 3}, {"conv_kernel_size": 5}),
        (signals_rig, {"conv_width": 4, "conv_kernel_size": 2}, {"conv_kernel_size": 4}),
    ],
)
def test_growth_starts_with_the_output_unchanged(tmp_path, make, model, grown):
    rig = make(tmp_path)
    (parent,) = rig.train([config(lr=0.02, model=model)], 2)
    child = carry_on(rig, parent, config(model=model | grown, fit={"freeze": "all"}))
    sizes = [sum(map(torch.numel, rig.weights(run).values())) for run in (parent, child)]
    assert sizes[0] < sizes[1]
    for side in ("training", "validation"):
        expected = getattr(parent.state.kept, side)
        assert getattr(child.state.kept, side) == pytest.approx(expected, rel=1e-5)


def in_stages(rig, stages, iterations=30):
    base = config(lr=0.05, model=LINEAR, fit={"stages": stages})
    base = replace(base, fit={"stages": base.settings()["stages"]})
    plan = replace(rig.plan, space=Space((Arm.of(base),)), search={"num_iterations": iterations})
    plan = staging.with_growth(plan)
    policy, ledger = Stages(plan), Ledger(plan)
    ledger.add(policy.first(None))
    while step := policy.explore(ledger):
        if isinstance(step, AddTrial):
            ledger.add(step.trial)
        elif isinstance(step, Close):
            ledger.close(*step.trials, step.status)
        else:
            ((trial, _),) = step.entrants
            ledger.send(trial, step.stop, None)
            time_slice = TimeSlice(tuple(trial.jobs(step.start)), [0], 1e9)
            ledger.record(*Loop(plan, rig.dataset, time_slice, lambda: None).run().updates)
    return ledger


@pytest.fixture
def kinked(tmp_path):
    """A line cannot fit it, and one layer can."""
    x = np.random.default_rng(0).normal(size=(200, 6))
    return Rig(tmp_path, {"x": x}, {"y": np.abs(x[:, 0])})


def path(ledger):
    trials = ledger.trials.values()
    return [(t.s, t.parents, t.config.model.get("extra_layers", 0), t.status) for t in trials]


def test_greedy_growth_is_accepted_once_and_then_rolled_back(kinked):
    ledger = in_stages(kinked, [{}, {"grow": "layer", "min_gain": 0.1}, {"iterations": 2}])
    assert path(ledger) == [
        (0, (), 0, "completed"),
        (1, (1,), 1, "completed"),
        (1, (2,), 2, "pruned"),
        (2, (2,), 1, "completed"),
    ]
    line, layer, _, last = ledger.trials.values()
    assert ledger.score(line) > 0.5 and ledger.score(layer) < 0.05
    assert line.runs[0].state.outcome == "stopped"  # it converged
    assert (last.initial, last.clock - last.created) == (layer.runs[0].state.weights, 2)


def test_growth_ends_at_its_limit(kinked):
    ledger = in_stages(kinked, [{}, {"grow": "layer", "max_growth": 1}], 10)
    assert path(ledger) == [(0, (), 0, "completed"), (1, (1,), 1, "completed")]


def test_a_stage_that_diverges_is_passed_over(kinked):
    wild = {"optimizer": "SGD(lr=1e30)"}
    ledger = in_stages(kinked, [{}, wild, {}], 2)
    assert path(ledger)[1:] == [(1, (1,), 0, "diverged"), (2, (1,), 0, "completed")]
    assert path(in_stages(kinked, [wild, {}], 2)) == [(0, (), 0, "diverged")]


def test_freezing_carries_over_and_other_keys_do_not(kinked):
    stages = [{"freeze": "all", "batch_size": 8}, {}, {"unfreeze": ["output"]}]
    fits = [trial.config.fit for trial in in_stages(kinked, stages, 1).trials.values()]
    assert [fit["freeze"] for fit in fits] == [["all"], ["all"], ["all", "!output"]]
    assert [fit.get("batch_size") for fit in fits] == [8, None, None]


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ([], "must be a list of dicts"),
        ([{"grow": "layer"}], "first stage cannot grow"),
        ([{}, {"min_gain": 1}], "for a stage that has grow"),
        ([{"loss": "mae"}], "cannot differ between stages"),
        ([{"stages": [{}]}], "cannot differ between stages"),
        ([{"freze": "all"}], "unknown stage key"),
        ([{"freeze": 3}], "a name or a list of names"),
        ([{"patience": -1}], "at least 0"),
    ],
)
def test_bad_stages_are_refused(stages, message):
    with pytest.raises(InvalidParameter, match=message):
        config(fit={"stages": stages}).settings()


def test_the_last_checkpoints_are_those_of_shorter_runs(tmp_path):
    rig = classes_rig(tmp_path)
    (run,) = rig.train([config(model=SMALL, fit={"keep_checkpoints": 2})], 4)
    shorter = [rig.weights(rig.train([config(model=SMALL)], n)[0]) for n in (3, 4)]
    torch.testing.assert_close(stored(rig, run)["recent"], shorter, rtol=0, atol=0)
