"""Why a family cannot learn from some data."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import Any

from pg_automl.common.errors import InvalidParameter, shown
from pg_automl.common.families import FAMILIES, Goal, InputKind
from pg_automl.common.schema import Schema
from pg_automl.hyperparameters.metrics import LIFETIME_LOSS, LOSSES

_NAMES: dict[InputKind, str] = {
    "signal": "a signal",
    "image": "an image",
    "tensors": "a packed table",
    "history": "the history of a series",
    "windows": "the windows of a detector",
}
_HOW_TO_GIVE: dict[InputKind, str] = {
    "signal": "Give signal_table, or a feature that is an array of readings. "
    "For a plain table use family mlp or trees.",
    "image": "An image is a PNG or JPEG file in a bytea, or a 2-D or 3-D array of fixed shape. "
    "For a plain table use family mlp.",
    "history": "It is for task => 'forecast'.",
    "windows": "It is for task => 'anomaly'.",
}
_WHO_READS: dict[InputKind, str] = {
    "signal": "Use family signal_net, or leave the signal out of the features.",
    "image": "Use family cnn, or leave the image out of the features.",
    "tensors": "Give its source.",
}
"""A family that cannot read one of these is refused, since it would ignore it without a word."""


def check_capabilities(family: str, schema: Schema) -> None:
    """Refuse data that the family's row of `FAMILIES` does not claim."""
    able = FAMILIES[family]
    goal = goal_of(schema)
    given = inputs_of(schema)
    if goal not in able.learns and schema.embeds:
        raise InvalidParameter(
            f"family {family} cannot learn an embedding", "Use family gmvae or seq_autoencoder."
        )
    if able.learns == ("embedding",) and not schema.embeds:
        raise InvalidParameter(
            f"family {family} learns embeddings, not {goal}",
            "Set task => 'embedding', or use family signal_net.",
        )
    if able.needs and able.needs not in given:
        raise InvalidParameter(
            f"family {family} needs {_NAMES[able.needs]}, and the features hold none",
            _HOW_TO_GIVE[able.needs],
        )
    if goal not in able.learns:
        others = [name for name, other in FAMILIES.items() if goal in other.learns]
        raise InvalidParameter(
            f"family {family} cannot learn {goal}", f"Those that can are {', '.join(others)}."
        )
    if schema.monotone and not able.monotone:
        others = [name for name, other in FAMILIES.items() if other.monotone]
        raise InvalidParameter(
            f"family {family} cannot promise monotone", f"Those that can are {', '.join(others)}."
        )
    for kind, hint in _WHO_READS.items():
        if kind in given and kind not in able.reads:
            raise InvalidParameter(f"family {family} cannot read {_NAMES[kind]}", hint)


def goal_of(schema: Schema) -> Goal:
    if schema.embeds:
        return "embedding"
    if schema.has_lifetimes:
        return "lifetimes"
    return "classes" if schema.classifies else "numbers"


def inputs_of(schema: Schema) -> set[InputKind]:
    """Return the kinds of input that a member is to learn from."""
    if schema.embeds:  # an embedding describes the signal alone
        return {"signal"} if schema.signal else set()
    present: dict[InputKind, object] = {
        "columns": schema.numbers or schema.categories,
        "signal": schema.signal,
        "image": image_shape(schema),
        "tensors": schema.tensors,
        "history": schema.horizon,
        "windows": schema.detection,
    }
    return {kind for kind, found in present.items() if found}


def image_shape(schema: Schema) -> tuple[int, ...] | None:
    """Return channels, height and width. One packed array is an image, with its channels last."""
    if schema.image or len(schema.tensors) != 1 or len(schema.tensors[0]) not in (2, 3):
        return schema.image
    height, width, *channels = schema.tensors[0]
    return (math.prod(channels), height, width)


def is_table(schema: Schema) -> bool:
    return not (schema.embeds or schema.signal or schema.image or schema.tensors)


def check_loss(family: str, settings: Mapping[str, Any], known: Collection[str]) -> None:
    if settings["loss"] and LOSSES.get(settings["loss"]) not in known:
        raise InvalidParameter(
            f"family {family} cannot minimise the loss {shown(settings['loss'])}",
            f"For this target it has {', '.join(known)}. A network can minimise any.",
        )


def usual_loss(schema: Schema) -> list[str]:
    """A family that minimises only the squared error can still be scored by a forecast's loss."""
    if schema.has_lifetimes:
        return [LIFETIME_LOSS]
    return ["cross_entropy"] if schema.classifies else sorted({"mse", schema.forecast_loss})
