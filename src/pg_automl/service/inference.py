"""Running a stored model over every shard, to score it or to predict."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pg_automl.common.errors import TrainingFailed
from pg_automl.inference.understanding.decision import Decision
from pg_automl.scoring import metrics
from pg_automl.service.cluster import predicting
from pg_automl.service.cluster.predicting import ShardProgress
from pg_automl.service.cluster.proxy import DaskTask
from pg_automl.service.cluster.workload import Work, Workload
from pg_automl.service.session import Session


class SingleTask(Work):
    shard: int | None = None

    def __init__(self, workload: Workload, task: DaskTask) -> None:
        self._workload = workload
        self._task = task

    def task(self, shards: Collection[int], seconds: float) -> DaskTask:
        return self._task

    def finished(self, result: Any) -> list[Work]:
        self._workload.news.append((self, result))
        return []

    def failed(self, reason: str) -> list[Work]:
        raise TrainingFailed(f"the model could not be run: {reason}")


class ShardWork(SingleTask):
    """Slices of one of `predicting`'s functions, until the shard is finished."""

    def __init__(self, workload: Workload, shard: int, task: DaskTask) -> None:
        """`task` has the model as its first input, and the function's own arguments."""
        super().__init__(workload, task)
        self.shard = shard
        self.remaining = -shard  # so that the earliest shard goes first
        self._progress = ShardProgress()

    def task(self, shards: Collection[int], seconds: float) -> DaskTask:
        shared = self.shard, self._task.inputs[0], self._progress, seconds
        return replace(self._task, arguments=(*shared, *self._task.arguments))

    def finished(self, result: ShardProgress) -> list[Work]:
        self._progress = result
        self.crashes = 0
        return super().finished(result) if result.finished else [self]


def score(
    session: Session, model: str, split: int, wanted: Sequence[str], weighted: bool
) -> metrics.Sums:
    """Return the model's sums over the rows that `split` holds out."""
    return score_groups(session, model, split, wanted, weighted).get(0, {})


def score_groups(
    session: Session,
    model: str,
    split: int,
    wanted: Sequence[str],
    weighted: bool,
    decision: Decision | None = None,
    constant: Sequence[float] = (),
    codes: np.ndarray | None = None,
) -> dict[int, metrics.Sums]:
    """Return the sums of each group, by its code. Without `codes`, all rows are in group 0.

    `decision` takes the place of the model's own, and `constant` of its predictions.
    """
    groups = None if codes is None else session.store.write(codes.astype(np.int32).tobytes())
    arguments = split, list(wanted), weighted, decision, list(constant), groups
    task = DaskTask(predicting.score, arguments, [model, groups] if groups else [model])
    sums: dict[int, metrics.Sums] = {}
    for shard in _over_shards(session, task):
        for code, own in shard.sums.items():
            metrics.merge(sums.setdefault(code, {}), predicting.as_tensors(own))
    return sums


def predict(session: Session, model: str) -> Iterator[str]:
    """Return the names of the blobs of predictions, in the shards' order."""
    task = DaskTask(predicting.predict, (), [model], lambda progress: progress.blobs[-1:])
    return (name for shard in _over_shards(session, task) for name in shard.blobs)


def once(session: Session, task: DaskTask) -> Any:
    """Run one task that reads no shard, and return its result."""
    return next(each(session, [task]))


def each(
    session: Session, tasks: Sequence[DaskTask], workload: Workload | None = None
) -> Iterator[Any]:
    """Run such tasks side by side, and return their results in order."""
    workload = workload or session.workload
    return _results(session, workload, [SingleTask(workload, task) for task in tasks])


def _over_shards(session: Session, task: DaskTask) -> Iterator[ShardProgress]:
    workload = session.workload
    shards = range(len(workload.manifest.shards))
    return _results(session, workload, [ShardWork(workload, index, task) for index in shards])


def _results(session: Session, workload: Workload, work: Sequence[Work]) -> Iterator[Any]:
    """Yield the results in order, each as soon as it and those before it are there."""
    dispatcher = session.service.dispatcher
    dispatcher.submit(workload, work)
    results: dict[Work, Any] = {}
    for one in work:
        while one not in results:
            session.check()
            results.update(dispatcher.collect(workload, 0.1)[0])
        yield results.pop(one)
