"""Cutting a round's jobs into cohorts. This follows from the plan, never from timing."""

from __future__ import annotations

import heapq
import json
import math
from collections import defaultdict
from collections.abc import Sequence

from pg_automl.data.shards import Manifest
from pg_automl.hyperparameters.config import Config
from pg_automl.hyperparameters.keys import COMPILE, FIT
from pg_automl.hyperparameters.optimizers import searches_lines
from pg_automl.models.registry import family_named
from pg_automl.search.jobs import Job
from pg_automl.search.plan import Plan
from pg_automl.training.learners import learner_of
from pg_automl.training.learners.base import Cost
from pg_automl.training.phases import checks

_RAGGED_SHARE = 0.25
"""Segments do not end together, and idle for about this share of the longest cohort."""
_TASK_SECONDS = 0.02
"""Each cohort costs a round trip to a segment, and the setting up of its learner."""
_CUTS_PER_SEGMENT = 4
"""This bounds the search for a good cut."""


class Grouper:
    def __init__(self, plan: Plan, manifest: Manifest, gpus: bool) -> None:
        self._plan = plan
        self._manifest = manifest
        self._gpus = gpus
        self._costs: dict[str, Cost] = {}
        self._shapes: dict[str, str] = {}
        """By a configuration's identity: what it must share with the others of its cohort."""

    def cost(self, job: Job) -> Cost:
        """Return the cost of an iteration, or raise if the job cannot be trained."""
        key = f"{self._shape(job.config)} {job.split}"
        if key not in self._costs:
            learner = learner_of(self._plan, job)
            gpus = self._gpus and learner.uses_gpu
            self._costs[key] = learner.cost(self._plan, job, self._manifest, gpus)
        return self._costs[key]

    def cohorts(self, jobs: Sequence[Job]) -> list[list[Job]]:
        groups: dict[str, list[Job]] = defaultdict(list)
        for job in sorted(jobs, key=lambda job: (job.key, job.run)):
            groups[f"{self._shape(job.config)} {job.split} {job.start} {job.stop}"].append(job)
        costs = {key: self.cost(group[0]) for key, group in groups.items()}
        cuts = {key: math.ceil(len(groups[key]) / cost.widest) for key, cost in costs.items()}

        def seconds(key: str, runs: int) -> float:
            job = groups[key][0]
            return _TASK_SECONDS + (job.stop - job.start) * costs[key].seconds(runs)

        def longest(key: str) -> float:
            return seconds(key, math.ceil(len(groups[key]) / cuts[key]))

        def span() -> float:
            lengths = [
                seconds(key, len(group[first :: cuts[key]]))
                for key, group in groups.items()
                for first in range(cuts[key])
            ]
            return _span(lengths, parallelism)

        parallelism = self._plan.parallelism
        best = span() if groups else 0
        best_cuts = dict(cuts)
        for _ in range(_CUTS_PER_SEGMENT * parallelism if groups else 0):
            key = max(groups, key=longest)
            if cuts[key] == len(groups[key]):
                break
            cuts[key] += 1
            if span() < 0.97 * best:
                best = span()
                best_cuts = dict(cuts)
        return [
            group[i :: best_cuts[k]] for k, group in groups.items() for i in range(best_cuts[k])
        ]

    def _shape(self, config: Config) -> str:
        identity = config.identity()
        if identity in self._shapes:
            return self._shapes[identity]
        architecture = self._plan.architecture(config)
        family = family_named(architecture.family)
        keys = COMPILE | FIT
        own = {name for name, parameter in family.parameters.items() if parameter.per_member}
        model = {k: v for k, v in family.resolve(architecture.params).items() if k not in own}
        settings = config.settings()
        shared = {k: v for k, v in settings.items() if not keys[k].per_member}
        rhythm = checks(settings), searches_lines(settings["optimizer"])
        shape = json.dumps([architecture.family, model, shared, rhythm], sort_keys=True)
        return self._shapes.setdefault(identity, shape)


def _span(lengths: Sequence[float], segments: int) -> float:
    """Return how long a round takes, if each free segment takes the longest cohort that is left.

    Estimates are rough and cohorts may hop, so a round also starts and ends raggedly.
    """
    ends = [0.0] * segments
    for length in sorted(lengths, reverse=True):
        heapq.heapreplace(ends, ends[0] + length)
    return max(ends) + (_RAGGED_SHARE * max(lengths) if segments > 1 else 0)
