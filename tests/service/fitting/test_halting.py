"""What a halt does to a round, with the test in the dispatcher's place."""

from dataclasses import replace

import pytest

from pg_automl.scoring.functions import CustomFunctions
from pg_automl.service.cluster import segment
from pg_automl.service.cluster.workload import Workload
from pg_automl.service.fitting.rounds import Training
from pg_automl.service.store import Store
from tests.support.recipes import classes_rig
from tests.support.training import Rig, config, tones


class Round:
    """Each configuration is a trial of two runs, in cohorts of one."""

    def __init__(self, rig, configs):
        plan, store = replace(rig.plan, cohort_bytes=1), Store(rig.dataset.folder)
        store.folder = rig.dataset.folder
        self.workload = Workload(store, rig.manifest, plan, False, [])
        self.training = Training(plan, self.workload)
        self.context = segment.Context(rig.dataset, plan, CustomFunctions({}))
        runs = rig.start(configs, max_iterations=1000)
        jobs = [replace(run.job, run=index, stop=1000) for run in runs for index in range(2)]
        self.workload.pending += self.training.start(jobs, 0.0)

    def run(self, work, seconds=0):
        self.workload.pending.remove(work)
        task = work.task([work.shard], seconds)
        self.workload.pending += work.finished(task.function(self.context, *task.arguments))

    def train_all_a_little(self):
        while new := [work for work in self.workload.pending if not work.jobs[0].state.checkpoint]:
            self.run(new[0])

    def halt(self, grace):
        """The states of the runs that have a score, once nothing is left to do."""
        self.training.halt()
        self.training.deadline += grace
        while self.workload.pending:
            self.run(max(self.workload.pending, key=lambda w: (w.parked, w.remaining)), 1)
        return {(u.key, u.run): u.state for u in self.workload.news if u.state.kept}


@pytest.fixture
def rig(tmp_path):
    return classes_rig(tmp_path, shard_bytes=4500)


def test_half_trained_runs_are_scored_and_keep_their_checkpoints(rig):
    going = Round(rig, [config()] * 3)
    going.train_all_a_little()
    before = {(u.key, u.run): u.state for u in going.workload.news}
    scored = going.halt(grace=1000)
    assert scored.keys() == before.keys() and len(scored) == 6
    for run, state in scored.items():
        assert replace(state, kept=None, weights=None) == before[run]


@pytest.mark.parametrize("trained", [False, True])
def test_out_of_time_one_whole_trial_gets_a_score_and_no_other(rig, trained):
    going = Round(rig, [config()] * 10)
    if trained:
        going.train_all_a_little()
    scored = going.halt(grace=-1000)
    assert scored.keys() == {(1, 0), (1, 1)}
    assert all(state.kept.epoch > 0 and state.kept.validation for state in scored.values())


def test_a_halt_passes_over_a_trial_that_diverges(rig):
    scored = Round(rig, [config("SGD", lr=1e38), config()]).halt(grace=-1000)
    assert {run for run in scored if run[0] == 2} == {(2, 0), (2, 1)}


def test_a_hurried_bank_leaves_nothing_for_a_resumed_search_to_build_on(tmp_path):
    rig = Rig(tmp_path, *tones(150), family="signal_net", shard_bytes=20_000)
    scored = Round(rig, [config(model={"preset": "bank", "bank_filters": 16})]).halt(grace=-1000)
    assert len(scored) == 2
    for state in scored.values():
        assert state.kept.validation["loss"] < 0.4
        assert (state.checkpoint, state.position.clock) == (None, 0)
