"""Using a stored model on a whole table."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pg_automl.common.errors import BadData, WrongType
from pg_automl.common.layout import Column, Notice, distinct_names
from pg_automl.common.signature import FUNCTIONS
from pg_automl.data.columns import Integers
from pg_automl.data.decoding import NULL_INTEGER
from pg_automl.data.preparing import prepare_for_model
from pg_automl.data.spool import Spool
from pg_automl.data.streams import applying
from pg_automl.data.streams.timeline import times_of
from pg_automl.hyperparameters.metrics import (
    CLASS_METRICS,
    CUSTOM,
    NUMBER_METRICS,
    PER_CLASS_METRICS,
)
from pg_automl.inference import formatting
from pg_automl.inference.bounds import Bounds
from pg_automl.inference.model import Model
from pg_automl.inference.understanding.decision import Decision
from pg_automl.inference.understanding.drift import Drift
from pg_automl.inference.understanding.samples import ShardRows
from pg_automl.inference.understanding.summaries import rows_to_sample
from pg_automl.models.family import Embedder
from pg_automl.protocol.predicting import (
    Evaluate,
    Evaluated,
    MetricValue,
    ModelDescription,
    NextPredictions,
    OpenModel,
    OutputColumn,
    Predict,
    PredictedRows,
)
from pg_automl.service import inference
from pg_automl.service.cluster.workload import Workload
from pg_automl.service.session import Session, handles

_CHUNK_VALUES = 1 << 15
_RANKED_VALUES = 50_000_000
_FAR_OUTSIDE = "Some input lies far outside what the model was trained on."


@dataclass
class Opened:
    model: Model
    name: str
    """Of its blob."""


@dataclass
class Predictions:
    chunks: Iterator[tuple[int, list[formatting.Output]]]


@dataclass
class Notices:
    """About the rows received. They go with the end of the predictions."""

    notices: list[Notice]


@handles(OpenModel)
def open_model(session: Session, request: OpenModel) -> ModelDescription:
    blob = request.blob
    model = session.put(Opened(Model.load(blob), session.store.write(blob))).model
    if request.needs_profile:
        model.profile_for(request.needs_profile)
    classes = [target.name for target in model.encoder.targets if target.kind == "class"]
    custom = (model.card.members[0].loss or "").startswith(CUSTOM)
    horizon = model.encoder.forecaster.horizon if model.encoder.forecaster else None
    return ModelDescription(model.card.layout, model.encoder.purpose, classes, custom, horizon)


@handles(Predict)
def predict(session: Session, request: Predict) -> list[OutputColumn]:
    opened, spool = session.get(Opened), session.get(Spool)
    bounds = None if request.level is None else Bounds(opened.model)
    shard(session, None)
    rows = ShardRows(session.store.folder, session.workload.manifest, session.check)

    def outputs(block: np.ndarray) -> list[formatting.Output]:
        ends: tuple[np.ndarray, ...] = ()
        if bounds and request.level:
            records = rows.at(block[:, 0].astype(np.int64))
            ends = bounds.about(block[:, 2:], records, request.level)
        return _outputs(opened.model, spool, block, ends)

    empty = outputs(np.empty((0, _width(opened.model))))
    blocks = predicted_blocks(session, opened, spool)
    session.put(Predictions((len(block), outputs(block)) for block in blocks))
    return [output.description for output in empty]


@handles(NextPredictions)
def predictions(session: Session, request: NextPredictions) -> PredictedRows:
    rows, outputs = next(session.get(Predictions).chunks, (0, []))
    if not rows:
        notices = session.get(Notices).notices + _repeated_ids(session.get(Spool))
        return PredictedRows(0, [], tuple(notices))
    return PredictedRows(rows, [output.text.encode() for output in outputs])


@handles(Evaluate)
def evaluate(session: Session, request: Evaluate) -> Evaluated:
    opened = session.get(Opened)
    targets = opened.model.encoder.targets
    classes = targets[0].parts if len(targets) == 1 and targets[0].labels else []
    decision = opened.model.card.decision.overridden(classes, request.threshold, request.positive)
    notices = shard(session, None, request.since)
    manifest, schema = session.workload.manifest, opened.model.encoder.schema
    if not manifest.shards:
        raise BadData("the source table has no rows")
    # Ranking holds every row's probabilities at once.
    ranks = sum(shard.units for shard in manifest.shards) * schema.outputs <= _RANKED_VALUES
    wanted = ["auc"] * ranks
    overall = ["reconstruction_error"]
    each: dict[str, tuple[str, ...]] = {}
    if schema.task == "classification":
        overall = list(CLASS_METRICS)
        each = dict.fromkeys(opened.model.encoder.targets[0].parts, PER_CLASS_METRICS)
    elif schema.task == "regression":
        overall = list(NUMBER_METRICS)
        each = {part: NUMBER_METRICS for t in opened.model.encoder.targets for part in t.parts}
    rows: list[tuple[str, str | None, float | None]] = []
    prefixes = ("", "weighted_") if manifest.weighted else ("",)
    for prefix in prefixes:
        sums = inference.score(session, opened.name, 0, wanted, bool(prefix), decision)
        found = opened.model.scorer(wanted).measures(sums)
        if not np.isfinite(found["loss"]):
            raise BadData("the model's loss on these rows is not finite", _FAR_OUTSIDE)
        rows += [(prefix + name, None, found.get(name)) for name in ["loss", *overall]]
        rows += [(prefix + n, part, found.get(f"{n}:{part}")) for part in each for n in each[part]]
    constant = _constant_guess(session, opened.model)
    for prefix in prefixes if constant else ():
        sums = inference.score(session, opened.name, 0, wanted, bool(prefix), Decision(), constant)
        found = opened.model.scorer(wanted).measures(sums)
        found = {name: value for name, value in found.items() if np.isfinite(value)}
        rows += [(f"baseline_{prefix}{n}", None, found.get(n)) for n in ["loss", *overall]]
    if decision.threshold is not None:
        rows.append(("threshold", classes[decision.positive or 0], decision.threshold))
    return Evaluated([MetricValue(*row) for row in rows], notices)


def _constant_guess(session: Session, model: Model) -> tuple[float, ...]:
    """That of the training rows. For a model that stored none, that of the rows received."""
    if model.profile:
        return model.profile.findings.constant
    rows = ShardRows(session.store.folder, session.workload.manifest, session.check)
    return rows.constant_guess()


def shard(session: Session, use_gpus: bool | None, since: float | None = None) -> list[Notice]:
    """Make the rows received into the session's workload."""
    notices: list[Notice] = []
    encoder, spool, wanted = session.get(Opened).model.encoder, session.get(Spool), None
    if encoder.is_derived or (encoder.stream and not spool.layout.time):
        what = f"for task '{encoder.purpose}'" if encoder.is_derived else "of a stream"
        raise WrongType(
            f"this call cannot use a model {what}", f"Use {FUNCTIONS[encoder.purpose]}."
        )
    if encoder.stream and spool.rows:
        wanted = applying.summarise(spool, encoder, since, notices)
    make_workload(session, spool, use_gpus, notices, wanted)
    return session.put(Notices(notices + _drift_warnings(session))).notices


def _drift_warnings(session: Session) -> list[Notice]:
    model = session.get(Opened).model
    manifest = session.workload.manifest
    if not model.profile or not manifest.shards:
        return []
    rows = ShardRows(session.store.folder, manifest, session.check)
    drift = Drift(model.encoder, model.profile.summaries)
    drift.add(rows.sample(rows_to_sample(model.encoder)).records)
    return drift.warnings()


def make_workload(
    session: Session, spool: Spool, use_gpus: bool | None, notices: list[Notice],
    wanted: np.ndarray | None = None,
) -> None:  # fmt: skip
    encoder, store = session.get(Opened).model.encoder, session.store
    proxies, gpus = session.service.dispatcher.segments_for(use_gpus, session.check)
    manifest = prepare_for_model(spool, encoder, store.folder, session.check, notices, wanted)
    session.put(Workload(store, manifest, None, gpus, proxies))


def predicted_blocks(session: Session, opened: Opened, spool: Spool) -> Iterator[np.ndarray]:
    """Rows of: the source's row, the window's start, the predictions."""
    width = _width(opened.model)
    for name in inference.predict(session, opened.name):
        with session.store.path(name).open("rb") as file:
            while len(flat := np.fromfile(file, np.float64, (_CHUNK_VALUES // width + 1) * width)):
                block = flat.reshape(-1, width)
                if not (finite := np.isfinite(block).all(axis=1)).all():
                    who = spool.name_of(int(block[finite.argmin(), 0]))
                    raise BadData(f"the prediction for {who} is not finite", _FAR_OUTSIDE)
                yield block
        session.store.release([name])


def _width(model: Model) -> int:
    network = model.networks[0]
    if isinstance(network, Embedder):
        return 3 + network.encoding + network.clusters
    return 2 + model.encoder.schema.outputs


def _outputs(
    model: Model, spool: Spool, block: np.ndarray, bounds: tuple[np.ndarray, ...]
) -> list[formatting.Output]:
    rows, starts = block[:, :2].T.astype(np.int64)
    if model.encoder.task == "embedding":
        outputs = formatting.embedding_outputs(model, starts, block[:, 2:])
    else:
        outputs = formatting.prediction_outputs(model, block[:, 2:], bounds)
    return [*identity_outputs(spool, rows, outputs), *outputs]


def identity_outputs(
    spool: Spool, rows: np.ndarray, others: list[formatting.Output]
) -> list[formatting.Output]:
    """What tells some ascending rows apart, ahead of the `others` of their table."""
    if time := spool.layout.time:
        found = key_outputs(spool, "series", rows)
        first, stop = (int(rows[0]), int(rows[-1]) + 1) if len(rows) else (0, 0)
        if time.kind == "integer":
            found += key_outputs(spool, "time", rows)
        else:
            times = times_of(spool.columns["time"], first, stop) if stop else np.empty(0)
            found.append(formatting.time_output(time, times[rows - first]))
        names = {output.name for output in found}
        return found + [o for o in key_outputs(spool, "id", rows) if o.name not in names]
    if spool.layout.id:
        return key_outputs(spool, "id", rows)
    name = distinct_names([*(output.name for output in others), "row_number"])[-1]
    return [formatting.id_output(Column(name, "integer", "bigint"), rows + 1)]


def key_outputs(spool: Spool, slot: str, rows: np.ndarray) -> list[formatting.Output]:
    """An output for each column of a key, if the rows have that key."""
    if (key := spool.layout.slots().get(slot)) is None:
        return []
    if not key.parts:
        return [formatting.id_output(key, ids_of(spool, rows, slot))]
    keys = json.loads(f"[{','.join(map(str, ids_of(spool, rows, slot)))}]")
    return [formatting.id_output(c, [key[at] for key in keys]) for at, c in enumerate(key.parts)]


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


def ids_of(spool: Spool, rows: np.ndarray, slot: str = "id") -> np.ndarray | list[str | None]:
    """The ids of some rows: as an array where they are all whole numbers."""
    if not len(rows):
        return []
    ids, first, stop = spool.columns[slot], int(rows.min()), int(rows.max()) + 1
    if isinstance(ids, Integers) and NULL_INTEGER not in (values := ids.disk.read(first, stop)):
        return values[rows - first]
    texts = ids.texts(first, stop)
    return [texts[row] for row in (rows - first).tolist()]
