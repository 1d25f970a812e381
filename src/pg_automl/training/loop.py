"""The one training loop. It maps a cohort's checkpoints to new ones, so it can be repeated."""

from __future__ import annotations

import time
import uuid
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from pg_automl.common.seeds import derive
from pg_automl.data.dataset import Dataset
from pg_automl.models.batch import Batch
from pg_automl.search.jobs import Job, Position, Update
from pg_automl.search.plan import Plan
from pg_automl.training import blobs, phases
from pg_automl.training.building import size_of
from pg_automl.training.cohort import Cohort
from pg_automl.training.member import Member
from pg_automl.training.phases import Phase
from pg_automl.training.recipes.classes import balanced_draw

_CHECK_SECONDS = 0.05


@dataclass(frozen=True)
class TimeSlice:
    """A cohort's time on one segment. Its jobs are all at one position."""

    jobs: tuple[Job, ...]
    shards: Collection[int]
    """Those that this segment has; the slice ends when another is needed."""
    seconds: float
    elapsed: float = 0.0
    """The age of the search, for `Evaluation.seconds`."""
    scoring_from: int | None = None
    """To score the weights as they are and train no further: the shard to go on from."""


@dataclass(frozen=True)
class SliceResult:
    updates: tuple[Update, ...]
    shard: int | None
    """The shard needed next; None when the round, or the scoring_from, is over."""


class Loop:
    def __init__(
        self, plan: Plan, dataset: Dataset, time_slice: TimeSlice, check: Callable[[], None]
    ) -> None:
        """`check` raises if the work is no longer wanted."""
        self._plan, self._dataset, self._slice, self._check = plan, dataset, time_slice, check
        self._started = self._checked = time.monotonic()
        self._job = time_slice.jobs[0]
        self._position = self._job.state.position
        self.cohort = Cohort(plan, time_slice.jobs, dataset)
        for member in self.cohort.members:
            self._restore(member)
        # Loading and saving must stay a small part of a slice, however large the models.
        loaded = time.monotonic()
        self._deadline = loaded + max(
            time_slice.seconds, 10 * (loaded - self._started) * bool(time_slice.seconds)
        )

    def run(self) -> SliceResult:
        shard = self._train() if self._slice.scoring_from is None else self._score_only()
        return SliceResult(tuple(map(self._update, self.cohort.members)), shard)

    def _train(self) -> int | None:
        moved = False
        while self._position.clock < self._job.stop:
            clock = self._position.clock + 1
            program = phases.iteration(
                self._dataset.manifest, self._job, self.cohort.settings, clock, self._plan.frequency
            )
            for phase in program[self._position.phase :]:
                # A member that has ended leaves the cohort between turns.
                ended = any(member.outcome for member in self.cohort.members)
                if phase.shard is not None and (
                    ended or phase.shard not in self._slice.shards or (moved and self._late())
                ):
                    return phase.shard
                moved = True
                if not self._run_phase(phase, clock):
                    return phase.shard
                self._position = Position(clock - 1, self._position.phase + 1)
            self._position = Position(clock)
        return None

    def _score_only(self) -> int | None:
        if self._slice.scoring_from == 0:
            for member in self.cohort.members:
                member.sums = {"training": {}, "validation": {}}
        clock = self._position.clock + (self._position != Position(self._position.clock))
        for phase in phases.scoring(self._dataset.manifest)[self._slice.scoring_from :]:
            if phase.shard is not None and phase.shard not in self._slice.shards:
                return phase.shard
            self._run_phase(phase, clock)
        return None

    def _run_phase(self, phase: Phase, clock: int) -> bool:
        """False if time ran out in the middle of it."""
        # Weights that cannot be trained keep their scores.
        settled = not self.cohort.trainable and all(job.state.kept for job in self._slice.jobs)
        if phase.shard is None:
            self._record(phase, clock, settled)
        elif phase.kind == "score":
            if not settled:
                self.cohort.score(self._scored_batches(phase.shard))
        elif not self.cohort.trainable:
            for member in self.cohort.members:
                member.steps += len(phase.steps)
        elif not self._fit(phase, phase.shard, clock):
            return False
        return True

    def _record(self, phase: Phase, clock: int, settled: bool) -> None:
        seconds = self._slice.elapsed + time.monotonic() - self._started
        interim = self._slice.scoring_from is not None
        if not settled:
            self.cohort.record(clock, phase.listed, seconds, interim)
            return
        for member in self.cohort.members:
            assert member.job.state.kept
            now = {
                "clock": clock,
                "epoch": member.epoch,
                "listed": phase.listed,
                "seconds": seconds,
            }
            member.record(replace(member.job.state.kept, **now), interim)  # type: ignore[arg-type]

    def _fit(self, phase: Phase, index: int, clock: int) -> bool:
        shard, settings = self._dataset.shard(index), self.cohort.settings
        size, path = phases.batch_size(settings), (clock, phase.epoch, index)
        units = shard.training(self._job.split)
        random = np.random.default_rng(derive(self._plan.seed, "batches", *path))
        if settings["balanced_sampling"]:
            units = balanced_draw(random, units, shard.targets(units))
        elif settings["shuffle"]:
            units = random.permutation(units)
        noise = derive(self._plan.seed, "noise", *path)
        steps = phase.steps[self._position.step :]
        batches = shard.batches(units[steps.start * size : steps.stop * size], size, training=True)
        for step, batch in zip(steps, batches, strict=True):
            self.cohort.step(batch, noise + step)
            if self._late() and step + 1 < steps.stop:
                self._position = replace(self._position, step=step + 1 - phase.steps.start)
                return False
        self.cohort.check_weights()
        return True

    def _scored_batches(self, index: int) -> Iterator[tuple[str, Batch]]:
        shard, split = self._dataset.shard(index), self._job.split
        training = shard.training(split)[:: self._dataset.manifest.score_stride]
        for side, units in (("training", training), ("validation", shard.held_out(split))):
            if self.cohort.settings["max_validation_rows"]:
                units = self._sample(side, index, units)
            for batch in shard.batches(units, self._dataset.scoring_batch):
                yield side, batch
                self._late()

    def _sample(self, side: str, index: int, units: np.ndarray) -> np.ndarray:
        """The same rows at every evaluation, and for every trial."""
        split, shards = self._job.split, self._dataset.manifest.shards
        counts = [s.training(split) if side == "training" else s.held_out(split) for s in shards]
        count = phases.scored_rows(counts, index, self.cohort.settings["max_validation_rows"])
        random = np.random.default_rng(derive(self._plan.seed, f"scored {side}", index))
        return np.sort(random.permutation(units)[:count])

    def _late(self) -> bool:
        now = time.monotonic()
        if now > self._checked + _CHECK_SECONDS:
            self._check()
            self._checked = now
        return now > self._deadline

    def _restore(self, member: Member) -> None:
        job, folder = member.job, self._dataset.folder
        if job.state.checkpoint:
            member.restore(blobs.unpack("checkpoint", (folder / job.state.checkpoint).read_bytes()))
        elif job.initial:
            stored = blobs.unpack("set of weights", (folder / job.initial).read_bytes())
            member.network.inherit(stored["weights"])
        else:
            shard, size = self._dataset.shard(0), self._dataset.scoring_batch
            seed = derive(self._plan.seed, "initialise", job.key, job.run)
            torch.default_generator.manual_seed(seed)
            with torch.no_grad():
                member.network.initialise(lambda: shard.batches(shard.training(job.split), size))

    def _update(self, member: Member) -> Update:
        job = member.job
        state = replace(
            job.state,
            position=self._position,
            checkpoint=None,
            outcome=member.outcome,
            error=member.error,
            kibibytes=size_of(member.network) * 4 / 1024,
        )
        if not member.outcome and self._position.clock < job.created + job.max_iterations:
            state = replace(state, checkpoint=self._write(member.checkpoint()))
        if member.kept:
            evaluation, weights = member.kept
            name = self._write({"weights": weights, "recent": member.recent})
            state = replace(state, kept=evaluation, weights=name)
        history = tuple(replace(evaluation, confusion=None) for evaluation in member.evaluations)
        return Update(job.key, job.run, state, history)

    def _write(self, tree: dict[str, Any]) -> str:
        name = uuid.uuid4().hex
        (self._dataset.folder / name).write_bytes(blobs.pack(tree))
        return name
