"""`training_preprocessor_dl` and `validation_preprocessor_dl`."""

from __future__ import annotations

import math
import struct
from dataclasses import dataclass, replace
from typing import Any

from pg_automl.common.errors import InvalidParameter, NameTooLong
from pg_automl.common.layout import Column, Layout
from pg_automl.common.limits import MAX_CLASSES
from pg_automl.database.interface import Database
from pg_automl.database.names import NAME_BYTES, name_to_remember, new_table, type_sql
from pg_automl.database.preparing import draw_seed
from pg_automl.database.relation import Relation
from pg_automl.database.sources import packing
from pg_automl.database.sources.packed import PackedTable
from pg_automl.database.sources.roles import require_kind
from pg_automl.database.tables.checks import require_columns
from pg_automl.database.tables.writer import TableWriter
from pg_automl.hyperparameters.parameters import Parameter
from pg_automl.madlib.requests import NextBuffer, Pack, Survey
from pg_automl.protocol.connection import Connection

_BUFFER_VALUES = 75_000_000
"""300 MB of float32, which pg_dump can still write as hex within 1 GB."""
_TEXTS = ("text", "varchar", "bpchar", "name")


@dataclass(frozen=True)
class _PackArguments:
    source_table: str | None
    output_table: str | None
    dependent_varname: str | None
    independent_varname: str | None
    buffer_size: int | None
    distribution_rules: str | None


def training_preprocessor_dl(
    db: Database, normalizing_const: Any, num_classes: list[int | None] | None, **arguments: Any
) -> None:
    divisor = divisor_of(normalizing_const)
    packer = _Packer(db, _PackArguments(**arguments))
    targets = packer.layout.targets
    counts = num_classes or [None] * len(targets)
    if len(counts) != len(targets):
        raise InvalidParameter(
            f"num_classes has {len(counts)} values for {len(targets)} dependent variables"
        )
    with db.connect() as connection:
        found = packer.survey(connection)
        layout = replace(found, targets=tuple(map(packer.classes, found.targets, counts)))
        packer.write(connection, replace(layout, divisor=divisor), draw_seed(db))


def validation_preprocessor_dl(
    db: Database, training_preprocessor_table: str | None, **arguments: Any
) -> None:
    packer = _Packer(db, _PackArguments(**arguments))
    training = PackedTable(db, Relation.named(db, training_preprocessor_table)).layout
    with db.connect() as connection:
        found = packer.survey(connection)
        if not _alike(found, training):
            raise InvalidParameter(
                f"the validation columns are {_forms(found)}, "
                f"and the training columns {_forms(training)}"
            )
        targets = tuple(
            replace(trained, name=own.name)
            for own, trained in zip(found.targets, training.targets, strict=True)
        )
        packer.write(connection, replace(found, targets=targets, divisor=training.divisor), None)


def divisor_of(normalizing_const: Any) -> float:
    """Check it, and round it to a real, which is how summaries keep it."""
    value = Parameter(float, 1.0, high=1e38).check("normalizing_const", normalizing_const)
    if value < 1e-37:
        raise InvalidParameter(f"normalizing_const must be above 0, not {value}")
    return float(struct.unpack("f", struct.pack("f", value))[0])


def _alike(found: Layout, training: Layout) -> bool:
    """An array as wide as the training classes is taken for their one-hot form."""
    if (len(found.features), len(found.targets)) != (len(training.features), len(training.targets)):
        return False
    pairs = zip(found.slots().values(), training.slots().values(), strict=True)
    return all(known.labels if own.labels else own.shape == known.shape for own, known in pairs)


def _forms(layout: Layout) -> str:
    def form(column: Column) -> str:
        return f"{len(column.labels)} classes" if column.labels else str(list(column.shape))

    return " -> ".join(", ".join(map(form, side)) for side in (layout.features, layout.targets))


class _Packer:
    def __init__(self, db: Database, given: _PackArguments) -> None:
        db.require_writable("a preprocessor")
        self._db = db
        self._given = given
        self._rows = 0
        self._source = Relation.named(db, given.source_table)
        self._output = new_table(db, given.output_table, ["_summary"])
        self._buffer_size = Parameter(int, low=1).check("buffer_size", given.buffer_size)
        self._rules = _distribution(db, given.distribution_rules)
        features = self._source.listed("independent_varname", given.independent_varname)
        targets = self._source.listed("dependent_varname", given.dependent_varname)
        if not features or not targets:
            raise InvalidParameter(f"NULL/empty {'' if features else 'in'}dependent_varname")
        for feature in features:
            require_kind(feature, "independent variable", ("array",), "a numeric array")
        self.layout = Layout(
            tuple(feature.column for feature in features),
            tuple(
                t.column if t.kind == "array" else Column(t.name, "text", t.type) for t in targets
            ),
        )
        names = [column.name for column in (*features, *targets)]
        self._columns = dict.fromkeys(names, "bytea")
        self._columns |= {f"{name}_shape": "integer[]" for name in names} | {"buffer_id": "integer"}
        if len(self._columns) != 2 * len(names) + 1:
            raise InvalidParameter(
                f"the packed table's columns would not be distinct: {', '.join(names)}, "
                "each also with _shape, and buffer_id"
            )
        longest = max(self._columns, key=lambda name: len(name.encode()))
        if len(longest.encode()) > NAME_BYTES:
            raise NameTooLong(f'the name "{longest}" is longer than {NAME_BYTES} bytes')

    def survey(self, connection: Connection) -> Layout:
        """Send the rows, and learn each column's shape or classes."""
        packing.send(connection, packing.TableSource(self._db, self.layout, self._source))
        reply = connection.call(Survey())
        count = len(self.layout.features)
        self._rows = reply.rows
        found = tuple(
            replace(column, shape=seen.shape, labels=seen.labels)
            for column, seen in zip(self.layout.slots().values(), reply.columns, strict=True)
        )
        return Layout(found[:count], found[count:])

    def classes(self, target: Column, count: int | None) -> Column:
        """Return the target with its classes in their type's order, NULL first, and padded."""
        if not target.labels:
            return target
        labels = list(target.labels)
        if self._source.attribute(target.name).base not in _TEXTS:  # those come by code point
            labels = self._db.value(
                f"SELECT pg_catalog.array_agg(v ORDER BY v::{type_sql(self._db, target.type)}"
                " NULLS FIRST) FROM pg_catalog.unnest($1) v",
                labels,
            )
        count = Parameter(int, len(labels), high=MAX_CLASSES).check("num_classes", count)
        assert count is not None
        if count < len(labels):
            raise InvalidParameter(
                f'num_classes is {count}, and "{target.name}" has {len(labels)} classes'
            )
        return replace(target, shape=(count,), labels=(*labels, *[None] * (count - len(labels))))

    def write(self, connection: Connection, layout: Layout, seed: int | None) -> None:
        db = self._db
        columns = list(layout.slots().values())
        values = sum(math.prod(feature.shape) for feature in layout.features)
        largest = min(self._rows, self._buffer_size or math.ceil(_BUFFER_VALUES / values))
        size = math.ceil(self._rows / math.ceil(self._rows / largest))
        pairs = zip(self.layout.targets, layout.targets, strict=True)
        labels = [() if own.kind == "array" else target.labels for own, target in pairs]
        connection.call(Pack(labels, layout.divisor or 1.0, size, seed))
        db.create(self._output, self._columns, "pg_automl: packed rows")
        places = ", ".join(
            f"${number}::{kind}" for number, kind in enumerate(self._columns.values(), start=1)
        )
        buffer_id = 0
        buffer = connection.call(NextBuffer())
        while buffer.rows:
            shapes = [[buffer.rows, *column.shape] for column in columns]
            insert = f"INSERT INTO {self._output} VALUES ({places})"
            db.query(insert, *buffer.columns, *shapes, buffer_id)
            buffer_id += 1
            buffer = connection.call(NextBuffer())
        self._summarise(layout, size)

    def _summarise(self, layout: Layout, size: int) -> None:
        writer = TableWriter(self._db, self._output)
        targets = layout.targets
        source = name_to_remember(self._db, self._given.source_table, self._output)
        rules = "text" if isinstance(self._rules, str) else "integer[]"
        class_columns = zip(writer.class_columns(targets).items(), targets, strict=True)
        typed: dict[str, tuple[str, Any]] = {
            "source_table": ("text", source),
            "output_table": ("text", self._given.output_table),
            "dependent_varname": ("text[]", [target.name for target in targets]),
            "independent_varname": ("text[]", [feature.name for feature in layout.features]),
            "dependent_vartype": ("text[]", [target.type for target in targets]),
            **{name: (kind, target.labels or None) for (name, kind), target in class_columns},
            "buffer_size": ("integer", size),
            "normalizing_const": ("real", layout.divisor),
            "num_classes": ("integer[]", [len(t.labels) for t in targets if t.labels]),
            "distribution_rules": (rules, self._rules),
            "__internal_gpu_config__": (rules, self._rules),
        }
        columns = {name: kind for name, (kind, _) in typed.items()}
        row = {name: value for name, (_, value) in typed.items()}
        writer.create("_summary", columns, "the summary of packed rows", [row])


def _distribution(db: Database, rules: str | None) -> str | list[int]:
    """Checked and recorded, but the service places the data itself."""
    if rules is None or rules.lower() in ("all_segments", "gpu_segments"):
        return "all_segments"
    table = require_columns(Relation.named(db, rules), "a table of distribution rules", "dbid")
    dbids = [row["dbid"] for row in db.query(f"SELECT dbid::pg_catalog.int4 FROM {table.table}")]
    if len(set(dbids)) < len(dbids):
        raise InvalidParameter(f"distribution_rules table '{rules}' has a duplicate dbid")
    bad = [dbid for dbid in dbids or [None] if dbid is None or dbid < 1]
    if bad:
        raise InvalidParameter(f"distribution_rules table '{rules}' has the unknown dbid {bad[0]}")
    return sorted(dbids)
