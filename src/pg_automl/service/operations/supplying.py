"""What a caller may supply to a fit besides rows: functions, callbacks and starting weights."""

from __future__ import annotations

from pg_automl.common.layout import Layout
from pg_automl.data.features.adopting import differences
from pg_automl.inference.model import Model
from pg_automl.inference.starting import member_with, model_card
from pg_automl.models import blobs
from pg_automl.protocol.fitting import (
    AdoptEncoder,
    DefineFunctions,
    KeepLogs,
    LoadedWeights,
    LoadWeights,
)
from pg_automl.service.fitting.profiling import EarlierProfile
from pg_automl.service.fitting.tensorboard_logs import TensorBoardLogs
from pg_automl.service.session import Session, handles


@handles(DefineFunctions)
def custom_functions(session: Session, request: DefineFunctions) -> None:
    session.store.functions = dict(request.sources)


@handles(KeepLogs)
def keep_logs(session: Session, request: KeepLogs) -> None:
    session.put(TensorBoardLogs())


@handles(AdoptEncoder)
def adopt_encoder(session: Session, request: AdoptEncoder) -> Layout | None:
    card = model_card(request.weights)
    if card is None:
        return None
    session.put(card.encoder)
    session.put(EarlierProfile(Model.load(request.weights).profile))
    return card.layout


@handles(LoadWeights)
def load_weights(session: Session, request: LoadWeights) -> LoadedWeights:
    encoder = session.workload.manifest.encoder
    card = model_card(request.weights)
    weights = member_with(request.architecture, encoder.schema, request.weights).state()
    name = session.store.write(blobs.pack({"weights": weights}))
    return LoadedWeights(name, differences(card.encoder, encoder) if card else [])
