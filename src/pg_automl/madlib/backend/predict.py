"""`madlib_keras_evaluate`, `madlib_keras_predict` and `madlib_keras_predict_byom`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from pg_automl.common.errors import InvalidParameter, NotSupported, WrongState, WrongType, shown
from pg_automl.common.families import KERAS
from pg_automl.common.layout import Column, Layout
from pg_automl.database.handlers.predict import write_predictions
from pg_automl.database.interface import Database, Row
from pg_automl.database.names import new_table
from pg_automl.database.relation import Relation
from pg_automl.database.sources import packing
from pg_automl.database.sources.packed import PackedRows, PackedTable
from pg_automl.database.tables import models
from pg_automl.database.tables.architectures import ArchitectureTable
from pg_automl.database.tables.checks import require_columns, sibling
from pg_automl.database.tables.destination import Destination
from pg_automl.database.tables.functions import Functions
from pg_automl.hyperparameters.metrics import metric_named
from pg_automl.madlib.backend.preprocessing import divisor_of
from pg_automl.madlib.requests import MeasureLoss, OpenKerasModel, PredictRanks
from pg_automl.protocol.connection import Connection
from pg_automl.protocol.predicting import OpenModel
from pg_automl.tasks import task_named

_SCORES = {"loss": "float8", "metric": "float8", "metrics_type": "text[]", "loss_type": "text"}


def madlib_keras_evaluate(
    db: Database,
    model_table: str | None,
    test_table: str | None,
    output_table: str | None,
    use_gpus: bool | None,
    mst_key: int | None,
) -> None:
    db.require_writable("madlib_keras_evaluate")
    model = models.model_table(db, model_table)
    blob = models.read_model(db, model, mst_key)
    packed = PackedTable(db, Relation.named(db, test_table))
    output = new_table(db, output_table)
    functions = Functions.of_model(db, model.table)
    compiled = _compiled_with(db, model, mst_key)
    wanted = list(map(metric_named, functions.marked(compiled["metrics_type"] or [])))[:1]
    with db.connect() as connection:
        functions.send(connection)
        trained = connection.call(OpenModel(blob)).layout
        if not trained.packed:
            raise WrongType(
                f'"{model.table.name}" was trained on ordinary rows', "Use automl_evaluate."
            )
        packed.match(trained)
        source = PackedRows(db, packed, None)
        source.layout = _as_trained(packed, trained)
        packing.send(connection, source)
        found = connection.call(MeasureLoss(wanted, bool(use_gpus)))
    db.create(output, _SCORES)
    metric = found.get(wanted[0]) if wanted else None
    db.insert(output, [compiled | {"loss": found["loss"], "metric": metric}])


def madlib_keras_predict(
    db: Database, model_table: str | None, mst_key: int | None, **arguments: Any
) -> None:
    blob = models.read_model(db, models.model_table(db, model_table), mst_key)
    request = _Prediction(db, _PredictArguments(**arguments))
    with db.connect() as connection:
        opened = connection.call(OpenModel(blob))
        trained = opened.layout
        function = task_named(opened.task).function
        if trained.readings or function != "automl_predict":
            raise NotSupported(
                "madlib_keras_predict takes no signal_table, and gives only classes and numbers",
                f"Use {function}.",
            )
        if len(request.features) != len(trained.features):
            raise InvalidParameter(
                f"independent_varname has {len(request.features)} columns, "
                f"and the model takes {len(trained.features)}"
            )
        request.send(connection, trained.features)
        request.write(connection)


def madlib_keras_predict_byom(
    db: Database,
    model_arch_table: str | None,
    model_id: int | None,
    class_values: list[Any] | None,
    normalizing_const: float | None,
    dependent_count: int | None,
    **arguments: Any,
) -> None:
    library = ArchitectureTable(db, model_arch_table)
    architecture = library.architecture(model_id)
    blob = library.weights(model_id)
    if blob is None:
        raise WrongState(f'model_id {model_id} of "{library.table.name}" has no weights')
    if architecture.family != KERAS:
        raise NotSupported(
            f"model_id {model_id} is not a Keras model", "Predict from its fit's model table."
        )
    if class_values is not None and not any(isinstance(row, list) for row in class_values):
        class_values = [class_values]
    if any(isinstance(value, list) for row in class_values or () for value in row):
        raise InvalidParameter("class_values must have one row of values for each output")
    divisor = divisor_of(normalizing_const)
    request = _Prediction(db, _PredictArguments(**arguments))
    with db.connect() as connection:
        request.send(connection, tuple(Column(a.name, "array") for a in request.features))
        outputs = 1 if dependent_count is None else dependent_count
        connection.call(OpenKerasModel(architecture, blob, divisor, class_values, outputs))
        request.write(connection)


@dataclass(frozen=True)
class _PredictArguments:
    test_table: str | None
    id_col: str | None
    independent_varname: str | None
    output_table: str | None
    pred_type: Any
    use_gpus: bool | None


class _Prediction:
    def __init__(self, db: Database, given: _PredictArguments) -> None:
        db.require_writable("a prediction")
        self._db = db
        self._use_gpus = bool(given.use_gpus)
        self._source = Relation.named(db, given.test_table)
        if PackedTable.recognises(db, self._source):
            raise WrongType(
                f'"{self._source.table.name}" is packed, and prediction takes ordinary rows'
            )
        self._output = Destination(db, given.output_table, "error")
        self._kept = _kept(given.pred_type)
        self.features = self._source.listed("independent_varname", given.independent_varname)
        id_ = self._source.single("id_col", given.id_col)
        if id_ is None or not self.features:
            raise InvalidParameter(f"NULL/empty {'independent_varname' if id_ else 'id_col'}")
        self._id = Column(id_.name, "integer" if id_.kind == "integer" else "text", id_.type)

    def send(self, connection: Connection, trained: tuple[Column, ...]) -> None:
        """Columns are matched by name if they have the model's names, and else by position."""
        given = self.features
        if {attribute.name for attribute in given} == {column.name for column in trained}:
            given = [self._source.attribute(column.name) for column in trained]
        pairs = zip(trained, given, strict=True)
        own = Layout(tuple(replace(column, name=a.name) for column, a in pairs), id=self._id)
        source = packing.TableSource(self._db, own, self._source)
        source.layout = replace(own, features=trained)
        packing.send(connection, source)

    def write(self, connection: Connection) -> None:
        columns = connection.call(PredictRanks(self._use_gpus, **self._kept))
        write_predictions(self._db, connection, self._output, columns)


def _kept(pred_type: Any) -> Row:
    """Return which of a row's classes are written."""
    everything: Row = {"top": None, "threshold": None, "ranks": True}
    match pred_type.lower() if isinstance(pred_type, str) else pred_type:
        case None | "prob" | {"top": None} | {"threshold": None}:
            return everything
        case "response":
            return everything | {"top": 1, "ranks": False}
        case {"top": int(top)} if top >= 1:
            return everything | {"top": top}
        case {"threshold": int(threshold) | float(threshold)} if 0 <= threshold < 1:
            return everything | {"threshold": threshold}
    value = next(iter(pred_type.values()), None) if isinstance(pred_type, dict) else pred_type
    raise InvalidParameter(
        f"pred_type cannot be {shown(value)}",
        "Give 'prob', 'response', a number of classes, or a probability from 0 up to 1.",
    )


def _as_trained(packed: PackedTable, trained: Layout) -> Layout:
    """A model knows its features by name, and MADlib gives them by position."""
    pairs = zip(packed.layout.features, trained.features, strict=True)
    features = tuple(replace(own, name=known.name) for own, known in pairs)
    return replace(packed.layout, features=features, targets=packed.targets_as(trained))


def _compiled_with(db: Database, model: Relation, mst_key: int | None) -> Row:
    record = sibling(db, model.table, "_info" if model.has("mst_key") else "_summary")
    require_columns(record, "the record of a fit", "metrics_type", "loss_type")
    found = db.query(
        "SELECT metrics_type::pg_catalog.text[], loss_type::pg_catalog.text"
        f" FROM {record.table} WHERE {models.row_filter(record, mst_key)} LIMIT 1"
    )
    if not found:
        raise WrongState(f'"{record.table.name}" has no row for this model')
    return dict(found[0])
