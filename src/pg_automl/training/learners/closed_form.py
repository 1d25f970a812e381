"""Members that learn in one go, by their own `learn`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from pg_automl.common.seeds import derive
from pg_automl.data.shards import Manifest
from pg_automl.models import blobs
from pg_automl.models.batch import Batch
from pg_automl.models.building import check_size, outline
from pg_automl.models.family import BatchMember, RowSample
from pg_automl.scoring.class_weights import class_weights
from pg_automl.search.jobs import Job
from pg_automl.search.plan import Plan
from pg_automl.training.learners.base import Cost, SampleLearner
from pg_automl.training.run import ActiveRun


class ClosedForm(SampleLearner):
    @classmethod
    def cost(cls, plan: Plan, job: Job, manifest: Manifest, gpus: bool) -> Cost:
        check_size(outline(plan.architecture(job.config), manifest.encoder.schema).size())
        return super().cost(plan, job, manifest, gpus)

    def start(self, run: ActiveRun) -> None:
        if self.job.initial:
            blob = (self.dataset.folder / self.job.initial).read_bytes()
            run.member.inherit(blobs.unpack("set of weights", blob)["weights"])
            self.settled = True

    def advance(self, iteration: int, step: int) -> Iterator[None]:
        if self.settled:
            return
        member = self.run.member
        job = self.job
        torch.default_generator.manual_seed(derive(self.plan.seed, "initialise", job.key, job.run))
        yield from torch.no_grad()(member.learn)(_Rows(self, member.most_rows))
        self.settled = True

    def state(self) -> dict[str, Any]:
        return {"network": self.run.member.state()}

    def load(self, state: dict[str, Any]) -> None:
        self.run.member.load(state["network"])
        self.settled = True

    def member(self) -> BatchMember:
        return self.run.member


class _Rows(RowSample):
    def __init__(self, learner: ClosedForm, most: int) -> None:
        self._learner = learner
        self._sample = learner.sample(most)
        self.settings = learner.settings

    def __len__(self) -> int:
        return len(self._sample)

    def batches(self) -> Iterator[Batch]:
        return self._sample.batches()

    @property
    def hurried(self) -> bool:
        return self._learner.hurried

    @property
    def class_weights(self) -> Sequence[float] | None:
        given = self.settings["class_weight"]
        manifest = self._learner.dataset.manifest
        return class_weights(given, manifest.encoder, manifest.class_counts) if given else None
