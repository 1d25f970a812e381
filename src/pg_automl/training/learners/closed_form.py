"""Networks that are solved for, once, and not trained."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from pg_automl.common.seeds import derive
from pg_automl.data.shards import Manifest
from pg_automl.models import blobs
from pg_automl.models.batch import Batch
from pg_automl.models.building import check_size, outline, size_of
from pg_automl.models.family import Network, RowSample, Solvable
from pg_automl.scoring.class_weights import class_weights
from pg_automl.search.jobs import Job
from pg_automl.search.plan import Plan
from pg_automl.training.learners.base import Cost, SampleLearner
from pg_automl.training.member import Member


class ClosedForm(SampleLearner):
    @classmethod
    def cost(cls, plan: Plan, job: Job, manifest: Manifest, gpus: bool) -> Cost:
        check_size(size_of(outline(plan.architecture(job.config), manifest.encoder.schema)))
        return super().cost(plan, job, manifest, gpus)

    def start(self, member: Member) -> None:
        if self.job.initial:
            blob = (self.dataset.folder / self.job.initial).read_bytes()
            member.network.inherit(blobs.unpack("set of weights", blob)["weights"])
            self.settled = True

    def advance(self, iteration: int, step: int) -> Iterator[None]:
        if self.settled:
            return
        network, job = self.member.network, self.job
        assert isinstance(network, Solvable)
        torch.default_generator.manual_seed(derive(self.plan.seed, "initialise", job.key, job.run))
        yield from torch.no_grad()(network.solve)(_Rows(self, network.most_rows))
        self.settled = True

    def state(self) -> dict[str, Any]:
        return {"network": self.member.network.state_dict()}

    def load(self, state: dict[str, Any]) -> None:
        self.member.network.load_state_dict(state["network"])
        self.settled = True

    def network(self) -> Network:
        return self.member.network


class _Rows(RowSample):
    def __init__(self, learner: ClosedForm, most: int) -> None:
        self._learner, self._sample, self.settings = learner, learner.sample(most), learner.settings

    def __len__(self) -> int:
        return len(self._sample)

    def batches(self) -> Iterator[Batch]:
        return self._sample.batches()

    @property
    def hurried(self) -> bool:
        return self._learner.hurried

    @property
    def class_weights(self) -> Sequence[float] | None:
        given, manifest = self.settings["class_weight"], self._learner.dataset.manifest
        return class_weights(given, manifest.encoder, manifest.class_counts) if given else None
