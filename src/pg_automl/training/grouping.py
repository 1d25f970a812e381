"""Cutting a round's jobs into cohorts. This follows from the plan, never from timing."""

from __future__ import annotations

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from pg_automl.data.shards import Manifest
from pg_automl.hyperparameters.config import Architecture
from pg_automl.hyperparameters.keys import COMPILE, FIT
from pg_automl.hyperparameters.optimizers import searches_lines
from pg_automl.models.registry import family_named
from pg_automl.search.jobs import Job
from pg_automl.search.plan import Plan
from pg_automl.training.building import check_size, outline, size_of
from pg_automl.training.phases import batch_size, check_length, checks, epoch_steps

# A rough model of one segment. It only has to order cohorts and say when a cut is worth it.
_STEP_SECONDS = 150e-6
_MEMBER_STEP_SECONDS = 25e-6
_READ_SECONDS = 1e-9
_MULTIPLY_ADD_SECONDS, _GPU_MULTIPLY_ADD_SECONDS = 1e-10, 1e-12
_RAGGED_SHARE = 0.25
_CUTS_PER_SEGMENT = 4
_COPIES = 6
"""Of its weights that a member needs: themselves, two gradients, two moments and the best."""
_ACTIVATIONS_PER_ROOT = 4
"""A dense network of n weights keeps about this many times sqrt(n) values for each row."""


@dataclass(frozen=True)
class Shape:
    """What jobs that may share a cohort have in common."""

    widest: int
    shared_seconds: float
    member_seconds: float

    def seconds(self, members: int) -> float:
        """For one iteration."""
        return self.shared_seconds + members * self.member_seconds


class Grouper:
    def __init__(self, plan: Plan, manifest: Manifest, gpus: bool) -> None:
        self._plan, self._manifest, self._schema = plan, manifest, manifest.encoder.schema
        self._multiply_add = _GPU_MULTIPLY_ADD_SECONDS if gpus else _MULTIPLY_ADD_SECONDS
        self._shapes: dict[str, Shape] = {}

    def shape(self, job: Job) -> Shape:
        """Raises if the job's network cannot be built."""
        key = self._key(job)
        if key not in self._shapes:
            self._shapes[key] = self._measure(job, self._plan.architecture(job.config))
        return self._shapes[key]

    def cohorts(self, jobs: Sequence[Job]) -> list[list[Job]]:
        groups: dict[str, list[Job]] = defaultdict(list)
        for job in sorted(jobs, key=lambda job: (job.key, job.run)):
            groups[self._key(job)].append(job)
        shapes = {key: self.shape(group[0]) for key, group in groups.items()}
        cuts = {key: math.ceil(len(groups[key]) / shape.widest) for key, shape in shapes.items()}

        def longest(key: str) -> float:
            return shapes[key].seconds(math.ceil(len(groups[key]) / cuts[key]))

        def total() -> float:
            return sum(
                cuts[key] * shape.shared_seconds + len(groups[key]) * shape.member_seconds
                for key, shape in shapes.items()
            )

        def span() -> float:
            """Cohorts take turns, so a round lasts as long as its longest or its fair share. It
            also starts and ends raggedly, the more so where they hop."""
            fair, most = total() / parallelism, max(map(longest, groups))
            return max(fair, most) + _RAGGED_SHARE * most * (parallelism > 1)

        parallelism = self._plan.parallelism
        best, best_cuts = span() if groups else 0, dict(cuts)
        for _ in range(_CUTS_PER_SEGMENT * parallelism if groups else 0):
            key = max(groups, key=longest)
            if cuts[key] == len(groups[key]):
                break
            cuts[key] += 1
            if span() < 0.97 * best:
                best, best_cuts = span(), dict(cuts)
        return [
            group[i :: best_cuts[k]] for k, group in groups.items() for i in range(best_cuts[k])
        ]

    def _key(self, job: Job) -> str:
        architecture = self._plan.architecture(job.config)
        family, keys = family_named(architecture.family), COMPILE | FIT
        own = {name for name, parameter in family.parameters.items() if parameter.per_member}
        model = {k: v for k, v in family.resolve(architecture.params).items() if k not in own}
        settings = job.config.settings()
        shared = {k: v for k, v in settings.items() if not keys[k].per_member}
        rhythm = checks(settings), searches_lines(settings["optimizer"])
        return json.dumps([architecture.family, model, shared, rhythm, job.split], sort_keys=True)

    def _measure(self, job: Job, architecture: Architecture) -> Shape:
        family, settings = family_named(architecture.family), job.config.settings()
        params, size = (
            family.resolve(architecture.params),
            size_of(outline(architecture, self._schema)),
        )
        check_size(size)
        check_length(self._manifest, job.split, settings)
        rows = min(batch_size(settings), self._schema.rows)
        member_bytes = 4 * (_COPIES * size + _ACTIVATIONS_PER_ROOT * rows * math.sqrt(size)) + 1
        stacks = family.stack_type(params, self._schema) is not None
        stacks &= not searches_lines(settings["optimizer"])
        steps = epoch_steps(self._manifest, job.split, settings) * settings["epochs"]
        work = (rows * (family.cost(params, self._schema) or size) + 10 * size) * self._multiply_add
        shared = _STEP_SECONDS + rows * self._schema.row_values * _READ_SECONDS
        return Shape(
            max(int(self._plan.cohort_bytes // member_bytes), 1) if stacks else 1,
            steps * shared,
            steps * (_MEMBER_STEP_SECONDS + work),
        )
