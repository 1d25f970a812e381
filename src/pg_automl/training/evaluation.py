"""Scoring a learner's runs a shard at a time, and keeping their held-out predictions."""

from __future__ import annotations

import contextlib
from collections.abc import Generator, Sequence

import numpy as np
import torch

from pg_automl.common.seeds import derive
from pg_automl.data.dataset import Dataset, Shard
from pg_automl.models.batch import Batch
from pg_automl.models.family import Network
from pg_automl.scoring.losses import head_weights
from pg_automl.scoring.metrics import Scorer, merge
from pg_automl.scoring.postprocessor import Postprocessor
from pg_automl.search.jobs import Evaluation
from pg_automl.training.learners.base import Learner
from pg_automl.training.phases import share_of
from pg_automl.training.run import ActiveRun, HeldOut

HELD_OUT_ROWS = 20_000
"""A run keeps its predictions of this many rows: enough to weigh an ensemble."""
_HELD_OUT_VALUES = 400_000
"""With many outputs it keeps fewer, since they are stored with its weights."""
_BATCH_MULTIPLY_ADDS = 2e9
"""A fraction of a second's work, since scoring can only yield between batches."""


class Evaluator:
    def __init__(self, dataset: Dataset, learner: Learner) -> None:
        runs = learner.runs
        self._dataset = dataset
        self._runs = runs
        self._predict = learner.predict
        first = runs[0]
        manifest = dataset.manifest
        self._seed = first.plan.seed
        self._split = first.job.split
        # Nobody chose a portfolio's trials, so their scores on training rows are only a guide.
        self._always_brief = first.member.scored_briefly or bool(first.plan.portfolio)
        self._most_rows = first.settings["max_validation_rows"]
        self._postprocessor = Postprocessor(manifest.encoder, first.member, first.settings["loss"])
        heads = [postprocessor.head for postprocessor in self._postprocessor.heads]
        loss_weights = head_weights(first.settings["loss_weights"], heads)
        metrics = {metric for run in runs for metric in run.metrics}
        self._scorer = Scorer(manifest.encoder, self._postprocessor, loss_weights, metrics)
        self._validates = manifest.validates(self._split)
        self._loss_only = self._validates and metrics == {"loss"}
        """Of the training rows. The confusion matrix is of the held-out ones."""
        self._kept_side = heads and ("validation" if self._validates else "training")
        cost = first.member.expected_cost or first.member.cost()
        self._batch = dataset.batch_within(_BATCH_MULTIPLY_ADDS, cost)

    def sides(self, shard: Shard, index: int, brief: bool) -> dict[str, np.ndarray]:
        """Return a shard's units to score.

        `brief` spends no more on training rows than on held-out.
        """
        sides = {}
        for side in ("validation", "training"):
            units = self._units(shard, side)
            sides[side] = self._sample(side, index, units, self._most_rows)
        if (brief or self._always_brief) and self._validates:
            stride = len(sides["training"]) // max(len(sides["validation"]), 1)
            sides["training"] = sides["training"][:: max(stride, 1)]
        return sides

    def score(
        self, shard: Shard, index: int, side: str, units: np.ndarray
    ) -> Generator[None, None, None]:
        """Add some units of a shard to the evaluation that is under way, a batch at each yield."""
        keep = np.zeros(len(units), bool)
        done = 0
        if side == self._kept_side:
            most = min(HELD_OUT_ROWS, _HELD_OUT_VALUES // self._dataset.schema.outputs)
            keep = np.isin(units, self._sample(side, index, self._units(shard, side), most))
        with contextlib.ExitStack() as stack:
            for run in self._runs:
                stack.enter_context(run.scored_weights())
                if isinstance(run.member, Network) and run.member.training:
                    run.member.eval()
                    stack.callback(run.member.train)
            for batch in shard.batches(units, self._batch):
                span = slice(done, done + len(batch))
                done = span.stop
                self._score_batch(side, batch, shard.places[units[span]], keep[span])
                yield

    def finish(
        self, run: ActiveRun, clock: int, listed: bool, seconds: float
    ) -> tuple[Evaluation, HeldOut | None]:
        """End the evaluation that is under way."""
        sums = run.sums
        parts = run.held_out
        sides = {}
        run.clear_scores()
        for side in (side for side in sums if sums[side]):
            found = self._scorer.measures(sums[side])
            sides[side] = {name: found[name] for name in ["loss", *run.metrics] if name in found}
        confusion = self._scorer.confusion(sums["validation"] or sums["training"])
        training = sides["training"]
        validation = sides.get("validation")
        evaluation = Evaluation(clock, run.epoch, training, validation, listed, seconds, confusion)
        return evaluation, _joined(parts) if parts else None

    @torch.no_grad()
    def _score_batch(self, side: str, batch: Batch, places: np.ndarray, keep: np.ndarray) -> None:
        assert batch.targets is not None
        predictions = self._postprocessor(self._predict(batch, places))
        loss_only = self._loss_only and side == "training"
        for run, own in zip(self._runs, predictions, strict=True):
            sums = self._scorer.tally(own, batch.targets, batch.weights, loss_only=loss_only)
            merge(run.sums[side], sums)
        if keep.any():
            rows = torch.from_numpy(np.flatnonzero(keep))
            shared = {
                "places": torch.from_numpy(places[keep]),
                "targets": batch.targets.cpu()[rows],
                "weights": None if batch.weights is None else batch.weights.cpu()[rows],
            }
            for run, own in zip(self._runs, predictions, strict=True):
                run.held_out.append(shared | {"predictions": own[rows]})

    def _units(self, shard: Shard, side: str) -> np.ndarray:
        if side == "validation":
            return shard.held_out(self._split)
        return shard.training(self._split)[:: self._dataset.manifest.score_stride]

    def _sample(self, side: str, index: int, units: np.ndarray, most: int | None) -> np.ndarray:
        """Return the same units at every evaluation, and for every trial."""
        split = self._split
        shards = self._dataset.manifest.shards
        counts = [s.training(split) if side == "training" else s.held_out(split) for s in shards]
        if not most or most >= sum(counts):
            return units
        random = np.random.default_rng(derive(self._seed, f"scored {side}", index))
        return np.sort(random.permutation(units)[: share_of(counts, index, most)])


def _joined(parts: Sequence[HeldOut]) -> HeldOut:
    order = torch.cat([part["places"] for part in parts]).argsort()
    return {
        name: None if first is None else torch.cat([part[name] for part in parts])[order]
        for name, first in parts[0].items()
    }
