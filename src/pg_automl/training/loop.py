"""The one training loop. It maps runs' checkpoints to new ones, so it can be repeated."""

from __future__ import annotations

import contextlib
import time
import uuid
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from pg_automl.data.dataset import Dataset, Shard
from pg_automl.models import blobs
from pg_automl.search.jobs import Job, Position, Update
from pg_automl.search.plan import Plan
from pg_automl.training import phases
from pg_automl.training.evaluation import Evaluator
from pg_automl.training.learners import learner_of
from pg_automl.training.learners.base import Learner
from pg_automl.training.phases import Phase
from pg_automl.training.run import ActiveRun
from pg_automl.training.sampling import Memo

_CHECK_SECONDS = 0.05
"""A halt is noticed this soon, and asking at every step would slow small ones."""
_OVERRUN_SECONDS = 0.1
"""How far past its time a slice goes in the hope of a point where it can save."""
_WORK_PER_SETUP = 10
"""Loading and saving must stay a small part of the work, however large the models."""
_HURRIED_SECONDS = 0.1
"""What a halt leaves for each thing that a model cannot do without."""


@dataclass(frozen=True)
class TimeSlice:
    """Some runs' time on one segment. Their jobs are all at one position."""

    jobs: tuple[Job, ...]
    shards: Collection[int]
    """Those that this segment has; the slice ends when another is needed."""
    seconds: float
    elapsed: float = 0.0
    """The age of the search, for `Evaluation.seconds`."""
    scoring_from: int | None = None
    """The round is halted, so only get the weights scored: the shard to go on from."""
    cut_short_after: float | None = None
    """Seconds from now after which the rows scored so far must do."""
    name: str | None = None
    """Under which the loop may be parked. Without one it runs on until it can save."""


@dataclass(frozen=True)
class SliceResult:
    updates: tuple[Update, ...] = ()
    shard: int | None = None
    """The shard needed next, if any is."""
    parked: bool = False
    """Nothing was saved: the loop waits in the segment's memory for its next slice."""


class Loop:
    """Its work is a generator, so it can stop anywhere. Where it cannot save, as in the middle of
    scoring a shard, it is parked; if it is then lost, the last checkpoints give the same again."""

    slice: TimeSlice
    _began: float
    _halted: bool

    def __init__(
        self,
        plan: Plan,
        dataset: Dataset,
        time_slice: TimeSlice,
        check: Callable[[], object],
        memo: Memo | None = None,
        learner: type[Learner] | None = None,
    ) -> None:
        """`check` raises if the work is no longer wanted, and is true once the round is halted."""
        self._plan = plan
        self._dataset = dataset.for_fold(time_slice.jobs[0].split)
        self._check = check
        self._worked = 0.0
        """Seconds, in earlier slices."""
        self._setup: float | None = None
        """Seconds that it took to reach the first point where it could save."""
        self._needs: int | None = None
        self._begin(time_slice)
        self._job = time_slice.jobs[0]
        self._position = self._job.state.position
        learner = learner or learner_of(plan, self._job)
        self._learner = learner(plan, time_slice.jobs, self._dataset, memo or Memo())
        self._runs = self._learner.runs
        self._evaluator = Evaluator(self._dataset, self._learner)
        self._changed = True
        self._scored = False
        self._cut_short = False
        self._steps = self._work()

    def run(self) -> SliceResult:
        self._learner.hurried = self._halted
        checked = self._began
        deadline = self._began + self.slice.seconds + _OVERRUN_SECONDS
        for _ in self._steps:
            now = time.monotonic()
            if now > checked + _CHECK_SECONDS:
                checked = now
                if self._check() and not self._halted:
                    self.slice = replace(self.slice, seconds=0)
                    deadline = min(deadline, now + _OVERRUN_SECONDS)
            if now > deadline and self.slice.name:
                self._worked += now - self._began
                self._random_state = torch.get_rng_state()
                return SliceResult(parked=True)
        return SliceResult(tuple(map(self._update, self._runs)), self._needs)

    def resume(self, time_slice: TimeSlice) -> SliceResult:
        """Give a parked loop its next slice."""
        self._begin(time_slice)
        torch.set_rng_state(self._random_state)
        return self.run()

    def _begin(self, time_slice: TimeSlice) -> None:
        self.slice = time_slice
        self._began = time.monotonic()
        self._halted = time_slice.scoring_from is not None

    def _work(self) -> Iterator[None]:
        for run in self._runs:
            if run.job.state.checkpoint:
                self._restore(run, run.job.state.checkpoint)
            else:
                yield from self._learner.start(run) or ()
            yield
        if not (self._halted and self._job.state.checkpoint):
            yield from self._train()
        if self._halted:
            yield from self._score_halted()

    def _restore(self, run: ActiveRun, name: str) -> None:
        checkpoint = blobs.unpack("checkpoint", (self._dataset.folder / name).read_bytes())
        self._learner.restore(run, checkpoint)
        run.restore(checkpoint)

    def _program(self) -> list[Phase]:
        clock = self._position.clock + 1
        settings = self._runs[0].settings
        return self._learner.iteration(
            self._dataset.manifest, self._job, settings, clock, self._plan.frequency
        )

    def _train(self) -> Iterator[None]:
        """Until the round is over, or it is time to save."""
        moved = False
        while self._position.clock < self._job.stop:
            clock = self._position.clock + 1
            for phase in self._program()[self._position.phase :]:
                self._needs = phase.shard
                if phase.kind != "record" and (self._must_leave() or (moved and self._due())):
                    return
                moved = True
                if phase.kind != "train":
                    yield from self._evaluate(phase, clock, interim=False)
                else:
                    self._changed = True
                    self._scored = False
                    for step in self._learner.train(phase, clock, self._position.step):
                        if step is not None and self._due():
                            self._position = replace(self._position, step=step)
                            return
                        yield
                self._position = Position(clock - 1, self._position.phase + 1)
            self._position = Position(clock)
        self._needs = None

    def _must_leave(self) -> bool:
        """The next phase is for another segment, or for a cohort without a run that ended."""
        elsewhere = self._needs is not None and self._needs not in self.slice.shards
        return elsewhere or any(run.outcome for run in self._runs)

    def _due(self) -> bool:
        """Asked wherever the loop could save: whether it should."""
        worked = self._worked + time.monotonic() - self._began
        if self._setup is None:
            self._setup = worked
        if self._halted:
            return worked > self._setup + _HURRIED_SECONDS
        seconds = self.slice.seconds
        return not seconds or worked > max(seconds, _WORK_PER_SETUP * self._setup)

    def _score_halted(self) -> Iterator[None]:
        if not self.slice.scoring_from:
            for run in self._runs:
                run.clear_scores()
        clock = self._position.clock + (self._position != Position(self._position.clock))
        program = [] if self._scored else phases.scoring(self._dataset.manifest)
        for phase in program[self.slice.scoring_from :]:
            if phase.kind == "score" and self._out_of_time() and self._has_both_sides():
                self._cut_short = True
                continue
            self._needs = phase.shard
            if phase.shard is not None and phase.shard not in self.slice.shards:
                return
            yield from self._evaluate(phase, clock, interim=True)
        self._needs = None

    def _evaluate(self, phase: Phase, clock: int, interim: bool) -> Iterator[None]:
        if self._changed:
            self._learner.refresh()
            self._changed = False
        if phase.shard is None:
            self._record(phase, clock, interim)
        elif not all(run.final for run in self._runs):
            shard = self._dataset.shard(phase.shard)
            for side, units in self._evaluator.sides(shard, phase.shard, brief=interim).items():
                yield from self._score(shard, phase.shard, side, units)

    def _score(self, shard: Shard, index: int, side: str, units: np.ndarray) -> Iterator[None]:
        if self.slice.cut_short_after is not None:  # so that any first part is a fair sample
            units = np.random.default_rng(0).permutation(units)
        least = time.monotonic() + _HURRIED_SECONDS
        with contextlib.closing(self._evaluator.score(shard, index, side, units)) as batches:
            for _ in batches:
                if self._out_of_time() and time.monotonic() > least:
                    self._cut_short = True
                    return
                yield

    def _out_of_time(self) -> bool:
        after = self.slice.cut_short_after
        return after is not None and time.monotonic() >= self._began + after

    def _has_both_sides(self) -> bool:
        sums = self._runs[0].sums
        validates = self._dataset.manifest.validates(self._job.split)
        return bool(sums["training"] and (sums["validation"] or not validates))

    def _record(self, phase: Phase, clock: int, interim: bool) -> None:
        seconds = self.slice.elapsed + time.monotonic() - self._began
        for run in self._runs:
            if run.final:
                evaluation, held_out = run.final
                evaluation = replace(
                    evaluation,
                    clock=clock,
                    epoch=run.epoch,
                    listed=phase.listed,
                    seconds=seconds,
                )
                run.clear_scores()
            else:
                evaluation, held_out = self._evaluator.finish(run, clock, phase.listed, seconds)
            if self._learner.settled:
                run.final = evaluation, held_out
            run.record(evaluation, None if self._cut_short else held_out, interim)
        self._scored = True

    def _update(self, run: ActiveRun) -> Update:
        job = run.job
        size = max(run.member.size() * 4 / 1024, job.state.kibibytes or 0)
        state = replace(
            job.state,
            position=self._position,
            checkpoint=None,
            outcome=run.outcome,
            error=run.error,
            kibibytes=size,
        )
        if self._halted:
            carries_on = self._needs is not None
        else:
            carries_on = self._position.clock < job.created + job.max_iterations
        if carries_on and not run.outcome:
            checkpoint = self._learner.checkpoint(run) | run.checkpoint()
            state = replace(state, checkpoint=self._write(checkpoint))
        kept = run.kept
        if kept:
            tree = {"weights": kept.weights, "recent": run.recent, "held_out": kept.held_out}
            state = replace(state, kept=kept.evaluation, weights=self._write(tree))
        history = tuple(replace(evaluation, confusion=None) for evaluation in run.evaluations)
        return Update(job.key, job.run, state, history)

    def _write(self, tree: dict[str, Any]) -> str:
        name = uuid.uuid4().hex
        (self._dataset.folder / name).write_bytes(blobs.pack(tree))
        return name
