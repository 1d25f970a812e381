"""What a caller may supply to a fit besides rows: functions, callbacks and starting weights."""

from __future__ import annotations

from pg_automl.common.errors import InvalidParameter
from pg_automl.data.encoder import Encoder
from pg_automl.protocol.fitting import DefineFunctions, KeepLogs, LoadWeights
from pg_automl.service.fitting.tensorboard_logs import TensorBoardLogs
from pg_automl.service.session import Session, handles
from pg_automl.serving.starting import network_with, trained_encoder
from pg_automl.training import blobs


@handles(DefineFunctions)
def custom_functions(session: Session, request: DefineFunctions) -> None:
    session.store.functions = dict(request.sources)


@handles(KeepLogs)
def keep_logs(session: Session, request: KeepLogs) -> None:
    session.put(TensorBoardLogs())


@handles(LoadWeights)
def starting_weights(session: Session, request: LoadWeights) -> str:
    architecture, blob = request.architecture, request.weights
    encoder = session.workload.manifest.encoder
    if request.warm and (before := trained_encoder(blob)):
        _require_same_meaning(before, encoder)
    weights = network_with(architecture, encoder.schema, blob).state_dict()
    return session.store.write(blobs.pack({"weights": weights}))


def _require_same_meaning(before: Encoder, now: Encoder) -> None:
    """Weights of the right shape would load, and silently stand for other columns or classes."""

    def meaning(encoder: Encoder) -> tuple[object, ...]:
        categories = [item.categories for item in encoder.inputs]
        return encoder.tensors, categories, [target.labels for target in encoder.targets]

    if meaning(before) != meaning(now):
        raise InvalidParameter(
            "warm_start needs data with the features, categories and classes of the earlier fit",
            "To transfer the weights to other data, give them to load_model.",
        )
