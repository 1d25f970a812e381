"""`automl_predictions`, `automl_forecasts` and `automl_anomalies`, which write nothing.

Each runs the handler of a call that writes a table, with that call's arguments as its options.
It then lays out that table's columns as its own, which never change.
"""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from pg_automl.common.errors import InvalidParameter, WrongType, shown, suggest
from pg_automl.common.layout import Layout
from pg_automl.common.routines import forms_of
from pg_automl.common.routines.declaration import column_list
from pg_automl.database.handlers.detect import detect
from pg_automl.database.handlers.forecast import forecast
from pg_automl.database.handlers.options import THRESHOLD, read_options
from pg_automl.database.handlers.predict import predict
from pg_automl.database.interface import STABLE_TEXT, Database
from pg_automl.database.names import identifiers
from pg_automl.database.relation import Relation
from pg_automl.database.tables.destination import chunk_values
from pg_automl.hyperparameters.parameters import Parameter, Registry
from pg_automl.protocol.predicting import OutputColumn

Chunks = list[list[str]]
"""Each has an array literal for each column."""
_NOT_OPTIONS = ("model_table", "source_table", "output_table", "if_exists")
_EXACT_TEXT = {**STABLE_TEXT, "DateStyle": "ISO"}
"""A value's text then reads back the same under any settings."""
_BOUNDS = ("_lower", "_upper")
_NULL = "NULL::pg_catalog.text"


def automl_predictions(
    db: Database, model_table: str | None, source_table: str | None, options: Any
) -> Chunks:
    own = {"class": THRESHOLD["class"], "target": Parameter(str)}
    given = _arguments(db, "automl_predict", options, own)
    rows = _PredictionRows(db, given.pop("class"), given.pop("target"), given["id_col"])
    predict(db, "automl_predict", rows, model_table, source_table, **given)
    return rows.chunks


def automl_forecasts(
    db: Database, model_table: str | None, source_table: str | None, options: Any
) -> Chunks:
    rows = _ForecastRows(db)
    forecast(db, rows, model_table, source_table, **_arguments(db, "automl_forecast", options, {}))
    return rows.chunks


def automl_anomalies(
    db: Database, model_table: str | None, source_table: str | None, options: Any
) -> Chunks:
    given = _arguments(db, "automl_detect", options, {})
    rows = _AnomalyRows(db, given["id_col"])
    detect(db, rows, model_table, source_table, **given)
    return rows.chunks


def _arguments(db: Database, writer: str, options: Any, own: Registry) -> dict[str, Any]:
    """Read the options as the arguments of `writer`, by their SQL types, and as some of our own."""
    (routine,) = forms_of(writer)
    types = {a.name: a.type for a in routine.arguments if a.name not in _NOT_OPTIONS}
    given = read_options(options, {**dict.fromkeys(types, Parameter(object)), **own})
    typed = db.value(
        "SELECT pg_catalog.to_jsonb(given)"
        f" FROM pg_catalog.jsonb_to_record($1::pg_catalog.jsonb) given({column_list(types)})",
        json.dumps(given),
    )
    return given | dict(json.loads(typed))


class _Selected(NamedTuple):
    """A column of the table that the writing call would make."""

    name: str
    type: str
    sql: str
    place: int


class _ReturnedRows(ABC):
    """Implements `destination.Sink`."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self.chunks: Chunks = []

    def check(self, model: Relation, trained: Layout, *sources: Relation | None) -> None:
        self._trained = trained

    def write(self, columns: Sequence[OutputColumn], chunks: Iterable[list[str]]) -> None:
        selected = [_Selected(c.name, c.type, f"c{at}", at) for at, c in enumerate(columns)]
        values = ", ".join(f"{chunk_values(at, c)} AS c{at}" for at, c in enumerate(columns))
        with self._db.settings(_EXACT_TEXT):
            for texts in chunks:
                results = self.results(selected, texts)
                names = [f"r{at}" for at in range(len(results[0]))]
                arrays = ", ".join(f"pg_catalog.array_agg({n})::pg_catalog.text" for n in names)
                rows = ", ".join(f"({', '.join(row)})" for row in results)
                query = (
                    f"SELECT ARRAY[{arrays}] FROM (SELECT {values} FROM (SELECT $1) chunk(texts)) t"
                    f" CROSS JOIN LATERAL (VALUES {rows}) result({', '.join(names)})"
                )
                self.chunks.append(list(self._db.value(query, texts)))

    @abstractmethod
    def results(self, columns: list[_Selected], texts: list[str]) -> list[list[str]]:
        """Return SQL for the rows that each row of a chunk becomes."""

    def _split_at_time(self, columns: list[_Selected]) -> tuple[list[_Selected], list[_Selected]]:
        """Return the series' columns, and the rest, of which the time is the first."""
        assert self._trained.time
        at = [column.name for column in columns].index(self._trained.time.name)
        return columns[:at], columns[at:]


class _PredictionRows(_ReturnedRows):
    def __init__(
        self, db: Database, positive: str | None, target: str | None, id_col: str | None
    ) -> None:
        super().__init__(db)
        self._positive = positive
        self._target = target
        self._id_names = [] if id_col is None else identifiers("id_col", id_col, ",")

    def check(self, model: Relation, trained: Layout, *sources: Relation | None) -> None:
        super().check(model, trained, *sources)
        targets = {target.name: target for target in trained.targets}
        if self._target is None and len(targets) > 1:
            hint = f"Pass the option target: one of {', '.join(targets)}."
            raise InvalidParameter("the model has several targets", hint)
        if self._target is None:
            self._target = trained.targets[0].name
        if self._target not in targets:
            message = f"the model has no target {shown(self._target)}"
            raise InvalidParameter(message, suggest(self._target, targets))
        if targets[self._target].kind == "array":
            raise WrongType(f'the target "{self._target}" is an array', "Use automl_predict.")

    def results(self, columns: list[_Selected], texts: list[str]) -> list[list[str]]:
        """The table has its keys, then each target's columns, and then what arguments add."""
        names = [column.name for column in columns]
        targets = [target.name for target in self._trained.targets]
        first = names.index(targets[0])
        keys = columns[:first]
        key = _key([column for column in keys if column.name in self._id_names] or keys)
        own = columns[names.index(str(self._target), first) :]
        if len(own) > 2 and own[2].type == "jsonb":
            chance = self._probability(own[1], own[2], texts)
            return [[key, f"{own[0].sql}::pg_catalog.text", chance, _NULL, _NULL, _NULL]]
        if self._positive is not None:
            raise InvalidParameter(f'the option class does not suit the number "{self._target}"')
        added = columns[first + len(targets) :]
        bounds = []
        for suffix in _BOUNDS:
            ends = [column.sql for column in added if column.name.endswith(suffix)]
            bounds.append(ends[targets.index(own[0].name)] if ends else _NULL)
        risks = [column.sql for column in added if column.name == "risk"]
        return [[key, _NULL, risks[0] if risks else _NULL, own[0].sql, *bounds]]

    def _probability(self, confidence: _Selected, by_class: _Selected, texts: list[str]) -> str:
        classes = list(json.loads(texts[by_class.place].partition("\n")[0]))
        positive = self._positive
        if positive is None and len(classes) != 2:
            return confidence.sql
        if positive is None:
            positive = classes[1]
        if positive not in classes:
            message = f"the model has no class {shown(positive)}"
            raise InvalidParameter(message, suggest(positive, classes))
        return f"{by_class.sql} OPERATOR(pg_catalog.->>) {_literal(self._db, positive)}"


class _ForecastRows(_ReturnedRows):
    def results(self, columns: list[_Selected], texts: list[str]) -> list[list[str]]:
        """Each target gives a row. So does each quantile, which has no band."""
        series, (time, step, *numbers) = self._split_at_time(columns)
        rows = []
        while numbers:
            number = numbers.pop(0)
            bounds = [_NULL, _NULL]
            if numbers and numbers[0].name.endswith(_BOUNDS[0]):
                bounds = [numbers.pop(0).sql for _ in _BOUNDS]
            values = [f"{sql}::pg_catalog.float8" for sql in (number.sql, *bounds)]
            name = _literal(self._db, number.name)
            rows.append([_key(series), _key([time]), step.sql, name, *values])
        return rows


class _AnomalyRows(_ReturnedRows):
    def __init__(self, db: Database, id_col: str | None) -> None:
        super().__init__(db)
        self._id_col = id_col

    def check(self, model: Relation, trained: Layout, *sources: Relation | None) -> None:
        super().check(model, trained, *sources)
        if trained.time and self._id_col is not None:
            raise InvalidParameter(
                "automl_anomalies has no column for the id_col of a stream",
                "Join on series and time, or use automl_detect.",
            )

    def results(self, columns: list[_Selected], texts: list[str]) -> list[list[str]]:
        """Rows that have no time are told apart by their id, which stands for the series."""
        keys = columns[:-3]
        scores = [column.sql for column in columns[-3:]]
        if self._trained.time is None:
            return [[_key(keys), _NULL, *scores]]
        series, times = self._split_at_time(keys)
        return [[_key(series), _key(times[:1]), *scores]]


def _key(columns: list[_Selected]) -> str:
    """Return SQL for the text of one column, or for a JSON array of several."""
    if not columns:
        return _NULL
    if len(columns) == 1:
        return f"{columns[0].sql}::pg_catalog.text"
    listed = ", ".join(column.sql for column in columns)
    return f"pg_catalog.jsonb_build_array({listed})::pg_catalog.text"


def _literal(db: Database, text: str) -> str:
    return f"{db.value('SELECT pg_catalog.quote_literal($1)', text)}::pg_catalog.text"
