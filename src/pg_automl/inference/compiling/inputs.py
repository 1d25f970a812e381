"""From a function's arguments to what `RawInputs` holds: each input, read by its kind."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from pg_automl.common.errors import Corrupt, NotSupported, shown
from pg_automl.common.layout import CATEGORY_CHARACTERS, TEXT_CHARACTERS, Layout, Zone
from pg_automl.data.encoder import Encoder, Input
from pg_automl.inference.compiling import arrays, documents, literals
from pg_automl.inference.compiling.body import FunctionBody
from pg_automl.inference.compiling.categories import read_categories
from pg_automl.inference.compiling.typed_text import Typed, read_dates, read_numbers
from pg_automl.protocol.compiling import FunctionArgument

_SINGLE_KINDS = ("number", "boolean", "time", "category")
_ARRAY_KINDS = ("vector", "tags")
_OTHER_KINDS = {
    "text": "free text",
    "pretrained": "read by a pretrained network",
    "picture": "an image",
    "image": "an image",
    "signal": "a signal",
}
_MOST_NUMBERS = 2000
"""Each is a statement of the function. This is a little more than a table can have columns."""
INSTEAD = "Use automl_predictions, which takes any model."


class ReadInputs(NamedTuple):
    """Variables, with one for each input of a field. What is missing is NULL."""

    scalars: list[str]
    vectors: list[str]
    categories: list[str]
    """Each holds its code plus one."""


def check_inputs(encoder: Encoder, layout: Layout) -> None:
    """Refuse a model that reads more than a function can, and name what that is."""
    if encoder.stream:
        raise NotSupported("a model of a stream cannot be compiled: it reads earlier rows", INSTEAD)
    if layout.readings:
        message = f"the signals of {layout.readings.table} cannot be compiled"
        raise NotSupported(message, INSTEAD)
    if layout.packed or encoder.tensors or encoder.derived:
        raise NotSupported("a Keras model or one of a packed table cannot be compiled", INSTEAD)
    others = [
        f'"{item.label}" is {_OTHER_KINDS.get(item.kind, f"of the kind {item.kind}")}'
        for item in encoder.inputs
        if item.kind not in (*_SINGLE_KINDS, *_ARRAY_KINDS)
    ]
    if others:
        raise NotSupported(
            f"the model cannot be compiled: {', '.join(others)}",
            f"{INSTEAD} Or train it again with exclude.",
        )
    if encoder.schema.numbers > _MOST_NUMBERS:
        widest = max(encoder.inputs, key=lambda item: item.size)
        raise NotSupported(
            f"a function can read {_MOST_NUMBERS:,} numbers, and the model reads"
            f' {encoder.schema.numbers:,}; "{widest.label}" has {widest.size:,} of them',
            INSTEAD,
        )
    if not {column.name for column in layout.features}.issuperset(encoder.columns):
        raise Corrupt("this model reads a column that it does not list")
    for item in encoder.inputs:
        scales = (0,) if item.field == "codes" else (1, item.size)
        if len(item.scale) not in scales or (item.kind in _SINGLE_KINDS and item.shape):
            raise Corrupt(f"feature {shown(item.label)} has an impossible size")


def zone_of(encoder: Encoder) -> Zone:
    """Return the one zone in which a model reads instants."""
    return next((item.zone for item in encoder.inputs if item.zone), Zone("UTC"))


def read_inputs(
    body: FunctionBody, encoder: Encoder, layout: Layout, arguments: Mapping[str, FunctionArgument]
) -> ReadInputs:
    """`arguments` are by the names of their columns."""
    types = {column.name: column.type for column in layout.features}
    parsed: dict[str, str] = {}
    variables: dict[int, str] = {}
    texts: dict[int, str] = {}
    for at, item in enumerate(encoder.inputs):
        argument = arguments[item.name]
        if item.path is not None:
            if item.name not in parsed:
                parsed[item.name] = documents.read_document(body, argument.sql)
            value = documents.value_at(body, parsed[item.name], item)
            if item.kind in _ARRAY_KINDS:
                variables[at] = _read_json_array(body, item, value)
            else:
                texts[at] = _cut(item, documents.single_text(body, value), "")
        elif item.kind == "tags":
            variables[at] = arrays.read_tags(body, item, f"{argument.sql}::text[]")
        elif item.kind == "vector":
            variables[at] = arrays.read_vector(body, item, argument.sql, argument.base)
        elif argument.is_text:
            texts[at] = _cut(item, f"{argument.sql}::text", types[item.name])
        else:
            variables[at] = body.assign("value", "float8", _plain_number(item, argument))

    readers: dict[str, Callable[[Typed], list[str]]] = {
        "number": lambda typed: read_numbers(body, typed),
        "time": lambda typed: read_dates(body, typed, zone_of(encoder)),
        "category": lambda typed: read_categories(body, typed),
    }
    for kind, read in readers.items():
        places = [at for at in texts if encoder.inputs[at].kind == kind]
        found = read([(encoder.inputs[at], texts[at]) for at in places])
        variables.update(zip(places, found, strict=True))
    if len(variables) < len(encoder.inputs):
        raise Corrupt("this model has a feature whose kind does not suit its column")
    return ReadInputs(
        *(
            [variables[at] for at, item in enumerate(encoder.inputs) if item.field == field]
            for field in ("scalars", "vectors", "codes")
        )
    )


def _read_json_array(body: FunctionBody, item: Input, value: str) -> str:
    if item.kind == "tags":
        return arrays.read_tags(body, item, documents.tag_texts(value))
    return arrays.read_json_vector(body, item, value)


def _cut(item: Input, text: str, trained_type: str) -> str:
    """Return SQL for as much of a text as its kind reads."""
    if item.kind != "category":
        return f"left({text}, {TEXT_CHARACTERS})"
    text = f"left({text}, {CATEGORY_CHARACTERS})"
    return f"rtrim({text})" if trained_type.startswith("character(") else text


def _plain_number(item: Input, argument: FunctionArgument) -> str:
    """Return SQL for the number in a column of a numeric, boolean or time type."""
    column = argument.sql
    if item.kind == "time":
        time = f"{column}::timestamp" if argument.base == "date" else column
        return f"date_part('epoch', {time})"
    if argument.base == "bool":
        return f"{column}::int4"
    if argument.base == "money":
        return f"{column}::numeric"
    number = literals.float_of(column) if argument.base == "numeric" else f"{column}::float8"
    return f"nullif({number}, 'NaN')"
