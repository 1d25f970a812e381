"""`automl_predict_label` and its like, and `automl_explain`: one row, inside any query.

A backend keeps one connection to the service, its query plans, and the digest of each model that it
has sent. It keeps no decision: every call finds the table by name, and reads its row as the caller.
"""

from __future__ import annotations

import functools
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pg_automl.common.errors import (
    InvalidParameter,
    Unavailable,
    UndefinedColumn,
    WrongType,
    shown,
    suggest,
)
from pg_automl.common.layout import Notice
from pg_automl.common.signature import Signature, place_of_class
from pg_automl.database.handlers.explain_forecast import TABLE_OPTIONS, explain_forecast
from pg_automl.database.handlers.options import (
    THRESHOLD,
    checked_level,
    checked_within,
    read_options,
)
from pg_automl.database.interface import Database, Row, quote
from pg_automl.database.names import identifiers, table_parts
from pg_automl.database.row_service import Patience, RowService
from pg_automl.database.sources.related.scoring import RowEnricher, refuse_as_of
from pg_automl.database.sources.row_input import InputReader
from pg_automl.database.tables import models
from pg_automl.hyperparameters.parameters import Parameter
from pg_automl.protocol.predicting import CacheModel, PredictRow, RowPrediction
from pg_automl.protocol.request import Reply, Request
from pg_automl.protocol.understanding import ExplainRow
from pg_automl.tasks import task_named

_REMEMBERED = 64
"""A backend remembers as many models as the service caches."""
_OPTIONS = {
    "on_unavailable": Parameter(str, "error", choices=("error", "null")),
    "timeout_ms": Parameter(float, low=0),
    "as_of": Parameter(str),
}
_CHOICE = {"mst_key": Parameter(int), "target": Parameter(str)}
_OWN_OPTIONS: dict[str, dict[str, Parameter]] = {
    "label": THRESHOLD,
    "proba": THRESHOLD,
    "interval": _CHOICE,
    "risk": {"mst_key": _CHOICE["mst_key"]},
    "explain": {
        **_CHOICE,
        **THRESHOLD,
        **TABLE_OPTIONS,
        "background_rows": Parameter(int, low=1, high=1024),
    },
}
_LOCATE = """
SELECT pg_catalog.concat_ws(' ', c.oid, c.xmin, c.relfilenode, c.oid::pg_catalog.regclass,
                            c.relnamespace::pg_catalog.regnamespace) AS identity,
       c.relkind IN ('r', 'm') AND NOT c.relhassubclass
       AND pg_catalog.has_table_privilege(c.oid, 'SELECT') AS plain,
       pg_catalog.date_part('epoch', pg_catalog.statement_timestamp()) AS statement
FROM pg_catalog.pg_class c WHERE c.oid = pg_catalog.to_regclass($1)::pg_catalog.oid
"""
_ROW_VERSION = "pg_catalog.concat_ws(' ', xmin, cmin, ctid, pg_catalog.length(model_weights))"
"""It names `model_weights` so that the right to read that column is checked."""
_CONTENT = "pg_catalog.sha256(model_weights)"
"""For a view, or a grant on some columns, which show no system columns."""


@dataclass
class _ModelRow:
    """One row of a model table, as this backend last saw it."""

    table: str | None
    mst_key: int | None
    query: Callable[[], Sequence[Row]]
    """Gives a value that changes whenever the row does."""
    version: Any = None
    digest: str = ""
    signature: Signature = field(init=False)
    enricher: RowEnricher | None = None


class RowPredictor:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._reader = InputReader(db)
        self._locate = db.prepare(_LOCATE, "text")
        self._models: dict[tuple[Any, ...], _ModelRow] = {}
        self._service = RowService(db)
        self._warned_statement: float | None = None
        """The last statement that was told of an outage."""

    def answer(
        self,
        wanted: str,
        model_table: str | None,
        text: str | None,
        input_type: int | None,
        target: str | None,
        mst_key: int | None,
        options: str | None,
    ) -> str | None:
        """An interval has its level in the place of `target`, and a risk its time."""
        given, patience = _options(wanted, options)
        level = checked_level(target and float(target)) if wanted == "interval" else None
        within = checked_within(target and float(target)) if wanted == "risk" else None
        target = given.get("target", target)
        mst_key = given.get("mst_key", mst_key)
        model, version, statement = self._find(model_table, mst_key)
        if text is None:
            return None
        try:
            self._service.begin_row(patience)
            if version is None or version != model.version:
                self._send_model(model)
                model.version = version
            _check_task(wanted, model)
            if task_named(model.signature.task).explains_steps:
                output = _explained_output(model.signature, given) or 0
                parts = explain_forecast(self._db, model_table, text, input_type, given, output)
                return _as_json(("feature", "value", "contribution"), parts)
            if model.enricher:
                given_row = self._reader.parsed(text)
                text = json.dumps(model.enricher.enriched(given_row, input_type, given["as_of"]))
            else:
                refuse_as_of(given["as_of"])
            row = self._reader.read(model.signature, text, input_type)
            threshold = given.get("threshold"), given.get("class")
            request = PredictRow(model.digest, statement, *row, None, level, *threshold, within)
            if wanted == "explain":
                return self._explained(model, request, text, given)
            reply = self._ask(model, lambda blob: replace(request, blob=blob) if blob else request)
        except Unavailable as error:
            if given["on_unavailable"] != "null":
                raise
            if statement != self._warned_statement:
                self._warned_statement = statement
                self._db.notify(Notice(f"{error.message}, so predictions are NULL", warning=True))
            return None
        self._db.notify(*reply.notices)
        return _formatted(wanted, model.signature, reply, target)

    def _ask(
        self, model: _ModelRow, request: Callable[[bytes | None], Request[Reply | None]]
    ) -> Reply:
        reply = self._service.call(request(None))
        if reply is None:  # the service has restarted, or has made room
            reply = self._service.call(request(self._read(model)))
        assert reply is not None
        return reply

    def _explained(
        self, model: _ModelRow, row: PredictRow, text: str, given: dict[str, Any]
    ) -> str:
        signature = model.signature
        size = given["background_rows"]
        output = _explained_output(signature, given)
        reply = self._ask(model, lambda blob: ExplainRow(replace(row, blob=blob), output, size))
        values = self._reader.texts(signature, text)
        shares = sorted(reply.contributions.items(), key=lambda pair: -abs(pair[1]))
        rows: list[tuple[Any, ...]] = [(name, values.get(name), share) for name, share in shares]
        rows.append(
            (None, signature.labels[reply.output] if signature.labels else None, reply.baseline)
        )
        return _as_json(("feature", "value", "contribution"), rows)

    def _find(self, name: str | None, mst_key: int | None) -> tuple[_ModelRow, Any, float]:
        """The model; its version now, or None without exactly one such row; and the statement."""
        found = self._locate(_quoted(name))
        identity, plain, statement = found[0].values() if found else (None, False, 0.0)
        key = (name, mst_key, identity, plain)
        # Taken out meanwhile: that keeps the order of use, and drops a query that no longer runs.
        model = self._models.pop(key, None) or self._plan(name, mst_key, plain)
        rows = model.query()
        self._models[key] = model
        if len(self._models) > _REMEMBERED:
            del self._models[next(iter(self._models))]
        return model, rows[0]["version"] if len(rows) == 1 else None, statement

    def _plan(self, name: str | None, mst_key: int | None, plain: bool) -> _ModelRow:
        relation = models.model_table(self._db, name)
        query = (
            f"SELECT {_ROW_VERSION if plain else _CONTENT} AS version FROM {relation.table}"
            f" WHERE {models.row_filter(relation, mst_key)} LIMIT 2"
        )
        return _ModelRow(name, mst_key, self._db.prepare(query))

    def _read(self, model: _ModelRow) -> bytes:
        return models.read_model(self._db, models.model_table(self._db, model.table), model.mst_key)

    def _send_model(self, model: _ModelRow) -> None:
        cached = self._service.call(CacheModel(self._read(model)))
        model.digest = cached.digest
        model.signature = cached.signature
        related = cached.signature.related
        model.enricher = RowEnricher(self._db, related, _quoted(model.table)) if related else None


@functools.lru_cache(_REMEMBERED)
def _quoted(name: str | None) -> str:
    return ".".join(map(quote, table_parts(name, "input")))


@functools.lru_cache(_REMEMBERED)
def _options(wanted: str, text: str | None) -> tuple[dict[str, Any], Patience]:
    """Return the options, and how long to wait before calling it an outage."""
    given = read_options(json.loads(text or "null"), _OPTIONS | _OWN_OPTIONS.get(wanted, {}))
    if wanted != "explain" and given.get("class") is not None and given["threshold"] is None:
        raise InvalidParameter("the option class says what threshold is about, and needs it")
    lenient = given["on_unavailable"] == "null"
    milliseconds = given["timeout_ms"]
    timeout = None if milliseconds is None else milliseconds / 1000 or math.inf
    # On an overloaded machine, a false alarm that fails the query costs more than the wait.
    return given, Patience(timeout, silence=3 if lenient else 10)


def _check_task(wanted: str, model: _ModelRow) -> None:
    task = task_named(model.signature.task)
    if wanted not in task.row_answers:
        hint = f"Use {task.row_functions or task.function}."
        raise WrongType(f"'{model.table}' holds a model for {task.name}", hint)
    if task.target_kind == "class" and not model.signature.labels:
        raise WrongType(f"'{model.table}' has several class targets", "Use automl_predict.")


def _explained_output(signature: Signature, given: dict[str, Any]) -> int | None:
    """Return the place of the output to explain. None stands for the predicted class."""
    wrong: tuple[str, ...] = ("target",) if signature.labels else ("class", "threshold")
    wrong += (
        ("background_rows",) if task_named(signature.task).explains_steps else (*TABLE_OPTIONS,)
    )
    key = next((key for key in wrong if given[key] is not None), None)
    if key:
        raise InvalidParameter(f"the option {key} does not suit a model for {signature.task}")
    if not signature.labels:
        return _place_of(given["target"], signature.outputs)
    return None if given["class"] is None else place_of_class(given["class"], signature.outputs)


def _as_json(columns: tuple[str, ...], rows: list[tuple[Any, ...]]) -> str:
    return json.dumps([dict(zip(columns, row, strict=True)) for row in rows], ensure_ascii=False)


def _formatted(
    wanted: str, signature: Signature, reply: RowPrediction, target: str | None
) -> str | None:
    names = signature.outputs
    values = reply.outputs
    if not values:
        return None
    if wanted == "value":
        return repr(values[_place_of(target, names)])
    if wanted == "risk":
        return repr(reply.risk)
    if reply.bounds:
        row = tuple(each[_place_of(target, names)] for each in (values, *reply.bounds))
        return _as_json(("prediction", "lower", "upper"), [row])
    if wanted == "label":
        return signature.labels[reply.chosen or 0]
    pairs = zip(names, values, strict=True)
    return "{" + ",".join(f"{json.dumps(n, ensure_ascii=False)}:{p:.9f}" for n, p in pairs) + "}"


def _place_of(target: str | None, names: tuple[str, ...]) -> int:
    if target is None:
        if len(names) > 1:
            raise InvalidParameter(
                f"the model predicts {len(names)} numbers, so target must name one",
                suggest("", names),
            )
        return 0
    if target in names:
        return names.index(target)
    column, bracket, element = target.rpartition("[") if target[-1:] == "]" else (target, "", "")
    name = ",".join(identifiers("target", column, ",")) + bracket + element
    if name not in names:
        raise UndefinedColumn(f"the model does not predict {shown(target)}", suggest(target, names))
    return names.index(name)
