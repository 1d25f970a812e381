"""Running a stored model over every shard, to score it or to predict."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import torch

from pg_automl.common.errors import TrainingFailed
from pg_automl.service.cluster import segment
from pg_automl.service.cluster.proxy import Task
from pg_automl.service.cluster.workload import Work, Workload
from pg_automl.service.session import Session
from pg_automl.training import metrics


class ShardWork(Work):
    def __init__(self, workload: Workload, shard: int, task: Task) -> None:
        self._workload, self.shard, self._task, self.remaining = workload, shard, task, -shard

    def task(self, shards: Collection[int], seconds: float) -> Task:
        return self._task

    def finished(self, result: Any) -> list[Work]:
        self._workload.news.append((self.shard, result))
        return []

    def failed(self, reason: str) -> list[Work]:
        raise TrainingFailed(f"the model could not be run: {reason}")


def score(
    session: Session, model: str, split: int, wanted: Sequence[str], weighted: bool
) -> metrics.Sums:
    sums: metrics.Sums = {}
    arguments = (model, split, list(wanted), weighted)
    for part in _over_shards(session, lambda i: Task(segment.score, (i, *arguments), [model])):
        metrics.merge(sums, {name: list(map(torch.tensor, part[name])) for name in part})
    return sums


def predict(session: Session, model: str) -> Iterator[str]:
    """The name of each shard's blob of predictions."""
    return _over_shards(
        session, lambda i: Task(segment.predict, (i, model), [model], lambda n: [n])
    )


def once(session: Session, task: Task) -> Any:
    """The result of one task that reads no shard."""
    return next(_over_shards(session, lambda _: task, count=1))


def _over_shards(
    session: Session, task: Callable[[int], Task], count: int | None = None
) -> Iterator[Any]:
    """The results in the shards' order, each as soon as it and those before it are there."""
    workload, dispatcher = session.workload, session.service.dispatcher
    count = count or len(workload.manifest.shards)
    dispatcher.submit(workload, [ShardWork(workload, index, task(index)) for index in range(count)])
    results: dict[int, Any] = {}
    for index in range(count):
        while index not in results:
            session.check()
            results.update(dispatcher.collect(workload, 0.1)[0])
        yield results.pop(index)
