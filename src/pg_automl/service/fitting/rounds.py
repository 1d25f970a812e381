"""A round of training, as work for the dispatcher."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from pg_automl.common.errors import AutomlError
from pg_automl.search.jobs import Job, Position, Update
from pg_automl.search.plan import Plan
from pg_automl.service.cluster import segment
from pg_automl.service.cluster.proxy import Task
from pg_automl.service.cluster.workload import Work, Workload
from pg_automl.training import phases
from pg_automl.training.grouping import Grouper
from pg_automl.training.loop import SliceResult, TimeSlice


class Training:
    """Turns one fit's jobs into work. Its workload's news are `Update`s."""

    def __init__(self, plan: Plan, workload: Workload) -> None:
        self.plan, self.workload = plan, workload
        self.grouper = Grouper(plan, workload.manifest, workload.gpus)
        self.began = time.monotonic()
        self.halting = False

    def start(self, jobs: Sequence[Job], elapsed: float) -> list[Work]:
        self.began, self.halting = time.monotonic() - elapsed, False
        buildable = []
        for job in jobs:
            try:
                self.grouper.shape(job)
                buildable.append(job)
            except Exception as error:
                known = isinstance(error, AutomlError)
                self.fail(job, str(error) if known else f"{type(error).__name__}: {error}")
        work: list[Work] = []
        for cohort in self.grouper.cohorts(buildable):
            # Members are at one position, unless a fault split them before an interruption.
            together: dict[Position, list[Job]] = defaultdict(list)
            for job in (job for job in cohort if job.outstanding):
                together[job.state.position].append(job)
            work += [CohortWork(self, part) for part in together.values()]
        return work

    def halt(self) -> None:
        """Train no further, but score what has been trained since its last score."""
        self.halting = True
        cohorts = [work for work in self.workload.pending if isinstance(work, CohortWork)]
        self.workload.pending = [work for work in self.workload.pending if work not in cohorts]
        self.workload.pending += [work for c in cohorts for work in self.carry_on(c.jobs)]

    def carry_on(self, jobs: Sequence[Job], shard: int | None = None) -> list[Work]:
        if not jobs:
            return []
        if not self.halting:
            return [CohortWork(self, jobs, shard)]
        position, kept = jobs[0].state.position, jobs[0].state.kept
        scored = kept and Position(kept.clock) == position
        untrained = position == Position(max(jobs[0].start, jobs[0].created))
        return [] if scored or untrained else [FinalScoring(self, jobs)]

    def fail(self, job: Job, reason: str) -> None:
        if job.outstanding:
            state = replace(job.state, outcome="failed", error=reason, checkpoint=None)
            self.workload.news.append(Update(job.key, job.run, state))

    def task(self, time_slice: TimeSlice) -> Task:
        names = (job.state.checkpoint or job.initial for job in time_slice.jobs)
        time_slice = replace(time_slice, elapsed=time.monotonic() - self.began)

        def written(report: SliceResult) -> Iterator[str]:
            for job, update in zip(time_slice.jobs, report.updates, strict=True):
                new = {update.state.checkpoint, update.state.weights} - {job.state.weights}
                yield from filter(None, new)

        return Task(segment.train, (time_slice,), list(filter(None, names)), written)


class CohortWork(Work):
    def __init__(self, training: Training, jobs: Sequence[Job], shard: int | None = None) -> None:
        self._training, self.jobs = training, tuple(jobs)
        first, position = jobs[0], jobs[0].state.position
        if shard is None:
            program = phases.iteration(
                training.workload.manifest, first, first.config.settings(), position.clock + 1,
                training.plan.frequency,
            )  # fmt: skip
            shard = next((v.shard for v in program[position.phase :] if v.shard is not None), 0)
        self.shard = shard
        seconds = training.grouper.shape(first).seconds(len(jobs))
        self.remaining = seconds * (first.stop - position.clock)

    def task(self, shards: Collection[int], seconds: float) -> Task:
        return self._training.task(TimeSlice(self.jobs, shards, seconds))

    def finished(self, result: SliceResult) -> list[Work]:
        self._training.workload.news += result.updates
        alive = [job for job in _advanced(self.jobs, result) if job.outstanding]
        return self._training.carry_on(alive, result.shard)

    def failed(self, reason: str) -> list[Work]:
        """Halving cures a lack of memory, and finds a member that is at fault."""
        if len(self.jobs) == 1:
            self._training.fail(self.jobs[0], reason)
            return []
        middle, carry_on = len(self.jobs) // 2, self._training.carry_on
        return carry_on(self.jobs[:middle], self.shard) + carry_on(self.jobs[middle:], self.shard)

    def crashed(self, reason: str) -> list[Work]:
        # Once may be chance, and a cohort that stays whole gives the very same results.
        if len(self.jobs) > 1 and self.crashes:
            return self.failed(reason)
        return super().crashed(reason)


class FinalScoring(Work):
    """Scores a halted cohort's weights. Its checkpoints stay as they are, for resuming."""

    def __init__(self, training: Training, jobs: Sequence[Job]) -> None:
        self._training, self._halted, self._jobs, self.shard = training, jobs, tuple(jobs), 0

    def task(self, shards: Collection[int], seconds: float) -> Task:
        return self._training.task(TimeSlice(self._jobs, shards, seconds, scoring_from=self.shard))

    def finished(self, result: SliceResult) -> list[Work]:
        self._jobs = _advanced(self._jobs, result)
        if result.shard is not None:
            self.shard = result.shard
            return [self]
        for job, scored in zip(self._halted, self._jobs, strict=True):
            state = replace(job.state, kept=scored.state.kept, weights=scored.state.weights)
            self._training.workload.news.append(Update(job.key, job.run, state))
        return []

    def failed(self, reason: str) -> list[Work]:
        return []  # the runs keep their earlier scores


def _advanced(jobs: Sequence[Job], report: SliceResult) -> tuple[Job, ...]:
    return tuple(replace(j, state=u.state) for j, u in zip(jobs, report.updates, strict=True))
