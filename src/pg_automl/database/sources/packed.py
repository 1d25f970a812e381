"""Reading the tables that the preprocessors write."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from pg_automl.common.errors import BadData, InvalidParameter, WrongType
from pg_automl.common.layout import Column, Layout
from pg_automl.common.limits import MAX_CLASSES, MAX_ROW_VALUES, check_limit
from pg_automl.database.interface import STABLE_TEXT, Database, quote
from pg_automl.database.names import locate
from pg_automl.database.relation import Relation
from pg_automl.database.sources.aligning import aligned
from pg_automl.database.tables.checks import only_row, require_columns, sibling
from pg_automl.database.tables.writer import class_values_column
from pg_automl.protocol.transfer import Chunk

_CHUNK_BYTES = 4 << 20
"""A chunk's round trip costs little beside this much, and a backend holds it easily."""
_VARIABLES = ("independent_varname", "dependent_varname", "dependent_vartype")


class PackedTable:
    """A packed table and its summary, checked against each other."""

    def __init__(self, db: Database, relation: Relation) -> None:
        self._db = db
        self._relation = relation
        self.name = relation.table.name
        if not _has_buffers(relation):
            raise WrongType(
                f'"{self.name}" was not packed by training_preprocessor_dl or '
                "validation_preprocessor_dl",
                "Pack it first. automl_fit, fit_model and automl_evaluate take ordinary rows.",
            )
        self._summary = require_columns(
            sibling(db, relation.table, "_summary"),
            "the summary of a packed table",
            *_VARIABLES,
            "normalizing_const",
        )
        listed = ", ".join(f"{name}::pg_catalog.text[]" for name in _VARIABLES)
        summary = only_row(db, self._summary, f"{listed}, normalizing_const::pg_catalog.float8")
        features, targets, types = (summary[name] or [] for name in _VARIABLES)
        divisor = summary["normalizing_const"] or 0
        named = all(isinstance(name, str) for name in (*features, *targets, *types))
        if not (named and features and len(targets) == len(types) > 0 and 0 < divisor < math.inf):
            raise BadData(f'"{self.name}_summary" does not describe a packed table')
        self._rows = f"t.{quote(features[0] + '_shape')}[1]"
        self._row_bytes: dict[str, int] = {}
        self.layout = Layout(
            tuple(Column(name, "array", "real[]", self._shape(name)) for name in features),
            tuple(map(self._target, targets, types)),
            divisor=divisor,
        )

    @staticmethod
    def recognises(db: Database, relation: Relation) -> bool:
        """An ordinary table may have such columns too, but no such summary."""
        summary = _has_buffers(relation) and locate(db, relation.table.sibling("_summary"))
        return bool(summary and Relation(db, summary).has(*_VARIABLES))

    def query(self, part: str) -> str:
        """Return SQL that cuts each buffer into chunks, and so never reads one whole."""
        step = max(_CHUNK_BYTES // sum(self._row_bytes.values()), 1)
        sizes = {c.name: self._row_bytes[c.name] for c in self.layout.slots().values()}
        slices = ", ".join(
            f"pg_catalog.substr(t.{quote(name)}, s.first * {size} + 1, {step * size})"
            for name, size in sizes.items()
        )
        return (
            f"SELECT '{part}'::pg_catalog.text AS part, ARRAY[{slices}] AS buffers,"
            f" LEAST({self._rows} - s.first, {step}) AS rows"
            f" FROM (SELECT * FROM {self._relation.table} ORDER BY buffer_id OFFSET 0) t,"
            f" pg_catalog.generate_series(0, {self._rows} - 1, {step}) s(first)"
        )

    def match(self, trained: Layout) -> None:
        """Columns are matched by name if they have the same names, and otherwise by position."""
        self.layout = aligned(self.layout, trained)
        for role in ("features", "targets"):
            own, wanted = (
                [list(c.shape) for c in getattr(x, role)] for x in (self.layout, trained)
            )
            if own != wanted:
                raise InvalidParameter(
                    f'the {role} of "{self.name}" have shapes {own}, and those of the training '
                    f"data {wanted}",
                    "Pack it with validation_preprocessor_dl.",
                )

    def targets_as(self, trained: Layout) -> tuple[Column, ...]:
        """Return its targets. An array stands for the trained classes, one-hot and in order."""
        pairs = zip(self.layout.targets, trained.targets, strict=True)
        return tuple(own if own.labels else replace(known, name=own.name) for own, known in pairs)

    def _shape(self, name: str) -> tuple[int, ...]:
        require_columns(self._relation, "a packed table", name, f"{name}_shape")
        data = f"t.{quote(name)}"
        shape = f"t.{quote(name + '_shape')}"
        found = self._db.query(
            f"SELECT DISTINCT {shape}[2:]::pg_catalog.int4[] AS shape, {shape}[1] = {self._rows}"
            f" AS aligned, pg_catalog.octet_length({data})::pg_catalog.float8"
            f" / NULLIF({shape}[1], 0) AS bytes FROM {self._relation.table} t LIMIT 2"
        )
        if not found:
            raise BadData(f'packed table "{self.name}" has no rows')
        sizes = found[0]["shape"] or []
        size = found[0]["bytes"]
        whole = sizes and all(type(side) is int and side > 0 for side in sizes)
        if not (whole and len(found) == 1 and found[0]["aligned"]) or (
            size not in (2 * math.prod(sizes), 4 * math.prod(sizes))
        ):
            raise BadData(
                f'packed table "{self.name}" is malformed: "{name}" does not fit "{name}_shape"'
            )
        check_limit(f'the size of "{name}"', math.prod(sizes), MAX_ROW_VALUES)
        self._row_bytes[name] = int(size)
        return tuple(sizes)

    def _target(self, name: str, kind: str) -> Column:
        shape = self._shape(name)
        column = class_values_column(name)
        require_columns(self._summary, "the summary of a packed table", column)
        query = f"{quote(column)}::pg_catalog.text[] AS labels"
        with self._db.settings({**STABLE_TEXT, "DateStyle": "ISO"}):
            labels = only_row(self._db, self._summary, query)["labels"]
        if labels is None:
            return Column(name, "array", kind, shape)
        check_limit(f'the number of classes in "{name}"', len(labels), MAX_CLASSES)
        if shape != (len(labels),):
            raise BadData(
                f'packed table "{self.name}" is malformed: "{name}" has shape {list(shape)}, '
                f"and its summary lists {len(labels)} classes"
            )
        return Column(name, "text", kind, shape, tuple(labels))


def _has_buffers(relation: Relation) -> bool:
    blobs = any(attribute.base == "bytea" for attribute in relation.attributes.values())
    return blobs and relation.has("buffer_id")


class PackedRows:
    """A `Source` of packed training rows, and perhaps of validation rows."""

    def __init__(self, db: Database, rows: PackedTable, validation: PackedTable | None) -> None:
        self._db = db
        self._queries = [rows.query("rows")]
        self.layout = replace(rows.layout, validation=validation is not None)
        if validation:
            validation.match(rows.layout)
            pairs = zip(validation.targets_as(rows.layout), rows.layout.targets, strict=True)
            same_classes = all(own.labels == known.labels for own, known in pairs)
            if not same_classes or validation.layout.divisor != rows.layout.divisor:
                raise InvalidParameter(
                    f'"{validation.name}" has other classes or another normalizing_const than '
                    f'"{rows.name}"',
                    "Pack it with validation_preprocessor_dl.",
                )
            self._queries.append(validation.query("validation"))

    def chunks(self) -> Iterator[Chunk]:
        for row in self._db.stream(" UNION ALL ".join(f"({query})" for query in self._queries)):
            yield Chunk(row["part"], row["rows"], ["packed"] * len(row["buffers"]), row["buffers"])
