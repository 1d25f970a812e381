"""A round of training, as work for the dispatcher."""

from __future__ import annotations

import math
import time
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from pg_automl.common.errors import AutomlError
from pg_automl.search.jobs import Job, Position, RunState, Update
from pg_automl.search.plan import Plan
from pg_automl.service.cluster import data_parallel_worker, segment
from pg_automl.service.cluster.proxy import DaskTask
from pg_automl.service.cluster.workload import Work, Workload
from pg_automl.training.grouping import Grouper
from pg_automl.training.learners import learner_of
from pg_automl.training.loop import SliceResult, TimeSlice

_GRACE_SHARE = 0.1
_LEAST_GRACE_SECONDS = 1.0
_MOST_GRACE_SECONDS = 5.0
"""The time that a halt leaves for scoring, as a share of the search's age."""
_HALTED_SLICE_SECONDS = 0.2
"""Short, so that the grace is not overrun by much."""


class Training:
    """Turns one fit's jobs into work. Its workload's news are `Update`s."""

    def __init__(self, plan: Plan, workload: Workload) -> None:
        self.plan = plan
        self.workload = workload
        self.grouper = Grouper(plan, workload.manifest, workload.gpus)
        self.began = time.monotonic()
        self.halting = False
        self.deadline = math.inf
        """Of a halted round's scoring."""
        self._states: dict[int, dict[int, RunState]] = defaultdict(dict)
        """By trial and run, the latest that this service has seen."""
        self._waiting: list[FinalScoring] = []
        """What a halt has set aside, should the trial that it relies on fail."""

    def start(self, jobs: Sequence[Job], elapsed: float) -> list[Work]:
        self.began = time.monotonic() - elapsed
        self.halting = False
        self._waiting = []
        (self.workload.store.folder / segment.HALT).unlink(missing_ok=True)
        trainable = []
        for job in jobs:
            self._states[job.key][job.run] = job.state
            try:
                self.grouper.cost(job)
                trainable.append(job)
            except Exception as error:
                known = isinstance(error, AutomlError)
                self.fail(job, str(error) if known else f"{type(error).__name__}: {error}")
        work: list[Work] = []
        for cohort in self.grouper.cohorts(trainable):
            # Members are at one position, unless a fault split them before an interruption.
            together: dict[Position, list[Job]] = defaultdict(list)
            for job in (job for job in cohort if job.outstanding):
                together[job.state.position].append(job)
            work += [CohortWork(self, part) for part in together.values()]
        return work

    def halt(self) -> None:
        """Train no further. For a short grace, score what has been trained since its last score;
        and if no trial has a score, hurry one to it, however long that takes."""
        now = time.monotonic()
        self.halting = True
        grace = min(
            max(_GRACE_SHARE * (now - self.began), _LEAST_GRACE_SECONDS), _MOST_GRACE_SECONDS
        )
        self.deadline = now + grace
        (self.workload.store.folder / segment.HALT).touch()
        self._review()

    def _review(self) -> None:
        """Leave pending only what is still worth doing in a halted round."""
        pending = self.workload.pending
        for work in pending:
            if isinstance(work, CohortWork):
                self._waiting.append(FinalScoring(work))
            elif isinstance(work, FinalScoring):
                self._waiting.append(work)
        pending[:] = [work for work in pending if not isinstance(work, RunsWork)]
        needed = self._last_resort()
        late = time.monotonic() > self.deadline
        for work in list(self._waiting):
            work.needed = any(job.key == needed and not job.state.kept for job in work.jobs)
            if work.needed or (work.worthwhile and not late):
                # Whole trials first: one that lacks a run's score has none.
                work.remaining = 0 if work.needed else -work.jobs[0].key
                self._waiting.remove(work)
                pending.append(work)

    def follow(self, work: Sequence[Work]) -> list[Work]:
        """Return the work that a task's end gives the dispatcher."""
        if not self.halting:
            return list(work)
        if any(isinstance(each, CohortWork) for each in work):  # another host ran out its slice
            self.deadline = max(self.deadline, time.monotonic() + _LEAST_GRACE_SECONDS / 2)
        self.workload.pending += work
        self._review()
        return []

    def report(self, update: Update) -> None:
        self._states[update.key][update.run] = update.state
        self.workload.news.append(update)

    def fail(self, job: Job, reason: str) -> None:
        if job.outstanding:
            state = replace(job.state, outcome="failed", error=reason, checkpoint=None)
            self.report(Update(job.key, job.run, state))

    def give_up(self, key: int) -> None:
        """Note that a halt cannot rely on this trial."""
        self._states[key][-1] = RunState(outcome="failed")

    def _last_resort(self) -> int | None:
        """Return the trial that is nearest to a score, unless some trial has one already."""
        ruined = ("failed", "diverged")
        sound = {
            key: runs.values()
            for key, runs in self._states.items()
            if not any(state.outcome in ruined for state in runs.values())
        }
        if any(all(state.kept for state in states) for states in sound.values()):
            return None
        begun = {work.jobs[0].key for work in self._waiting if work.parked}

        def nearness(key: int) -> tuple[int, bool, int]:
            return sum(2 if s.kept else bool(s.checkpoint) for s in sound[key]), key in begun, -key

        return max(sound, key=nearness, default=None)


class RunsWork(Work):
    """Slices of some runs that share a learner."""

    def __init__(self, training: Training, jobs: Sequence[Job]) -> None:
        self.training = training
        self.jobs = tuple(jobs)
        self.name = uuid.uuid4().hex
        self.learner = learner_of(training.plan, jobs[0])
        self.uses_gpu = self.learner.uses_gpu

    def _task(self, time_slice: TimeSlice) -> DaskTask:
        training = self.training
        jobs = self.jobs
        time_slice = replace(time_slice, elapsed=time.monotonic() - training.began, name=self.name)
        inputs = list(filter(None, (job.state.checkpoint or job.initial for job in jobs)))

        def written(result: SliceResult) -> Iterator[str]:
            for job, update in zip(jobs, result.updates, strict=False):
                new = {update.state.checkpoint, update.state.weights} - {job.state.weights}
                yield from filter(None, new)

        shards = self.learner.reads(training.workload.manifest, jobs[0])
        return DaskTask(segment.train, (time_slice,), inputs, written, shards)

    def _advanced(self, result: SliceResult) -> tuple[Job, ...]:
        pairs = zip(self.jobs, result.updates, strict=True)
        return tuple(replace(job, state=update.state) for job, update in pairs)


class CohortWork(RunsWork):
    def __init__(self, training: Training, jobs: Sequence[Job]) -> None:
        super().__init__(training, jobs)
        first = jobs[0]
        position = jobs[0].state.position
        program = self.learner.iteration(
            training.workload.manifest,
            first,
            first.config.settings(),
            position.clock + 1,
            training.plan.frequency,
        )
        self._seconds = 0.0
        self._sent = 0.0
        self.shard = next((phase.shard for phase in program[position.phase :]), None)
        seconds = training.grouper.cost(first).seconds(len(jobs))
        self.remaining = seconds * (first.stop - position.clock)
        if self.learner.data_parallel:
            self.team = first.config.settings()["data_parallel"]

    def task(self, shards: Collection[int], seconds: float) -> DaskTask:
        self._sent = time.monotonic()
        task = self._task(TimeSlice(self.jobs, shards, seconds))
        if self.team == 1:
            return task
        # Every member reads every shard. Nothing is parked, since the next team may be another.
        everything = range(len(self.training.workload.manifest.shards))
        time_slice = replace(task.arguments[0], shards=everything, name=None)
        return replace(
            task, function=data_parallel_worker.train, arguments=(time_slice,), shards=everything
        )

    def finished(self, result: SliceResult) -> list[Work]:
        self._seconds += time.monotonic() - self._sent
        if result.parked:
            self.parked = True
            return self.training.follow([self])
        result = replace(result, updates=tuple(map(self._timed, result.updates)))
        for update in result.updates:
            self.training.report(update)
        return self._carry_on([job for job in self._advanced(result) if job.outstanding])

    def _timed(self, update: Update) -> Update:
        state = replace(update.state, seconds=update.state.seconds + self._seconds)
        return replace(update, state=state)

    def failed(self, reason: str) -> list[Work]:
        """Halving cures a lack of memory, and finds a member that is at fault."""
        if len(self.jobs) == 1:
            self.training.fail(self.jobs[0], reason)
            return self._carry_on()
        middle = len(self.jobs) // 2
        return self._carry_on(self.jobs[:middle], self.jobs[middle:])

    def crashed(self, reason: str) -> list[Work]:
        # Once may be chance, and a cohort that stays whole gives the very same results.
        if len(self.jobs) > 1 and self.crashes:
            return self.failed(reason)
        return self.training.follow(super().crashed(reason))

    def _carry_on(self, *cohorts: Sequence[Job]) -> list[Work]:
        return self.training.follow([CohortWork(self.training, jobs) for jobs in cohorts if jobs])


class FinalScoring(RunsWork):
    """Scores a halted cohort's weights. Its checkpoints stay as they are, for resuming."""

    needed = False
    """The fit will have no model without it."""

    def __init__(self, halted: CohortWork) -> None:
        super().__init__(halted.training, halted.jobs)
        self._halted = halted.jobs
        self._from = 0
        self.name = halted.name
        self.parked = halted.parked
        self.segment = halted.segment
        self.shard = 0 if self.jobs[0].state.checkpoint else halted.shard

    @property
    def worthwhile(self) -> bool:
        """Whether it has trained in this round, since its last score."""
        first = self._halted[0]
        position = first.state.position
        kept = first.state.kept
        scored = kept and Position(kept.clock) == position
        untrained = position == Position(max(first.start, first.created))
        return self.parked or self.jobs is not self._halted or not (scored or untrained)

    def task(self, shards: Collection[int], seconds: float) -> DaskTask:
        left = max(self.training.deadline - time.monotonic(), 0) if self.needed else None
        seconds = min(seconds, _HALTED_SLICE_SECONDS)
        return self._task(
            TimeSlice(self.jobs, shards, seconds, scoring_from=self._from, cut_short_after=left)
        )

    def finished(self, result: SliceResult) -> list[Work]:
        self.parked = result.parked
        if result.parked:
            return self.training.follow([self])
        self.jobs = self._advanced(result)
        if result.shard is not None and not any(job.state.outcome for job in self.jobs):
            self.shard = self._from = result.shard
            return self.training.follow([self])
        for job, scored in zip(self._halted, self.jobs, strict=True):
            new = scored.state
            state = replace(job.state, kept=new.kept, weights=new.weights, kibibytes=new.kibibytes)
            self.training.report(Update(job.key, job.run, state))
            if not state.kept:
                self.training.give_up(job.key)
        return self.training.follow([])

    def failed(self, reason: str) -> list[Work]:
        """Runs that have earlier scores keep them."""
        for job in (job for job in self._halted if not job.state.kept):
            self.training.give_up(job.key)
        return self.training.follow([])
