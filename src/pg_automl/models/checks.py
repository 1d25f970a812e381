"""Refusals that several families share."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from pg_automl.common.errors import InvalidParameter, shown
from pg_automl.common.schema import Schema
from pg_automl.hyperparameters.metrics import LOSSES


def require_targets(family: str, schema: Schema) -> None:
    if schema.embeds:
        raise InvalidParameter(
            f"family {family} cannot learn an embedding", "Use family gmvae or seq_autoencoder."
        )


def refuse_signal(family: str, schema: Schema) -> None:
    if schema.signal:
        raise InvalidParameter(
            f"family {family} cannot read a signal",
            "Use family signal_net, or leave the signal out of the features.",
        )


def check_loss(family: str, settings: Mapping[str, Any], known: Collection[str]) -> None:
    if settings["loss"] and LOSSES.get(settings["loss"]) not in known:
        raise InvalidParameter(
            f"family {family} cannot minimise the loss {shown(settings['loss'])}",
            f"For this target it has {', '.join(known)}. A network can minimise any.",
        )


def usual_loss(schema: Schema) -> list[str]:
    return ["cross_entropy" if schema.heads[0].kind == "class" else "mse"]


def is_table(schema: Schema) -> bool:
    return not schema.embeds and not (schema.signal or schema.image or schema.tensors)
