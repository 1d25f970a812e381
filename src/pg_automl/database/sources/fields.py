"""How each column travels from SQL, given the type that it has and the one that it had in training.

SQL converts only what needs the session, such as a time zone. All else that has changed its type
travels as it is, and the column's kind reads it, as it does a value from any other route.
"""

from __future__ import annotations

from dataclasses import dataclass

from pg_automl.common.errors import WrongType
from pg_automl.common.layout import (
    BLANKS,
    CATEGORY_CHARACTERS,
    DATE_TYPES,
    DURATION_TYPES,
    TEXT_CHARACTERS,
    Column,
    Encoding,
)
from pg_automl.database.interface import quote
from pg_automl.database.relation import Attribute, Relation
from pg_automl.database.sources.pictures import travelling
from pg_automl.database.sources.roles import require_kind

_NULL_INTEGER = "'-9223372036854775808'::int8"
_BLANKS = ", ".join(f"$${blank}$$" for blank in BLANKS)


@dataclass(frozen=True)
class PackedField:
    """What fills one buffer of a chunk."""

    attributes: tuple[Attribute, ...]
    encoding: Encoding
    value: str
    """An expression of `attributes`, as columns of `t`."""

    def aggregate(self, as_bytes: str) -> str:
        """Return SQL for a chunk's buffer of small values. `as_bytes` makes bytea of an array."""
        if self.encoding == "json":
            array = f"pg_catalog.array_to_json(pg_catalog.array_agg({self.value}))"
            return f"pg_catalog.convert_to({array}::pg_catalog.text, 'UTF8')"
        return f"{as_bytes}(pg_catalog.array_agg({self.value}))"

    @property
    def large(self) -> bool:
        return self.encoding in ("arrays", "documents", "blobs")


def absent_field() -> PackedField:
    """Return NULL, for a number that is not known yet."""
    return PackedField((), "json", "NULL::pg_catalog.text")


def field_of(slot: str, column: Column, table: Relation) -> PackedField:
    """`column` says what the model takes it for."""
    role = slot.split()[0]
    if column.parts:
        return key_field(column, column, table, role)
    attribute = table.attribute(column.name)
    if role == "time":
        return _time(column, attribute)
    if column.kind == "array":
        return _array(attribute, role)
    if column.kind == "document" and column.base == "bytea":
        return _blob(attribute)
    if column.kind == "document":
        return PackedField((attribute,), "documents", f"pg_catalog.to_json({_of(attribute)})")
    if column.kind == "time":
        require_kind(attribute, role, ("time", "text"), "a date or a time")
        value = seconds(column.name, _of(attribute), attribute.base, column.time_type)
        return PackedField((attribute,), "numbers", f"COALESCE({value}, 'NaN')")
    if role == "feature" and (column.kind == "text" or attribute.kind == "text"):
        return _as_it_is(attribute, TEXT_CHARACTERS)
    if column.kind == "text" or (column.kind == "integer" and role not in ("feature", "weight")):
        if column.kind == "integer":
            require_kind(attribute, role, ("integer",), "a whole number")
        return _identity(column, attribute, role)
    if role == "target" and attribute.kind == "text":
        return _as_it_is(attribute, CATEGORY_CHARACTERS)
    require_kind(attribute, role, ("number", "integer", "boolean"), "a number")
    return number_field(attribute)


def key_field(id_: Column, key: Column, table: Relation, role: str = "signal_key") -> PackedField:
    """The columns `key` of `table`, spelt as `id_` is so that equal values are equal texts."""
    attributes = tuple(map(table.attribute, key.names))
    for part, attribute in zip(id_.parts or (id_,), attributes, strict=True):
        if part.kind == "integer" and role == "signal_key":
            require_kind(attribute, role, ("integer", "number"), f'a number, like "{part.name}"')
    if not id_.parts:
        return _identity(id_, attributes[0], role)
    texts = ", ".join(_text(attribute, "id") for attribute in attributes)
    return PackedField(attributes, "json", f"pg_catalog.to_json(ARRAY[{texts}])::pg_catalog.text")


def number_field(attribute: Attribute) -> PackedField:
    cast = {"float4": "float4", "bool": "bool::int4::float4", "money": "numeric::float8"}
    value = f"{_of(attribute)}::{cast.get(attribute.base, 'float8')}"
    if attribute.base == "numeric":
        value = _as_float(f"{_of(attribute)}::numeric")
    if attribute.kind == "time":
        value = seconds(attribute.name, _of(attribute), attribute.base, None)
    return PackedField((attribute,), "numbers", f"COALESCE({value}, 'NaN')")


def order_field(attribute: Attribute) -> PackedField:
    """Whole numbers, numerics and timestamps keep their digits, which one float8 would not."""
    if attribute.base == "numeric":
        exact = f"{_of(attribute)}::numeric"
        rounded = _as_float(exact)
        rest = _as_float(f"({exact} - {rounded}::numeric)")
        pair = f"ARRAY[COALESCE({rounded}, 'NaN'), COALESCE({rest}, 0)]"
        return PackedField((attribute,), "pairs", pair)
    if attribute.kind == "integer":
        return _identity(attribute.column, attribute, "signal_order")
    if attribute.base in ("timestamp", "timestamptz"):
        value = f"COALESCE({_of(attribute)}::{attribute.base}, '-infinity')"
        return PackedField((attribute,), "integers", value)
    return number_field(attribute)


def seconds(name: str, value: str, own: str, trained: str | None) -> str:
    """SQL for a time as a number, given the type that it has and the time type that it had.

    It is cast as `ALTER TABLE` would cast it back, so a change of type moves no time.
    """
    wanted = trained or own
    if wanted not in DATE_TYPES + DURATION_TYPES:
        raise WrongType(f'feature "{name}" must be a date or a time, not {own}')
    if own not in DATE_TYPES + DURATION_TYPES:
        text = f"{value}::pg_catalog.text"
        blank = f"pg_catalog.lower(pg_catalog.btrim({text}, E' \\t\\r\\n')) IN ({_BLANKS})"
        value = f"(CASE WHEN NOT {blank} THEN {text} END)"
    elif (own in DATE_TYPES) != (wanted in DATE_TYPES):
        raise WrongType(f'feature "{name}" must be {wanted}, not {own}')
    else:
        value = f'{value}::pg_catalog."{own}"'
        wanted = own if "interval" in (own, wanted) else wanted
    wanted = "timestamp" if wanted == "date" else wanted
    return f"""pg_catalog.date_part('epoch', {value}::pg_catalog."{wanted}")"""


def _time(column: Column, attribute: Attribute) -> PackedField:
    """Return the field of a stream's time. A date travels as a timestamp's microseconds."""
    if column.kind == "time":
        require_kind(attribute, "time_col", ("time",), column.type)
        base = "timestamptz" if column.base == "timestamptz" else "timestamp"
        value = f"COALESCE({_of(attribute)}::pg_catalog.{base}, '-infinity')"
        return PackedField((attribute,), "integers", value)
    if column.kind == "integer":
        forms = (
            ("integer", "number") if attribute.base == "numeric" == column.base else ("integer",)
        )
        require_kind(attribute, "time_col", forms, column.type)
        return _identity(column, attribute, "time_col")
    require_kind(attribute, "time_col", ("integer", "number"), column.type)
    return number_field(attribute)


def _array(attribute: Attribute, role: str) -> PackedField:
    require_kind(attribute, role, ("array",), "a numeric array")
    kind = "float8" if attribute.base in ("float8", "numeric", "int4", "int8") else "float4"
    value = _within_float(_of(attribute)) if attribute.base == "numeric" else _of(attribute)
    value = f"COALESCE({value}::{kind}[], '{{}}')"
    return PackedField((attribute,), "arrays", f"pg_catalog.array_replace({value}, NULL, 'NaN')")


def _as_float(numeric: str) -> str:
    """A plain cast fails on 1e400 and on 1e-400. The first is a far value, and the second is 0."""
    size = f"pg_catalog.abs({numeric})"
    return (
        f"(CASE WHEN {size} > 1e308 THEN pg_catalog.sign({numeric})::float8 * 'Infinity'"
        f" WHEN {size} < 1e-307 THEN 0 ELSE {numeric}::float8 END)"
    )


def _within_float(numerics: str) -> str:
    """Do for an array what `_as_float` does. Only its text can be edited and keep its shape.

    A numeric's text has no exponent, and 255 is the largest count that a pattern may have.
    """
    text = f"pg_catalog.regexp_replace({numerics}::pg_catalog.text, '[.]0{{255}}[0-9]*', '', 'g')"
    far = "([{,]-?)[0-9]{255}[.0-9]*"
    return f"pg_catalog.regexp_replace({text}, '{far}', E'\\\\1Infinity', 'g')"


def _blob(attribute: Attribute) -> PackedField:
    if attribute.base != "bytea" or attribute.kind != "document":
        raise WrongType(f'feature "{attribute.name}" must be a bytea, not {attribute.type}')
    return PackedField((attribute,), "blobs", travelling(f"{_of(attribute)}::bytea"))


def _as_it_is(attribute: Attribute, characters: int) -> PackedField:
    """JSON keeps a boolean or a number apart from text, and spells a date in one way."""
    if attribute.kind == "array":
        raise WrongType(f'feature "{attribute.name}" must be text, not {attribute.type}')
    value = f"{_of(attribute)}::numeric" if attribute.base == "money" else _of(attribute)
    if attribute.kind not in ("boolean", "integer", "number", "time"):
        value = f"pg_catalog.left({value}::pg_catalog.text, {characters})"
    return PackedField((attribute,), "json", value)


def _identity(column: Column, attribute: Attribute, role: str) -> PackedField:
    """Values that are compared and given back, never computed with."""
    if column.kind == "integer":
        value = f"COALESCE({_of(attribute)}::int8, {_NULL_INTEGER})"
        return PackedField((attribute,), "integers", value)
    return PackedField((attribute,), "json", _text(attribute, role))


def _text(attribute: Attribute, role: str) -> str:
    if attribute.base == "numeric" and attribute.kind == "number":
        return f"pg_catalog.trim_scale({_of(attribute)}::numeric)::pg_catalog.text"
    if attribute.base == "citext" and role == "group":
        return f"pg_catalog.lower({_of(attribute)}::pg_catalog.text)"
    if attribute.base in DATE_TYPES and attribute.kind == "time":
        # JSON spells a time in one way under every DateStyle.
        text = f"(pg_catalog.to_json({_of(attribute)}) OPERATOR(pg_catalog.#>>) '{{}}')"
        if attribute.base == "timestamptz" and role != "target":
            return text
        # A class is named as the default DateStyle would: with a space, and +01 for +01:00.
        spaced = f"pg_catalog.replace({text}, 'T', ' ')"
        return f"pg_catalog.regexp_replace({spaced}, '([+-][0-9]+):00$', E'\\\\1')"
    return f"{_of(attribute)}::pg_catalog.text"


def _of(attribute: Attribute) -> str:
    return f"t.{quote(attribute.name)}"
