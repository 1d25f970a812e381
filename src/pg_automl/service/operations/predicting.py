"""Using a stored model on a whole table. Its task says what that takes, and the segments run it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pg_automl.common.errors import BadData
from pg_automl.common.layout import Notice
from pg_automl.data.columns import Integers
from pg_automl.data.decoding import NULL_INTEGER
from pg_automl.data.shards import Manifest
from pg_automl.data.spool import Spool
from pg_automl.hyperparameters.metrics import CUSTOM
from pg_automl.inference.formatting import Output
from pg_automl.inference.model import Model
from pg_automl.inference.understanding.decision import Decision
from pg_automl.protocol.predicting import (
    EarliestTime,
    Evaluate,
    Evaluated,
    ModelDescription,
    NextPredictions,
    OpenModel,
    OutputColumn,
    Predict,
    PredictedRows,
)
from pg_automl.scoring.metrics import Sums
from pg_automl.service import inference
from pg_automl.service.cluster.workload import Workload
from pg_automl.service.lessons import SessionSegments
from pg_automl.service.session import Session, handles
from pg_automl.tasks.streams.clock import Clock
from pg_automl.tasks.tables import FAR_OUTSIDE
from pg_automl.tasks.workflow import PredictedBlock, open_workflow

_CHUNK_VALUES = 1 << 15
"""Predictions are formatted this many at a time, while the backend writes the chunk before."""


class Opened:
    """Implements `tasks.workflow.OpenedModel`."""

    def __init__(self, session: Session, blob: bytes) -> None:
        self._session = session
        self.model = Model.load(blob)
        self.workflow = open_workflow(self.model)
        self.name = session.store.write(blob)
        """The name of the model's blob."""
        self.notices: list[Notice] = []

    @property
    def spool(self) -> Spool:
        return self._session.get(Spool)

    @property
    def folder(self) -> Path:
        return self._session.store.folder

    @property
    def segments(self) -> SessionSegments:
        return SessionSegments(self._session)

    def require_allowed(self, pretrained: str) -> None:
        self._session.service.hub.require_allowed(pretrained)

    def distribute(self, manifest: Manifest, use_gpus: bool | None = None) -> None:
        session = self._session
        if use_gpus is None and not self.model.gains_from_gpu:
            use_gpus = False
        proxies, gpus = session.service.dispatcher.segments_for(use_gpus, session.check)
        session.put(Workload(session.store, manifest, None, gpus, proxies))

    def predictions(self, spool: Spool) -> Iterator[PredictedBlock]:
        store = self._session.store
        width = 2 + self.model.outputs  # after the row, and the start of its window
        count = (_CHUNK_VALUES // width + 1) * width
        for name in inference.predict(self._session, self.name):
            path = store.path(name)
            with path.open("rb") as file:
                for _ in range(0, path.stat().st_size, np.dtype(np.float64).itemsize * count):
                    flat = np.fromfile(file, np.float64, count)
                    yield _checked_block(flat.reshape(-1, width), spool)
            store.release([name])

    def score(
        self,
        wanted: Sequence[str],
        weighted: bool,
        decision: Decision,
        constant: Sequence[float],
        codes: np.ndarray | None,
    ) -> dict[int, Sums]:
        return inference.score_groups(
            self._session, self.name, 0, wanted, weighted, decision, constant, codes
        )


@dataclass
class Predictions:
    chunks: Iterator[tuple[int, list[Output]]]


@handles(OpenModel)
def open_model(session: Session, request: OpenModel) -> ModelDescription:
    model = session.put(Opened(session, request.blob)).model
    if request.needs_profile:
        model.profile_for(request.needs_profile)
    encoder = model.encoder
    classes = [target.name for target in encoder.targets if target.kind == "class"]
    custom = (model.card.members[0].loss or "").startswith(CUSTOM)
    return ModelDescription(model.card.layout, encoder.task, classes, custom, encoder.stream)


@handles(EarliestTime)
def earliest_time(session: Session, request: EarliestTime) -> int | float:
    opened = session.get(Opened)
    stream = opened.model.encoder.stream
    assert stream
    clock = Clock(stream.step, opened.model.card.layout)
    return clock.before(request.since, opened.workflow.history(opened.model))


@handles(Predict)
def predict(session: Session, request: Predict) -> list[OutputColumn]:
    opened = session.get(Opened)
    table = opened.workflow.predict(opened, request)
    session.put(Predictions(table.chunks))
    return [output.description for output in table.empty]


@handles(NextPredictions)
def predictions(session: Session, request: NextPredictions) -> PredictedRows:
    rows, outputs = next(session.get(Predictions).chunks, (0, []))
    if not rows:
        notices = session.get(Opened).notices + _repeated_ids(session.get(Spool))
        return PredictedRows(0, [], tuple(notices))
    return PredictedRows(rows, [output.text.encode() for output in outputs])


@handles(Evaluate)
def evaluate(session: Session, request: Evaluate) -> Evaluated:
    opened = session.get(Opened)
    return Evaluated(opened.workflow.evaluate(opened, request), opened.notices)


def shard(session: Session, use_gpus: bool | None) -> list[Notice]:
    """Make the rows received into the session's workload, and return what is to be said of them."""
    opened = session.get(Opened)
    opened.distribute(opened.workflow.write_shards(opened), use_gpus)
    return opened.notices


def _checked_block(values: np.ndarray, spool: Spool) -> PredictedBlock:
    rows, starts = values[:, :2].T.astype(np.int64)
    finite = np.isfinite(values).all(axis=1)
    if not finite.all():
        who = spool.name_of(int(rows[finite.argmin()]))
        raise BadData(f"the prediction for {who} is not finite", FAR_OUTSIDE)
    return PredictedBlock(rows, starts, values[:, 2:])


def _repeated_ids(spool: Spool) -> list[Notice]:
    if "id" not in spool.columns:
        return []
    ids = spool.columns["id"]
    values = ids.disk.read()
    known = np.flatnonzero(values != (NULL_INTEGER if isinstance(ids, Integers) else -1))
    order = known[np.argsort(values[known], kind="stable")]
    repeats = order[1:][values[order[1:]] == values[order[:-1]]]
    if not len(repeats):
        return []
    text = (
        f'id "{ids.name}" repeats in {len(repeats)} of {spool.rows} rows, such as '
        f"{spool.name_of(int(repeats.min()))}, so a join on it will multiply rows"
    )
    return [Notice(text, warning=True)]
