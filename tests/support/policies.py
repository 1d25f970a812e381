"""Run a policy without training: a trial's loss is a function of its configuration.

search = Search("hyperband", "R=9", loss=lambda job: job.config.model["x"]).run()
search.ledger, search.rounds, search.work
"""

import json
import math
from dataclasses import replace

from pg_automl.common import serial
from pg_automl.common.layout import Layout
from pg_automl.hyperparameters.literals import parse_assignments
from pg_automl.hyperparameters.space import Arm, Dimension, Space
from pg_automl.search.jobs import Blend, Evaluation, Position, RunState, Update
from pg_automl.search.ledger import Ledger
from pg_automl.search.plan import Plan
from pg_automl.search.policies import ending, policy_type
from pg_automl.search.policies.steps import AddTrial, Close, Overlap, Propose, Round, Weigh
from pg_automl.search.trial import Trial
from pg_automl.service.fitting import samplers


def between(name, low=0.0, high=1.0, scale="linear", group="model"):
    return Dimension(group, name, (), scale, low, high, type(low) is int)


def among(name, *choices, group="model"):
    return Dimension(group, name, choices)


def space_of(*dimensions):
    return Space((Arm(None, dimensions),))


def own_x(job):
    return job.config.model["x"]


class Search:
    soonest = staticmethod(lambda rounds: rounds[0])

    def __init__(
        self, method, params="", *, loss=own_x, space=None, seed=0, weights=None, gain=0.1, **plan
    ):
        """A loss of NaN diverges. An ensemble has `weights`, and beats the best trial by `gain`."""
        self._weights, self._gain = weights, gain
        search = policy_type(method).resolve(parse_assignments("automl_params", params))
        plan |= {"method": method, "search": search, "space": space or space_of(between("x"))}
        self.ledger, self._loss = Ledger(Plan(seed, Layout((), ()), **plan)), loss
        self.rounds, self.work = [], 0

    @property
    def policy(self):
        return policy_type(self.ledger.plan.method)(self.ledger.plan)

    @property
    def trials(self):
        return self.ledger.of_kind("trial")

    def run(self, rounds=math.inf, forgetful=False):
        """A `forgetful` search is read back from JSON before each step, as if resumed."""
        while len(self.rounds) < rounds:
            if forgetful:
                stored = json.loads(json.dumps(serial.dump(list(self.ledger.trials.values()))))
                self.ledger = Ledger(self.ledger.plan, serial.load(list[Trial], stored))
            step = self.next_step()
            if step is None:
                break
            self.take(step)
        return self

    def next_step(self):
        refit = self.ledger.plan.search.get("refit")
        return self.policy.explore(self.ledger) or ending.next_step(self.ledger, refit)

    def take(self, step):
        ledger = self.ledger
        match step:
            case Propose(count, sampler):
                space = ledger.plan.space
                step.add(ledger, lambda seen, s: samplers.propose(space, seen, sampler, count, s))
            case AddTrial(trial):
                ledger.add(trial)
            case Close(trials, status):
                for trial in trials:
                    ledger.close(trial, status)
            case Weigh(finalists):
                weights = self._weights or [1 / len(finalists)] * len(finalists)
                loss = ledger.score(finalists[0]) - self._gain
                step.add(ledger, Blend(tuple(weights), 1.0, Evaluation(0, 0, {}, {"loss": loss})))
            case Round():
                self._train(step)
            case Overlap(rounds):
                self._overlap(rounds)

    def _overlap(self, rounds):
        """Sends all, and ends the one that `soonest` picks."""
        sent = [replace(step, entrants=[entrant]) for step in rounds for entrant in step.entrants]
        for step in sent:
            ((trial, i),) = step.entrants
            self.ledger.send(trial, step.stop, i)
        self._train(self.soonest(sent))

    def _train(self, step):
        self.rounds.append(step)
        for trial, i in step.entrants:
            self.ledger.send(trial, step.stop, i)
        jobs = [job for trial, _ in step.entrants for job in trial.jobs(step.start)]
        for job in (job for job in jobs if job.outstanding):
            self.work += job.stop - job.state.position.clock
            loss, name = self._loss(job), f"{job.key}.{job.run}.{job.stop}"
            scores = {"loss": loss, "accuracy": -loss}
            scored = Evaluation(job.stop, job.stop - job.created, scores, scores)
            state = RunState(Position(job.stop), name, name, scored)
            if math.isnan(loss):
                state = replace(job.state, outcome="diverged", error="the loss is NaN")
            self.ledger.record(Update(job.key, job.run, state, (scored,)))
            for trial in step.outranked(self.ledger):
                self.ledger.close(trial, "pruned")
