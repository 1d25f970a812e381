"""Checking `monotone` against what the columns have become."""

from __future__ import annotations

from collections.abc import Mapping

from pg_automl.common.errors import InvalidParameter, UndefinedColumn, shown, suggest
from pg_automl.common.layout import Layout
from pg_automl.data.encoder import Encoder

_ORDERED_KINDS = ("number", "boolean")
"""Each becomes one input that never falls as it rises. A date has cycles too, and a channel has
its spread and its rise."""
_HINTS = {
    "time": "Give a number in its place, such as an age.",
    "history": "A stream's channel is read with its history, which a reading moves both ways.",
    "window": "A stream's channel is read with its history, which a reading moves both ways.",
}


def checked_directions(
    given: Mapping[str, int], encoder: Encoder, layout: Layout
) -> dict[str, int]:
    """Return the directions of the encoder's inputs, by label.

    A column that has been left out has none, for it changes no prediction.
    """
    inputs = {item.label: item for item in encoder.inputs}
    unused = {column.name for column in layout.features} - set(encoder.columns)
    for name in given:
        if name not in inputs and name not in unused:
            raise UndefinedColumn(
                f"monotone names {shown(name)}, which is no feature", suggest(name, inputs)
            )
        if name in inputs and inputs[name].kind not in _ORDERED_KINDS:
            kind = inputs[name].kind
            raise InvalidParameter(
                f'monotone takes numbers and booleans, and "{name}" is read as a {kind}',
                _HINTS.get(kind, "Turn it into a number in a view."),
            )
    first = encoder.targets[0]
    if len(first.labels) > 2:
        raise InvalidParameter(
            f'monotone needs a number or two classes, and "{first.name}" has {len(first.labels)}',
            "If the classes have an order, number them and pass task => 'regression'.",
        )
    return {name: given[name] for name in inputs if name in given}
