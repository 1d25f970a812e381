"""Refusals that several families share."""

from __future__ import annotations

from pg_automl.common.errors import InvalidParameter
from pg_automl.common.schema import Schema


def require_targets(family: str, schema: Schema) -> None:
    if schema.task == "embedding":
        raise InvalidParameter(
            f"family {family} cannot learn an embedding", "Use family gmvae or seq_autoencoder."
        )


def refuse_signal(family: str, schema: Schema) -> None:
    if schema.signal:
        raise InvalidParameter(
            f"family {family} cannot read a signal",
            "Use family signal_net, or leave the signal out of the features.",
        )
