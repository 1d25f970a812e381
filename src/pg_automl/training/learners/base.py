"""What the loop asks of a way of learning.

A learner advances its runs' state, and turns that state into members that predict. Positions,
hopping, scoring, the weights to keep and halts are the loop's.

Long work is a generator that yields about ten times a second. `yield` lets the loop park it in
memory. `yield step` also says that a checkpoint would now be exact, with `step` to come next. The
loop keeps torch's CPU generator over a yield but not its modes, so none may be inside `no_grad`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from pg_automl.common.schema import Schema
from pg_automl.data.dataset import Dataset
from pg_automl.data.shards import Manifest
from pg_automl.models.batch import Batch
from pg_automl.models.family import BatchMember, Params
from pg_automl.models.registry import family_named
from pg_automl.search.jobs import Job
from pg_automl.search.plan import Plan
from pg_automl.training import phases
from pg_automl.training.phases import Phase
from pg_automl.training.recipes.registry import EVALUATION_RECIPES
from pg_automl.training.run import ActiveRun
from pg_automl.training.sampling import Memo, Sample, sampled_shards

MULTIPLY_ADD_SECONDS = 1e-10
"""About what one core takes in small matrix products."""


@dataclass(frozen=True)
class Cost:
    """A rough model of one iteration. It only has to order work and say when a cut is worth it."""

    widest: int
    """The most runs that one learner should take."""
    shared_seconds: float
    run_seconds: float

    def seconds(self, runs: int) -> float:
        return self.shared_seconds + runs * self.run_seconds


class Learner(ABC):
    runs: Sequence[ActiveRun]
    uses_gpu = False
    """Otherwise it is left to the CPU segments, where there are any."""
    data_parallel = False
    """It heeds the fit key of that name."""
    hurried = False
    """The round is halted: reach something that predicts soon. It will never be resumed from."""
    settled = False
    """The weights will not change again, so one evaluation serves for all."""

    @abstractmethod
    def __init__(self, plan: Plan, jobs: Sequence[Job], dataset: Dataset, memo: Memo) -> None: ...

    @classmethod
    @abstractmethod
    def cost(cls, plan: Plan, job: Job, manifest: Manifest, gpus: bool) -> Cost:
        """Return the cost of an iteration, or raise if the job cannot be trained."""

    @classmethod
    @abstractmethod
    def iteration(
        cls,
        manifest: Manifest,
        job: Job,
        settings: Mapping[str, Any],
        clock: int,
        frequency: int | None,
    ) -> list[Phase]:
        """Return the phases of the iteration that ends at `clock`."""

    @classmethod
    @abstractmethod
    def reads(cls, manifest: Manifest, job: Job) -> range:
        """Return the shards that the job needs wherever it runs, beside those of its phases."""

    @abstractmethod
    def start(self, run: ActiveRun) -> Iterator[None] | None:
        """Prepare a run that has no checkpoint. It may be a generator."""

    @abstractmethod
    def train(self, phase: Phase, clock: int, step: int) -> Iterator[int | None]:
        """Do a phase from `step` on."""

    @abstractmethod
    def checkpoint(self, run: ActiveRun) -> dict[str, Any]:
        """Tensors and JSON values, from which `restore` carries on exactly."""

    @abstractmethod
    def restore(self, run: ActiveRun, checkpoint: dict[str, Any]) -> None: ...

    def refresh(self) -> None:  # noqa: B027
        """Bring the runs' members up to date with what has been learnt."""

    @abstractmethod
    def predict(self, batch: Batch, places: np.ndarray) -> Tensor:
        """Return the outputs, (runs, rows, outputs). `places` says which rows these are."""


class SampleLearner(Learner):
    """Trains one run on a sample of the rows, and so can do it on any segment."""

    def __init__(self, plan: Plan, jobs: Sequence[Job], dataset: Dataset, memo: Memo) -> None:
        (self.job,) = jobs
        self.plan = plan
        self.dataset = dataset
        self.memo = memo
        self.run = ActiveRun(plan, self.job, dataset)
        self.run.adopt(EVALUATION_RECIPES)
        self.runs = [self.run]
        self.settings = self.run.settings
        architecture = plan.architecture(self.job.config)
        self.params = family_named(architecture.family).resolve(architecture.params)

    @abstractmethod
    def advance(self, iteration: int, step: int) -> Iterator[int | None]:
        """Do one of the run's own iterations, counted from 0, from `step` on."""

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """Return what has been learnt, as tensors and JSON values."""

    @abstractmethod
    def load(self, state: dict[str, Any]) -> None:
        """Take back a `state`, among whose keys are now the run's own."""

    @abstractmethod
    def member(self) -> BatchMember:
        """Return what predicts with all that has been learnt. Its size may grow."""

    @classmethod
    def seconds(cls, params: Params, schema: Schema) -> float | None:
        """Return the rough time of one iteration. None means as long as predicting every row."""
        return None

    def sample(self, most: int, held_out: bool = False) -> Sample:
        return Sample(self.dataset, self.plan.seed, self.job.split, most, held_out)

    @classmethod
    def cost(cls, plan: Plan, job: Job, manifest: Manifest, gpus: bool) -> Cost:
        architecture = plan.architecture(job.config)
        schema = manifest.encoder.schema
        family = family_named(architecture.family)
        family.check(schema)
        params = family.resolve(architecture.params)
        predicting = schema.rows * (family.cost(params, schema) or schema.row_values)
        return Cost(1, 0.0, cls.seconds(params, schema) or predicting * MULTIPLY_ADD_SECONDS)

    @classmethod
    def iteration(
        cls,
        manifest: Manifest,
        job: Job,
        settings: Mapping[str, Any],
        clock: int,
        frequency: int | None,
    ) -> list[Phase]:
        listed = phases.listed(job, clock, frequency)
        scored = listed or phases.checks(settings)
        return [Phase("train"), *(phases.scoring(manifest, listed) if scored else ())]

    @classmethod
    def reads(cls, manifest: Manifest, job: Job) -> range:
        return sampled_shards(manifest)

    def start(self, run: ActiveRun) -> None:
        """Do nothing, since `advance` sets up what it needs."""

    def train(self, phase: Phase, clock: int, step: int) -> Iterator[int | None]:
        self.run.steps = (clock - self.job.created) * self.settings["epochs"]
        return self.advance(clock - self.job.created - 1, step)

    def checkpoint(self, run: ActiveRun) -> dict[str, Any]:
        return self.state()

    def restore(self, run: ActiveRun, checkpoint: dict[str, Any]) -> None:
        self.load(checkpoint)

    def refresh(self) -> None:
        self.run.member = self.member()
        self.run.member.move_to(self.dataset.device)

    def predict(self, batch: Batch, places: np.ndarray) -> Tensor:
        return self.run.member.predict(batch)[None]
